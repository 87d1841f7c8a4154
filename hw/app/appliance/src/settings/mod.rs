//! What an appliance is set up to do. `docs/appliance.md` describes each setting.

mod network;
mod nvme;

use core::net::SocketAddr;

use bluebell::net::Subnet;
use bluebell::{MIB, Request, srp};
use heapless::{String, Vec};

pub use self::network::{Ipv4, Network, Static};
pub use self::nvme::{Nqn, Nvme};

/// The most entries in an allow-list.
pub const MOST_ALLOWED: usize = 32;

/// The most SSDs. The card takes the last of the memory's devices, and the RAM disk the last of a
/// target's places.
pub const MOST_SSDS: usize = bluebell::block::MOST_DISKS - 1;

/// A drive's serial number, without the spaces that pad it.
pub type Serial = String<20>;

/// Everything that can be set. Users' files rely on the defaults, so these values never change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The cores that serve I/O, if not as many as can.
    pub cores: Option<u32>,
    /// The most cores that the memory was set aside for, if the rest of it is a reserve for the card.
    pub budgeted_cores: Option<u32>,
    /// How the appliance is reached.
    pub network: Network,
    /// The RAM disk, if there is one.
    pub disk: Option<Disk>,
    /// The SSDs, in the order of their LUNs and namespace ids.
    pub ssds: Vec<Ssd, MOST_SSDS>,
    /// The SRP target.
    pub srp: Srp,
    /// The NVMe over Fabrics target, if it is turned on.
    pub nvme: Option<Nvme>,
    /// The rping server and client.
    pub rping: Rping,
    /// Where the log is sent by UDP, on a machine that keeps it.
    pub log_host: Option<SocketAddr>,
}

/// The RAM disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Disk {
    /// Its size.
    pub bytes: u64,
    /// The bytes in a block.
    pub block_size: u32,
}

/// One namespace of an NVMe SSD.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ssd {
    /// Which drive.
    pub serial: Serial,
    /// The drive's own id for the namespace.
    pub namespace: u32,
    /// Whether a write may be answered from the drive's volatile cache. It takes effect only if
    /// every namespace of the drive has it.
    pub write_back: bool,
}

/// The disks that one protocol serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// None, so its target is off.
    Nothing,
    /// The RAM disk alone, since it has no allow-list.
    RamDisk,
    /// All that there are.
    Everything,
}

/// The SRP target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Srp {
    /// Where it listens.
    pub port: u16,
    /// The first half of its name.
    pub id_ext: u64,
    /// The second half.
    pub ioc_guid: u64,
    /// The send depth that each login asks the card for.
    pub send_depth: u32,
    /// SGEs in a send.
    pub send_sge: u32,
    /// The commands that a connection may have outstanding.
    pub queue_depth: u32,
    /// The most connections at once.
    pub connections: u32,
    /// The most that one address may hold, if not the library's default.
    pub connections_per_host: Option<u32>,
    /// The subnets that may log in. If it is empty, the first address that does.
    pub allow: Vec<Subnet, MOST_ALLOWED>,
}

/// The rping server and client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rping {
    /// Whether the server runs.
    pub serve: bool,
    /// Where it listens.
    pub port: u16,
    /// The control messages that a connection is sized for.
    pub messages: u32,
    /// A server to ping once the appliance is up.
    pub connect: Option<SocketAddr>,
    /// How often to ping it.
    pub count: u32,
    /// The bytes in each of those pings.
    pub size: u16,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cores: None,
            budgeted_cores: None,
            network: Network::default(),
            disk: Some(Disk::default()),
            ssds: Vec::new(),
            srp: Srp {
                port: 5555,
                id_ext: 0xff_fe00_0001,
                ioc_guid: 0xff_fe00_0001,
                send_depth: 4096,
                send_sge: 1,
                queue_depth: 64,
                connections: 16,
                connections_per_host: None,
                allow: Vec::new(),
            },
            nvme: None,
            rping: Rping {
                serve: false,
                port: 7174,
                messages: 512,
                connect: None,
                count: 10,
                size: 64,
            },
            log_host: None,
        }
    }
}

