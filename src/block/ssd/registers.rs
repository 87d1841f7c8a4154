//! The controller's registers and doorbells.

#![expect(
    unsafe_code,
    reason = "each access is inside its window, and queues name only memory that is kept for the drive"
)]

use core::ops::Range;
use core::time::Duration;

use super::SsdError;
use crate::platform::{Bar, Barrier, BusAddress, Caching, Platform, Registers};
use crate::sizing::footprint::PAGE;

const CAP: usize = 0x00;
const VS: usize = 0x08;
const INTMS: usize = 0x0c;
const CC: usize = 0x14;
const CSTS: usize = 0x1c;
const AQA: usize = 0x24;
const ASQ: usize = 0x28;
const ACQ: usize = 0x30;
const CRTO: usize = 0x68;
const DOORBELLS: usize = 0x1000;

const CC_ENABLE: u32 = 1;
const CC_ALL_COMMAND_SETS: u32 = 0b110 << 4;
const CC_SHUTDOWN: u32 = 0b11 << 14;
const CC_NORMAL_SHUTDOWN: u32 = 0b01 << 14;
/// Submission entries of 64 bytes, and completion entries of 16.
const CC_ENTRY_SIZES: u32 = 6 << 16 | 4 << 20;

const TIMEOUT_UNIT: Duration = Duration::from_millis(500);
/// CRTO could ask for nine hours.
const MOST_TIMEOUT_UNITS: u32 = 600;

fn map<P: Platform>(platform: &P, range: Range<usize>) -> Result<P::Registers, SsdError> {
    // SAFETY: the driver maps every window uncached.
    Ok(unsafe { platform.registers(Bar(0), range, Caching::Uncached) }?)
}

/// What CAP and VS say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Capabilities {
    /// In one I/O queue.
    pub(super) most_entries: u32,
    doorbell_stride: usize,
    /// For becoming ready, and for ceasing to be.
    pub(super) timeout: Duration,
    /// It may have namespaces of other command sets, and says which.
    pub(super) has_command_sets: bool,
    pub(super) version: (u16, u8),
}

impl Capabilities {
    /// Whether queues that were made for `earlier` still work.
    pub(super) fn suits(&self, earlier: &Self) -> bool {
        self.most_entries >= earlier.most_entries
            && self.doorbell_stride == earlier.doorbell_stride
            && self.has_command_sets == earlier.has_command_sets
    }
}

/// CSTS, of a drive that is on the bus.
#[derive(Clone, Copy)]
pub(super) struct ControllerStatus(u32);

impl ControllerStatus {
    pub(super) fn is_ready(self) -> bool {
        self.0 & 1 != 0
    }

    pub(super) fn is_fatal(self) -> bool {
        self.0 & 2 != 0
    }

    pub(super) fn is_shut_down(self) -> bool {
        self.0 >> 2 & 3 == 2
    }
}

/// The first page of BAR 0.
pub(super) struct ControllerRegisters<R>(R);

impl<R: Registers> ControllerRegisters<R> {
    pub(super) fn map(platform: &impl Platform<Registers = R>) -> Result<Self, SsdError> {
        map(platform, 0..DOORBELLS).map(Self)
    }

    fn read(&self, register: usize) -> u32 {
        // SAFETY: it is one of the constants above.
        u32::from_le(unsafe { self.0.read32(register) })
    }

    fn write(&self, register: usize, value: u32) {
        // SAFETY: as in `read`. The only addresses are the admin queue's, whose pages are lent.
        unsafe { self.0.write32(register, value.to_le()) }
    }

    pub(super) fn capabilities(&self) -> Result<Capabilities, SsdError> {
        // Not every drive takes an access of 8 bytes.
        let cap = u64::from(self.read(CAP)) | u64::from(self.read(CAP + 4)) << 32;
        let field = |first: u32, bits: u32| (cap >> first & ((1 << bits) - 1)) as u32;
        if cap == u64::MAX {
            return Err(SsdError::Vanished);
        }
        if field(0, 16) == 0 {
            return Err(SsdError::BadReply("its queues have one entry"));
        }
        if field(48, 4) != 0 {
            return Err(SsdError::Unsupported(
                "the drive's smallest memory page is larger than 4 KiB",
            ));
        }
        let (has_nvm, has_command_sets) = (field(37, 1) != 0, field(43, 1) != 0);
        if !has_nvm && !has_command_sets {
            return Err(SsdError::Unsupported("the drive lacks the NVM command set"));
        }
        let with_media = match field(59, 1) {
            0 => 0,
            _ => (self.read(CRTO) & 0xffff).min(MOST_TIMEOUT_UNITS),
        };
        let version = self.read(VS);
        Ok(Capabilities {
            most_entries: field(0, 16) + 1,
            doorbell_stride: 4 << field(32, 4),
            timeout: TIMEOUT_UNIT * (field(24, 8).max(with_media) + 1),
            has_command_sets,
            version: ((version >> 16) as u16, (version >> 8) as u8),
        })
    }

