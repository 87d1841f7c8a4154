//! The appliance on one modelled card, and its clients on another.

use std::cell::Cell;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bluebell::sizing::Limits;
use bluebell::{
    Access, ConnectX, Driver, Link, MIB, Nic, Rc, Recv, Remote, RemoteKey, Request, RoceVersion,
    Work, block_on, cm, net, poll_once, race, yield_now,
};
use bluebell_appliance::selftest::{self, Checked};
use bluebell_appliance::{Budget, Failure, Problem, Rping, Settings, rping};
use bluebell_sim::{Board, Fault, Profile, Sim};

const APPLIANCE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const RPING: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(APPLIANCE), 7174);
const SRP: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(APPLIANCE), 5555);
const READ: u8 = 0x28;
const WRITE: u8 = 0x2a;

/// Runs each test on both families.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn mlx4() {
                super::$test::<super::ConnectX<super::Board>>("connectx3-pro");
            }

            #[test]
            fn mlx5() {
                super::$test::<super::ConnectX<super::Board>>("connectx5");
            }
        }
    )*};
}

on_both!(
    the_self_test_says_what_it_checked_and_leaves_nothing,
    the_self_test_fails_on_a_faulty_card,
    it_starts_with_no_cable_and_serves_when_the_link_comes,
    pings_of_any_size_come_back_and_leave_nothing,
    a_wrong_echo_is_noticed,
    a_bad_client_is_dropped_and_the_next_is_served,
    the_budget_holds_every_connection_and_one_more_is_rejected,
    the_smallest_image_holds_every_srp_connection,
    rping_is_off_by_default,
    a_stop_disconnects_every_host_and_closes_the_card,
    a_stop_does_not_wait_for_the_link,
    the_disk_and_the_free_memory_outlive_each_way_that_a_card_fails,
    a_card_that_fails_again_at_any_point_of_its_start_is_started_again,
    a_card_that_never_comes_back_ends_the_appliance_with_the_cause,
);

fn open<D: Driver<Platform = Board>>(device: &str, host: u8) -> (Sim, Nic<D>) {
    let (sim, board) = Sim::new(&Profile::load(device).unwrap()).unwrap();
    sim.card().set_mac([2, 0, 0, 0, 0, host]);
    let memory = bluebell_sim::memory(96 * MIB).unwrap();
    (sim, block_on(Nic::open(board, memory)).unwrap())
}

fn with_rping() -> Settings {
    let mut settings = Settings::default();
    settings.disk.as_mut().unwrap().bytes = MIB as u64;
    settings.rping.serve = true;
    settings
}

/// The appliance's side, as a test sees it.
struct Served {
    sim: Sim,
    memory: bluebell::Memory,
    should_stop: Cell<bool>,
    has_stopped: Cell<bool>,
}

struct Client<'a, D: Driver> {
    manager: &'a cm::Manager<'a, D>,
    domain: &'a bluebell::Domain,
    /// Like Linux, it scans once, and not after a reconnect.
    known_lun: Cell<Option<[u8; 8]>>,
}

