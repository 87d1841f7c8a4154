//! The registers of BAR 0: enabling, resetting and shutting down.

use std::time::Duration;

use crate::medium::Medium;
use crate::{Drive, Fault};

pub(crate) const PAGE: u64 = 4096;
const DOORBELLS: u64 = 0x1000;

const ENABLE: u32 = 1;
const SHUTDOWN: u32 = 3 << 14;
/// The command set, the page size and the arbitration, which are fixed while it is enabled.
const FIXED: u32 = 0x3ff0;

#[derive(Default)]
pub(crate) struct Registers {
    pub(crate) configuration: u32,
    admin_sizes: u32,
    /// The halves of ASQ, and of ACQ.
    admin_rings: [u32; 4],
    pub(crate) interrupt_mask: u32,
    pub(crate) is_ready: bool,
    /// CSTS.SHST.
    pub(crate) shutdown: u32,
    /// When the last change to CC takes effect.
    settles_at: Duration,
    /// The driver has ordered its writes to memory since its last write to a register.
    is_ordered: bool,
}

impl Registers {
    pub(crate) fn has_all_command_sets(&self) -> bool {
        self.configuration >> 4 & 7 == 0b110
    }
}

impl Drive {
    /// The bytes in BAR 0.
    pub fn bar_size(&self) -> u64 {
        let doorbells = 2 * (u64::from(self.spec.io_queues) + 1) * self.stride();
        (DOORBELLS + doorbells).next_power_of_two().max(4 * PAGE)
    }

    fn stride(&self) -> u64 {
        4 << self.spec.doorbell_stride
    }

    /// Reads 4 bytes of BAR 0.
    pub fn read_register(&mut self, offset: u64) -> u32 {
        self.counts.register_reads += 1;
        if !self.answers() {
            return u32::MAX;
        }
        let (spec, registers) = (&self.spec, &self.registers);
        match offset {
            // Queues must be contiguous.
            0x00 => (spec.most_entries - 1) | 1 << 16 | u32::from(spec.timeout) << 24,
            0x04 => {
                let pages = u32::from(spec.least_page) * 0x11;
                u32::from(spec.doorbell_stride) | u32::from(spec.command_sets) << 5 | pages << 16
            }
            0x08 => u32::from(spec.version.0) << 16 | u32::from(spec.version.1) << 8,
            0x0c | 0x10 => registers.interrupt_mask,
            0x14 => registers.configuration,
            0x1c => {
                let is_fatal = u32::from(self.has(Fault::Fatal));
                u32::from(registers.is_ready) | is_fatal << 1 | registers.shutdown << 2
            }
            0x24 => registers.admin_sizes,
            0x28 | 0x2c | 0x30 | 0x34 => registers.admin_rings[(offset as usize - 0x28) / 4],
            0x68 => 0,
            _ => {
                self.violate(format!("a read of {offset:#x}, which cannot be read"));
                0
            }
        }
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.registers.configuration & ENABLE != 0
    }

    /// Notes a barrier that puts earlier writes to memory before the next write to a register.
    pub fn barrier(&mut self) {
        self.registers.is_ordered = true;
    }

    /// Writes 4 bytes of BAR 0.
    pub fn write_register(&mut self, offset: u64, value: u32) {
        let is_ordered = std::mem::take(&mut self.registers.is_ordered);
        if !self.answers() {
            return;
        }
        let is_enabled = self.is_enabled();
        match offset {
            0x0c => self.registers.interrupt_mask |= value,
            0x10 => self.registers.interrupt_mask &= !value,
            0x14 => self.configure(value),
            0x24..=0x34 if is_enabled => self.violate("the admin queue was moved while enabled"),
            0x24 => self.registers.admin_sizes = value,
            0x28 | 0x2c | 0x30 | 0x34 => {
                self.registers.admin_rings[(offset as usize - 0x28) / 4] = value;
            }
            DOORBELLS.. if (offset - DOORBELLS).is_multiple_of(self.stride()) => {
                let index = (offset - DOORBELLS) / self.stride();
                match index % 2 {
                    0 => self.ring_submissions((index / 2) as u16, value, is_ordered),
                    _ => self.ring_completions((index / 2) as u16, value),
                }
                self.work();
            }
            _ => self.violate(format!("a write to {offset:#x}, which cannot be written")),
        }
    }

