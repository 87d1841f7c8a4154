//! A card that does no work, as in `benches/peer`: its registers are ordinary memory, it says yes
//! to every command, and its completions are written when the benchmark asks.
//!
//! The model would not do. It would be reached through other code than [`Mmio`], and would evict
//! the rings from the cache between laps.

use core::cell::Cell;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::time::Duration;

use bluebell::platform::{Bar, BusAddress, Caching, Mmio, Platform, PlatformError, Reset};
use bluebell::{Block, Driver, Grant, MIB, Memory, MemoryError};

pub(crate) const BAR_BYTES: usize = MIB;
pub(crate) const PAGE: usize = 4096;

/// An address, which here is the same for the CPU and the card. Words are big-endian.
#[derive(Clone, Copy, Default)]
pub(crate) struct At(pub(crate) usize);

impl At {
    pub(crate) fn plus(self, bytes: usize) -> Self {
        Self(self.0 + bytes)
    }

    pub(crate) fn get(self, offset: usize) -> u32 {
        // SAFETY: each address comes from the library, and each offset from the card's layouts.
        u32::from_be(unsafe {
            ptr::with_exposed_provenance::<u32>(self.0 + offset).read_volatile()
        })
    }

    pub(crate) fn wide(self, offset: usize) -> u64 {
        u64::from(self.get(offset)) << 32 | u64::from(self.get(offset + 4))
    }

    pub(crate) fn follow(self, offset: usize) -> Self {
        Self(self.wide(offset) as usize)
    }

    pub(crate) fn set_all(self, words: &[(usize, u32)]) {
        words
            .iter()
            .for_each(|&(offset, word)| self.set(offset, word));
    }

    pub(crate) fn set(self, offset: usize, word: u32) {
        // SAFETY: as in `get`.
        unsafe {
            ptr::with_exposed_provenance_mut::<u32>(self.0 + offset).write_volatile(word.to_be())
        };
    }
}

/// What differs between the families.
pub(crate) trait Firmware: Default + 'static {
    type Driver: Driver<Platform = NullCard<Self>>;
    /// The name of rdma-core's provider for the family.
    const PROVIDER: &str;
    const DEVICE_ID: u16;
    /// The depth of the deepest pair, by the limits that it reports.
    const GREATEST_DEPTH: u32;
    /// The flags of a descriptor that asks for a completion.
    const SIGNALLED: u32;

    fn power_on(card: &NullCard<Self>);
    /// Answers the command that is waiting, if any.
    fn answer(card: &NullCard<Self>);
    /// Where the send ring and the receive ring start, in the pair's memory.
    fn ring_offsets(grant: &Grant) -> (usize, usize);
    /// Whether `descriptor` is handed over as the send at `counter`, in a ring of `entries`.
    fn is_posted(descriptor: At, counter: u64, entries: u64) -> bool;
    /// Whether the doorbell has been rung for the last descriptor.
    fn has_rung(card: &NullCard<Self>, pair: NullPair, last: At) -> bool;
    /// Writes the 64-byte CQ entry of a send, or with `received` bytes of a receive.
    fn complete(entry: At, pair: NullPair, lap: u32, counter: u16, received: Option<u32>);
}

/// What the card knows of a pair.
#[derive(Clone, Copy, Default)]
pub(crate) struct NullPair {
    pub(crate) rings: At,
    pub(crate) number: u32,
    /// What its CQ entries name it by on mlx5, beside that.
    pub(crate) user_index: u32,
}

/// The rest of a pair's context, for a benchmark that lets the library choose its rings.
#[derive(Clone, Copy, Default)]
pub(crate) struct PairContext {
    /// The word that has the logarithms of its rings' entries and strides.
    pub(crate) sizes: u32,
    pub(crate) cq_number: u32,
    pub(crate) record: At,
    pub(crate) doorbells: At,
}

impl PairContext {
    /// Both families have these in the same places of a command's mailbox.
    pub(crate) fn read(input: At, doorbell_bar: At) -> Self {
        Self {
            sizes: input.get(0x10),
            cq_number: input.get(0x84),
            record: input.follow(0xa8),
            doorbells: doorbell_bar.plus(input.get(0x14) as usize * PAGE),
        }
    }
}

pub(crate) struct NullCard<F> {
    pub(crate) firmware: F,
    /// BAR 0 and BAR 2.
    pub(crate) bars: [At; 2],
    pub(crate) cq: Cell<At>,
    pub(crate) cq_entries: Cell<u32>,
    pub(crate) cq_number: Cell<u32>,
    completed: Cell<u32>,
    pub(crate) newest_pair: Cell<NullPair>,
    pub(crate) newest_context: Cell<PairContext>,
    _registers: Block,
}

impl<F: Firmware> NullCard<F> {
    pub(crate) fn new(memory: Memory) -> Result<Self, MemoryError> {
        let mut registers = memory.block(2 * BAR_BYTES)?;
        let start = At(registers.as_mut_ptr().expose_provenance());
        let card = Self {
            firmware: F::default(),
            bars: [start, start.plus(BAR_BYTES)],
            cq: Cell::default(),
            cq_entries: Cell::default(),
            cq_number: Cell::default(),
            completed: Cell::default(),
            newest_pair: Cell::default(),
            newest_context: Cell::default(),
            _registers: registers,
        };
        F::power_on(&card);
        Ok(card)
    }

    /// Completes the send at `counter`, or with `received` bytes the next receive.
    pub(crate) fn complete(&self, pair: NullPair, counter: u16, received: Option<u32>) {
        let (count, entries) = (self.completed.get(), self.cq_entries.get());
        self.completed.set(count.wrapping_add(1));
        let entry = self.cq.get().plus((count % entries) as usize * 64);
        F::complete(entry, pair, count / entries % 2, counter, received);
    }
}

// SAFETY: the card touches memory only inside calls made on this thread, at the CPU's addresses.
// Its entropy repeats, which is harmless: it follows no key.
unsafe impl<F: Firmware> Platform for NullCard<F> {
    type Registers = Mmio;

    fn device_id(&self) -> u16 {
        F::DEVICE_ID
    }

    unsafe fn registers(
        &self,
        bar: Bar,
        range: Range<usize>,
        _: Caching,
    ) -> Result<Mmio, PlatformError> {
        let start = self.bars[usize::from(bar.0 / 2)].plus(range.start);
        let start = NonNull::new(ptr::with_exposed_provenance_mut(start.0));
        let start = start
            .filter(|_| range.end <= BAR_BYTES)
            .ok_or(PlatformError("past the BAR"))?;
        // SAFETY: it is inside the BAR, and each bench drops its queues before its card.
        Ok(unsafe { Mmio::new(start) })
    }

    fn reset(&self, _: Reset<'_>) -> Result<(), PlatformError> {
        Ok(())
    }

    unsafe fn map(&self, memory: NonNull<[u8]>) -> Result<BusAddress, PlatformError> {
        Ok(BusAddress(memory.as_ptr().expose_provenance() as u64))
    }

    unsafe fn unmap(&self, _: NonNull<[u8]>, _: BusAddress) {}

    /// The library reads the clock while it waits for a command, which is our moment to answer.
    fn now(&self) -> Duration {
        F::answer(self);
        Duration::ZERO
    }

    fn entropy(&self) -> u64 {
        0
    }
}
