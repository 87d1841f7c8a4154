//! Asynchronous events, which tell a host of a disk's new critical warning.

use super::log_pages::HEALTH;
use crate::target::nvmf::command::{NvmeCommand, Plan, Progress};
use crate::target::nvmf::queue::{HostQueue, QueueKind};
use crate::target::nvmf::wire::Status;
use crate::target::protocol::Action;

pub(super) const MOST_REQUESTS: u8 = 4;
/// A controller's namespaces never change, but Linux asks for no event at all without this kind.
pub(super) const NAMESPACE_NOTICES: u32 = 1 << 8;
/// In the configuration, a bit for each critical warning.
const HEALTH_EVENTS: u32 = 0xff;
const HEALTH_EVENT_TYPE: u32 = 1;

/// A controller's side of them.
#[derive(Default)]
pub(in crate::target::nvmf) struct Events {
    configuration: u32,
    /// The requests that are held.
    requests: u8,
    /// The critical warnings that the host has been told of, and that still hold.
    reported: u8,
    /// No further event is reported until the host has read the health log.
    is_masked: bool,
    /// How often the controller has been reset.
    resets: u32,
}

impl Events {
    pub(super) fn configuration(&self) -> u32 {
        self.configuration
    }

    pub(super) fn configure(&mut self, configuration: u32, kind: QueueKind) -> Result<(), Status> {
        let supported = match kind {
            QueueKind::Admin => HEALTH_EVENTS | NAMESPACE_NOTICES,
            _ => 0,
        };
        if configuration & !supported != 0 {
            return Err(Status::INVALID_FIELD);
        }
        self.configuration = configuration;
        Ok(())
    }

    pub(super) fn watches_health(&self) -> bool {
        self.configuration & HEALTH_EVENTS != 0
    }

    /// The host has read the health log, and has not asked for the event to be kept.
    pub(super) fn unmask(&mut self) {
        self.is_masked = false;
    }

    pub(in crate::target::nvmf) fn reset(&mut self) {
        *self = Self {
            resets: self.resets.wrapping_add(1),
            ..Self::default()
        };
    }

    /// The completion's result, if there is something new among these critical warnings.
    fn take_event(&mut self, warnings: u8) -> Option<u32> {
        self.reported &= warnings;
        let new = warnings & !self.reported & self.configuration as u8;
        if new == 0 || self.is_masked {
            return None;
        }
        (self.reported, self.is_masked) = (self.reported | new, true);
        let (spare, temperature, reliability) = (2, 1, 0);
        let information = match new.trailing_zeros() {
            0 => spare,
            1 => temperature,
            _ => reliability,
        };
        Some(u32::from(HEALTH) << 16 | information << 8 | HEALTH_EVENT_TYPE)
    }
}

impl HostQueue {
    pub(super) fn request_event(&mut self, command: &mut NvmeCommand) -> Plan {
        if self.events.requests == MOST_REQUESTS {
            return Err(Status::EVENT_LIMIT_EXCEEDED);
        }
        self.events.requests += 1;
        self.report_event(command, self.events.resets)
    }

    /// Answers a request that came after so many resets, or goes on holding it.
    pub(in crate::target::nvmf) fn report_event(
        &mut self,
        command: &mut NvmeCommand,
        resets: u32,
    ) -> Plan {
        if resets != self.events.resets {
            return Err(Status::ABORTED);
        }
        let warnings = self.subsystem.findings.lock().critical_warnings();
        let Some(event) = self.events.take_event(warnings) else {
            command.progress = Progress::AwaitingEvent { resets };
            return Ok(Action::Hold);
        };
        self.events.requests -= 1;
        command.answer_with(event)
    }
}
