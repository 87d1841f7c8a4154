//! The fabrics commands: Connect, and the properties that stand for a PCI controller's registers.

use super::command::{NvmeCommand, Plan, Progress};
use super::controllers::configuration::{ENABLE, SHUTDOWN};
use super::queue::{HostQueue, QueueKind};
use super::survey::count;
use super::wire::{ConnectData, ConnectParameter, Status};
use super::{VERSION, io, nqn};
use crate::log::log;
use crate::target::buffers::MessageBuffer;
use crate::target::protocol::Action;

pub(super) const OPCODE: u8 = 0x7f;

const PROPERTY_SET: u8 = 0x00;
const CONNECT: u8 = 0x01;
const PROPERTY_GET: u8 = 0x04;

/// A property's size, where 1 is 8 bytes and 0 is 4, and its offset.
mod property {
    pub(super) const CAPABILITIES: (u32, u32) = (1, 0x00);
    pub(super) const VERSION: (u32, u32) = (0, 0x08);
    pub(super) const CONFIGURATION: (u32, u32) = (0, 0x14);
    pub(super) const STATUS: (u32, u32) = (0, 0x1c);
}

/// The command set, the page size and the arbitration, of which we have only the first kind each.
const CONFIGURATION_CHOICES: u32 = 0x3ff0;
/// In half seconds. A reset waits for the commands that a drive has, which may time out.
const READY_TIMEOUT: u64 = 120;

/// Why a Connect is refused.
enum ConnectRefusal {
    Parameter(ConnectParameter),
    HostNotListed,
    OutOfSequence,
}

impl From<ConnectParameter> for ConnectRefusal {
    fn from(parameter: ConnectParameter) -> Self {
        Self::Parameter(parameter)
    }
}

impl ConnectRefusal {
    /// The cause in words, for the log.
    fn cause(&self) -> &'static str {
        match self {
            Self::HostNotListed => "its NQN is not on the list (nvme.hosts)",
            Self::OutOfSequence => "the queue is connected, or its controller is not enabled",
            Self::Parameter(ConnectParameter::Subsystem) => "it names another subsystem (nvme.nqn)",
            Self::Parameter(ConnectParameter::Controller) => "it names no controller of ours",
            Self::Parameter(ConnectParameter::Host | ConnectParameter::HostId) => {
                "the host's name is malformed, or is not that of the controller's host"
            }
            Self::Parameter(ConnectParameter::QueueId | ConnectParameter::QueueSize) => {
                "the queue is not the one that was asked for"
            }
        }
    }
}

impl HostQueue {
    pub(super) fn plan_fabrics(&mut self, command: &mut NvmeCommand) -> Plan {
        let [first, offset, value, _] = command.entry.dwords;
        let property = (first & 0b111, offset);
        match (command.entry.namespace as u8, self.kind) {
            (CONNECT, QueueKind::Unconnected) if first & 0xffff != 0 => {
                Err(Status::CONNECT_INCOMPATIBLE_FORMAT)
            }
            (CONNECT, QueueKind::Unconnected) => {
                command.gather(ConnectData::BYTES as u32, |at| Progress::Connecting { at })
            }
            (CONNECT, _) | (_, QueueKind::Unconnected) => Err(Status::COMMAND_SEQUENCE_ERROR),
            (_, QueueKind::Io) => Err(Status::INVALID_OPCODE),
            (PROPERTY_GET, _) => command.answer_with(self.property(property)?),
            (PROPERTY_SET, _) if property == property::CONFIGURATION => {
                Ok(self.configure(command, value))
            }
            (PROPERTY_SET, _) => Err(Status::INVALID_FIELD),
            _ => Err(Status::INVALID_OPCODE),
        }
    }

    /// Carries out a Connect, whose data is `at` an offset in its buffer.
    pub(super) fn connect(
        &mut self,
        command: &mut NvmeCommand,
        buffer: &MessageBuffer<'_>,
        at: u16,
    ) -> Plan {
        let mut data = [0; ConnectData::BYTES];
        buffer.read(at.into(), &mut data);
        let refusal = match self.join_controller(command.entry.dwords, &data) {
            Ok(controller) => {
                command.result = controller.into();
                // A new controller is how a host reconnects, and its last one may have writes left.
                return Ok(match self.kind {
                    QueueKind::Admin => Action::Fence,
                    _ => Action::Nothing,
                });
            }
            Err(refusal) => refusal,
        };
        log!(
            warn,
            "nvme: Connect from {} refused: {}",
            self.address,
            refusal.cause()
        );
        count(&mut self.subsystem.findings.lock().target.connects_refused);
        Err(match refusal {
            ConnectRefusal::Parameter(parameter) => {
                command.result = parameter as u64;
                Status::CONNECT_INVALID_PARAMETER
            }
            ConnectRefusal::HostNotListed => Status::CONNECT_INVALID_HOST,
            ConnectRefusal::OutOfSequence => Status::COMMAND_SEQUENCE_ERROR,
        })
    }

