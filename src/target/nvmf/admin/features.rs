//! Get Features and Set Features.

use super::reply::Reply;
use crate::target::buffers::MessageBuffer;
use crate::target::nvmf::command::{NvmeCommand, Plan};
use crate::target::nvmf::queue::{HostQueue, QueueKind};
use crate::target::nvmf::wire::Status;
use crate::target::protocol::{Action, Then};

const ARBITRATION: u8 = 0x01;
const POWER_MANAGEMENT: u8 = 0x02;
const TEMPERATURE_THRESHOLD: u8 = 0x04;
const ERROR_RECOVERY: u8 = 0x05;
const WRITE_CACHE: u8 = 0x06;
const NUMBER_OF_QUEUES: u8 = 0x07;
const WRITE_ATOMICITY: u8 = 0x0a;
const EVENT_CONFIGURATION: u8 = 0x0b;
const KEEP_ALIVE_TIMER: u8 = 0x0f;
const HOST_IDENTIFIER: u8 = 0x81;

/// In command dword 10.
const SAVE: u32 = 1 << 31;
const SELECT: u32 = 0b111 << 8;
/// In command dword 11 of a temperature threshold.
const UNDER_TEMPERATURE: u32 = 1 << 20;

/// The value of a feature that cannot be changed. `detail` is command dword 11.
fn fixed_value(feature: u8, detail: u32) -> Result<u32, Status> {
    match feature {
        // No limit on a burst.
        ARBITRATION => Ok(0b111),
        WRITE_CACHE => Ok(1),
        TEMPERATURE_THRESHOLD if detail & UNDER_TEMPERATURE == 0 => Ok(0xffff),
        TEMPERATURE_THRESHOLD | POWER_MANAGEMENT | ERROR_RECOVERY | WRITE_ATOMICITY => Ok(0),
        _ => Err(Status::INVALID_FIELD),
    }
}

impl HostQueue {
    pub(super) fn get_feature(
        &self,
        command: &mut NvmeCommand,
        buffer: &mut MessageBuffer<'_>,
    ) -> Plan {
        let [selector, detail, ..] = command.entry.dwords;
        let mut controllers = self.subsystem.controllers.lock();
        let controller = controllers.of_admin_queue(self.place);
        match selector as u8 {
            _ if selector & SELECT != 0 => Err(Status::INVALID_FIELD),
            KEEP_ALIVE_TIMER => command.answer_with(controller.keep_alive_ms),
            EVENT_CONFIGURATION => command.answer_with(self.events.configuration()),
            _ if self.kind == QueueKind::Discovery => Err(Status::INVALID_FIELD),
            NUMBER_OF_QUEUES => command.answer_with(self.queues_granted()),
            // A fabric has only the long form.
            HOST_IDENTIFIER if detail & 1 == 1 => {
                command.entry.can_give(controller.host_id.len() as u32)?;
                let mut reply = Reply::new(buffer, 0..controller.host_id.len());
                reply.bytes(0, &controller.host_id);
                Ok(reply.send(Then::Answer))
            }
            feature => command.answer_with(fixed_value(feature, detail)?),
        }
    }

    pub(super) fn set_feature(&mut self, command: &mut NvmeCommand) -> Plan {
        let [selector, value, ..] = command.entry.dwords;
        let mut controllers = self.subsystem.controllers.lock();
        let controller = controllers.of_admin_queue(self.place);
        match selector as u8 {
            _ if selector & SAVE != 0 => Err(Status::FEATURE_NOT_SAVEABLE),
            KEEP_ALIVE_TIMER => {
                controller.keep_alive_ms = value;
                Ok(Action::Nothing)
            }
            EVENT_CONFIGURATION => {
                self.events.configure(value, self.kind)?;
                controller.watches_health = self.events.watches_health();
                controllers.wake_admin_queues();
                Ok(Action::Nothing)
            }
            _ if self.kind == QueueKind::Discovery => Err(Status::INVALID_FIELD),
            NUMBER_OF_QUEUES if value & 0xffff == 0xffff || value >> 16 == 0xffff => {
                Err(Status::INVALID_FIELD)
            }
            NUMBER_OF_QUEUES => {
                let id = controller.id;
                match controllers.io_queues(id).next() {
                    Some(_) => Err(Status::COMMAND_SEQUENCE_ERROR),
                    None => command.answer_with(self.queues_granted()),
                }
            }
            // Connect has set it.
            HOST_IDENTIFIER => Err(Status::COMMAND_SEQUENCE_ERROR),
            feature if fixed_value(feature, value)? == value => Ok(Action::Nothing),
            _ => Err(Status::FEATURE_NOT_CHANGEABLE),
        }
    }

    /// The submission and the completion queues, each counted from 0.
    fn queues_granted(&self) -> u32 {
        let last = u32::from(self.subsystem.io_queues - 1);
        last << 16 | last
    }
}
