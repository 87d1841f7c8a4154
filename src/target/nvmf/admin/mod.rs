//! The admin commands.

mod events;
mod features;
mod health;
mod identify;
mod log_pages;
mod reply;

pub(super) use self::events::Events;
pub(super) use self::log_pages::pad_log_page;
use super::command::{NvmeCommand, Plan};
use super::queue::{HostQueue, QueueKind};
use super::wire::Status;
use crate::target::buffers::MessageBuffer;
use crate::target::protocol::Action;

const GET_LOG_PAGE: u8 = 0x02;
const IDENTIFY: u8 = 0x06;
const ABORT: u8 = 0x08;
const SET_FEATURES: u8 = 0x09;
const GET_FEATURES: u8 = 0x0a;
const EVENT_REQUEST: u8 = 0x0c;
const KEEP_ALIVE: u8 = 0x18;

const OPCODES: [u8; 7] = [
    GET_LOG_PAGE,
    IDENTIFY,
    ABORT,
    SET_FEATURES,
    GET_FEATURES,
    EVENT_REQUEST,
    KEEP_ALIVE,
];

/// Abort's result when the command is left to end by itself, which a host must be ready for.
const NOT_ABORTED: u32 = 1;

/// As Identify and the firmware log give it.
const FIRMWARE_REVISION: &str = env!("CARGO_PKG_VERSION");

impl HostQueue {
    pub(super) fn plan_admin(
        &mut self,
        command: &mut NvmeCommand,
        buffer: &mut MessageBuffer<'_>,
    ) -> Plan {
        if !(self.subsystem.controllers.lock().of_admin_queue(self.place)).is_ready() {
            return Err(Status::COMMAND_SEQUENCE_ERROR);
        }
        match command.entry.opcode {
            GET_LOG_PAGE => self.get_log_page(command, buffer),
            IDENTIFY => self.identify(command, buffer),
            // What takes time is in a drive, which cannot be made to give a command up.
            ABORT if self.kind == QueueKind::Admin => command.answer_with(NOT_ABORTED),
            SET_FEATURES => self.set_feature(command),
            GET_FEATURES => self.get_feature(command, buffer),
            EVENT_REQUEST => self.request_event(command),
            KEEP_ALIVE => Ok(Action::Nothing),
            _ => Err(Status::INVALID_OPCODE),
        }
    }
}
