//! Asking the disks and the card how they are, for the log pages.
//!
//! Only the control core reaches them. So an admin queue asks for a survey, holds its command, and
//! is woken when there are new findings.

use core::task::Poll;
use core::time::Duration;

use super::MOST_POLL_GROUPS;
use crate::block::{Disk, DiskCounters, Health, MOST_DISKS};
use crate::dma::Lock;
use crate::target::disks::DiskList;
use crate::{Array, Counters, Error, Memory, PortCounters};

/// A disk that takes longer keeps its last health, so that it holds up no host's connecting.
const TIMEOUT: Duration = Duration::from_secs(5);
/// The critical warning that stands for a disk which has failed.
const DEGRADED: u8 = 1 << 2;

#[derive(Clone, Copy, Default)]
pub(super) struct DiskReport {
    pub(super) health: Health,
    pub(super) counters: DiskCounters,
}

/// What has befallen the target since it started. Each wraps at 2³².
#[derive(Clone, Copy, Default)]
pub(super) struct TargetCounters {
    pub(super) queues_accepted: u32,
    pub(super) queues_rejected: u32,
    pub(super) connects_refused: u32,
    pub(super) keep_alive_timeouts: u32,
    pub(super) malformed_capsules: u32,
}

pub(super) fn count(counter: &mut u32) {
    *counter = counter.wrapping_add(1);
}

/// The number of a survey that has yet to start.
#[derive(Clone, Copy)]
pub(super) struct SurveyTicket(u32);

pub(super) struct Findings {
    /// By each disk's place.
    pub(super) disks: Array<DiskReport>,
    pub(super) card: Counters,
    pub(super) port: PortCounters,
    /// The port's counters take several commands, so they are read only for a host that asks.
    pub(super) wants_port: bool,
    pub(super) free_bytes: usize,
    pub(super) uptime: Duration,
    pub(super) target: TargetCounters,
    /// By each core's number.
    commands: Array<Option<u64>>,
    is_wanted: bool,
    started: u32,
    ended: u32,
}

impl Findings {
    pub(super) fn new(memory: Memory) -> Result<Self, Error> {
        Ok(Self {
            disks: memory.array(MOST_DISKS, |_| DiskReport::default())?,
            card: Counters::default(),
            port: PortCounters::default(),
            wants_port: false,
            free_bytes: 0,
            uptime: Duration::ZERO,
            target: TargetCounters::default(),
            commands: memory.array(MOST_POLL_GROUPS as usize, |_| None)?,
            is_wanted: false,
            started: 0,
            ended: 0,
        })
    }

    pub(super) fn ask_for_survey(&mut self) -> SurveyTicket {
        self.is_wanted = true;
        SurveyTicket(self.started.wrapping_add(1))
    }

    pub(super) fn has_ended(&self, SurveyTicket(survey): SurveyTicket) -> bool {
        self.ended.wrapping_sub(survey).cast_signed() >= 0
    }

    /// Takes each poll group's core and commands. A core's groups count as one.
    pub(super) fn record_commands(&mut self, groups: impl Iterator<Item = (usize, u64)>) {
        self.commands.fill(None);
        for (core, commands) in groups {
            *self.commands[core].get_or_insert(0) += commands;
        }
    }

    /// The commands that each core has taken.
    pub(super) fn commands(&self) -> impl Iterator<Item = u64> {
        self.commands.iter().map_while(|&commands| commands)
    }

    pub(super) fn critical_warnings(&self) -> u8 {
        (self.disks.iter()).fold(0, |all, disk| all | disk.health.critical_warning)
    }
}

/// A survey that is under way.
pub(super) struct Survey {
    /// The set of disks that have answered.
    answered: u32,
    deadline: Duration,
}

impl Survey {
    /// Starts one, if one is wanted.
    pub(super) fn start(findings: &mut Findings, now: Duration) -> Option<Self> {
        core::mem::take(&mut findings.is_wanted).then(|| {
            count(&mut findings.started);
            Self {
                answered: 0,
                deadline: now + TIMEOUT,
            }
        })
    }

    /// Records what the disks have said. Returns whether there is nothing more to wait for.
    pub(super) fn poll(
        &mut self,
        disks: &DiskList<'_, impl Disk>,
        findings: &Lock<Findings>,
        now: Duration,
    ) -> bool {
        let mut is_waiting = false;
        for (index, disk) in disks.iter() {
            if self.answered & index.bit() != 0 {
                continue;
            }
            let answer = disk.poll_health();
            let counters = disk.counters();
            let report = &mut findings.lock().disks[index.get()];
            report.counters = counters;
            match answer {
                Poll::Pending => is_waiting = true,
                Poll::Ready(Ok(health)) => report.health = health,
                Poll::Ready(Err(_)) => report.health.critical_warning |= DEGRADED,
            }
            if answer.is_ready() {
                self.answered |= index.bit();
            }
        }
        !is_waiting || now > self.deadline
    }

    pub(super) fn end(findings: &mut Findings) {
        findings.ended = findings.started;
    }
}
