//! Identify: what a controller and its namespaces say of themselves.

use super::reply::Reply;
use super::{FIRMWARE_REVISION, events};
use crate::block::DiskOperations;
use crate::target::buffers::MessageBuffer;
use crate::target::identity::digest;
use crate::target::nvmf::command::{NvmeCommand, Plan};
use crate::target::nvmf::namespace::{ALL_NAMESPACES, Namespace};
use crate::target::nvmf::queue::{HostQueue, QueueKind};
use crate::target::nvmf::wire::{CAPSULE_DATA_BYTES, Completion, ENTRY_BYTES, Status};
use crate::target::nvmf::{MOST_TRANSFER_BYTES, VERSION, nqn};
use crate::target::protocol::Then;

/// Which structure is asked for (CNS).
mod structure {
    pub(super) const NAMESPACE: u8 = 0x00;
    pub(super) const CONTROLLER: u8 = 0x01;
    pub(super) const ACTIVE_NAMESPACES: u8 = 0x02;
    pub(super) const IDENTIFIERS: u8 = 0x03;
    pub(super) const COMMAND_SET_CONTROLLER: u8 = 0x06;
}

impl HostQueue {
    pub(super) fn identify(&self, command: &NvmeCommand, buffer: &mut MessageBuffer<'_>) -> Plan {
        let (entry, namespaces) = (&command.entry, &self.subsystem.namespaces);
        let (id, command_set) = (entry.namespace, entry.dwords[1] >> 24);
        entry.can_give(Reply::MOST_BYTES as u32)?;
        let mut page = Reply::new(buffer, 0..Reply::MOST_BYTES);
        match entry.dwords[0] as u8 {
            structure::CONTROLLER => self.describe_controller(&mut page),
            _ if self.kind == QueueKind::Discovery => return Err(Status::INVALID_FIELD),
            structure::NAMESPACE => match namespaces.get(id) {
                Ok(namespace) => describe_namespace(namespace, &mut page),
                // One that is inactive is all zeros.
                Err(_) if (1..=namespaces.highest_id()).contains(&id) => {}
                Err(status) => return Err(status),
            },
            structure::ACTIVE_NAMESPACES if id >= ALL_NAMESPACES - 1 => {
                return Err(Status::INVALID_NAMESPACE);
            }
            structure::ACTIVE_NAMESPACES => {
                let rising =
                    core::iter::successors(namespaces.after(id), |it| namespaces.after(it.id));
                for (namespace, at) in rising.zip((0..).step_by(4)) {
                    page.number(at..at + 4, namespace.id);
                }
            }
            structure::IDENTIFIERS => list_identifiers(namespaces.get(id)?, &mut page),
            // Linux asks whatever the version. Zeros say that there are no further limits.
            structure::COMMAND_SET_CONTROLLER if command_set == 0 => {}
            _ => return Err(Status::INVALID_FIELD),
        }
        Ok(page.send(Then::Answer))
    }

    fn describe_controller(&self, page: &mut Reply<'_, '_>) {
        let subsystem = &self.subsystem;
        let id = subsystem.controllers.lock().of_admin_queue(self.place).id;
        let serial_number = (subsystem.nqn.bytes()).fold(0, |state, byte| {
            digest(u128::from(state) << 8 | u128::from(byte))
        });
        page.ascii(4..24, format_args!("{serial_number:016x}"));
        page.ascii(24..64, "Bluebell");
        page.ascii(64..72, FIRMWARE_REVISION);
        page.number(77..78, (MOST_TRANSFER_BYTES / 4096).ilog2()); // MDTS
        page.number(78..80, id);
        page.number(80..84, VERSION);
        page.number(259..260, events::MOST_REQUESTS - 1); // AERL
        page.number(320..322, 1u8); // KAS: in tenths of a second
        page.number(514..516, subsystem.queue_depth); // MAXCMD
        // SGLS: keyed, longer than the data, and by an offset in the capsule.
        page.number(536..540, 1u32 | 1 << 2 | 1 << 18 | 1 << 20);
        match self.kind {
            QueueKind::Discovery => {
                page.number(111..112, 2u8); // CNTRLTYPE
                page.number(261..262, 0b100u8); // LPA: offsets
                page.text(768..1024, nqn::DISCOVERY);
            }
            _ => self.describe_io_controller(page),
        }
    }

    fn describe_io_controller(&self, page: &mut Reply<'_, '_>) {
        let namespaces = &self.subsystem.namespaces;
        let has = |operation| move |it: &Namespace| it.operations.contains(operation);
        let deallocates = namespaces.iter().any(has(DiskOperations::DEALLOCATE));
        let mut writable = namespaces
            .iter()
            .filter(|it| has(DiskOperations::WRITE)(it));
        let zeroes = writable.all(has(DiskOperations::WRITE_ZEROES));

        page.number(76..77, 0b10u8); // CMIC: several controllers
        page.number(92..96, events::NAMESPACE_NOTICES); // OAES
        page.number(96..100, 1u8); // CTRATT: host identifiers of 128 bits
        page.number(111..112, 1u8); // CNTRLTYPE
        page.number(258..259, 3u8); // ACL: four aborts at once
        page.number(260..261, 0b11u8); // FRMW: one slot, which is read-only
        page.number(261..262, 0b111u8); // LPA: each namespace's health, effects, and offsets
        page.number(512..514, 0x44_66u16); // SQES and CQES: 64 and 16 bytes
        page.number(516..520, namespaces.highest_id()); // NN
        page.number(520..522, u8::from(deallocates) << 2 | u8::from(zeroes) << 3); // ONCS
        page.number(525..526, 0b111u8); // VWC: a cache, and one flush for all namespaces
        page.text(768..1024, &self.subsystem.nqn);
        page.number(1792..1796, (ENTRY_BYTES + CAPSULE_DATA_BYTES) as u32 / 16); // IOCCSZ
        page.number(1796..1800, Completion::BYTES as u32 / 16); // IORCSZ
        page.number(1803..1804, 1u8); // MSDBD: one descriptor
    }
}

fn describe_namespace(namespace: &Namespace, page: &mut Reply<'_, '_>) {
    // Its size, its capacity and its use.
    for field in [0..8, 8..16, 16..24] {
        page.number(field, namespace.blocks);
    }
    page.number(30..31, 1u8); // NMIC: several controllers share it
    page.number(33..34, 1u8 << 3); // DLFEAT: Write Zeroes may deallocate
    page.number(
        99..100,
        !namespace.operations.contains(DiskOperations::WRITE),
    ); // NSATTR
    page.bytes(104, &namespace.nguid);
    page.bytes(120, &namespace.eui64);
    page.number(130..131, namespace.block_shift); // The one format's LBADS
}

fn list_identifiers(namespace: &Namespace, page: &mut Reply<'_, '_>) {
    let mut at = 0;
    let identifiers: [&[u8]; _] = [&namespace.eui64, &namespace.nguid, &namespace.uuid];
    for (identifier, kind) in identifiers.into_iter().zip(1..) {
        if identifier.iter().any(|&byte| byte != 0) {
            page.bytes(at, &[kind, identifier.len() as u8]);
            page.bytes(at + 4, identifier);
            at += 4 + identifier.len();
        }
    }
}
