//! All that a target is started on: the null card, the connection manager, and one disk.

use core::slice;

use bluebell::block::ssd::{self, Namespace, Ssd, SsdError};
use bluebell::block::{Mixed, RamDisk};
use bluebell::net::{self, Subnet};
use bluebell::{ConnectX, Domain, Error, Memory, Nic, RoceVersion, block_on, cm};

use super::board::NullBoard;
use super::cases::{StorageCase, Workload};
use super::initiator::Volume;
use super::login::Logins;
use super::null_drive::{NAMESPACE, NullDrive};
use super::null_queues::NullQueues;
use super::{ADDRESS, BLOCK_BYTES, RAM_DISK_BYTES, nvmf, srp};

/// A disk, in the type that the appliance gives its targets.
type Disk<'a> = Mixed<&'a Namespace<'a, NullDrive>, &'a RamDisk>;

pub(super) struct Rig<'a> {
    case: StorageCase,
    pub(super) manager: &'a cm::Manager<'a, ConnectX<NullBoard>>,
    pub(super) domain: &'a Domain,
    pub(super) disks: &'a [Option<Disk<'a>>],
    pub(super) drive: Option<&'a Ssd<NullDrive>>,
    /// Where the RAM disk's bytes are.
    pub(super) disk_start: usize,
    version: RoceVersion,
}

impl Rig<'_> {
    /// Makes a rig for `measure`, which is also given the card's side of QP1.
    pub(super) fn with(
        case: StorageCase,
        memory: Memory,
        measure: impl FnOnce(&Rig<'_>, &mut NullQueues) -> Result<(), Error>,
    ) -> Result<(), SsdError> {
        let drive = (case.workload == Workload::SsdRead).then(|| start_drive(memory));
        let drive = drive.transpose()?;
        let board = NullBoard::new(case.family, memory)?;
        let nic = block_on(Nic::<ConnectX<_>>::open(board, memory)).map_err(Error::from)?;
        let domain = block_on(nic.create_domain())?;
        let address = net::Settings::new(ADDRESS, 24);
        let interface = block_on(net::Interface::open(&nic, &domain, address))?;
        let manager = block_on(cm::Manager::open(&interface, &domain))?;
        let mut qp1 = NullQueues::newest(nic.platform(), memory, 1)?;
        qp1.add_newest_pair(nic.platform(), None);

        let (namespace, ram_disk);
        let (disk, disk_start) = match &drive {
            Some(drive) => {
                namespace = block_on(Namespace::new(drive, NAMESPACE, &nic, &domain))?;
                (Mixed::First(&namespace), 0)
            }
            None => {
                let block = memory.block(RAM_DISK_BYTES)?;
                let start = block.as_ptr().expose_provenance();
                let made = RamDisk::new(&nic, &domain, block, BLOCK_BYTES as u32);
                ram_disk = block_on(made).map_err(Error::from)?;
                (Mixed::Second(&ram_disk), start)
            }
        };
        // So that the compiler keeps the code for both kinds, as it must in the appliance.
        let disk = core::hint::black_box(Some(disk));
        let rig = Rig {
            case,
            manager: &manager,
            domain: &domain,
            disks: slice::from_ref(&disk),
            drive: drive.as_ref(),
            disk_start,
            version: interface.source().version(),
        };
        Ok(measure(&rig, &mut qp1)?)
    }

    /// The appliance's defaults, but with room for the case's connections.
    pub(super) fn srp_settings(&self) -> bluebell::srp::Settings<'static> {
        let connections = srp::CONNECTIONS.max(self.case.io_connections().into());
        (bluebell::srp::Settings::new().port(srp::PORT))
            .queue_depth(srp::QUEUE_DEPTH)
            .connections(connections)
            .connections_per_host(connections)
            .allow(&[Subnet::ANY])
    }

    /// As for [`Self::srp_settings`].
    pub(super) fn nvmf_settings(&self) -> bluebell::nvmf::Settings<'static> {
        let connections = nvmf::CONNECTIONS.max(u32::from(self.case.io_connections()) + 1);
        (bluebell::nvmf::Settings::new().port(nvmf::PORT))
            .nqn(nvmf::SUBSYSTEM)
            .queue_depth(nvmf::QUEUE_DEPTH.into())
            .connections(connections)
            .connections_per_host(connections)
            .io_queues(connections - 1)
            .allow(&[Subnet::ANY])
    }

    /// The card's side of the poll group that was made last.
    pub(super) fn newest_group(&self, connections: u32) -> Result<NullQueues, Error> {
        let nic = self.manager.nic();
        Ok(NullQueues::newest(
            nic.platform(),
            nic.memory(),
            connections,
        )?)
    }

    /// Makes so many connections for I/O, and finds the disk. `turn` polls the whole target.
    pub(super) fn log_in(
        &self,
        (qp1, groups): (&mut NullQueues, &mut [NullQueues]),
        connections: u16,
        turn: &mut dyn FnMut(),
    ) -> Volume {
        let mut logins = Logins {
            board: self.manager.nic().platform(),
            version: self.version,
            qp1,
            groups,
            turn,
        };
        Volume::log_in(self.case.protocol, &mut logins, connections)
    }
}

fn start_drive(memory: Memory) -> Result<Ssd<NullDrive>, SsdError> {
    let opened = block_on(Ssd::open(NullDrive::new(memory)?, memory));
    let mut drive = opened.map_err(|failure| failure.error)?;
    block_on(drive.start(ssd::Settings::new()))?;
    Ok(drive)
}