    /// Returns the id of the controller that the queue now belongs to.
    fn join_controller(
        &mut self,
        [first, second, keep_alive_ms, _]: [u32; 4],
        data: &[u8; ConnectData::BYTES],
    ) -> Result<u16, ConnectRefusal> {
        let (id, size) = ((first >> 16) as u16, (second & 0xffff) + 1);
        if self.kind != QueueKind::Unconnected {
            return Err(ConnectRefusal::OutOfSequence);
        }
        if id != self.id {
            return Err(ConnectParameter::QueueId.into());
        }
        if !(2..=self.size.into()).contains(&size) {
            return Err(ConnectParameter::QueueSize.into());
        }
        let data = ConnectData::parse(data)?;
        let kind = match id {
            0 if data.subsystem == nqn::DISCOVERY => QueueKind::Discovery,
            _ if data.subsystem != self.subsystem.nqn => {
                return Err(ConnectParameter::Subsystem.into());
            }
            _ if !self.subsystem.admits(&data.host) => {
                log!(
                    info,
                    "nvme: {} gives the NQN {}",
                    self.address,
                    data.host.as_str()
                );
                return Err(ConnectRefusal::HostNotListed);
            }
            0 => QueueKind::Admin,
            _ => QueueKind::Io,
        };
        let controller = match kind {
            QueueKind::Io => self.attach_to_controller(&data)?,
            _ if data.controller != ConnectData::ANY_CONTROLLER => {
                return Err(ConnectParameter::Controller.into());
            }
            _ => self.create_controller(data, keep_alive_ms, kind == QueueKind::Discovery),
        };
        (self.kind, self.size) = (kind, size as u16);
        Ok(controller)
    }

    fn create_controller(&self, data: ConnectData, keep_alive_ms: u32, is_discovery: bool) -> u16 {
        if !is_discovery {
            log!(
                info,
                "nvme: a controller for {} at {}",
                data.host.as_str(),
                self.address
            );
        }
        (self.subsystem.controllers.lock()).create(self.place, data, keep_alive_ms, is_discovery)
    }

    fn attach_to_controller(&self, data: &ConnectData) -> Result<u16, ConnectRefusal> {
        let mut controllers = self.subsystem.controllers.lock();
        let controller = controllers.named_by(data)?;
        let id = controller.id;
        if !controller.is_ready() || controllers.io_queues(id).any(|taken| taken == self.id) {
            return Err(ConnectRefusal::OutOfSequence);
        }
        controllers.attach(self.place, id, self.id);
        Ok(id)
    }

    fn property(&self, property: (u32, u32)) -> Result<u64, Status> {
        let mut controllers = self.subsystem.controllers.lock();
        let controller = controllers.of_admin_queue(self.place);
        Ok(match property {
            property::CAPABILITIES => {
                let (contiguous_queues, nvm_command_set) = (1 << 16, 1 << 37);
                let most_entries = u64::from(self.subsystem.queue_depth - 1);
                most_entries | contiguous_queues | READY_TIMEOUT << 24 | nvm_command_set
            }
            property::VERSION => VERSION.into(),
            property::CONFIGURATION => controller.configuration.into(),
            property::STATUS => {
                let (id, is_fatal) = (controller.id, controller.is_fatal);
                let shutdown = match controller.configuration & SHUTDOWN {
                    _ if controller.has_shut_down => 2,
                    0 => 0,
                    _ => 1,
                };
                let is_enabled = controller.configuration & ENABLE != 0 && !is_fatal;
                // A reset is over only once no command from before it can land.
                let is_ready = is_enabled || controllers.io_queues(id).next().is_some();
                u64::from(is_ready) | u64::from(is_fatal) << 1 | shutdown << 2
            }
            _ => return Err(Status::INVALID_FIELD),
        })
    }

    /// Sets the controller configuration, which enables, resets or shuts down the controller.
    fn configure(&mut self, command: &mut NvmeCommand, new: u32) -> Action {
        let mut controllers = self.subsystem.controllers.lock();
        let controller = controllers.of_admin_queue(self.place);
        let (id, old) = (
            controller.id,
            core::mem::replace(&mut controller.configuration, new),
        );
        if old & ENABLE != new & ENABLE {
            controller.is_fatal = new & ENABLE != 0 && new & CONFIGURATION_CHOICES != 0;
            (controller.has_shut_down, controller.watches_health) = (false, false);
        }
        if old & !new & ENABLE != 0 {
            controllers.close_io_queues(id, "its controller was reset");
            controllers.wake_admin_queues();
            self.events.reset();
        }
        let is_shutting_down = old & SHUTDOWN == 0 && new & SHUTDOWN != 0;
        if is_shutting_down {
            controllers.close_io_queues(id, "its controller was shut down");
        }
        drop(controllers);
        self.subsystem.call_control_core();
        match self.kind {
            _ if !is_shutting_down => Action::Nothing,
            QueueKind::Admin => self.flush_for_shutdown(command),
            _ => {
                self.end_shutdown();
                Action::Nothing
            }
        }
    }

    /// Starts to flush every disk, once no write of the controller's can come after that.
    pub(super) fn flush_for_shutdown(&self, command: &mut NvmeCommand) -> Action {
        let mut controllers = self.subsystem.controllers.lock();
        let id = controllers.of_admin_queue(self.place).id;
        if controllers.io_queues(id).next().is_some() {
            command.progress = Progress::ShuttingDown;
            return Action::Hold;
        }
        io::flush_next(command, &self.subsystem.namespaces, 0)
    }

    /// Every disk has been flushed, or has failed to be.
    pub(super) fn end_shutdown(&self) {
        let mut controllers = self.subsystem.controllers.lock();
        controllers.of_admin_queue(self.place).has_shut_down = true;
    }
}