    pub(super) fn status(&self) -> Result<ControllerStatus, SsdError> {
        match self.read(CSTS) {
            u32::MAX => Err(SsdError::Vanished),
            status => Ok(ControllerStatus(status)),
        }
    }

    /// The status of a drive that has not failed.
    pub(super) fn sound_status(&self) -> Result<ControllerStatus, SsdError> {
        let status = self.status()?;
        match status.is_fatal() {
            true => Err(SsdError::Fatal),
            false => Ok(status),
        }
    }

    /// Starts a controller reset, and returns whether clearing RDY will mark its end. The
    /// specification leaves undefined what disabling does to a drive that is still getting ready.
    pub(super) fn disable(&self) -> bool {
        let (Ok(status), configuration) = (self.status(), self.read(CC)) else {
            return false;
        };
        let is_enabled = configuration & CC_ENABLE != 0;
        if is_enabled && status.is_ready() {
            self.write(CC, configuration & !(CC_ENABLE | CC_SHUTDOWN));
        }
        !is_enabled || status.is_ready()
    }

    /// Starts a disabled controller, with its admin queue's two rings.
    pub(super) fn enable(&self, limits: &Capabilities, rings: [BusAddress; 2], entries: u16) {
        self.write(AQA, u32::from(entries - 1) * 0x1_0001);
        for (register, BusAddress(ring)) in [ASQ, ACQ].into_iter().zip(rings) {
            self.write(register, ring as u32);
            self.write(register + 4, (ring >> 32) as u32);
        }
        let configuration = match limits.has_command_sets {
            true => CC_ENTRY_SIZES | CC_ALL_COMMAND_SETS,
            false => CC_ENTRY_SIZES,
        };
        self.write(CC, configuration);
        self.0.barrier(Barrier::Doorbell);
        self.write(CC, configuration | CC_ENABLE);
    }

    /// The admin queue cannot be made without an interrupt, and nothing here would serve one.
    pub(super) fn mask_interrupts(&self) {
        self.write(INTMS, u32::MAX);
    }

    pub(super) fn notify_shutdown(&self) {
        self.write(CC, self.read(CC) & !CC_SHUTDOWN | CC_NORMAL_SHUTDOWN);
    }
}

/// The two doorbells of one queue.
pub(super) struct Doorbells<R> {
    window: R,
    submission: usize,
    completion: usize,
}

impl<R: Registers> Doorbells<R> {
    pub(super) fn map(
        platform: &impl Platform<Registers = R>,
        limits: &Capabilities,
        queue: u16,
    ) -> Result<Self, SsdError> {
        let submission = DOORBELLS + 2 * usize::from(queue) * limits.doorbell_stride;
        let completion = submission + limits.doorbell_stride;
        let start = submission / PAGE * PAGE;
        Ok(Self {
            window: map(platform, start..(completion + 4).next_multiple_of(PAGE))?,
            submission: submission - start,
            completion: completion - start,
        })
    }

    #[inline]
    pub(super) fn submit(&self, tail: u16) {
        self.window.barrier(Barrier::Doorbell);
        // SAFETY: `map` covered the offset. The drive writes only to lent pages and to staging
        // memory, which a namespace keeps until its commands have ended.
        unsafe { (self.window).write32(self.submission, u32::from(tail).to_le()) }
    }

    #[inline]
    pub(super) fn acknowledge(&self, head: u16) {
        self.order_reads();
        // SAFETY: `map` covered the offset, and the completion ring is lent.
        unsafe { (self.window).write32(self.completion, u32::from(head).to_le()) }
    }

    #[inline]
    pub(super) fn order_reads(&self) {
        self.window.barrier(Barrier::Read);
    }
}
