//! A target and its hosts, with a way to wait for each thing that a host does.

use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};

use bluebell::net::Subnet;
use bluebell::{Request, nvmf};

use super::capsule::{Caller, Command, Completion};
use super::controller::{ADMIN_ENTRIES, ADMIN_WINDOW, Controller};
use super::program::{Device, Layout, Place, Report, Setup, program};
use super::queue::{Failure, Queue};
use crate::lan::{Family, HOST_IP, Lan, TARGET_IP};
use crate::staged_disk::Medium;
use crate::station::Station;

pub const TARGET: SocketAddr = SocketAddr::new(IpAddr::V4(TARGET_IP), 4420);
pub const SUBSYSTEM: &str = "nqn.2026-01.org.example:box";
pub const ALICE: Caller = Caller {
    host_id: 0xa11ce,
    host: "nqn.2026-01.org.example:alice",
    subsystem: SUBSYSTEM,
    keep_alive: 0,
};
pub const BOB: Caller = Caller {
    host_id: 0xb0b,
    host: "nqn.2026-01.org.example:bob",
    ..ALICE
};
pub const NO_ALLOW_LIST: nvmf::Settings =
    (nvmf::Settings::new().nqn(SUBSYSTEM)).request(Request::new().depth(128));
pub const SETTINGS: nvmf::Settings = NO_ALLOW_LIST.allow(&[Subnet::new(IpAddr::V4(HOST_IP), 31)]);
pub const STAGED: &[Place] = &[Place::Staged];
pub const RAM: &[Place] = &[Place::Ram(512)];
pub const IO_ENTRIES: u16 = 32;
pub const IO_WINDOW: usize = 256 << 10;

/// Runs a test on a new world of each family.
pub fn on_both(places: &'static [Place], settings: nvmf::Settings<'static>, test: impl Fn(&World)) {
    on_layout(Layout::OneCore, places, settings, &test);
}

/// Like [`on_both`], and again with the queues spread over two other threads.
pub fn on_any_cores(
    places: &'static [Place],
    settings: nvmf::Settings<'static>,
    test: impl Fn(&World),
) {
    on_layout(Layout::OneCore, places, settings, &test);
    on_layout(Layout::IoThreads, places, settings, &test);
}

pub fn on_layout(
    layout: Layout,
    places: &'static [Place],
    settings: nvmf::Settings<'static>,
    test: &dyn Fn(&World),
) {
    for family in Family::ALL {
        println!("on {family:?}, {layout:?}");
        let setup = Setup {
            places,
            layout,
            settings,
        };
        test(&World::new(1, family, setup));
    }
}

pub struct World {
    lan: Lan,
    devices: Rc<[Device]>,
}

impl World {
    /// `mac` ends the address of the target's card.
    pub fn new(mac: u8, family: Family, setup: Setup) -> Self {
        let device = |_| Device {
            medium: Arc::new(Mutex::new(Medium::new())),
            report: Mutex::default(),
        };
        let devices: Rc<[_]> = setup.places.iter().map(device).collect();
        let lan = Lan::new(mac, family, &[], 4096, |card, panel| {
            Box::pin(program(card, setup, devices.clone(), panel))
        });
        Self { lan, devices }
    }

