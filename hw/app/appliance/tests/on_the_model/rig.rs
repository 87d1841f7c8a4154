//! An appliance and a client, with a cable between them.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::time::Duration;

use bluebell::sizing::Limits;
use bluebell::{Driver, Link, MIB, Nic, Rc, Request, block_on, cm, net, poll_once, yield_now};
use bluebell_appliance::{Budget, Failure, Problem, Rping, Settings, rping};
use bluebell_sim::ssd::SsdBoard;
use bluebell_sim::{Board, Profile, Sim};

use crate::dhcp_server::DhcpServer;
use crate::machine::{Log, Threads};

pub const APPLIANCE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const CLIENT: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
/// The client has it if the appliance has IPv6.
pub const CLIENT_IPV6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2);
pub const RPING: SocketAddr = SocketAddr::new(IpAddr::V4(APPLIANCE), 7174);
pub const NVME: SocketAddr = SocketAddr::new(IpAddr::V4(APPLIANCE), 4420);
pub const SRP: SocketAddr = SocketAddr::new(IpAddr::V4(APPLIANCE), 5555);

pub fn open<D: Driver<Platform = Board>>(device: &str, host: u8) -> (Sim, Nic<D>) {
    open_card(&Profile::load(device).unwrap(), host)
}

fn open_card<D: Driver<Platform = Board>>(card: &Profile, host: u8) -> (Sim, Nic<D>) {
    let (sim, board) = Sim::new(card).unwrap();
    sim.card().set_mac([2, 0, 0, 0, 0, host]);
    let memory = bluebell_sim::memory(96 * MIB).unwrap();
    (sim, block_on(Nic::open(board, memory)).unwrap())
}

pub fn with_rping() -> Settings {
    let mut settings = Settings::default();
    settings.disk.as_mut().unwrap().bytes = MIB as u64;
    settings.rping.serve = true;
    settings
}

/// The appliance's side, as a test sees it.
pub struct Served {
    pub sim: Sim,
    pub memory: bluebell::Memory,
    pub should_stop: Cell<bool>,
    pub has_stopped: Cell<bool>,
    pub log: Log,
    pub dhcp: DhcpServer,
}

pub struct Client<'a, D: Driver> {
    pub interface: &'a net::Interface<'a, D>,
    pub manager: &'a cm::Manager<'a, D>,
    pub domain: &'a bluebell::Domain,
    /// Like Linux, it scans once, and not after a reconnect.
    pub known_lun: Cell<Option<[u8; 8]>>,
}

impl<'a, D: Driver> Client<'a, D> {
    pub async fn connect(
        &self,
        to: SocketAddr,
        private_data: &[u8],
    ) -> Result<(Link<D, Rc, 64>, cm::Session<'a, D>), u16> {
        let request = Request::new().depth(16).recv_depth(16).inline(64);
        let link = self.manager.nic().create_link(Rc, self.domain, request);
        let (mut link, _) = link.await.unwrap();
        let offer = cm::Offer::new(private_data);
        match self.manager.connect(&mut link.pair, to, offer).await {
            Ok((session, _)) => Ok((link, session)),
            Err(cm::Failure::Rejected(rejection)) => Err(rejection.reason()),
            Err(failure) => panic!("{failure}"),
        }
    }

    pub async fn ping(&self, count: u32, size: u16) -> Result<(), Problem> {
        let usual = Settings::default().rping;
        let settings = Rping {
            count,
            size,
            ..usual
        };
        rping::ping(self.manager, RPING, &settings).await.unwrap()
    }
}

