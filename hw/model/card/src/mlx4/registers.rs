//! BAR 0: the semaphores, the reset register, the error buffer and the command register.

use std::ops::Range;
use std::time::Duration;

use super::Mlx4;
use super::doorbell::UAR_AREA;
use crate::machine::Health;
use crate::usage::Subject;
use crate::violation::{Violation, require, violation};

const CONTROL_SIZE: u64 = 1 << 20;
/// Each BAR's number and size. BlueFlame pages fill the second half of BAR 2.
pub(super) const BARS: &[(u8, u64)] = &[(0, CONTROL_SIZE), (2, 2 * UAR_AREA)];

pub(super) const ERROR_BUFFER: Range<u64> = 0x1f020..0x1f060;
pub(super) const CLEAR_INTERRUPT: u64 = 0xf0058;
const HCR: Range<u64> = 0x80680..0x8069c;
const OWNER: u64 = 0x8069c;
const RESET: u64 = 0xf0010;
const SEMAPHORE: u64 = 0xf03fc;

/// Drivers are told to wait a second. This is less, so that a clock which lags does no harm.
const RESTART_TIME: Duration = Duration::from_millis(100);

/// What lies outside the firmware. A semaphore is taken by the read that finds it 0.
#[derive(Default)]
pub(super) struct Chip {
    owned: bool,
    locked: bool,
    back_at: Duration,
}

impl Mlx4 {
    pub(crate) fn is_restarting(&self) -> bool {
        self.machine.now < self.chip.back_at
    }

    pub(crate) fn read_register(&mut self, bar: u8, offset: u64, bytes: &mut [u8]) {
        if self.health != Health::Dead && !self.is_restarting() {
            let word = self.try_read(bar, offset, bytes.len());
            if let Some(word) = self.machine.note(word) {
                bytes.copy_from_slice(&word.to_be_bytes());
            }
        }
    }

    pub(crate) fn write_register(&mut self, bar: u8, offset: u64, bytes: &[u8]) {
        let result = match (self.health, bar) {
            _ if self.is_restarting() => Err(violation!(
                OutOfOrder,
                "a write at {offset:#x} of BAR {bar}, before the card is back from its reset"
            )),
            (Health::Good | Health::Stopped { .. }, 0) => self.try_write(offset, bytes),
            (Health::Good, _) => self.write_doorbell(offset, bytes),
            _ => Ok(()),
        };
        self.machine.note(result);
    }

    fn try_read(&mut self, bar: u8, offset: u64, len: usize) -> Result<u32, Violation> {
        require!(
            bar == 0,
            BadRegister,
            "a read at {offset:#x} of BAR 2; doorbell pages are write-only"
        );
        check_access(offset, len)?;
        let take = |semaphore| u32::from(std::mem::replace(semaphore, true));
        let (name, word) = match offset {
            OWNER => ("owner", take(&mut self.chip.owned)),
            SEMAPHORE => ("semaphore", take(&mut self.chip.locked)),
            _ if HCR.contains(&offset) => ("hcr", self.hcr.read(offset - HCR.start)),
            _ if ERROR_BUFFER.contains(&offset) => match self.health {
                Health::Stopped { syndrome, .. } if offset == ERROR_BUFFER.start => {
                    ("error_buffer", u32::from(syndrome) << 24)
                }
                _ => ("error_buffer", 0),
            },
            _ => return Err(violation!(BadRegister, "{offset:#x} is not readable")),
        };
        (self.machine.usage).record(Subject::register(name, false), []);
        Ok(word)
    }

    fn try_write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Violation> {
        check_access(offset, bytes.len())?;
        let word = u32::from_be_bytes(std::array::from_fn(|at| bytes[at]));
        let name = match offset {
            OWNER => {
                self.chip.owned = word != 0;
                "owner"
            }
            SEMAPHORE => {
                self.chip.locked = word != 0;
                "semaphore"
            }
            RESET => {
                require!(word == 1, BadField, "the reset value is {word:#x}, not 1");
                let locked = self.chip.locked;
                require!(locked, OutOfOrder, "a reset without its semaphore");
                self.machine.land_guarded_writes();
                self.reset();
                self.chip.back_at = self.machine.now.saturating_add(RESTART_TIME);
                "reset"
            }
            _ if offset & !4 == CLEAR_INTERRUPT => "clr_int",
            _ if HCR.contains(&offset) => {
                self.write_hcr(offset - HCR.start, word)?;
                "hcr"
            }
            _ => return Err(violation!(BadRegister, "{offset:#x} is not writable")),
        };
        (self.machine.usage).record(Subject::register(name, true), []);
        Ok(())
    }
}

fn check_access(offset: u64, len: usize) -> Result<(), Violation> {
    require!(
        len == 4 && offset.is_multiple_of(4),
        BadRegister,
        "an access of {len} bytes at {offset:#x}; BAR 0 takes 4, aligned"
    );
    Ok(())
}
