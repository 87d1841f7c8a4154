//! The null card of either family as one type, so that each target is compiled once.

use core::cell::Cell;
use core::hint::black_box;
use core::ops::Range;
use core::ptr::NonNull;
use core::time::Duration;

use bluebell::platform::{Bar, BusAddress, Caching, Platform, PlatformError, Reset};
use bluebell::{Block, Memory, MemoryError};

use super::cases::Family;
use super::registers::{Journal, JournalledRegisters};
use crate::null_card::{At, BAR_BYTES, NullCard, NullPair, PAGE, PairContext};
use crate::null_mlx4::ConnectX3;
use crate::null_mlx5::ConnectX5;

/// With the null card's entropy, a region's address is these bits of the CPU's.
const REGION_ADDRESS_BITS: usize = (1 << 30) - 1;

enum Card {
    Mlx5(NullCard<ConnectX5>),
    Mlx4(NullCard<ConnectX3>),
}

macro_rules! with_card {
    ($board:expr, $card:ident => $use:expr) => {
        match &$board.card {
            Card::Mlx5($card) => $use,
            Card::Mlx4($card) => $use,
        }
    };
}

/// The static memory, as the card reaches it.
#[derive(Clone, Copy, Default)]
pub(super) struct MappedMemory {
    start: usize,
    len: usize,
}

impl MappedMemory {
    /// Where the CPU has the bytes of a data segment, under any key.
    pub(super) fn find(self, address: u64, len: usize) -> usize {
        let offset = (address as usize).wrapping_sub(self.start) & REGION_ADDRESS_BITS;
        assert!(offset + len <= self.len, "a segment leaves the memory");
        self.start + offset
    }
}

pub(super) struct NullBoard {
    card: Card,
    /// A page for each page of the BARs.
    journals: At,
    _journals: Block,
    pub(super) memory: Cell<MappedMemory>,
}

impl NullBoard {
    pub(super) fn new(family: Family, memory: Memory) -> Result<Self, MemoryError> {
        let mut journals = memory.block(2 * BAR_BYTES)?;
        Ok(Self {
            card: match family {
                Family::Mlx5 => Card::Mlx5(NullCard::new(memory)?),
                Family::Mlx4 => Card::Mlx4(NullCard::new(memory)?),
            },
            journals: At(journals.as_mut_ptr().expose_provenance()),
            _journals: journals,
            memory: Cell::default(),
        })
    }

    pub(super) fn family(&self) -> Family {
        match self.card {
            Card::Mlx5(_) => Family::Mlx5,
            Card::Mlx4(_) => Family::Mlx4,
        }
    }

    /// The number, the ring and the entries of the CQ that was created last.
    pub(super) fn newest_cq(&self) -> (u32, At, u32) {
        with_card!(self, card => (card.cq_number.get(), card.cq.get(), card.cq_entries.get()))
    }

    pub(super) fn newest_pair(&self) -> (NullPair, PairContext) {
        with_card!(self, card => (card.newest_pair.get(), card.newest_context.get()))
    }

    /// The journal of the page that has a register.
    pub(super) fn journal(&self, register: At) -> Journal {
        let offset = register.0 - with_card!(self, card => card.bars[0].0);
        assert!(offset < 2 * BAR_BYTES, "a register is past the BARs");
        // SAFETY: the block was zeroed, and each case drops its queues before its card.
        unsafe { Journal::at(self.journals.plus(offset / PAGE * PAGE)) }
    }
}

// SAFETY: each call is the null card's.
unsafe impl Platform for NullBoard {
    type Registers = JournalledRegisters;

    fn device_id(&self) -> u16 {
        with_card!(self, card => card.device_id())
    }

    unsafe fn registers(
        &self,
        bar: Bar,
        range: Range<usize>,
        caching: Caching,
    ) -> Result<JournalledRegisters, PlatformError> {
        let first = with_card!(self, card => card.bars[usize::from(bar.0 / 2)]).plus(range.start);
        // SAFETY: the caller's promise.
        let window = with_card!(self, card => unsafe { card.registers(bar, range, caching) })?;
        Ok(JournalledRegisters(window, self.journal(first)))
    }

    fn reset(&self, how: Reset<'_>) -> Result<(), PlatformError> {
        with_card!(self, card => card.reset(how))
    }

    unsafe fn map(&self, memory: NonNull<[u8]>) -> Result<BusAddress, PlatformError> {
        let (start, len) = (memory.addr().get(), memory.len());
        if len > REGION_ADDRESS_BITS {
            return Err(PlatformError("the null card takes less than 1 GiB"));
        }
        self.memory.set(MappedMemory { start, len });
        // SAFETY: the caller's promise.
        with_card!(self, card => unsafe { card.map(memory) })
    }

    unsafe fn unmap(&self, memory: NonNull<[u8]>, at: BusAddress) {
        // SAFETY: the caller's promise.
        with_card!(self, card => unsafe { card.unmap(memory, at) })
    }

    /// The time stands still, but the compiler must not know that, or it would drop every deadline.
    fn now(&self) -> Duration {
        let now = with_card!(self, card => card.now());
        Duration::from_nanos(black_box(now.as_nanos() as u64))
    }

    fn entropy(&self) -> u64 {
        with_card!(self, card => card.entropy())
    }
}