    fn configure(&mut self, new: u32) {
        let old = std::mem::replace(&mut self.registers.configuration, new);
        let is_ready = self.registers.is_ready;
        match (old & ENABLE != 0, new & ENABLE != 0) {
            (false, false) => return,
            (false, true) if is_ready => self.violate("it was enabled before its reset had ended"),
            (false, true) => self.check_enabling(),
            (true, false) if !is_ready => self.violate("it was disabled before it was ready"),
            (true, false) => {}
            (true, true) if (old ^ new) & FIXED != 0 => {
                self.violate("CC was changed while enabled")
            }
            (true, true) if new & SHUTDOWN == 0 || old & SHUTDOWN != 0 => return,
            (true, true) => self.registers.shutdown = 1,
        }
        self.registers.settles_at = self.now + self.spec.settling_time;
        self.settle();
    }

    fn admin_rings(&self) -> [(u64, u32); 2] {
        let Registers {
            admin_rings: halves,
            admin_sizes: sizes,
            ..
        } = self.registers;
        [0, 1].map(|ring| {
            let base = u64::from(halves[2 * ring]) | u64::from(halves[2 * ring + 1]) << 32;
            (base, (sizes >> (16 * ring) & 0xfff) + 1)
        })
    }

    fn check_enabling(&mut self) {
        let configuration = self.registers.configuration;
        let has_command_set = match configuration >> 4 & 7 {
            0 => self.spec.command_sets & 1 != 0,
            0b110 => self.spec.has_command_sets(),
            _ => false,
        };
        let has_rings = (self.admin_rings().iter())
            .all(|&(base, entries)| base != 0 && base.is_multiple_of(PAGE) && entries >= 2);
        let has_page = configuration >> 7 & 0xf == 0 && self.spec.least_page == 0;
        for (holds, mistake) in [
            (has_command_set, "a command set that it lacks"),
            (has_rings, "no sound admin queue"),
            (has_page, "a page size that it lacks"),
            (configuration >> 11 & 7 == 0, "an arbitration that it lacks"),
            (configuration & SHUTDOWN == 0, "a shutdown still asked for"),
            (self.is_bus_master, "bus mastering off"),
        ] {
            if !holds {
                self.violate(format!("it was enabled with {mistake}"));
            }
        }
    }

    /// Carries out the last change to CC, if its time has come. Until then commands go on.
    pub(crate) fn settle(&mut self) {
        if self.now < self.registers.settles_at {
            return;
        }
        let is_enabled = self.registers.configuration & ENABLE != 0;
        match (is_enabled, self.registers.is_ready) {
            (true, false) if !self.has(Fault::NeverReady) => {
                self.queues.open_admin(self.admin_rings());
                (self.registers.is_ready, self.is_shut_down) = (true, false);
            }
            (false, true) if !self.has(Fault::IgnoreDisable) => {
                self.forget_host();
                self.counts.controller_resets += 1;
                let registers = &mut self.registers;
                (registers.is_ready, registers.shutdown) = (false, 0);
                registers.interrupt_mask = 0;
            }
            (true, true)
                if self.registers.shutdown == 1
                    && !self.has(Fault::NeverShutDown)
                    && !self.has(Fault::Fatal) =>
            {
                self.media.values_mut().for_each(Medium::flush);
                self.queues.fetched.clear();
                self.counts.shutdowns += 1;
                (self.registers.shutdown, self.is_shut_down) = (2, true);
            }
            _ => {}
        }
    }
}
