//! An open drive, from its reset to its shutdown.

use core::fmt;
use core::sync::atomic::Ordering::Relaxed;
use core::task::Poll;
use core::time::Duration;

use super::admin::Admin;
use super::command::AdminCommand;
use super::control::{Context, Control};
use super::identify::Controller;
use super::recovery::{SETTLING_TIME, Stage, restart};
use super::registers::ControllerRegisters;
use super::signals::{Condition, Signals};
use super::start::Started;
use super::{Failure, Identity, Settings, SsdError};
use crate::block::{DiskCounters, DiskError, Health};
use crate::dma::{Attachment, Lock, Occasion, Shared};
use crate::log::log;
use crate::platform::{Platform, PlatformError, Reset};
use crate::task::{block_on, until};
use crate::{Error, Memory};

/// How long a drive's registers may read as all ones after its function's reset.
const TIME_TO_ANSWER: Duration = Duration::from_secs(5);

/// What a drive keeps in static memory, and not on the stack.
pub(super) struct State<R> {
    pub(super) signals: Signals,
    pub(super) controller: Controller,
    pub(super) started: Option<Started<R>>,
    pub(super) control: Lock<Control<R>>,
}

/// An NVMe controller on PCI Express. A reset of a card on the same memory leaves it alone.
///
/// Dropping it resets the drive with no shutdown notification, so prefer [`Self::close`].
#[doc(alias("nvme", "controller"))]
pub struct Ssd<P: Platform> {
    pub(super) attachment: Attachment<P>,
    pub(super) state: Shared<State<P::Registers>>,
}

impl<P: Platform> Ssd<P> {
    /// Resets the drive and asks who it is. It is sent one Identify and nothing else, so this and
    /// [`Self::close`] are the way to learn a serial number.
    pub async fn open(platform: P, memory: Memory) -> Result<Self, Failure<P>> {
        // Earlier software may have left it running. This way the wait for it gives way.
        quieten(&platform).await;
        let mut attachment = Attachment::new(platform, memory, reset)
            .map_err(|(platform, error)| Failure { error, platform })?;
        match bring_up(&attachment).await {
            Ok(state) => Ok(Self { attachment, state }),
            Err(error) => {
                // If it will not reset, the attachment keeps its pages out of use.
                let _ = attachment.stop(|| ());
                let platform = attachment.take_platform();
                Err(Failure { error, platform })
            }
        }
    }

    /// Its serial number, model and firmware.
    pub fn identity(&self) -> &Identity {
        &self.state.controller.identity
    }

    /// The board.
    pub fn platform(&self) -> &P {
        self.attachment.platform()
    }

    /// Watches a started drive, keeps the time for its commands' deadlines, and takes a reset one
    /// step on. Call it often, from any core: without it no command ever times out.
    ///
    /// It waits only if a failed drive ignores a controller reset, for [`Platform::reset`].
    pub fn poll(&self) {
        if self.state.started.is_some()
            && let Some(mut control) = self.state.control.try_lock()
        {
            control.advance(&self.context());
        }
    }

    /// Why the drive has been given up, if it has. Its requests then fail until it is opened again.
    pub fn failure(&self) -> Option<SsdError> {
        if self.state.signals.notice().condition != Condition::GivenUp {
            return None;
        }
        match self.state.control.lock().recovery.stage {
            Stage::GivenUp(cause) => Some(cause),
            _ => None,
        }
    }