    /// That of the staged disk which is this namespace.
    pub fn medium(&self, namespace: usize) -> MutexGuard<'_, Medium> {
        self.devices[namespace - 1].medium.lock().unwrap()
    }

    pub fn report(&self, namespace: usize) -> MutexGuard<'_, Report> {
        self.devices[namespace - 1].report.lock().unwrap()
    }

    /// A connection for a queue, on which nothing has been sent.
    #[track_caller]
    pub fn open(&self, id: u16) -> Queue {
        self.open_from(&self.host, id).unwrap()
    }

    #[track_caller]
    pub fn open_from(&self, station: &Station, id: u16) -> Result<Queue, Failure> {
        let opening = Queue::open((station, TARGET), (id, ADMIN_ENTRIES), ADMIN_WINDOW);
        self.run(opening)
    }

    /// An enabled controller.
    #[track_caller]
    pub fn attach<'w>(&'w self, caller: Caller<'w>) -> Controller<'w> {
        self.attach_from(&self.host, caller).unwrap()
    }

    #[track_caller]
    pub fn attach_from<'w>(
        &self,
        station: &'w Station,
        caller: Caller<'w>,
    ) -> Result<Controller<'w>, Failure> {
        self.run(Controller::attach((station, TARGET), caller))
    }

    #[track_caller]
    pub fn io_queue(&self, controller: &Controller<'_>, id: u16) -> Queue {
        let opening = controller.open_queue(id, IO_ENTRIES, IO_WINDOW);
        self.run(opening).unwrap()
    }

    /// An enabled controller, and its first I/O queue.
    #[track_caller]
    pub fn start<'w>(&'w self, caller: Caller<'w>) -> (Controller<'w>, Queue) {
        let controller = self.attach(caller);
        let queue = self.io_queue(&controller, 1);
        (controller, queue)
    }

    #[track_caller]
    pub fn submit(&self, queue: &mut Queue, command: Command) -> u16 {
        self.run(queue.submit(command)).unwrap()
    }

    #[track_caller]
    pub fn answer(&self, queue: &mut Queue) -> Completion {
        self.until(|| queue.try_answer())
    }

    /// Waits for the next answer, which must be this command's success.
    #[track_caller]
    pub fn assert_succeeds(&self, queue: &mut Queue, id: u16) {
        let answer = self.answer(queue);
        assert_eq!((answer.command, answer.status), (id, 0));
    }

    #[track_caller]
    pub fn ask(&self, queue: &mut Queue, command: Command) -> Completion {
        self.run(queue.ask(command)).unwrap()
    }

    #[track_caller]
    pub fn status(&self, queue: &mut Queue, command: Command) -> u16 {
        self.ask(queue, command).status
    }

    /// The status of a command that has a buffer of `len` bytes.
    #[track_caller]
    pub fn status_with(&self, queue: &mut Queue, command: Command, len: usize) -> u16 {
        let command = command.keyed(queue.connection.at(0), len);
        self.status(queue, command)
    }

    #[track_caller]
    pub fn execute(&self, queue: &mut Queue, command: Command) -> u64 {
        self.ask(queue, command).ok().unwrap()
    }

    #[track_caller]
    pub fn fetch(&self, queue: &mut Queue, command: Command, len: usize) -> Vec<u8> {
        self.run(queue.fetch(command, len)).unwrap()
    }

    #[track_caller]
    pub fn log(&self, controller: &mut Controller<'_>, page: u8, len: usize) -> Vec<u8> {
        self.fetch(&mut controller.admin, Command::get_log(page, 0, len), len)
    }

    /// The id of the last namespace, which is the RAM disk if there is one.
    #[track_caller]
    pub fn last_namespace(&self, controller: &mut Controller<'_>) -> u32 {
        let ids = self.run(controller.namespaces_after(0)).unwrap();
        *ids.last().unwrap()
    }

    /// Writes blocks of 512 bytes.
    #[track_caller]
    pub fn write(&self, queue: &mut Queue, namespace: u32, first: u64, data: &[u8]) {
        let command = queue.with_data(Command::write(namespace, first, data.len() / 512), data);
        self.execute(queue, command);
    }

    /// Reads blocks of 512 bytes.
    #[track_caller]
    pub fn read(&self, queue: &mut Queue, namespace: u32, first: u64, len: usize) -> Vec<u8> {
        self.fetch(queue, Command::read(namespace, first, len / 512), len)
    }

    #[track_caller]
    pub fn assert_silent(&self, queue: &mut Queue) {
        self.settle();
        assert_eq!(queue.try_answer(), None);
        assert!(!queue.connection.is_closed());
    }

    #[track_caller]
    pub fn until_disconnected(&self, queue: &Queue) {
        self.until(|| queue.connection.is_disconnected().then_some(()));
    }
}

impl Deref for World {
    type Target = Lan;

    fn deref(&self) -> &Lan {
        &self.lan
    }
}

/// A write of one block of 512 bytes that are all `byte`, in its capsule.
pub fn write_block(namespace: u32, block: u64, byte: u8) -> Command {
    Command::write(namespace, block, 1).in_capsule(&[byte; 512])
}
