//! An event queue's ring, which is polled and never interrupts, and the events of both families.

#![expect(unsafe_code, reason = "the mask keeps every access inside the ring")]

use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use super::registers::RegisterPage;
use crate::dma::{Lent, Mapping, MemoryError};
use crate::platform::{Barrier, Registers};
use crate::sizing::footprint::{EVENT_RING_PAGES, PAGE};
use crate::verbs::backend::DeviceEvent;
use crate::verbs::types::{CqError, CqNumber, Event, PairNumber, SrqNumber, Status};

const CQ_ERROR: u8 = 0x04;
const WQ_CATAS_ERROR: u8 = 0x05;
const PORT_CHANGE: u8 = 0x09;
const WQ_INVAL_REQ_ERROR: u8 = 0x10;
const WQ_ACCESS_ERROR: u8 = 0x11;
const SRQ_CATAS_ERROR: u8 = 0x12;
const SRQ_LAST_WQE: u8 = 0x13;
/// The events that [`Report::event`] knows.
pub(crate) const WANTED: u64 = 1 << CQ_ERROR
    | 1 << WQ_CATAS_ERROR
    | 1 << PORT_CHANGE
    | 1 << WQ_INVAL_REQ_ERROR
    | 1 << WQ_ACCESS_ERROR
    | 1 << SRQ_CATAS_ERROR
    | 1 << SRQ_LAST_WQE;

const PORT_DOWN: u8 = 1;
const PORT_ACTIVE: u8 = 4;
const CQ_OVERRUN: u8 = 1;

/// An event's fields. Its kind says which of the others mean anything.
pub(crate) struct Report {
    /// The entry's first word, which holds the kind and the subtype.
    pub(crate) header: u32,
    pub(crate) cq: u32,
    pub(crate) cq_syndrome: u8,
    /// A pair's number, or a shared receive queue's.
    pub(crate) pair: u32,
    pub(crate) port: u8,
}

impl Report {
    pub(crate) fn kind(&self) -> u8 {
        (self.header >> 16) as u8
    }

    pub(crate) fn event(&self) -> DeviceEvent {
        let (pair, cq) = (PairNumber::new(self.pair), CqNumber(self.cq & 0xff_ffff));
        let pair_failed = |cause| DeviceEvent::Event(Event::PairFailed { pair, cause });
        match (self.kind(), self.header as u8) {
            (CQ_ERROR, _) if self.cq_syndrome == CQ_OVERRUN => {
                DeviceEvent::CqFailed(cq, CqError::Overrun)
            }
            (CQ_ERROR, _) => DeviceEvent::CqFailed(cq, CqError::Access),
            (WQ_CATAS_ERROR, _) => pair_failed(Status::LocalOperation),
            (WQ_INVAL_REQ_ERROR, _) => pair_failed(Status::RemoteInvalidRequest),
            (WQ_ACCESS_ERROR, _) => pair_failed(Status::RemoteAccess),
            (SRQ_CATAS_ERROR, _) => DeviceEvent::Event(Event::SrqFailed {
                srq: SrqNumber(pair.get()),
            }),
            (SRQ_LAST_WQE, _) => DeviceEvent::LastWqeReached(pair),
            (PORT_CHANGE, state @ (PORT_DOWN | PORT_ACTIVE)) => DeviceEvent::Event(Event::Link {
                port: self.port,
                is_up: state == PORT_ACTIVE,
            }),
            _ => DeviceEvent::Nothing,
        }
    }
}

/// Entries whose last `WORDS` words are the event, and whose last byte holds the ownership bit.
///
/// Every core's empty poll reads this, so it shares no cache line with the lock on the events.
#[repr(align(64))]
pub(crate) struct Ring<const WORDS: usize> {
    pub(crate) pages: Lent,
    stride: usize,
    owner_bit: u8,
    consumed: AtomicU32,
}

impl<const WORDS: usize> Ring<WORDS> {
    pub(crate) fn new(mapping: Mapping, stride: usize, owner_bit: u8) -> Result<Self, MemoryError> {
        assert!(stride >= 4 * WORDS && stride.is_power_of_two());
        let pages = mapping.lend(EVENT_RING_PAGES * PAGE)?;
        let ring = Self {
            pages,
            stride,
            owner_bit,
            consumed: AtomicU32::new(0),
        };
        // SAFETY: the card does not know of the ring yet. It writes 0 on its first lap.
        (0..ring.entries()).for_each(|counter| unsafe { ring.owner(counter).write(owner_bit) });
        Ok(ring)
    }

    pub(crate) fn entries(&self) -> u32 {
        (EVENT_RING_PAGES * PAGE) as u32 >> self.stride.trailing_zeros()
    }

    fn owner(&self, counter: u32) -> NonNull<u8> {
        let index = (counter & (self.entries() - 1)) as usize;
        // SAFETY: the mask keeps it inside the ring.
        unsafe { self.pages.start().add((index + 1) * self.stride - 1) }
    }

    pub(crate) fn is_pending(&self) -> bool {
        let counter = self.consumed.load(Relaxed);
        // SAFETY: it is inside the ring.
        let owner = unsafe { self.owner(counter).read_volatile() };
        (owner & self.owner_bit != 0) == (counter & self.entries() != 0)
    }

    /// The next event's words, and the consumer index that frees its entry. One core at a time.
    pub(crate) fn next(
        &self,
        doorbells: &RegisterPage<impl Registers>,
    ) -> Option<([u32; WORDS], u32)> {
        if !self.is_pending() {
            return None;
        }
        let counter = self.consumed.load(Relaxed);
        doorbells.barrier(Barrier::Read);
        // SAFETY: the card has written the entry, which is at least this long.
        let words: [u32; WORDS] = unsafe {
            self.owner(counter)
                .sub(4 * WORDS - 1)
                .cast()
                .read_volatile()
        };
        doorbells.barrier(Barrier::Read);

        let consumed = counter.wrapping_add(1);
        self.consumed.store(consumed, Relaxed);
        Some((words.map(u32::from_be), consumed & 0xff_ffff))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::common::vectors::Doorbells;

    /// mlx5's doorbell has the queue's number in the byte above.
    #[test]
    fn the_consumer_index_wraps_at_24_bits() {
        let ring = Ring::<16>::new(Mapping::of_nothing(1 << 17), 64, 1).unwrap();
        let doorbells = RegisterPage::of(Doorbells::default());
        // The last entry of an odd lap, for which a blank one passes as written.
        ring.consumed.store(0xff_ffff, Relaxed);
        assert_eq!(ring.next(&doorbells).unwrap().1, 0);
        assert_eq!(ring.next(&doorbells), None);
    }
}
