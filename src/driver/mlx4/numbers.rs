//! The numbers of objects. On this family the driver hands them out, and not the card.

use core::ops::Range;

use bitvec::BitArr;

use crate::dma::Lock;
use crate::verbs::types::Error;

/// The context memory has room for at least this many of each kind of object.
pub(super) const LEAST: u32 = 1024;
const MOST: usize = 2 * LEAST as usize;

struct Taken {
    bits: BitArr!(for MOST),
    /// Numbers go round, so that a late packet is unlikely to find a new pair under an old number.
    next: usize,
}

pub(super) struct Numbers {
    what: &'static str,
    first: u32,
    count: u32,
    taken: Lock<Taken>,
}

impl Numbers {
    #[inline(never)]
    pub(super) fn new(what: &'static str, range: Range<u32>) -> Self {
        Self {
            what,
            first: range.start,
            count: range.len().min(MOST) as u32,
            taken: Lock::new(Taken {
                bits: Default::default(),
                next: 0,
            }),
        }
    }

    fn find(&self, taken: &Taken, suits: &dyn Fn(u32) -> bool) -> Option<usize> {
        (taken.next..self.count as usize)
            .chain(0..taken.next)
            .find(|&index| suits(self.first + index as u32) && !taken.bits[index])
    }

    pub(super) fn has_free(&self, suits: &dyn Fn(u32) -> bool) -> bool {
        self.find(&self.taken.lock(), suits).is_some()
    }

    pub(super) fn take(&self, suits: &dyn Fn(u32) -> bool) -> Result<u32, Error> {
        let mut taken = self.taken.lock();
        let Some(index) = self.find(&taken, suits) else {
            return Err(Error::exhausted(self.what, taken.bits.count_ones()));
        };
        taken.bits.set(index, true);
        taken.next = index + 1;
        Ok(self.first + index as u32)
    }

    /// Frees the number that was taken for an object, if there is certainly none.
    pub(super) fn settle<T>(&self, number: u32, created: Result<T, Error>) -> Result<T, Error> {
        if created.as_ref().is_err_and(Error::left_card_unchanged) {
            self.free(number);
        }
        created
    }

    pub(super) fn free(&self, number: u32) {
        self.taken
            .lock()
            .bits
            .set((number - self.first) as usize, false);
    }

    pub(super) fn is_unused(&self) -> bool {
        self.taken.lock().bits.not_any()
    }
}
