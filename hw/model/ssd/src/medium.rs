//! One namespace's blocks: those on the medium, and those still in the volatile cache.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;

/// A block that is absent from the medium reads as zeros.
#[derive(Default)]
pub(crate) struct Medium {
    durable: BTreeMap<u64, Box<[u8]>>,
    /// `None` is a block that has been zeroed or deallocated.
    cached: BTreeMap<u64, Option<Box<[u8]>>>,
}

impl Medium {
    pub(crate) fn read(&self, block: u64) -> Option<&[u8]> {
        match self.cached.get(&block) {
            Some(cached) => cached.as_deref(),
            None => self.read_durable(block),
        }
    }

    pub(crate) fn read_durable(&self, block: u64) -> Option<&[u8]> {
        self.durable.get(&block).map(|bytes| &**bytes)
    }

    pub(crate) fn write(&mut self, block: u64, bytes: &[u8]) {
        self.cached.insert(block, Some(bytes.into()));
    }

    pub(crate) fn clear(&mut self, blocks: Range<u64>) {
        for (_, cached) in self.cached.range_mut(blocks.clone()) {
            *cached = None;
        }
        (self.cached).extend(self.durable.range(blocks).map(|(&block, _)| (block, None)));
    }

    /// Puts what is cached of these blocks on the medium.
    pub(crate) fn commit(&mut self, blocks: Range<u64>) {
        for block in Vec::from_iter(self.cached.range(blocks).map(|(&block, _)| block)) {
            match self.cached.remove(&block).flatten() {
                Some(bytes) => self.durable.insert(block, bytes),
                None => self.durable.remove(&block),
            };
        }
    }

    pub(crate) fn flush(&mut self) {
        self.commit(0..u64::MAX);
    }

    /// Empties the cache. Any block of it may have reached the medium already, or not.
    pub(crate) fn lose_cache(&mut self, random: &mut fastrand::Rng) {
        let cached = mem::take(&mut self.cached).into_iter();
        self.cached = cached.filter(|_| random.u8(..4) == 0).collect();
        self.flush();
    }

    pub(crate) fn cached_blocks(&self) -> usize {
        self.cached.len()
    }
}