    pub(super) fn context(&self) -> Context<'_, P> {
        Context {
            platform: self.platform(),
            controller: &self.state.controller,
            signals: &self.state.signals,
            rings: self.state.started.as_ref().map_or(&[], |it| &it.rings),
            now: self.platform().now(),
        }
    }

    pub(super) fn started(&self) -> Result<&Started<P::Registers>, Error> {
        (self.state.started.as_ref()).ok_or(Error::Invalid("start the drive first"))
    }

    pub(super) fn poll_health(&self) -> Poll<Result<Health, DiskError>> {
        match self.state.control.try_lock() {
            Some(mut control) => control.poll_health(&self.context()),
            None => Poll::Pending,
        }
    }

    pub(super) fn counters(&self, errors: u32) -> DiskCounters {
        DiskCounters {
            errors,
            timeouts: self.state.signals.timeouts.load(Relaxed),
            resets: self.state.signals.resets.load(Relaxed),
        }
    }

    /// Sends the shutdown notification, waits until the drive has put its cache on the medium, and
    /// resets the function so that it reaches no memory.
    ///
    /// An error means that the drive is not known to have shut down, or would not be reset.
    pub async fn close(mut self) -> Result<P, Failure<P>> {
        let shutdown = self.shut_down().await;
        quieten(self.platform()).await;
        let reset = self.attachment.stop(|| ());
        let platform = self.attachment.take_platform();
        match shutdown.and(reset.map_err(SsdError::from)) {
            Ok(()) => Ok(platform),
            Err(error) => Err(Failure { error, platform }),
        }
    }

    async fn shut_down(&mut self) -> Result<(), SsdError> {
        // A reset that is under way comes to its end first. Each of its stages has a deadline.
        until(self.platform(), |_| {
            self.poll();
            let control = self.state.control.lock();
            match control.recovery.stage {
                Stage::GivenUp(cause) => Some(Err(cause)),
                Stage::Running if self.state.started.is_none() => Some(Ok(())),
                _ => (control.is_up() && control.admin.is_idle()).then_some(Ok(())),
            }
        })
        .await?;

        let platform = self.attachment.platform();
        let state = self.state.get_mut().expect("it is never cloned");
        let (admin, life) = (
            &mut state.control.get_mut().admin,
            state.signals.notice().life,
        );
        let rings = state
            .started
            .iter()
            .flat_map(|it| it.rings.iter().flatten());
        'rings: for ring in rings.filter(|ring| ring.exists_in(life)) {
            for delete in [
                AdminCommand::DeleteSubmissionQueue,
                AdminCommand::DeleteCompletionQueue,
            ] {
                // The notification may still save the cache of a drive that does not answer this.
                if admin
                    .execute(platform, delete(ring.place.id))
                    .await
                    .is_err()
                {
                    break 'rings;
                }
            }
        }

        admin.registers.status()?;
        admin.registers.notify_shutdown();
        let after = state.controller.shutdown_time;
        until(platform, |waited| match admin.registers.sound_status() {
            Ok(status) if status.is_shut_down() => Some(Ok(())),
            Ok(_) => (waited >= after).then_some(Err(SsdError::Timeout {
                waiting_for: "the drive to shut down",
                after,
            })),
            Err(error) => Some(Err(error)),
        })
        .await?;
        log!(debug, "ssd {}: shut down", self.identity().serial());
        Ok(())
    }
}

/// Some drives do not survive a function-level reset while they are enabled, so they are disabled
/// first. For a drive that lacks that reset, though the specification requires it, disabling must do,
/// and the board then only turns bus mastering on.
fn reset<P: Platform>(platform: &P, _: Occasion) -> Result<(), PlatformError> {
    let has_stopped = block_on(quieten(platform));
    (platform.reset(Reset::FunctionLevel)).or_else(|error| match has_stopped {
        true => platform.reset(Reset::Chip(&|| ())),
        false => Err(error),
    })
}

/// Disables a controller in whatever state it is, and returns whether it has stopped.
async fn quieten(platform: &impl Platform) -> bool {
    if let Ok(registers) = ControllerRegisters::map(platform)
        && let Ok(limits) = registers.capabilities()
        && registers.disable()
    {
        return until(platform, |waited| {
            platform.keep_alive();
            match registers.status() {
                Ok(status) if !status.is_ready() => Some(true),
                status => (status.is_err() || waited >= limits.timeout).then_some(false),
            }
        })
        .await;
    }
    false
}

async fn bring_up<P: Platform>(
    attachment: &Attachment<P>,
) -> Result<Shared<State<P::Registers>>, SsdError> {
    let platform = attachment.platform();
    let registers = ControllerRegisters::map(platform)?;
    until(platform, |waited| {
        let has_settled = waited >= SETTLING_TIME && registers.status().is_ok();
        (has_settled || waited >= TIME_TO_ANSWER).then_some(())
    })
    .await;
    let mut admin = Admin::new(attachment, Settings::new().timeout)?;
    let when_done = |step: Result<bool, SsdError>| step.map(|it| it.then_some(())).transpose();
    until(platform, |waited| {
        let is_late = waited >= admin.limits.timeout;
        when_done(restart(&mut admin, is_late))
    })
    .await?;
    until(platform, |waited| when_done(admin.has_started(waited))).await?;
    let identify = admin.execute(platform, AdminCommand::IdentifyController);
    identify.await?.result()?;
    let state = State {
        signals: Signals::default(),
        controller: admin.data().controller()?,
        started: None,
        control: Lock::new(Control::new(admin)),
    };
    Ok(Shared::new(attachment.mapping.memory, state)?)
}

impl<P: Platform> fmt::Debug for Ssd<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ssd").field(self.identity()).finish()
    }
}
