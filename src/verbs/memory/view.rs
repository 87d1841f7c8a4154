//! A region's memory under another key, in another domain.

use core::fmt;
use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, Release};

use super::key::KeyUse;
use super::{Data, Domain, Key, Region};
use crate::dma::{Memory, MemoryError, Shared};
use crate::verbs::types::{Access, Remote};

/// A [`Region`]'s bytes under a key and rights of their own, from [`Nic::share`](crate::Nic::share).
///
/// It is for peers and for posts. The CPU reads and writes the bytes through the region.
#[doc(alias("ibv_mw", "memory window"))]
pub struct View {
    pub(in crate::verbs) key: Key,
    region: Shared<KeyUse>,
}

impl View {
    /// One that has no key yet. The region keeps its block until this [ends](Self::end).
    pub(in crate::verbs) fn new(
        memory: Memory,
        region: &Region,
        domain: &Domain,
        access: Access,
    ) -> Result<Self, MemoryError> {
        let key = Key::new(memory, domain, access, region.len())?;
        let region = region.key.uses.clone();
        region.views.fetch_add(1, Relaxed);
        Ok(Self { key, region })
    }

    /// Lets the region and the domain go, once the card has no key for it.
    pub(in crate::verbs) fn end(self) {
        assert!(!self.key.may_be_on_card());
        self.key.domain.leave();
        self.region.views.fetch_sub(1, Release);
    }

    /// The region's first byte, as a peer of the view's domain names it.
    pub fn remote(&self) -> Remote {
        self.key.remote()
    }

    /// Like [`Region::part`], for a pair of the view's domain.
    #[inline]
    pub fn part<const N: usize>(&self, range: Range<usize>) -> Data<'_, N> {
        self.key.part(range)
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View")
            .field("len", &self.key.len)
            .finish_non_exhaustive()
    }
}
