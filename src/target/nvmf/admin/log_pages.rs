//! Get Log Page.

use core::ops::Range;

use super::reply::Reply;
use super::{FIRMWARE_REVISION, OPCODES, health};
use crate::target::buffers::MessageBuffer;
use crate::target::nvmf::command::{NvmeCommand, Plan, Progress};
use crate::target::nvmf::io::opcode;
use crate::target::nvmf::namespace::ALL_NAMESPACES;
use crate::target::nvmf::queue::{HostQueue, QueueKind};
use crate::target::nvmf::survey::SurveyTicket;
use crate::target::nvmf::wire::{ConnectData, Status};
use crate::target::nvmf::{ADMIN_QUEUE_DEPTH, MOST_TRANSFER_BYTES};
use crate::target::protocol::{Action, Then};

const ERRORS: u8 = 0x01;
pub(super) const HEALTH: u8 = 0x02;
const FIRMWARE_SLOTS: u8 = 0x03;
const CHANGED_NAMESPACES: u8 = 0x04;
const COMMAND_EFFECTS: u8 = 0x05;
const DISCOVERY: u8 = 0x70;
/// Ours, in the range for makers' own pages.
const COUNTERS: u8 = 0xe0;

/// In command dword 10.
const RETAIN_EVENT: u32 = 1 << 15;

/// What a command asks for.
struct LogRequest {
    page: u8,
    /// The bytes that go to the host first. They reach the page's end, if the command does.
    first: Range<usize>,
    /// The zeros that follow those.
    padding: u32,
}

impl LogRequest {
    fn parse(command: &NvmeCommand, kind: QueueKind) -> Result<Self, Status> {
        let [first, second, offset_low, offset_high] = command.entry.dwords;
        let page = first as u8;
        let page_bytes = match (page, kind) {
            (DISCOVERY, QueueKind::Discovery) => 2048,
            (ERRORS, QueueKind::Admin) => 64,
            (HEALTH | FIRMWARE_SLOTS, QueueKind::Admin) => 512,
            (CHANGED_NAMESPACES | COMMAND_EFFECTS | COUNTERS, QueueKind::Admin) => 4096,
            _ => return Err(Status::INVALID_LOG_PAGE),
        };
        let last_dword = second << 16 | first >> 16;
        let is_inside = offset_high == 0 && offset_low <= page_bytes && offset_low % 4 == 0;
        if !is_inside || last_dword >= MOST_TRANSFER_BYTES / 4 {
            return Err(Status::INVALID_FIELD);
        }
        let len = (last_dword + 1) * 4;
        command.entry.can_give(len)?;
        let (start, first_len) = (offset_low as usize, len.min(Reply::MOST_BYTES as u32));
        Ok(Self {
            page,
            first: start..start + first_len as usize,
            padding: len - first_len,
        })
    }
}

impl HostQueue {
    pub(super) fn get_log_page(
        &mut self,
        command: &mut NvmeCommand,
        buffer: &mut MessageBuffer<'_>,
    ) -> Plan {
        let request = LogRequest::parse(command, self.kind)?;
        if !matches!(request.page, HEALTH | COUNTERS) {
            return self.send_log_page(request, command, buffer);
        }
        let ticket = {
            let mut findings = self.subsystem.findings.lock();
            findings.wants_port |= request.page == COUNTERS;
            findings.ask_for_survey()
        };
        self.subsystem.call_control_core();
        self.log_page_after(ticket, command, buffer)
    }

    /// Sends a page that needs a survey, or holds the command until that has ended.
    pub(in crate::target::nvmf) fn log_page_after(
        &mut self,
        ticket: SurveyTicket,
        command: &mut NvmeCommand,
        buffer: &mut MessageBuffer<'_>,
    ) -> Plan {
        if !self.subsystem.findings.lock().has_ended(ticket) {
            command.progress = Progress::Surveying(ticket);
            return Ok(Action::Hold);
        }
        self.send_log_page(LogRequest::parse(command, self.kind)?, command, buffer)
    }

