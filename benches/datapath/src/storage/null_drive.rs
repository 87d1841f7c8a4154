//! An NVMe drive that does no work: its registers are ordinary memory, and its reads complete when the
//! benchmark asks. A read marks the start of each block with the block's place on the disk.

use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use core::time::Duration;

use bluebell::platform::{Bar, BusAddress, Caching, Mmio, Platform, PlatformError, Reset};
use bluebell::{Block, Memory, MemoryError};

use super::login::put;
use super::null_pair::Local;
use super::registers::{Journal, JournalledRegisters};
use super::{BLOCK_BYTES, SSD_BYTES};
use crate::null_card::{At, PAGE};

pub(super) const NAMESPACE: u32 = 1;

const BAR_BYTES: usize = 2 * PAGE;
const CAP: usize = 0x00;
const VS: usize = 0x08;
const CC: usize = 0x14;
const CSTS: usize = 0x1c;
const AQA: usize = 0x24;
const ASQ: usize = 0x28;
const ACQ: usize = 0x30;
const DOORBELLS: usize = 0x1000;

const ADMIN: usize = 0;
/// It has one I/O queue.
const IO: usize = 1;

const CREATE_SQ: u8 = 0x01;
const GET_LOG_PAGE: u8 = 0x02;
const CREATE_CQ: u8 = 0x05;
const IDENTIFY: u8 = 0x06;
const SET_FEATURES: u8 = 0x09;
const READ: u8 = 0x02;

/// NVMe's words are little-endian.
fn get(at: At, offset: usize) -> u32 {
    at.get(offset).swap_bytes()
}

fn wide(at: At, offset: usize) -> usize {
    get(at, offset) as usize | (get(at, offset + 4) as usize) << 32
}

fn set(at: At, offset: usize, word: u32) {
    at.set(offset, word.swap_bytes());
}

/// Whether a read has put the disk's blocks from `offset` in `data`.
pub(super) fn has_read(data: Local, offset: usize) -> bool {
    let mut blocks = (0..data.len).step_by(BLOCK_BYTES);
    blocks.all(|block| wide(At(data.start), block) == offset + block)
}

/// Commands complete in order, so one index serves both of its rings.
#[derive(Default)]
struct Queue {
    submissions: AtomicUsize,
    completions: AtomicUsize,
    entries: AtomicU32,
    next: AtomicU32,
    is_on_odd_lap: AtomicBool,
}

/// Its state is atomic only since a poll group, which may go to another thread, refers to its disks.
pub(super) struct NullDrive {
    bar: At,
    journal: Journal,
    queues: [Queue; 2],
    nanoseconds: AtomicU64,
    reads: AtomicU64,
    _memory: Block,
}

impl NullDrive {
    pub(super) fn new(memory: Memory) -> Result<Self, MemoryError> {
        let mut block = memory.block(BAR_BYTES + PAGE)?;
        let bar = At(block.as_mut_ptr().expose_provenance());
        // Queues of up to 1024 entries, the NVM command set, and version 1.4.
        set(bar, CAP, 1023);
        set(bar, CAP + 4, 1 << 5);
        set(bar, VS, 0x1_0400);
        Ok(Self {
            bar,
            // SAFETY: the block is zeroed, and the driver drops its windows before its board.
            journal: unsafe { Journal::at(bar.plus(BAR_BYTES)) },
            queues: Default::default(),
            nanoseconds: AtomicU64::new(0),
            reads: AtomicU64::new(0),
            _memory: block,
        })
    }

    /// The register writes so far. While no admin command runs, each is a doorbell.
    pub(super) fn doorbells(&self) -> u64 {
        self.journal.count()
    }

    pub(super) fn reads(&self) -> u64 {
        self.reads.load(Relaxed)
    }

    /// Checks and completes the commands whose doorbell has been rung. Each is a read of one page.
    pub(super) fn run_reads(&self) {
        self.run(IO, |command| {
            let (data, first) = (At(wide(command, 24)), wide(command, 40) * BLOCK_BYTES);
            let last_block = (PAGE / BLOCK_BYTES - 1) as u32;
            let fields = [0, 4, 48].map(|offset| get(command, offset));
            assert_eq!(fields[0] as u16, READ.into());
            assert_eq!(fields[1..], [NAMESPACE, last_block]);
            assert!(data.0.is_multiple_of(PAGE) && first + PAGE <= SSD_BYTES);
            for block in (0..PAGE).step_by(BLOCK_BYTES) {
                set(data, block, (first + block) as u32);
                set(data, block + 4, ((first + block) >> 32) as u32);
            }
            self.reads.store(self.reads() + 1, Relaxed);
        });
    }