impl<'a, D: Driver> Client<'a, D> {
    async fn connect(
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

    async fn ping(&self, count: u32, size: u16) -> Result<(), Problem> {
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
fn beside<D: Driver<Platform = Board>>(
    device: &str,
    settings: &Settings,
    test: impl AsyncFnOnce(Client<'_, D>, &Served),
) -> Option<Failure> {
    let full = |limits| Budget::full(limits, settings).unwrap();
    beside_with(full, device, settings, test)
}

fn beside_with<D: Driver<Platform = Board>>(
    budget: impl Fn(Limits) -> Budget,
    device: &str,
    settings: &Settings,
    test: impl AsyncFnOnce(Client<'_, D>, &Served),
) -> Option<Failure> {
    let (client_sim, nic) = open::<D>(device, 2);
    let domain = block_on(nic.create_domain()).unwrap();
    let address = net::Settings::new(Ipv4Addr::new(192, 0, 2, 2), 24);
    let interface = block_on(net::Interface::open(&nic, &domain, address)).unwrap();
    let manager = block_on(cm::Manager::open(&interface, &domain)).unwrap();

    let (sim, board) = Sim::new(&Profile::load(device).unwrap()).unwrap();
    sim.card().set_mac([2, 0, 0, 0, 0, 1]);
    let budget = budget(nic.limits()).total();
    let memory = bluebell_sim::memory(budget as usize).unwrap();
    let served = Served {
        sim,
        memory,
        should_stop: Cell::new(false),
        has_stopped: Cell::new(false),
    };
    let should_stop = || served.should_stop.get();
    let mut appliance = pin!(async {
        if let Err(failure) =
            bluebell_appliance::run::<D>(board, memory, settings, &should_stop).await
        {
            return failure;
        }
        served.has_stopped.set(true);
        std::future::pending().await
    });
    let mut test = pin!(async {
        interface.resolve(APPLIANCE).await.unwrap();
        settle().await;
        let client = Client {
            manager: &manager,
            domain: &domain,
            known_lun: Cell::new(None),
        };
        test(client, &served).await;
    });
    let failure = (0..20_000_000).find_map(|_| {
        if let Poll::Ready(failure) = poll_once(appliance.as_mut()) {
            return Some(Some(failure));
        }
        served.sim.exchange(&client_sim);
        manager.poll().unwrap();
        poll_once(test.as_mut()).is_ready().then_some(None)
    });
    for sim in [&served.sim, &client_sim] {
        assert_eq!(sim.card().violations(), []);
    }
    failure.expect("the test never ended")
}

/// Lets the appliance finish what it is doing.
async fn settle() {
    for _ in 0..2000 {
        yield_now().await;
    }
}

fn the_self_test_says_what_it_checked_and_leaves_nothing<D: Driver<Platform = Board>>(
    device: &str,
) {
    let (sim, nic) = open::<D>(device, 1);
    let network = Settings::default().network;
    let free = nic.memory().free_bytes();
    for (link, checked) in [
        (Fault::LinkDown, Checked::Queues),
        (Fault::LinkUp, Checked::Everything),
        (
            Fault::LinkTraining(Duration::from_secs(8)),
            Checked::Everything,
        ),
    ] {
        sim.card().inject(link);
        assert_eq!(block_on(selftest::run(&nic, &network)).unwrap(), checked);
        assert_eq!(nic.memory().free_bytes(), free);
    }
    assert_eq!(sim.card().violations(), []);
}

fn the_self_test_fails_on_a_faulty_card<D: Driver<Platform = Board>>(device: &str) {
    for (faults, cause) in [
        (&["corrupt-payload"][..], "data arrived wrong"),
        (&["loss=100%"], "nothing loops back"),
        (&["link-down", "cq-overrun"], "the CQ overran"),
        (
            &["link-down", "ignore-doorbells"],
            "a flushed pair kept its requests",
        ),
    ] {
        let (sim, nic) = open::<D>(device, 1);
        for fault in faults {
            sim.card().inject(fault.parse().unwrap());
        }
        let problem = block_on(selftest::run(&nic, &Settings::default().network)).unwrap_err();
        assert!(problem.to_string().contains(cause), "{problem}");
    }
}

#[test]
fn with_no_cable_the_self_test_forces_loopback_on_a_card_that_has_it() {
    let (sim, nic) = open::<ConnectX<Board>>("connectx6-dx", 1);
    let self_test = || block_on(selftest::run(&nic, &Settings::default().network));
    sim.card().inject(Fault::LinkDown);
    assert_eq!(self_test().unwrap(), Checked::Inside);
    sim.card().inject(Fault::CorruptPayload);
    assert!(
        self_test()
            .unwrap_err()
            .to_string()
            .contains("arrived wrong")
    );
    assert_eq!(sim.card().violations(), []);
}

/// Runs an appliance on `sim`'s card, beside a client on a card like `peer` that pings it.
fn is_pinged<D: Driver<Platform = Board>>(
    (sim, board): (Sim, Board),
    settings: &Settings,
    peer: &str,
    first: impl AsyncFnOnce(&Sim),
) -> Result<(), Failure> {
    let (client_sim, nic) = open::<D>(peer, 9);
    let domain = block_on(nic.create_domain()).unwrap();
    let address = net::Settings::new(Ipv4Addr::new(192, 0, 2, 2), 24);
    let interface = block_on(net::Interface::open(&nic, &domain, address)).unwrap();
    let manager = block_on(cm::Manager::open(&interface, &domain)).unwrap();
    let memory = bluebell_sim::memory(96 * MIB).unwrap();
    let appliance = bluebell_appliance::run::<D>(board, memory, settings, &|| false);
    let client = async {
        first(&sim).await;
        interface.resolve(APPLIANCE).await.unwrap();
        settle().await;
        rping::ping(&manager, RPING, &settings.rping)
            .await
            .unwrap()
            .unwrap();
        Ok(())
    };
    let cable = async {
        loop {
            sim.exchange(&client_sim);
            manager.poll().unwrap();
            yield_now().await;
        }
    };
    let outcome = block_on(race(race(Box::pin(appliance), client), cable));
    assert_eq!(sim.card().violations(), []);
    outcome
}

fn card(device: &str) -> (Sim, Board) {
    Sim::new(&Profile::load(device).unwrap()).unwrap()
}

fn it_starts_with_no_cable_and_serves_when_the_link_comes<D: Driver<Platform = Board>>(
    device: &str,
) {
    let (sim, board) = card(device);
    sim.card()
        .inject(Fault::LinkTraining(Duration::from_secs(1)));
    sim.card().inject(Fault::LinkDown);
    let plug_in_late = async |sim: &Sim| {
        while sim.card().now() < Duration::from_secs(60) {
            sim.advance(Duration::from_millis(10));
            yield_now().await;
        }
        assert_eq!(sim.card().counts().addresses, 1);
        sim.card().inject(Fault::LinkUp);
    };
    is_pinged::<D>((sim, board), &with_rping(), device, plug_in_late).unwrap();
}

#[test]
fn the_version_of_roce_is_the_one_asked_for_or_the_start_fails() {
    let with = |device, version| {
        let mut settings = with_rping();
        settings.network.roce_version = Some(version);
        is_pinged::<ConnectX<Board>>(card(device), &settings, "connectx3", async |_| ())
    };
    with("connectx3-pro", RoceVersion::V1).unwrap();
    for (device, version, cause) in [
        ("connectx3", RoceVersion::V2, "lacks RoCE v2"),
        ("connectx5", RoceVersion::V1, "RoCE v1 is driven only on"),
    ] {
        let failure = with(device, version).unwrap_err();
        assert!(failure.to_string().contains(cause), "{failure}");
    }
}

fn pings_of_any_size_come_back_and_leave_nothing<D: Driver<Platform = Board>>(device: &str) {
    let mut settings = with_rping();
    // The inbox then wraps many times.
    settings.rping.messages = 1;
    let failure = beside::<D>(device, &settings, async |client, served| {
        let free = served.memory.free_bytes();
        for size in [1, 64, 1025, u16::MAX] {
            client.ping(20, size).await.unwrap();
        }
        settle().await;
        assert_eq!(served.memory.free_bytes(), free);
    });
    assert!(failure.is_none(), "{failure:?}");
}

fn a_wrong_echo_is_noticed<D: Driver<Platform = Board>>(device: &str) {
    let failure = beside::<D>(device, &with_rping(), async |client, served| {
        let corrupt = async {
            settle().await;
            served.sim.card().inject(Fault::CorruptPayload);
            std::future::pending().await
        };
        assert!(race(client.ping(u32::MAX, 4096), corrupt).await.is_err());
    });
    assert!(failure.is_none(), "{failure:?}");
}

fn a_bad_client_is_dropped_and_the_next_is_served<D: Driver<Platform = Board>>(device: &str) {
    let offer = |at: Remote, len: u32| [&at.to_be_bytes()[..], &len.to_be_bytes()].concat();
    let nowhere = Remote {
        address: 4096,
        key: RemoteKey(7),
    };
    let failure = beside::<D>(device, &with_rping(), async |client, served| {
        let free = served.memory.free_bytes();
        for message in [
            vec![0; 15],
            vec![0; 17],
            offer(nowhere, 65536),
            offer(nowhere, 64),
        ] {
            let (mut link, session) = client.connect(RPING, &[]).await.unwrap();
            link.pair.post([Work::send_inline(&message)]).unwrap();
            settle().await;
            assert_eq!(session.state(), cm::State::Closed, "{message:?}");
            assert_eq!(served.memory.free_bytes(), free);
        }
        client.ping(1, 64).await.unwrap();
    });
    assert!(failure.is_none(), "{failure:?}");
}

/// Linux's `srp_login_req_rdma`, from an initiator of that number.
fn login(settings: &Settings, initiator: u8) -> [u8; 56] {
    let mut request = [0; 56];
    // Direct and indirect buffers.
    request[9] = 6;
    request[12..16].copy_from_slice(&260u32.to_be_bytes());
    request[16] = initiator;
    request[32..40].copy_from_slice(&settings.srp.id_ext.to_be_bytes());
    request[40..48].copy_from_slice(&settings.srp.ioc_guid.to_be_bytes());
    request
}

fn the_budget_holds_every_connection_and_one_more_is_rejected<D: Driver<Platform = Board>>(
    device: &str,
) {
    for send_depth in [16, 4096] {
        let mut settings = with_rping();
        settings.srp.send_depth = send_depth;
        let failure = beside::<D>(device, &settings, async |client, _| {
            let mut held = Vec::new();
            for initiator in 0..16 {
                let request = login(&settings, initiator);
                held.push(client.connect(SRP, &request).await.unwrap());
            }
            for _ in 0..4 {
                held.push(client.connect(RPING, &[]).await.unwrap());
            }
            let one_more = login(&settings, 16);
            assert_eq!(client.connect(SRP, &one_more).await.err(), Some(28));
            assert_eq!(client.connect(RPING, &[]).await.err(), Some(3));
        });
        assert!(failure.is_none(), "{failure:?}");
    }
}

fn the_smallest_image_holds_every_srp_connection<D: Driver<Platform = Board>>(device: &str) {
    let settings = Settings::default();
    let halved = |limits| Budget::halved(limits, &settings).unwrap();
    let failure = beside_with::<D>(halved, device, &settings, async |client, _| {
        let mut held = Vec::new();
        for initiator in 0..16 {
            let request = login(&settings, initiator);
            held.push(client.connect(SRP, &request).await.unwrap());
        }
    });
    assert!(failure.is_none(), "{failure:?}");
}

fn rping_is_off_by_default<D: Driver<Platform = Board>>(device: &str) {
    let failure = beside::<D>(device, &Settings::default(), async |client, _| {
        assert_eq!(client.connect(RPING, &[]).await.err(), Some(8));
    });
    assert!(failure.is_none(), "{failure:?}");
}

fn a_stop_disconnects_every_host_and_closes_the_card<D: Driver<Platform = Board>>(device: &str) {
    let settings = with_rping();
    let failure = beside::<D>(device, &settings, async |client, served| {
        let hosts = [
            client.connect(SRP, &login(&settings, 1)).await.unwrap(),
            client.connect(RPING, &[]).await.unwrap(),
        ];
        settle().await;
        let states = || hosts.each_ref().map(|(_, session)| session.state());
        assert_eq!(states(), [cm::State::Established; 2]);
        served.should_stop.set(true);
        settle().await;
        assert_eq!(states(), [cm::State::Closed; 2]);
        assert!(served.has_stopped.get());
        assert_eq!(served.sim.card().counts().qps, 0);
    });
    assert!(failure.is_none(), "{failure:?}");
}

fn a_stop_does_not_wait_for_the_link<D: Driver<Platform = Board>>(device: &str) {
    let (sim, board) = Sim::new(&Profile::load(device).unwrap()).unwrap();
    sim.card().inject(Fault::LinkDown);
    let (memory, settings) = (bluebell_sim::memory(128 * MIB).unwrap(), with_rping());
    let should_stop = || sim.card().now() > Duration::from_secs(3);
    block_on(bluebell_appliance::run::<D>(
        board,
        memory,
        &settings,
        &should_stop,
    ))
    .unwrap();
    assert!(sim.card().now() < Duration::from_secs(5));
    assert_eq!(sim.card().violations(), []);
}

impl<D: Driver> Client<'_, D> {
    /// The disk's LUN, from REPORT LUNS.
    async fn lun(&self, settings: &Settings) -> [u8; 8] {
        let report = [0xa0, 0, 0, 0, 0, 0, 0, 0, 0, 16];
        let list = self.command(settings, [0; 8], report, [0; 512]).await;
        list[8..16].try_into().unwrap()
    }

    /// Moves the disk's first block with READ (10) or WRITE (10).
    async fn transfer(&self, settings: &Settings, is_write: bool, block: [u8; 512]) -> [u8; 512] {
        let lun = match self.known_lun.get() {
            Some(lun) => lun,
            None => self.lun(settings).await,
        };
        self.known_lun.set(Some(lun));
        let opcode = if is_write { WRITE } else { READ };
        let cdb = [opcode, 0, 0, 0, 0, 0, 0, 0, 1, 0];
        self.command(settings, lun, cdb, block).await
    }

    /// Logs in, and sends a command that must succeed, with `block` as its buffer.
    async fn command(
        &self,
        settings: &Settings,
        lun: [u8; 8],
        cdb: [u8; 10],
        block: [u8; 512],
    ) -> [u8; 512] {
        let nic = self.manager.nic();
        let memory = nic.memory().block(1024).unwrap();
        let mut region = nic
            .register(self.domain, memory, Access::ALL)
            .await
            .unwrap();
        region.write(0, &block).unwrap();
        let (mut link, _session) = self.connect(SRP, &login(settings, 1)).await.unwrap();
        let mut command = [0; 64];
        (command[0], command[5]) = (2, if cdb[0] == WRITE { 0x10 } else { 1 });
        command[20..28].copy_from_slice(&lun);
        command[32..42].copy_from_slice(&cdb);
        command[48..60].copy_from_slice(&region.remote().to_be_bytes());
        command[60..].copy_from_slice(&512u32.to_be_bytes());
        link.pair
            .post_recv([Recv::new(region.part(512..1024))])
            .unwrap();
        link.pair.post([Work::send_inline(&command)]).unwrap();
        settle().await;
        let mut all = [0; 1024];
        region.read(0, &mut all).unwrap();
        // A response, with good status.
        assert_eq!((all[512], all[512 + 19]), (0xc1, 0));
        nic.destroy_link(link, drop).await.unwrap();
        all[..512].try_into().unwrap()
    }
}

impl Served {
    /// Lets a minute and more go by.
    async fn wait(&self) {
        for _ in 0..80 {
            self.sim.advance(Duration::from_secs(1));
            for _ in 0..50 {
                yield_now().await;
            }
        }
        settle().await;
    }

    fn commands(&self) -> u64 {
        self.sim.card().counts().commands
    }
}

fn the_disk_and_the_free_memory_outlive_each_way_that_a_card_fails<D: Driver<Platform = Board>>(
    device: &str,
) {
    let settings = with_rping();
    let failure = beside::<D>(device, &settings, async |client, served| {
        let free = served.memory.free_bytes();
        // The first CQ is the interface's.
        let faults = [
            "dead",
            "stall",
            "health-syndrome=8",
            "ignore-command=any",
            "cq-overrun",
        ];
        for (byte, fault) in (1..).zip(faults) {
            client.transfer(&settings, true, [byte; 512]).await;
            let open = (
                client.connect(SRP, &login(&settings, 2)).await.unwrap(),
                client.connect(RPING, &[]).await.unwrap(),
            );
            served.sim.card().inject(fault.parse().unwrap());
            served.wait().await;
            assert_eq!(served.memory.free_bytes(), free, "{fault}");
            drop(open);
            assert_eq!(
                client.transfer(&settings, false, [0; 512]).await,
                [byte; 512],
                "{fault}"
            );
            client.ping(1, 64).await.unwrap();
        }
    });
    assert!(failure.is_none(), "{failure:?}");
}

fn a_card_that_fails_again_at_any_point_of_its_start_is_started_again<
    D: Driver<Platform = Board>,
>(
    device: &str,
) {
    let settings = with_rping();
    let failure = beside::<D>(device, &settings, async |client, served| {
        let free = served.memory.free_bytes();
        client.transfer(&settings, true, [7; 512]).await;
        let restart = async |fatal: Option<u64>| {
            let before = served.commands();
            served.sim.card().inject(Fault::Dead);
            // Each fault is used up by one command.
            for _ in 0..fatal.unwrap_or(0) {
                served
                    .sim
                    .card()
                    .inject("delay-command=any:0s".parse().unwrap());
            }
            if fatal.is_some() {
                served
                    .sim
                    .card()
                    .inject(Fault::IgnoreCommand { opcode: None });
            }
            served.wait().await;
            served.commands() - before
        };
        // Some of these are the rounds of an appliance that is serving.
        for fatal in 0..restart(None).await {
            restart(Some(fatal)).await;
            assert_eq!(served.memory.free_bytes(), free, "at command {fatal}");
        }
        assert_eq!(client.transfer(&settings, false, [0; 512]).await, [7; 512]);
    });
    assert!(failure.is_none(), "{failure:?}");
}

fn a_card_that_never_comes_back_ends_the_appliance_with_the_cause<D: Driver<Platform = Board>>(
    device: &str,
) {
    let failure = beside::<D>(device, &with_rping(), async |_, served| {
        served.sim.card().inject(Fault::Dead);
        served.sim.card().inject(Fault::CorruptPayload);
        for _ in 0..4 {
            served.wait().await;
        }
    });
    let failure = failure.expect("it carried on").to_string();
    assert!(
        failure.starts_with("cannot pass the self-test"),
        "{failure}"
    );
}
