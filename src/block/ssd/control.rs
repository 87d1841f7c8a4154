//! The admin work on a running drive. Each call takes a step, and none waits.

use core::sync::atomic::Ordering::Release;
use core::task::Poll;
use core::time::Duration;

use super::SsdError;
use super::admin::{Admin, Reply};
use super::command::AdminCommand;
use super::identify::{Controller, Format};
use super::recovery::{Recovery, Stage};
use super::signals::{Complaint, IoRing, Signals, TICKS};
use super::start::granted_queues;
use super::tenants::Tenants;
use crate::block::{DiskError, Health};
use crate::log::log;
use crate::platform::{Platform, Registers};

/// How often the drive's status register is read.
const WATCH_PERIOD: Duration = Duration::from_millis(100);
/// A health log that nobody has collected for this long is read again.
const HEALTH_LIFETIME: Duration = Duration::from_secs(1);

/// What the control path shares with the queues.
pub(super) struct Context<'a, P: Platform> {
    pub(super) platform: &'a P,
    pub(super) controller: &'a Controller,
    pub(super) signals: &'a Signals,
    pub(super) rings: &'a [Option<IoRing<P::Registers>>],
    pub(super) now: Duration,
}

/// What must be asked of a drive that has been reset, in order, before its rings are created.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Check {
    Identity,
    QueueCount,
    Power,
    Done,
}

enum HealthRequest {
    None,
    /// An answer is kept this long.
    Wanted(Duration),
    /// It is kept until this time.
    Answered(Result<Health, DiskError>, Duration),
}

pub(super) struct Control<R> {
    pub(super) admin: Admin<R>,
    pub(super) recovery: Recovery,
    check: Check,
    pub(super) tenants: Tenants,
    /// The drive's counts of power cycles and unsafe shutdowns.
    pub(super) power_counts: Option<[u64; 2]>,
    health: HealthRequest,
    next_watch: Duration,
    last_tick: Duration,
}

impl<R: Registers> Control<R> {
    pub(super) fn new(admin: Admin<R>) -> Self {
        Self {
            admin,
            recovery: Recovery::new(),
            check: Check::Done,
            tenants: Tenants::default(),
            power_counts: None,
            health: HealthRequest::None,
            next_watch: Duration::ZERO,
            last_tick: Duration::ZERO,
        }
    }

    /// Whether the drive is running, and has passed the checks that follow a reset.
    pub(super) fn is_up(&self) -> bool {
        self.recovery.stage == Stage::Running && self.check == Check::Done
    }

    pub(super) fn advance<P: Platform<Registers = R>>(&mut self, drive: &Context<'_, P>) {
        if self.recovery.stage != Stage::Running {
            self.check = Check::Identity;
            self.tenants.doubt();
            self.recovery.advance(&mut self.admin, drive);
        } else if let Err(cause) = self.run(drive) {
            self.recovery.begin(cause, &self.admin, drive);
        }
    }

    fn run<P: Platform<Registers = R>>(&mut self, drive: &Context<'_, P>) -> Result<(), SsdError> {
        self.keep_time(drive);
        let complaint = drive.signals.complaint(drive.signals.notice().life);
        if complaint.is_some() || drive.now >= self.next_watch {
            self.next_watch = drive.now + WATCH_PERIOD;
            if !self.admin.registers.sound_status()?.is_ready() {
                self.recovery.has_crashed = true;
                return Err(SsdError::BadReply("it is no longer ready"));
            }
        }
        match complaint {
            Some(Complaint::Timeout) => Err(SsdError::Timeout {
                waiting_for: "an I/O command",
                after: self.admin.timeout,
            }),
            Some(Complaint::BadCompletion) => Err(SsdError::BadReply(
                "it completed an I/O command that was not in flight",
            )),
            None => Ok(()),
        }?;

        let follow_up = match self.admin.poll(drive.now)? {
            Some(reply) => self.on_reply(reply, drive)?,
            None => None,
        };
        if self.admin.is_idle()
            && let Some(command) = follow_up.or_else(|| self.next_command(drive))
        {
            self.admin.submit(command, drive.now);
        }
        Ok(())
    }

    fn keep_time<P: Platform>(&mut self, drive: &Context<'_, P>) {
        let period = self.admin.timeout / TICKS.into();
        let elapsed = drive.now.saturating_sub(self.last_tick);
        if elapsed >= period {
            let ticks = (1..=TICKS).rfind(|&ticks| period * ticks.into() <= elapsed);
            self.last_tick = drive.now;
            (drive.signals).announce(|it| it.tick = it.tick.wrapping_add(ticks.unwrap_or(1)));
        }
    }

