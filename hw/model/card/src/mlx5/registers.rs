//! BAR 0: the initialisation segment, then the doorbell pages.

use std::time::Duration;

use super::command_queue::{LOG_SLOT_SIZE, LOG_SLOTS};
use super::{Health, Mlx5, cx6};
use crate::common::buffer::PAGE_SIZE;
use crate::fault::Fault;
use crate::usage::Subject;
use crate::violation::{Violation, require, violation};

pub(super) const BAR_SIZE: u64 = 32 << 20;
/// Each BAR's number and size.
pub(super) const BARS: &[(u8, u64)] = &[(0, BAR_SIZE)];

const INIT_SEGMENT_SIZE: u64 = 4 * PAGE_SIZE;
/// The health buffer has fields of one and two bytes.
const HEALTH: std::ops::Range<u64> = 0x200..0x240;
/// rdma-core's VFIO driver reads only the first byte of this word.
const INITIALIZING: u64 = 0x1fc;
const CMDIF_REV: u32 = 5;
const BOOT_TIME: Duration = Duration::from_millis(1);

/// The firmware starts for a moment after a reset. It is also done once it has been seen starting
/// twice, so that a driver whose clock is not the card's gets through.
pub(super) struct Boot {
    until: Duration,
    polls_left: u8,
}

impl Boot {
    pub(super) fn at(now: Duration) -> Self {
        let until = now.saturating_add(BOOT_TIME);
        Self {
            until,
            polls_left: 2,
        }
    }

    pub(super) fn under_way(&self, now: Duration) -> bool {
        self.polls_left > 0 && now < self.until
    }
}

type Writer = fn(&mut Mlx5, u32) -> Result<(), Violation>;

/// A word of the initialisation segment. Those not listed read as zero.
struct Register {
    name: &'static str,
    offset: u64,
    read: fn(&mut Mlx5) -> u32,
    write: Option<Writer>,
}

const fn register(
    name: &'static str,
    offset: u64,
    read: fn(&mut Mlx5) -> u32,
    write: Option<Writer>,
) -> Register {
    Register {
        name,
        offset,
        read,
        write,
    }
}

#[rustfmt::skip]
const REGISTERS: &[Register] = &[
    register("fw_rev", 0x0, fw_rev, None),
    register("cmdif_rev_fw_sub", 0x4, cmdif_rev_fw_sub, None),
    register("cmdq_addr_h", 0x10, cmdq_addr_h, Some(Mlx5::set_command_queue_high)),
    register("cmdq_addr_l_sz", 0x14, cmdq_addr_l_sz, Some(Mlx5::set_command_queue_low)),
    register("cmd_dbell", 0x18, |_| 0, Some(Mlx5::ring_commands)),
    register("initializing", INITIALIZING, initializing, None),
    register("health.rfr", 0x238, |card| u32::from(card.syndrome().1) << 31, None),
    register("health.synd", 0x23c, |card| u32::from(card.syndrome().0) << 16, None),
    register("cmd_exec_to", 0xff8, |card| stated(card, cx6::COMMAND_TIMEOUT), None),
    register("cmd_q_init_to", 0xffc, |card| stated(card, cx6::INIT_TIMEOUT), None),
    register("internal_timer_h", 0x1000, |card| (card.machine.now.as_nanos() >> 32) as u32, None),
    register("internal_timer_l", 0x1004, |card| card.machine.now.as_nanos() as u32, None),
    register("health_counter", 0x1010, health_counter, None),
];

fn fw_rev(card: &mut Mlx5) -> u32 {
    let version = card.profile.fw_ver();
    u32::from(version.minor) << 16 | u32::from(version.major)
}

fn cmdif_rev_fw_sub(card: &mut Mlx5) -> u32 {
    CMDIF_REV << 16 | u32::from(card.profile.fw_ver().subminor)
}