impl Default for Disk {
    fn default() -> Self {
        Self {
            bytes: 64 * MIB as u64,
            block_size: 512,
        }
    }
}

impl Settings {
    /// What SRP serves.
    pub fn srp_reach(&self) -> Reach {
        self.reach(!self.srp.allow.is_empty())
    }

    /// What NVMe over Fabrics serves.
    pub fn nvme_reach(&self) -> Reach {
        (self.nvme.as_ref()).map_or(Reach::Nothing, |nvme| self.reach(nvme.has_allow_list()))
    }

    /// The SRP target, if it has anything to serve.
    pub fn running_srp(&self) -> Option<&Srp> {
        (self.srp_reach() != Reach::Nothing).then_some(&self.srp)
    }

    /// The NVMe target, if it is turned on and has anything to serve.
    pub fn running_nvme(&self) -> Option<&Nvme> {
        (self.nvme.as_ref()).filter(|_| self.nvme_reach() != Reach::Nothing)
    }

    /// How many of the two targets serve the SSDs.
    pub fn ssd_targets(&self) -> u32 {
        self.ssd_groups([1, 1])
    }

    /// How many of SRP's and NVMe's poll `groups` serve the SSDs.
    pub(crate) fn ssd_groups(&self, [srp, nvme]: [u32; 2]) -> u32 {
        let serves = |reach| u32::from(reach == Reach::Everything);
        serves(self.srp_reach()) * srp + serves(self.nvme_reach()) * nvme
    }

    /// The most connections of one target that can carry I/O.
    pub(crate) fn most_io_connections(&self) -> u32 {
        let srp = self.running_srp().map_or(0, |srp| srp.cores(u32::MAX));
        srp.max(self.running_nvme().map_or(0, |nvme| nvme.cores(u32::MAX)))
    }

    /// The serial number of each drive, once, however many of its namespaces are named.
    pub fn serials(&self) -> impl Iterator<Item = &str> {
        let serials = || self.ssds.iter().map(|ssd| ssd.serial.as_str());
        let is_first = move |&(at, serial): &_| !serials().take(at).any(|it| it == serial);
        serials().enumerate().filter(is_first).map(|(_, it)| it)
    }

    fn reach(&self, has_allow_list: bool) -> Reach {
        match self.disk {
            None if self.ssds.is_empty() => Reach::Nothing,
            _ if has_allow_list => Reach::Everything,
            Some(_) => Reach::RamDisk,
            None => Reach::Nothing,
        }
    }
}

impl Srp {
    /// The same, as the library takes it.
    pub fn target(&self) -> srp::Settings<'_> {
        let target = srp::Settings::new()
            .port(self.port)
            .id_ext(self.id_ext)
            .ioc_guid(self.ioc_guid)
            .request(self.request(0))
            .queue_depth(self.queue_depth)
            .connections(self.connections);
        let target = (self.connections_per_host).map_or(target, |n| target.connections_per_host(n));
        match &*self.allow {
            [] => target,
            subnets => target.allow(subnets),
        }
    }

    /// The same, in an appliance with so many cores, and with its send depth halved so often.
    pub(crate) fn sized_target(&self, cores: u32, halvings: u32) -> srp::Settings<'_> {
        (self.target().cores(self.cores(cores))).request(self.request(halvings))
    }

    /// How many of the appliance's cores it has connections for.
    pub(crate) fn cores(&self, all: u32) -> u32 {
        self.connections.clamp(1, all)
    }

    pub(crate) fn request(&self, halvings: u32) -> Request {
        halved(self.send_depth, halvings).send_sge(self.send_sge)
    }
}

/// A pair of this send depth after so many halvings, which stop where the library's do.
fn halved(depth: u32, halvings: u32) -> Request {
    const LEAST: u32 = 16;
    let least = LEAST.min(depth);
    Request::new().depth(depth.unbounded_shr(halvings).max(least))
}