/// Runs `test` beside an appliance that has exactly its full budget, unless that fails first.
pub fn beside<D: Driver<Platform = Board>>(
    device: &str,
    settings: &Settings,
    test: impl AsyncFnOnce(Client<'_, D>, &Served),
) -> Option<Failure> {
    let full = |limits| Budget::full(limits, settings, 1).unwrap();
    beside_with(full, device, settings, Vec::new(), test)
}

pub fn beside_with<D: Driver<Platform = Board>>(
    budget: impl Fn(Limits) -> Budget,
    device: &str,
    settings: &Settings,
    drives: Vec<SsdBoard>,
    test: impl AsyncFnOnce(Client<'_, D>, &Served),
) -> Option<Failure> {
    let hardware = Hardware {
        card: Profile::load(device).unwrap(),
        cores: 1,
        drives,
    };
    beside_on(hardware, budget, settings, test)
}

pub struct Hardware {
    pub card: Profile,
    pub cores: u32,
    pub drives: Vec<SsdBoard>,
}

pub fn beside_on<D: Driver<Platform = Board>>(
    Hardware {
        card,
        cores,
        drives,
    }: Hardware,
    budget: impl Fn(Limits) -> Budget,
    settings: &Settings,
    test: impl AsyncFnOnce(Client<'_, D>, &Served),
) -> Option<Failure> {
    let (client_sim, nic) = open_card::<D>(&card, 2);
    let domain = block_on(nic.create_domain()).unwrap();
    let address = net::Settings::new(CLIENT, 24);
    let ipv6 = settings.network.ipv6;
    let address = ipv6.map_or(address, |_| address.ipv6(CLIENT_IPV6, 64));
    let interface = block_on(net::Interface::open(&nic, &domain, address)).unwrap();
    let manager = block_on(cm::Manager::open(&interface, &domain)).unwrap();

    let (sim, board) = Sim::new(&card).unwrap();
    sim.card().set_mac([2, 0, 0, 0, 0, 1]);
    let budget = budget(nic.limits()).total();
    let memory = bluebell_sim::memory(budget as usize).unwrap();
    let served = Served {
        sim,
        memory,
        should_stop: Cell::new(false),
        has_stopped: Cell::new(false),
        log: Log::of_this_thread(),
        dhcp: DhcpServer::default(),
    };
    let test = pin!(async {
        // Each drive is left to settle after its reset, so a boot with many outlasts one try.
        let appliance = ipv6.map_or(IpAddr::V4(APPLIANCE), |own| own.address.into());
        while interface.resolve(appliance).await.is_err() {}
        settle().await;
        let client = Client {
            interface: &interface,
            manager: &manager,
            domain: &domain,
            known_lun: Cell::new(None),
        };
        test(client, &served).await;
    });
    let (test, has_ended, steps) = (RefCell::new(test), Cell::new(false), Cell::new(0));
    let step = || {
        assert!(
            steps.replace(steps.get() + 1) < 20_000_000,
            "the test never ended"
        );
        let frames = served.sim.card().take_outgoing();
        for frame in frames {
            client_sim.card().receive(&frame);
            if let Some(reply) = served.dhcp.answer(&frame) {
                served.sim.card().receive(&reply);
            }
        }
        served.sim.exchange(&client_sim);
        manager.poll().unwrap();
        if !has_ended.get() {
            has_ended.set(poll_once(test.borrow_mut().as_mut()).is_ready());
        }
    };
    let should_stop = || served.should_stop.get() || has_ended.get();
    let machine = Threads::new(cores, &should_stop, &step);
    let outcome = bluebell_appliance::run::<D>(board, drives, memory, settings, &machine);
    served.has_stopped.set(true);
    while outcome.is_ok() && !has_ended.get() {
        step();
    }
    for sim in [&served.sim, &client_sim] {
        assert_eq!(sim.card().violations(), []);
    }
    outcome.err()
}

#[track_caller]
pub fn assert_fails_the_self_test(failure: Option<Failure>) {
    let failure = failure.expect("it carried on").to_string();
    assert!(
        failure.starts_with("cannot pass the self-test"),
        "{failure}"
    );
}

/// Lets the appliance finish what it is doing.
pub async fn settle() {
    for _ in 0..2000 {
        yield_now().await;
    }
}

impl Served {
    /// Lets a minute and more go by.
    pub async fn wait(&self) {
        for _ in 0..80 {
            self.sim.advance(Duration::from_secs(1));
            for _ in 0..50 {
                yield_now().await;
            }
        }
        settle().await;
    }

    /// Lets the appliance make all its attempts to start a card that keeps failing.
    pub async fn outlast_every_attempt(&self) {
        for _ in 0..4 {
            self.wait().await;
        }
    }

    pub fn commands(&self) -> u64 {
        self.sim.card().counts().commands
    }
}