    fn has_commands(&self, id: usize) -> bool {
        get(self.bar, DOORBELLS + 8 * id) != self.queues[id].next.load(Relaxed)
    }

    fn run(&self, id: usize, execute: impl Fn(At)) {
        let queue = &self.queues[id];
        while self.has_commands(id) {
            let index = queue.next.load(Relaxed) as usize;
            let command = At(queue.submissions.load(Relaxed)).plus(64 * index);
            execute(command);

            let next = (index as u32 + 1) % queue.entries.load(Relaxed);
            let acknowledged = get(self.bar, DOORBELLS + 8 * id + 4);
            assert_ne!(next, acknowledged, "the completion ring is full");
            let phase = !queue.is_on_odd_lap.fetch_xor(next == 0, Relaxed);
            let completion = At(queue.completions.load(Relaxed)).plus(16 * index);
            set(completion, 8, (id as u32) << 16 | next);
            set(
                completion,
                12,
                u32::from(phase) << 16 | get(command, 0) >> 16,
            );
            queue.next.store(next, Relaxed);
        }
    }

    /// Every result is zero, which for Set Features grants one queue.
    fn administer(&self, command: At) {
        let (start, argument, io) = (wide(command, 24), get(command, 40), &self.queues[IO]);
        let data = Local { start, len: PAGE };
        match (get(command, 0) as u8, argument as u8) {
            (IDENTIFY, 0) => data.with(|namespace| {
                let blocks = [(SSD_BYTES / BLOCK_BYTES).to_le_bytes(); 2];
                put(namespace, 0, blocks.as_flattened());
                namespace[130] = BLOCK_BYTES.ilog2() as u8;
            }),
            (IDENTIFY, 1) => data.with(|controller| {
                put(controller, 4, b"NULL");
                put(controller, 512, &[0x66, 0x44]);
                put(controller, 516, &NAMESPACE.to_le_bytes());
            }),
            (CREATE_CQ, _) => io.completions.store(start, Relaxed),
            (CREATE_SQ, _) => {
                io.submissions.store(start, Relaxed);
                io.entries.store((argument >> 16) + 1, Relaxed);
            }
            (IDENTIFY | GET_LOG_PAGE | SET_FEATURES, _) => {}
            (opcode, _) => panic!("an admin command has the opcode {opcode:#x}"),
        }
    }

    /// It is enabled only once. Its clock runs while it is not, for the driver's pause after a reset.
    #[cold]
    #[inline(never)]
    fn attend(&self) {
        let (is_enabled, admin) = (get(self.bar, CC) & 1, &self.queues[ADMIN]);
        set(self.bar, CSTS, is_enabled);
        if is_enabled == 0 {
            self.nanoseconds.fetch_add(10_000_000, Relaxed);
            return;
        }
        admin.submissions.store(wide(self.bar, ASQ), Relaxed);
        admin.completions.store(wide(self.bar, ACQ), Relaxed);
        (admin.entries).store((get(self.bar, AQA) & 0xfff) + 1, Relaxed);
        self.run(ADMIN, |command| self.administer(command));
    }
}

// SAFETY: as for the null card.
unsafe impl Platform for NullDrive {
    type Registers = JournalledRegisters;

    fn device_id(&self) -> u16 {
        0
    }

    unsafe fn registers(
        &self,
        _: Bar,
        range: Range<usize>,
        _: Caching,
    ) -> Result<JournalledRegisters, PlatformError> {
        let start = NonNull::new(ptr::with_exposed_provenance_mut(self.bar.0 + range.start));
        let start = start.filter(|_| range.end <= BAR_BYTES);
        // SAFETY: it is inside the BAR, and the driver drops its windows before its board.
        let window = unsafe { Mmio::new(start.ok_or(PlatformError("past the BAR"))?) };
        Ok(JournalledRegisters(window, self.journal))
    }

    fn reset(&self, _: Reset<'_>) -> Result<(), PlatformError> {
        Ok(())
    }

    unsafe fn map(&self, memory: NonNull<[u8]>) -> Result<BusAddress, PlatformError> {
        Ok(BusAddress(memory.as_ptr().expose_provenance() as u64))
    }

    unsafe fn unmap(&self, _: NonNull<[u8]>, _: BusAddress) {}

    /// The driver reads the clock while it waits, which is our moment to answer.
    fn now(&self) -> Duration {
        if get(self.bar, CC) & get(self.bar, CSTS) & 1 == 0 || self.has_commands(ADMIN) {
            self.attend();
        }
        Duration::from_nanos(self.nanoseconds.load(Relaxed))
    }

    fn entropy(&self) -> u64 {
        0
    }
}
