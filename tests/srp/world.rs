//! A target, the host that logs in to it, and the wire between them.

use std::cell::{Cell, OnceCell, RefCell};
use std::net::{IpAddr, Ipv4Addr};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bluebell::{
    Access, Domain, MIB, Memory, Mlx4, Mlx5, Region, Remote, Request, block_on, cm, net, poll_once,
    srp,
};
use bluebell_sim::{Board, Profile, Sim};

pub use crate::program::{DISK_BYTES, Disk, TARGET_IP};
use crate::program::{Layout, Panel, program};
use crate::staged_disk::Medium;

pub const HOST_IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
pub const NEIGHBOUR_IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 3);
pub const HOST: srp::Subnet = srp::Subnet::new(IpAddr::V4(HOST_IP), 32);
pub const NO_ALLOW_LIST: srp::Settings = srp::Settings::new().request(Request::new().depth(128));
pub const SETTINGS: srp::Settings = NO_ALLOW_LIST.allow(&[HOST]);
const TURN: Duration = Duration::from_micros(200);

pub type Host = Mlx5<Board>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Mlx5,
    Mlx4,
}

/// Runs a test on a new world of each family.
pub fn on_both(disk: Disk, settings: srp::Settings<'static>, test: impl Fn(&World)) {
    on_layouts(&[Layout::OneCore], disk, settings, test);
}

/// Like [`on_both`], and again with the channels spread over two other threads.
pub fn on_any_cores(disk: Disk, settings: srp::Settings<'static>, test: impl Fn(&World)) {
    let each = settings.connections_per_host(8).host_share();
    on_layouts(
        &[Layout::OneCore, Layout::IoThreads(each)],
        disk,
        settings,
        test,
    );
}

pub fn on_layouts(
    layouts: &[Layout],
    disk: Disk,
    settings: srp::Settings<'static>,
    test: impl Fn(&World),
) {
    for &layout in layouts {
        for family in [Family::Mlx5, Family::Mlx4] {
            println!("on {family:?}, {layout:?}");
            test(&World::with(1, family, (disk, layout, settings)));
        }
    }
}

pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let byte = |at: u64| ((at + (seed << 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8;
    (0..len as u64).map(byte).collect()
}

/// A machine that logs in.
pub struct Station {
    sim: Sim,
    pub manager: &'static cm::Manager<'static, Host>,
    pub domain: &'static Domain,
}

impl Station {
    fn new(ip: Ipv4Addr) -> Self {
        let (sim, board) = power_on("connectx5", "init_pages", &[], ip.octets()[3]);
        let memory = bluebell_sim::memory(64 * MIB).unwrap();
        let nic = keep(block_on(Host::open(board, memory)).unwrap());
        let domain = keep(block_on(nic.create_domain()).unwrap());
        let interface = net::Interface::open(nic, domain, net::Settings::new(ip, 24));
        let interface = keep(block_on(interface).unwrap());
        let manager = keep(block_on(cm::Manager::open(interface, domain)).unwrap());
        Self {
            sim,
            manager,
            domain,
        }
    }
}

pub struct World {
    pub family: Family,
    /// The target's card, and its memory.
    pub sim: Sim,
    pub memory: Memory,
    pub panel: Rc<Panel>,
    program: RefCell<Pin<Box<dyn Future<Output = ()>>>>,
    pub host: Station,
    neighbour: OnceCell<Station>,
    /// Where the next login goes.
    pub port: Cell<u16>,
    /// Where the hosts have found the disk. Like Linux, they do not look again when they reconnect.
    pub lun: Cell<Option<u64>>,
    /// The host's memory, which the target may read and write.
    exposed: RefCell<Region>,
}

fn power_on(device: &str, firmware_pages: &str, limits: &[(&str, &str)], host: u8) -> (Sim, Board) {
    let mut profile = Profile::load(device).unwrap();
    // Fewer pages than a real card's keep the tests quick.
    profile.set(firmware_pages, "100").unwrap();
    if firmware_pages == "init_pages" {
        profile.set("later_pages", "100").unwrap();
    }
    for (key, value) in limits {
        profile.set(key, value).unwrap();
    }
    let (sim, board) = Sim::new(&profile).unwrap();
    sim.card().set_mac([2, 0, 0, 0, 0, host]);
    sim.card().set_weak_ordering(true);
    (sim, board)
}

fn keep<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

fn is_rnr_nak(frame: &[u8]) -> bool {
    const ROCE_PORT: [u8; 2] = 4791u16.to_be_bytes();
    const ACKNOWLEDGE: u8 = 0x11;
    frame.len() > 54
        && frame[36..38] == ROCE_PORT
        && frame[42] == ACKNOWLEDGE
        && frame[54] >> 5 == 1
}

impl World {
    pub fn new(family: Family, disk: Disk, settings: srp::Settings<'static>) -> Self {
        Self::on_card(1, family, disk, settings)
    }

    /// `mac` ends the address of the target's card.
    pub fn on_card(mac: u8, family: Family, disk: Disk, settings: srp::Settings<'static>) -> Self {
        Self::with(mac, family, (disk, Layout::OneCore, settings))
    }

    fn with(mac: u8, family: Family, target: (Disk, Layout, srp::Settings<'static>)) -> Self {
        Self::with_limits(mac, family, &[], target)
    }

    /// `limits` are the keys and values that differ in the target's profile.
    pub fn with_limits(
        mac: u8,
        family: Family,
        limits: &[(&str, &str)],
        target: (Disk, Layout, srp::Settings<'static>),
    ) -> Self {
        let host = Station::new(HOST_IP);
        let nic = host.manager.nic();
        let block = nic.memory().block(DISK_BYTES).unwrap();
        let exposed = nic.register(host.domain, block, Access::ALL);

        let (sim, board) = match family {
            Family::Mlx5 => power_on("connectx5", "init_pages", limits, mac),
            Family::Mlx4 => power_on("connectx3-pro", "fw_pages", limits, mac),
        };
        let panel = Rc::<Panel>::default();
        *panel.medium.lock().unwrap() = Medium::new();
        let memory = bluebell_sim::memory(80 * MIB).unwrap();
        let (card, shared) = ((board, memory), panel.clone());
        let world = Self {
            family,
            sim,
            memory,
            panel,
            program: RefCell::new(match family {
                Family::Mlx5 => Box::pin(program::<Mlx5<Board>>(card, target, shared)),
                Family::Mlx4 => Box::pin(program::<Mlx4<Board>>(card, target, shared)),
            }),
            host,
            neighbour: OnceCell::new(),
            port: Cell::new(5555),
            lun: Cell::new((target.0 == Disk::Staged).then_some(0)),
            exposed: RefCell::new(block_on(exposed).unwrap()),
        };
        world.until(|| world.panel.limits.get());
        world
    }

    /// A second host, which has no memory for data.
    pub fn neighbour(&self) -> &Station {
        self.neighbour.get_or_init(|| Station::new(NEIGHBOUR_IP))
    }

    fn stations(&self) -> impl Iterator<Item = &Station> {
        [&self.host].into_iter().chain(self.neighbour.get())
    }

    fn sims(&self) -> impl Iterator<Item = &Sim> {
        [&self.sim]
            .into_iter()
            .chain(self.stations().map(|station| &station.sim))
    }

    /// Has the target's program reset its card, and returns once it serves again.
    pub fn reset_card(&self) {
        self.panel.wants_reset.set(true);
        self.until(|| (!self.panel.wants_reset.get()).then_some(()));
        self.until(|| self.panel.limits.get());
    }

    pub fn cut_power(&self) {
        self.panel.loses_the_disk.set(true);
        self.reset_card();
    }

    pub fn poll_target(&self) {
        assert!(poll_once(self.program.borrow_mut().as_mut()).is_pending());
    }

    pub fn turn(&self) {
        self.poll_target();
        for station in self.stations() {
            station.manager.poll().unwrap();
        }
        self.carry_frames();
    }

    /// Carries each card's frames to the others, and lets a little time pass.
    pub fn carry_frames(&self) {
        for from in self.sims() {
            let frames = from.card().take_outgoing();
            for frame in frames {
                assert!(!is_rnr_nak(&frame), "a receive ring ran dry");
                for to in self.sims().filter(|&to| !std::ptr::eq(to, from)) {
                    to.card().receive(&frame);
                }
            }
            from.advance(TURN);
        }
    }

    pub fn wait(&self, time: Duration) {
        (0..time.as_nanos() / TURN.as_nanos()).for_each(|_| self.turn());
    }

    /// Long enough for all that needs no timeout.
    pub fn settle(&self) {
        self.wait(Duration::from_millis(40));
    }

    #[track_caller]
    pub fn until<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        let deadline = self.host.sim.card().now() + Duration::from_secs(120);
        loop {
            if let Some(found) = check() {
                return found;
            }
            assert!(self.host.sim.card().now() < deadline, "it never happened");
            self.turn();
        }
    }

    #[track_caller]
    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        self.until(|| match poll_once(future.as_mut()) {
            Poll::Ready(output) => Some(output),
            Poll::Pending => None,
        })
    }

    /// Injects a fault in the target's card, in its written form.
    pub fn inject(&self, fault: &str) {
        self.sim.card().inject(fault.parse().unwrap());
    }

    pub fn medium(&self) -> std::sync::MutexGuard<'_, Medium> {
        self.panel.medium.lock().unwrap()
    }

    /// All of the target's that a leak would change.
    pub fn holdings(&self) -> [usize; 5] {
        let counts = self.sim.card().counts();
        let free = self.memory.free_bytes();
        [free, counts.qps, counts.cqs, counts.uars, counts.mkeys]
    }

    #[track_caller]
    pub fn until_it_holds(&self, holdings: [usize; 5]) {
        self.until(|| (self.holdings() == holdings).then_some(()));
    }

    /// A place in the host's memory.
    pub fn at(&self, offset: usize) -> Remote {
        self.exposed.borrow().remote().offset(offset as u64)
    }

    pub fn put(&self, offset: usize, bytes: &[u8]) {
        self.exposed.borrow_mut().write(offset, bytes).unwrap();
    }

    pub fn get(&self, offset: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.exposed.borrow().read(offset, &mut bytes).unwrap();
        bytes
    }
}

impl Drop for World {
    fn drop(&mut self) {
        for sim in self.sims() {
            let found = Vec::from_iter(sim.card().violations().iter().map(ToString::to_string));
            if std::thread::panicking() {
                eprintln!("violations: {found:#?}");
            } else {
                assert!(found.is_empty(), "{found:#?}");
            }
        }
    }
}