fn cmdq_addr_h(card: &mut Mlx5) -> u32 {
    card.command_queue.address_high
}

fn cmdq_addr_l_sz(card: &mut Mlx5) -> u32 {
    let address = card.command_queue.address.unwrap_or(0) as u32;
    address | card.firmware.interface << 8 | LOG_SLOTS << 4 | LOG_SLOT_SIZE
}

fn initializing(card: &mut Mlx5) -> u32 {
    let starting = card.boot.under_way(card.machine.now);
    card.boot.polls_left = card.boot.polls_left.saturating_sub(1);
    let is_stuck = card.machine.faults.any(|fault| *fault == Fault::NeverReady);
    u32::from(starting || is_stuck) << 31 | u32::from(card.mode.is_ecpf()) << 23
}

/// Older firmware states no timeouts.
fn stated(card: &Mlx5, timeout: u32) -> u32 {
    u32::from(card.resources.caps.has_cx6_features) * timeout
}

fn health_counter(card: &mut Mlx5) -> u32 {
    let alive_until = match card.health {
        Health::Stopped { at, .. } => at,
        _ => card.machine.now,
    };
    alive_until.as_millis() as u32 & 0xff_ffff
}

fn check_access(offset: u64, len: usize) -> Result<(), Violation> {
    require!(
        matches!(len, 4 | 8) && offset.is_multiple_of(len as u64) && offset < BAR_SIZE,
        BadRegister,
        "an access of {len} bytes at {offset:#x}; BAR 0 takes 4 or 8, aligned"
    );
    Ok(())
}

impl Mlx5 {
    pub(crate) fn read_register(&mut self, _bar: u8, offset: u64, bytes: &mut [u8]) {
        bytes.fill(0xff);
        if self.health != Health::Dead {
            let result = self.try_read(offset, bytes);
            self.machine.note(result);
        }
    }

    pub(crate) fn write_register(&mut self, _bar: u8, offset: u64, bytes: &[u8]) {
        if self.health == Health::Good {
            let result = self.try_write(offset, bytes);
            self.machine.note(result);
        }
    }

    fn try_read(&mut self, offset: u64, bytes: &mut [u8]) -> Result<(), Violation> {
        let len = bytes.len();
        let has_parts = HEALTH.contains(&offset) || offset == INITIALIZING;
        if has_parts && matches!(len, 1 | 2) && offset.is_multiple_of(len as u64) {
            let mut word = [0; 4];
            self.try_read(offset & !3, &mut word)?;
            bytes.copy_from_slice(&word[offset as usize % 4..][..len]);
            return Ok(());
        }
        check_access(offset, len)?;
        require!(
            offset < INIT_SEGMENT_SIZE,
            BadRegister,
            "a read at {offset:#x}; doorbell pages are write-only"
        );
        for (offset, word) in (offset..).step_by(4).zip(bytes.as_chunks_mut().0) {
            let register = REGISTERS.iter().find(|known| known.offset == offset);
            let name = register.map_or("init_seg.other", |known| known.name);
            self.machine
                .usage
                .record(Subject::register(name, false), []);
            *word = register.map_or(0, |known| (known.read)(self)).to_be_bytes();
        }
        Ok(())
    }

    fn try_write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Violation> {
        check_access(offset, bytes.len())?;
        if offset >= INIT_SEGMENT_SIZE {
            return self.write_doorbell_page(offset, bytes);
        }
        for (offset, word) in (offset..).step_by(4).zip(bytes.as_chunks().0) {
            let register = REGISTERS.iter().find(|known| known.offset == offset);
            let (name, write) = register
                .and_then(|known| Some((known.name, known.write?)))
                .ok_or_else(|| violation!(BadRegister, "{offset:#x} is not writable"))?;
            self.machine.usage.record(Subject::register(name, true), []);
            write(self, u32::from_be_bytes(*word)).map_err(|error| error.within(name))?;
        }
        Ok(())
    }
}
