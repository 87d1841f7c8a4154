//! Stopping a drive that has failed, and starting it again or giving it up.
//!
//! A controller reset is asked for in a register and then watched, so it stalls nothing. Only if
//! that does not stop the drive is the board asked to reset the PCI function, which does wait.

use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use super::SsdError;
use super::admin::Admin;
use super::control::Context;
use super::signals::Condition;
use crate::log::log;
use crate::platform::{Platform, Registers, Reset};

/// So many resets in a row may do no good before the drive is given up.
const MOST_TRIES: u8 = 3;
/// A reset has done good if an I/O command succeeds after it, or if nothing fails for this long.
const PROBATION: Duration = Duration::from_secs(600);
/// Queues on other cores get this long to stop ringing doorbells before the function is reset.
const GRACE: Duration = Duration::from_millis(10);

/// Some drives never become ready if they are enabled sooner after their function's reset.
pub(super) const SETTLING_TIME: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Running,
    /// It has been told to reset, for this cause.
    Disabling(SsdError),
    /// That cannot work or has not, so its function is about to be reset.
    Escalating(SsdError),
    /// Its function has been reset, and it is left alone for a while.
    Settling,
    /// It has stopped, and is enabled as soon as it says that it is not ready.
    Stopped,
    Enabling,
    GivenUp(SsdError),
}

pub(super) struct Recovery {
    pub(super) stage: Stage,
    /// When the stage began.
    since: Duration,
    tries: u8,
    /// Its firmware has failed since the last check, so nothing is known of its cache.
    pub(super) has_crashed: bool,
    /// It was given up without a reset that succeeded, so memory that it knew of stays out of use.
    pub(super) is_unreset: bool,
}

impl Recovery {
    pub(super) fn new() -> Self {
        Self {
            stage: Stage::Running,
            since: Duration::ZERO,
            tries: 0,
            has_crashed: false,
            is_unreset: false,
        }
    }

    fn enter(&mut self, stage: Stage, now: Duration) {
        (self.stage, self.since) = (stage, now);
    }

    pub(super) fn begin<P: Platform>(
        &mut self,
        cause: SsdError,
        admin: &Admin<P::Registers>,
        drive: &Context<'_, P>,
    ) {
        let (signals, serial) = (drive.signals, drive.controller.identity.serial());
        log!(warn, "ssd {}: resetting it: {}", serial, cause);
        signals.announce(|notice| notice.condition = Condition::Stopping);
        signals.resets.fetch_add(1, Relaxed);
        if matches!(cause, SsdError::Timeout { .. }) {
            signals.timeouts.fetch_add(1, Relaxed);
        }
        let has_lasted = self.stage == Stage::Running && drive.now >= self.since + PROBATION;
        if signals.has_served.swap(false, Relaxed) || has_lasted {
            self.tries = 0;
        }
        self.tries += 1;
        self.has_crashed |= cause == SsdError::Fatal;
        match admin.registers.disable() {
            true => self.enter(Stage::Disabling(cause), drive.now),
            false => self.enter(Stage::Escalating(cause), drive.now),
        }
    }

    pub(super) fn advance<P: Platform>(
        &mut self,
        admin: &mut Admin<P::Registers>,
        drive: &Context<'_, P>,
    ) {
        let waited = drive.now.saturating_sub(self.since);
        let is_late = waited >= admin.limits.timeout;
        match self.stage {
            Stage::Running | Stage::GivenUp(_) => {}
            Stage::Disabling(cause) => match admin.registers.status() {
                Ok(status) if !status.is_ready() && !status.is_fatal() => {
                    self.on_stopped(cause, Stage::Stopped, drive);
                }
                Ok(_) if !is_late => {}
                status => {
                    self.has_crashed |= status.is_ok();
                    self.enter(Stage::Escalating(cause), drive.now);
                }
            },
            Stage::Escalating(_) if waited < GRACE => {}
            Stage::Escalating(cause) => match drive.platform.reset(Reset::FunctionLevel) {
                Ok(()) => self.on_stopped(cause, Stage::Settling, drive),
                // The board has left bus mastering off, and the drive will get no more commands.
                Err(error) => {
                    let serial = drive.controller.identity.serial();
                    log!(warn, "ssd {}: it cannot be reset: {}", serial, error);
                    self.is_unreset = true;
                    self.give_up(cause, drive);
                }
            },
            Stage::Settling if waited < SETTLING_TIME => {}
            Stage::Settling => self.enter(Stage::Stopped, drive.now),
            Stage::Stopped => match restart(admin, is_late) {
                Ok(false) => {}
                Ok(true) => self.enter(Stage::Enabling, drive.now),
                Err(cause) => self.begin(cause, admin, drive),
            },
            Stage::Enabling => match admin.has_started(waited) {
                Ok(false) => {}
                Ok(true) => self.enter(Stage::Running, drive.now),
                Err(cause) => self.begin(cause, admin, drive),
            },
        }
    }

    fn on_stopped<P: Platform>(&mut self, cause: SsdError, next: Stage, drive: &Context<'_, P>) {
        if self.tries > MOST_TRIES || matches!(cause, SsdError::Changed(_)) {
            return self.give_up(cause, drive);
        }
        drive.signals.announce(|notice| {
            (notice.life, notice.condition) = (notice.life + 1, Condition::Running);
        });
        // The board may have taken a while.
        self.enter(next, drive.platform.now());
    }

    fn give_up<P: Platform>(&mut self, cause: SsdError, drive: &Context<'_, P>) {
        let serial = drive.controller.identity.serial();
        log!(error, "ssd {}: given up: {}", serial, cause);
        drive.signals.announce(|notice| {
            (notice.life, notice.condition) = (notice.life + 1, Condition::GivenUp);
        });
        self.enter(Stage::GivenUp(cause), drive.now);
    }
}

/// Enables a drive that has been reset, if it has ceased to be ready. Returns whether it has.
pub(super) fn restart<R: Registers>(admin: &mut Admin<R>, is_late: bool) -> Result<bool, SsdError> {
    match admin.registers.status() {
        Ok(status) if !status.is_ready() => {}
        // Some drives take a while to answer after their function's reset.
        _ if !is_late => return Ok(false),
        Err(error) => return Err(error),
        Ok(_) => {
            return Err(SsdError::Timeout {
                waiting_for: "the drive's reset",
                after: admin.limits.timeout,
            });
        }
    }
    if !admin.registers.capabilities()?.suits(&admin.limits) {
        return Err(SsdError::Changed("the capabilities register"));
    }
    admin.enable();
    Ok(true)
}