    fn next_command<P: Platform>(&mut self, drive: &Context<'_, P>) -> Option<AdminCommand> {
        match self.check {
            Check::Identity => return Some(AdminCommand::IdentifyController),
            Check::QueueCount => {
                return Some(AdminCommand::SetQueueCount(drive.rings.len() as u16));
            }
            Check::Power => return Some(AdminCommand::GetHealthLog),
            Check::Done => {}
        }
        if let Some(id) = self.tenants.unchecked() {
            return Some(AdminCommand::IdentifyNamespace(id));
        }
        let life = drive.signals.notice().life;
        if let Some(ring) = (drive.rings.iter().flatten()).find(|it| it.awaits_creation(life)) {
            return Some(AdminCommand::CreateCompletionQueue(ring.place));
        }
        matches!(self.health, HealthRequest::Wanted(_)).then_some(AdminCommand::GetHealthLog)
    }

    /// Returns the command that must come next, if one must.
    fn on_reply<P: Platform>(
        &mut self,
        reply: Reply,
        drive: &Context<'_, P>,
    ) -> Result<Option<AdminCommand>, SsdError> {
        match reply.command {
            AdminCommand::IdentifyController => {
                reply.result()?;
                let (found, known) = (self.admin.data().controller()?, drive.controller);
                if !found.identity.is_same_drive(&known.identity) {
                    return Err(SsdError::Changed("the serial number or the model"));
                }
                if found.abilities != known.abilities {
                    return Err(SsdError::Changed("what the controller can do"));
                }
                self.check = Check::QueueCount;
            }
            AdminCommand::SetQueueCount(asked) => {
                if granted_queues(reply.result()?) < asked.into() {
                    return Err(SsdError::Changed("the number of queues"));
                }
                self.check = Check::Power;
            }
            AdminCommand::GetHealthLog => self.on_health(reply, drive),
            AdminCommand::IdentifyNamespace(id) => {
                return self.tenants.on_namespace(id, reply, &self.admin);
            }
            AdminCommand::IdentifyDescriptors(id) => {
                self.tenants.on_descriptors(id, reply, &self.admin)?;
            }
            AdminCommand::CreateCompletionQueue(place) => {
                reply.result()?;
                return Ok(Some(AdminCommand::CreateSubmissionQueue(place)));
            }
            AdminCommand::CreateSubmissionQueue(place) => {
                reply.result()?;
                if let Some(Some(ring)) = drive.rings.get(usize::from(place.id) - 1) {
                    ring.mark_created(drive.signals.notice().life);
                }
            }
            _ => {}
        }
        Ok(None)
    }

    fn on_health<P: Platform>(&mut self, reply: Reply, drive: &Context<'_, P>) {
        let health = reply.result().map(|_| self.admin.data().health());
        if self.check == Check::Power {
            let counts = health.as_ref().ok().map(power_counts);
            let kept_power = counts.is_some() && counts == self.power_counts;
            let has_crashed = core::mem::take(&mut self.recovery.has_crashed);
            if (has_crashed || !kept_power) && drive.controller.abilities.has_volatile_cache {
                drive.signals.cache_losses.fetch_add(1, Release);
            }
            (self.power_counts, self.check) = (counts, Check::Done);
            log!(
                info,
                "ssd {}: it is back",
                drive.controller.identity.serial()
            );
        }
        if let HealthRequest::Wanted(lifetime) = self.health {
            let health = health.map_err(|_| reply.status.disk_error());
            self.health = HealthRequest::Answered(health, drive.now.saturating_add(lifetime));
        }
    }

    /// What the namespace in a place is, once that is known.
    pub(super) fn format(&self, place: usize) -> Option<Result<Format, SsdError>> {
        match self.recovery.stage {
            Stage::GivenUp(cause) => Some(Err(cause)),
            _ => self.tenants.format(place),
        }
    }

    pub(super) fn poll_health<P: Platform<Registers = R>>(
        &mut self,
        drive: &Context<'_, P>,
    ) -> Poll<Result<Health, DiskError>> {
        if self.is_up() {
            self.advance(drive);
        }
        let answer = match (&self.health, self.recovery.stage) {
            (_, Stage::GivenUp(_)) => Err(DiskError::Hardware),
            _ if !self.is_up() => Err(DiskError::NotReady),
            (&HealthRequest::Answered(answer, until), _) if drive.now < until => answer,
            (request, _) => {
                self.health = HealthRequest::Wanted(match *request {
                    HealthRequest::None => HEALTH_LIFETIME,
                    HealthRequest::Wanted(lifetime) => lifetime,
                    // Only once, or a caller that seldom polls would never be answered.
                    HealthRequest::Answered(..) => Duration::MAX,
                });
                return Poll::Pending;
            }
        };
        self.health = HealthRequest::None;
        Poll::Ready(answer)
    }
}

pub(super) fn power_counts(health: &Health) -> [u64; 2] {
    [health.power_cycles, health.unsafe_shutdowns]
}