    fn send_log_page(
        &mut self,
        request: LogRequest,
        command: &mut NvmeCommand,
        buffer: &mut MessageBuffer<'_>,
    ) -> Plan {
        let mut page = Reply::new(buffer, request.first);
        match request.page {
            HEALTH => {
                let disk = match command.entry.namespace {
                    0 | ALL_NAMESPACES => None,
                    id => Some(self.subsystem.namespaces.get(id)?.disk),
                };
                health::write_health(&self.subsystem, disk, &mut page);
                if command.entry.dwords[0] & RETAIN_EVENT == 0 {
                    self.events.unmask();
                    self.subsystem.controllers.lock().wake_admin_queues();
                }
            }
            COUNTERS => health::write_counters(&self.subsystem, &mut page),
            FIRMWARE_SLOTS => {
                page.number(0..1, 1u8); // The active slot
                page.ascii(8..16, FIRMWARE_REVISION);
            }
            COMMAND_EFFECTS => write_command_effects(&mut page),
            DISCOVERY => self.write_discovery(&mut page),
            // No error has more to say than its status, and no namespace changes.
            _ => {}
        }
        Ok(send_with_padding(page, request.padding, command))
    }

    /// A host that may not use the subsystem is not told of it. Any other is given the address that
    /// it came by, which it is known to reach.
    fn write_discovery(&self, page: &mut Reply<'_, '_>) {
        let subsystem = &self.subsystem;
        page.number(0..8, 1u8); // The generation
        if !subsystem.admits(&subsystem.controllers.lock().of_admin_queue(self.place).host) {
            return;
        }
        page.number(8..16, 1u8); // The number of entries
        let entry = |field: Range<usize>| field.start + 1024..field.end + 1024;
        let (rdma, nvm_subsystem) = (1, 2);
        let ip = subsystem.controllers.lock().local_ip(self.place);
        let family = if ip.is_ipv4() { 1 } else { 2 };
        page.bytes(entry(0..3).start, &[rdma, family, nvm_subsystem]);
        page.number(entry(4..6), 1u8); // The port's id
        page.number(entry(6..8), ConnectData::ANY_CONTROLLER);
        page.number(entry(8..10), ADMIN_QUEUE_DEPTH);
        page.ascii(entry(32..64), subsystem.port);
        page.text(entry(256..512), &subsystem.nqn);
        page.ascii(entry(512..768), ip);
        let (reliable_connected, any_provider, rdma_cm) = (1, 1, 1);
        page.bytes(
            entry(768..771).start,
            &[reliable_connected, any_provider, rdma_cm],
        );
    }
}

fn write_command_effects(page: &mut Reply<'_, '_>) {
    const SUPPORTED: u8 = 1;
    const CHANGES_BLOCKS: u8 = 2;
    for admin in OPCODES {
        page.bytes(4 * usize::from(admin), &[SUPPORTED]);
    }
    for (io, effects) in [
        (opcode::FLUSH, SUPPORTED),
        (opcode::READ, SUPPORTED),
        (opcode::WRITE, SUPPORTED | CHANGES_BLOCKS),
        (opcode::WRITE_ZEROES, SUPPORTED | CHANGES_BLOCKS),
        (opcode::DATASET_MANAGEMENT, SUPPORTED | CHANGES_BLOCKS),
    ] {
        page.bytes(1024 + 4 * usize::from(io), &[effects]);
    }
}

fn send_with_padding(page: Reply<'_, '_>, padding: u32, command: &mut NvmeCommand) -> Action {
    if padding == 0 {
        return page.send(Then::Answer);
    }
    command.progress = Progress::Padding(padding);
    page.send(Then::Resume)
}

/// Goes on from [`Progress::Padding`].
pub(in crate::target::nvmf) fn pad_log_page(
    command: &mut NvmeCommand,
    buffer: &mut MessageBuffer<'_>,
    len: u32,
) -> Action {
    let now = len.min(Reply::MOST_BYTES as u32);
    send_with_padding(Reply::new(buffer, 0..now as usize), len - now, command)
}
