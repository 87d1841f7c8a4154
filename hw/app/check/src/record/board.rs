//! A board that passes everything on to another, and tells a recorder what it sees.

#![expect(unsafe_code, reason = "the other board keeps each promise")]

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use bluebell::platform::{
    Bar, Barrier, BusAddress, Caching, PciAddress, Platform, PlatformError, Registers, Reset,
};
use parking_lot::Mutex;

use super::Recorder;
use crate::interface::{self, Bus, Interface};
use crate::report::{Dump, Entry, Register};

const PAGE: usize = 4096;

/// What is known of the card.
struct Watch {
    recorder: Recorder,
    interface: Box<dyn Interface>,
    bus: Bus,
    /// The slots whose commands are with the card.
    awaited: BTreeSet<u8>,
    last_read: BTreeMap<Register, u32>,
}

/// A board whose card is being recorded. [`Recorder::watch`] makes one.
pub struct Recorded<P> {
    board: P,
    recorder: Recorder,
    watch: Arc<Mutex<Watch>>,
}

impl<P: Platform> Recorded<P> {
    pub(super) fn new(board: P, recorder: Recorder) -> Self {
        let watch = Arc::new(Mutex::new(Watch {
            recorder: recorder.clone(),
            interface: interface::of(interface::family_of(board.device_id())),
            bus: Bus::default(),
            awaited: BTreeSet::new(),
            last_read: BTreeMap::new(),
        }));
        Self {
            board,
            recorder,
            watch,
        }
    }

    /// Adds an entry for a call that may have taken long.
    fn add(&self, entry: Entry) {
        self.now();
        self.recorder.add(entry);
    }

    /// The driver reads only a word or two of it, and the vendor would want them all.
    fn read_health_buffer(&self) -> Option<Dump> {
        let (Register { bar, offset }, words) = self.watch.lock().interface.health_buffer()?;
        let (page, start) = (offset - offset % PAGE, offset % PAGE);
        // SAFETY: the driver has this page uncached too.
        let window = unsafe {
            self.board
                .registers(Bar(bar), page..page + PAGE, Caching::Uncached)
        };
        let window = window.ok()?;
        // SAFETY: the buffer is aligned, and inside its page.
        let word = |index| unsafe { window.read32(start + 4 * index) }.to_ne_bytes();
        Some(Dump((0..words).flat_map(word).collect()))
    }
}

// SAFETY: each call goes to a board that keeps these promises, and the recorder only reads.
unsafe impl<P: Platform> Platform for Recorded<P> {
    type Registers = RecordedWindow<P::Registers>;

    fn device_id(&self) -> u16 {
        self.board.device_id()
    }

    fn pci_address(&self) -> Option<PciAddress> {
        self.board.pci_address()
    }

    unsafe fn registers(
        &self,
        bar: Bar,
        range: Range<usize>,
        caching: Caching,
    ) -> Result<Self::Registers, PlatformError> {
        let (offset, watch) = (range.start, self.watch.clone());
        let page = Register { bar: bar.0, offset };
        // SAFETY: the caller's promise.
        let window = unsafe { self.board.registers(bar, range, caching) };
        let window = window.inspect_err(|error| {
            let error = error.to_string();
            self.add(Entry::NoRegisters { page, error });
        })?;
        let takes_commands = page == watch.lock().interface.page();
        Ok(RecordedWindow {
            window,
            page,
            takes_commands,
            watch,
        })
    }

    fn reset(&self, how: Reset<'_>) -> Result<(), PlatformError> {
        if let Some(buffer) = self.read_health_buffer() {
            self.add(Entry::Health(buffer));
        }
        let outcome = self.board.reset(how);
        let error = outcome.err().map(|error| error.to_string());
        self.add(Entry::Reset { error });
        let mut watch = self.watch.lock();
        watch.interface = interface::of(interface::family_of(self.device_id()));
        watch.awaited.clear();
        outcome
    }

    unsafe fn map(&self, memory: NonNull<[u8]>) -> Result<BusAddress, PlatformError> {
        // SAFETY: the caller's promise.
        let mapped = unsafe { self.board.map(memory) };
        let address = mapped.inspect_err(|error| self.add(Entry::NotMapped(error.to_string())))?;
        // SAFETY: the caller keeps the memory for as long as it is mapped.
        unsafe { self.watch.lock().bus.map(address.0, memory) };
        self.add(Entry::Mapped(address.0));
        Ok(address)
    }

    unsafe fn unmap(&self, memory: NonNull<[u8]>, address: BusAddress) {
        self.watch.lock().bus.unmap(address.0);
        // SAFETY: the caller's promise.
        unsafe { self.board.unmap(memory, address) };
    }

    fn now(&self) -> Duration {
        let now = self.board.now();
        self.recorder.0.lock().set_time(now);
        now
    }

    fn entropy(&self) -> u64 {
        self.board.entropy()
    }
}

/// Some of the registers of a [`Recorded`] card.
pub struct RecordedWindow<R> {
    window: R,
    page: Register,
    takes_commands: bool,
    watch: Arc<Mutex<Watch>>,
}

// SAFETY: each access and each barrier goes to a window that keeps these promises.
unsafe impl<R: Registers> Registers for RecordedWindow<R> {
    unsafe fn read32(&self, offset: usize) -> u32 {
        // SAFETY: the caller's promise.
        let word = unsafe { self.window.read32(offset) };
        let (register, value) = (self.page.plus(offset), u32::from_be(word));
        let mut watch = self.watch.lock();
        watch.interface.note_read(register, value);
        if watch.interface.command_register(register).is_none()
            && watch.last_read.insert(register, value) != Some(value)
        {
            watch.recorder.add(Entry::Read { register, value });
        }
        word
    }

    unsafe fn write32(&self, offset: usize, word: u32) {
        let watch = &mut *self.watch.lock();
        let (register, value) = (self.page.plus(offset), u32::from_be(word));
        // First, since the write may be the last thing that the machine does.
        if let Some(entry) = watch.interface.note_write(&watch.bus, register, value) {
            if let Entry::Command(command) = &entry {
                watch.awaited.insert(command.slot);
            }
            watch.recorder.add(entry);
        }
        // SAFETY: the caller's promise.
        unsafe { self.window.write32(offset, word) };
    }

    unsafe fn write64(&self, offset: usize, value: u64) {
        // SAFETY: the caller's promise.
        unsafe { self.window.write64(offset, value) };
    }

    /// The driver asks for a read barrier between finding a command answered and reading the reply.
    fn barrier(&self, barrier: Barrier) {
        if !(self.takes_commands && barrier == Barrier::Read) {
            return self.window.barrier(barrier);
        }
        let Watch {
            recorder,
            interface,
            bus,
            awaited,
            ..
        } = &mut *self.watch.lock();
        // SAFETY: an interface reads only aligned registers of its own page, which this is.
        let read = |offset| u32::from_be(unsafe { self.window.read32(offset) });
        let answered = awaited.extract_if(.., |&slot| interface.is_answered(bus, slot, &read));
        let answered = Vec::from_iter(answered);
        self.window.barrier(barrier);
        for slot in answered {
            if let Some(reply) = interface.read_reply(bus, slot, &read) {
                recorder.add(Entry::Reply(reply));
            }
        }
    }
}
