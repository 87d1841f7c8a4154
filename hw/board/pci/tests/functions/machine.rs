//! Configuration space that behaves as the PCI Express specification says, and fails a test that
//! breaks one of its rules.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bluebell::platform::PciAddress;
use bluebell_handoff::{Handoff, Pci, PciWindow, Sbdf};
use bluebell_pci::{Bus, address_of};

pub const COMMAND: u8 = 0x04;
pub const MEMORY_SPACE: u32 = 1 << 1;
pub const BUS_MASTER: u32 = 1 << 2;
pub const EXPRESS: u8 = 0x60;

pub const BAR_32: u32 = 0;
pub const BAR_IO: u32 = 1;
pub const BAR_64: u32 = 4;

pub fn at(text: &str) -> PciAddress {
    address_of(text.parse().unwrap())
}

#[derive(Clone, Debug)]
pub struct Function {
    words: [u32; 64],
    /// The bits that a write changes and a reset clears.
    writable: [u32; 64],
    /// How long a reset takes it, and when the last one began.
    pub reset_takes: Duration,
    reset_at: Option<Duration>,
    pub resets: u32,
}

impl Function {
    /// An endpoint with function-level reset, which a boot ROM has left running.
    pub fn endpoint(vendor: u16, device: u16, class: u32) -> Self {
        let blank = Self {
            words: [0; _],
            writable: [0; _],
            reset_takes: Duration::from_millis(100),
            reset_at: None,
            resets: 0,
        };
        blank
            .with(0, u32::from(device) << 16 | u32::from(vendor), 0)
            .with(COMMAND, 1 << 20 | MEMORY_SPACE | BUS_MASTER, 0x0547)
            .with(0x08, class << 8 | 1, 0)
            .with(0x34, EXPRESS.into(), 0)
            .with(EXPRESS, 0x0002_0010, 0)
            .with(EXPRESS + 4, 1 << 28, 0)
            .with(EXPRESS + 8, 0x2830, 0x7fff)
            .with(EXPRESS + 0x10, 0x40, 0xcb)
            .with(EXPRESS + 0x28, 0x06, 0xffff)
    }

    /// A bridge to these buses, which UEFI has left closed.
    pub fn bridge(secondary: u8, subordinate: u8) -> Self {
        Self::endpoint(0x1b36, 0x000c, 0x06_04_00)
            .with(COMMAND, 0, 0x0547)
            .with(0x0c, 1 << 16, 0)
            .with(0x18, u32::from_le_bytes([0, secondary, subordinate, 0]), 0)
    }

    pub fn with(mut self, offset: u8, value: u32, writable: u32) -> Self {
        let index = usize::from(offset / 4);
        (self.words[index], self.writable[index]) = (value, writable);
        self
    }

    pub fn bar(self, index: u8, kind: u32, address: u64, bytes: u64) -> Self {
        let (offset, mask) = (0x10 + 4 * index, bytes.wrapping_neg());
        let low = self.with(offset, address as u32 | kind, mask as u32);
        match kind {
            BAR_64 => low.with(offset + 4, (address >> 32) as u32, (mask >> 32) as u32),
            _ => low,
        }
    }

    pub fn multi_function(self) -> Self {
        self.with(0x0c, 0x80 << 16, 0)
    }

    /// The registers, apart from the command.
    pub fn settings(&self) -> Vec<u32> {
        [&self.words[..1], &self.words[2..]].concat()
    }

    pub fn command(&self) -> u32 {
        self.words[1] & (MEMORY_SPACE | BUS_MASTER)
    }

    pub fn lose_configuration(&mut self) {
        for (word, writable) in self.words.iter_mut().zip(self.writable) {
            *word &= !writable;
        }
    }

    fn reset(&mut self, now: Duration) {
        assert_eq!(self.command() & BUS_MASTER, 0, "reset during its DMA");
        self.lose_configuration();
        (self.reset_at, self.resets) = (Some(now), self.resets + 1);
    }
}

pub struct Machine {
    handoff: Handoff,
    pub functions: RefCell<BTreeMap<PciAddress, Function>>,
    /// Each function that has been written to.
    pub written: RefCell<BTreeSet<PciAddress>>,
    pub now: Cell<Duration>,
}

impl Machine {
    pub fn new(functions: impl IntoIterator<Item = (PciAddress, Function)>) -> Self {
        let mut handoff = Handoff::new(1, 0);
        for segment in 0..2 {
            handoff.pci_windows[usize::from(segment)] = PciWindow {
                base: 0xe000_0000,
                segment,
                first_bus: 0,
                last_bus: 7,
            };
        }
        Self {
            handoff,
            functions: RefCell::new(functions.into_iter().collect()),
            written: RefCell::default(),
            now: Cell::default(),
        }
    }

    pub fn not_coherent(mut self) -> Self {
        self.handoff.is_coherent = false;
        self
    }

    pub fn get(&self, address: &str) -> Function {
        self.functions.borrow()[&at(address)].clone()
    }

    pub fn change(&self, address: &str, change: impl FnOnce(&mut Function)) {
        change(self.functions.borrow_mut().get_mut(&at(address)).unwrap());
    }

    /// What a write to a chip's own reset register does.
    pub fn reset_chip(&self, address: &str) {
        self.change(address, |function| function.reset(self.now.get()));
    }

    fn is_in_reset(&self, function: &Function) -> bool {
        function.reset_at.is_some_and(|start| {
            let passed = self.now.get() - start;
            assert!(passed.as_millis() >= 100, "touched too soon after a reset");
            passed < function.reset_takes
        })
    }

    fn write(&self, function: Sbdf, offset: u8, value: u32, bytes: u32) {
        let address = address_of(function);
        self.written.borrow_mut().insert(address);
        let mut functions = self.functions.borrow_mut();
        let Some(function) = functions.get_mut(&address) else {
            return;
        };
        assert!(!self.is_in_reset(function), "written to during its reset");
        let is_bar = (0x10..0x28).contains(&offset);
        assert!(!is_bar || function.command() == 0, "a live BAR was moved");
        let (index, shift) = (usize::from(offset / 4), 8 * (offset % 4));
        let changed = function.writable[index] & bytes << shift;
        function.words[index] = function.words[index] & !changed | value << shift & changed;
        if offset == EXPRESS + 8 && value & 1 << 15 != 0 {
            function.reset(self.now.get());
        }
    }
}

impl Pci for Machine {
    fn machine(&self) -> &Handoff {
        &self.handoff
    }

    fn word(&self, function: Sbdf, offset: u8) -> u32 {
        let address = address_of(function);
        let functions = self.functions.borrow();
        // A device with one function may answer to all eight numbers.
        let first = PciAddress {
            function: 0,
            ..address
        };
        match functions
            .get(&address)
            .or(functions.get(&first).filter(|it| it.words[3] >> 23 == 0))
        {
            None => u32::MAX,
            // The answer that stands for "ask again".
            Some(function) if self.is_in_reset(function) => 0xffff_0001,
            Some(function) => function.words[usize::from(offset / 4)],
        }
    }
}

impl Bus for Machine {
    unsafe fn write_half(&self, function: Sbdf, offset: u8, value: u16) {
        self.write(function, offset, value.into(), 0xffff);
    }

    unsafe fn write_word(&self, function: Sbdf, offset: u8, value: u32) {
        self.write(function, offset, value, u32::MAX);
    }

    fn wait_until(&self, limit: Duration, mut done: impl FnMut() -> bool) -> bool {
        let deadline = self.now.get() + limit;
        while !done() {
            if self.now.get() >= deadline {
                return false;
            }
            self.now.set(self.now.get() + Duration::from_millis(10));
        }
        true
    }
}
