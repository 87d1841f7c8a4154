//! Which drives are served, to whom, and what the others are sent.

use std::time::Duration;

use bluebell::net::Subnet;
use bluebell::{ConnectX, Driver, MIB};
use bluebell_appliance::{Budget, Failure, Nvme, Settings, Ssd};
use bluebell_sim::ssd::{self, NamespaceSpec, Spec, SsdSim};
use bluebell_sim::{Board, Fault, Profile, Sim};

use crate::initiator::{login, lun, nvme_queue};
use crate::machine::Threads;
use crate::rig::*;

type Card = ConnectX<Board>;

const IDENTIFY: u8 = 6;
/// The connection manager's reasons for a rejection.
const NO_LISTENER: u16 = 8;
const BY_THE_TARGET: u16 = 28;

on_both!(
    a_card_reset_leaves_the_drives_alone_and_a_stop_shuts_them_down,
    the_smallest_image_holds_every_connection_of_both_protocols,
);

fn the_client() -> Subnet {
    Subnet::new([192, 0, 2, 2].into(), 32)
}

/// These namespaces over SRP, with no RAM disk.
pub fn naming(ssds: &[(&str, u32)]) -> Settings {
    let ssd = |&(serial, namespace): &(&str, u32)| Ssd {
        serial: serial.parse().unwrap(),
        namespace,
        write_back: false,
    };
    let mut settings = Settings {
        disk: None,
        ssds: ssds.iter().map(ssd).collect(),
        ..Settings::default()
    };
    settings.srp.allow = [the_client()].into();
    settings
}

pub fn nvme_for_the_client() -> Option<Nvme> {
    Some(Nvme {
        allow: [the_client()].into(),
        ..Nvme::default()
    })
}

pub fn spec(serial: &str) -> Spec {
    Spec::new(serial, MIB as u64)
}

pub fn drives<const N: usize>(specs: [Spec; N]) -> ([SsdSim; N], Vec<ssd::SsdBoard>) {
    let mut boards = Vec::new();
    let sims = specs.map(|spec| {
        let (sim, board) = SsdSim::new(spec);
        sim.drive().take_history();
        boards.push(board);
        sim
    });
    (sims, boards)
}

/// Runs `test` beside an appliance that has these drives, and only the memory for halved depths.
fn beside_drives<D: Driver<Platform = Board>>(
    device: &str,
    settings: &Settings,
    boards: Vec<ssd::SsdBoard>,
    test: impl AsyncFnOnce(Client<'_, D>, &Served),
) -> Option<Failure> {
    let halved = |limits| Budget::halved(limits, settings, 1).unwrap();
    beside_with::<D>(halved, device, settings, boards, test)
}

/// Runs an appliance with no client, until it fails or `should_stop`.
fn alone(
    settings: &Settings,
    boards: Vec<ssd::SsdBoard>,
    should_stop: impl Fn(&Sim) -> bool,
) -> Result<(), Failure> {
    let (sim, board) = Sim::new(&Profile::load("connectx5").unwrap()).unwrap();
    let memory = bluebell_sim::memory(160 * MIB).unwrap();
    let should_stop = || should_stop(&sim);
    let machine = Threads::until(&should_stop);
    bluebell_appliance::run::<Card>(board, boards, memory, settings, &machine)
}

fn has_an_address(sim: &Sim) -> bool {
    sim.card().counts().addresses > 0
}

#[track_caller]
fn assert_only_identified(sim: &SsdSim) {
    let mut drive = sim.drive();
    let commands = Vec::from_iter(
        drive
            .take_history()
            .iter()
            .map(|it| (it.queue, it.opcode())),
    );
    assert_eq!(commands, [(0, IDENTIFY)]);
    assert_eq!(drive.counts().shutdowns, 1);
    assert_eq!(drive.violations(), []);
}

#[test]
fn each_named_namespace_has_its_place_and_another_drive_is_only_identified() {
    let mut two = spec("Two");
    two.namespaces.push(NamespaceSpec::new(512, 64));
    two.has_function_reset = false;
    let ([other, two, one], boards) = drives([spec("TWO"), two, spec("One")]);
    let settings = naming(&[("One", 1), ("Two", 2), ("Two", 1)]);
    let failure = beside_drives::<Card>("connectx5", &settings, boards, async |client, _| {
        assert_eq!(client.luns(&settings).await, [0, 1, 2].map(lun));
        for (place, sim, namespace) in [(0, &one, 1), (1, &two, 2), (2, &two, 1)] {
            client.known_lun.set(Some(lun(place)));
            client.transfer(&settings, true, [place + 1; 512]).await;
            assert_eq!(sim.drive().read_durable(namespace, 0, 1), [place + 1; 512]);
        }
    });
    assert!(failure.is_none(), "{failure:?}");
    assert_only_identified(&other);
}

#[test]
fn a_drive_that_cannot_be_served_leaves_its_place_empty() {
    let mut metadata = spec("metadata");
    metadata.namespaces[0].metadata = 8;
    let twin = || spec("twin");
    let specs = [twin(), metadata, spec("dead"), twin(), spec("good"), twin()];
    let ([first, _, dead, second, good, third], boards) = drives(specs);
    dead.drive().inject(ssd::Fault::Vanish);
    good.drive().write_blocks(1, 0, &[9; 512]);
    let settings = naming(&[
        ("missing", 1),
        ("metadata", 1),
        ("twin", 1),
        ("dead", 1),
        ("good", 2),
        ("good", 1),
    ]);
    let failure = beside_drives::<Card>("connectx5", &settings, boards, async |client, _| {
        assert_eq!(client.luns(&settings).await, [lun(5)]);
        assert_eq!(client.transfer(&settings, false, [0; 512]).await, [9; 512]);
    });
    assert!(failure.is_none(), "{failure:?}");
    [first, second, third]
        .iter()
        .for_each(assert_only_identified);
}

#[test]
fn with_nothing_to_serve_it_fails_and_shuts_its_drives_down() {
    for named in [("B", 1), ("A", 2)] {
        let ([sim], boards) = drives([spec("A")]);
        let failure = alone(&naming(&[named]), boards, |_| false).unwrap_err();
        assert!(
            failure.to_string().contains("none of the SSDs"),
            "{failure}"
        );
        assert_eq!(sim.drive().counts().shutdowns, 1);
    }
}

#[test]
fn with_no_ssd_named_no_drive_is_touched() {
    let ([sim], boards) = drives([spec("A")]);
    alone(&Settings::default(), boards, has_an_address).unwrap();
    let counts = sim.drive().counts();
    assert_eq!((counts.register_reads, counts.function_resets), (0, 0));
}

#[test]
fn a_stop_fails_if_a_drive_does_not_shut_down_and_the_others_still_do() {
    let ([stuck, good], boards) = drives([spec("A"), spec("B")]);
    stuck.drive().inject(ssd::Fault::NeverShutDown);
    let failure = alone(&naming(&[("A", 1), ("B", 1)]), boards, has_an_address).unwrap_err();
    assert!(failure.to_string().contains("shut every SSD"), "{failure}");
    assert_eq!(good.drive().counts().shutdowns, 1);
}

#[test]
fn a_protocol_with_no_allow_list_serves_no_ssd() {
    let mut settings = naming(&[("A", 1)]);
    settings.nvme = Some(Nvme::default());
    let boards = || drives([spec("A")]).1;
    let failure = beside_drives::<Card>("connectx5", &settings, boards(), async |client, _| {
        assert_eq!(
            client.connect(NVME, &nvme_queue(0)).await.err(),
            Some(NO_LISTENER)
        );
    });
    assert!(failure.is_none(), "{failure:?}");

    settings.srp.allow.clear();
    settings.nvme = nvme_for_the_client();
    let failure = beside_drives::<Card>("connectx5", &settings, boards(), async |client, _| {
        assert_eq!(
            client.connect(SRP, &login(&settings, 1)).await.err(),
            Some(NO_LISTENER)
        );
        client.connect(NVME, &nvme_queue(0)).await.unwrap();
    });
    assert!(failure.is_none(), "{failure:?}");

    settings.disk = with_rping().disk;
    let ([sim], boards) = drives([spec("A")]);
    let failure = beside_drives::<Card>("connectx5", &settings, boards, async |client, _| {
        assert_eq!(client.luns(&settings).await.len(), 1);
        client.transfer(&settings, true, [1; 512]).await;
        assert_eq!(client.transfer(&settings, false, [0; 512]).await, [1; 512]);
    });
    assert!(failure.is_none(), "{failure:?}");
    assert_eq!(sim.drive().counts().writes, 0);
}

fn a_card_reset_leaves_the_drives_alone_and_a_stop_shuts_them_down<D: Driver<Platform = Board>>(
    device: &str,
) {
    let mut settings = naming(&[("A", 1)]);
    settings.nvme = nvme_for_the_client();
    settings.ssds[0].write_back = true;
    let ([sim], boards) = drives([spec("A")]);
    let resets = || {
        let counts = sim.drive().counts();
        (
            counts.controller_resets,
            counts.function_resets,
            counts.shutdowns,
        )
    };
    let failure = beside_drives::<D>(device, &settings, boards, async |client, served| {
        let (free, before) = (served.memory.free_bytes(), resets());
        client.transfer(&settings, true, [7; 512]).await;
        served.sim.card().inject(Fault::Dead);
        served.wait().await;
        assert_eq!((served.memory.free_bytes(), resets()), (free, before));
        assert_eq!(client.transfer(&settings, false, [0; 512]).await, [7; 512]);
        drop(client.connect(NVME, &nvme_queue(0)).await.unwrap());

        assert_eq!(sim.drive().read_durable(1, 0, 1), [0; 512]);
        served.should_stop.set(true);
        served.wait().await;
        assert!(served.has_stopped.get());
    });
    assert!(failure.is_none(), "{failure:?}");
    assert_eq!(sim.drive().read_durable(1, 0, 1), [7; 512]);
    assert_eq!(sim.drive().violations(), []);
}

#[test]
fn a_drive_is_watched_while_the_card_is_down_and_shut_down_when_the_card_is_given_up() {
    let settings = naming(&[("A", 1)]);
    let ([sim], boards) = drives([spec("A")]);
    let mut was_watched = false;
    let failure = beside_drives::<Card>("connectx5", &settings, boards, async |_, served| {
        served.sim.card().inject(Fault::Dead);
        served.sim.card().inject(Fault::CorruptPayload);
        served.wait().await;
        let before = sim.drive().counts().controller_resets;
        sim.drive().inject(ssd::Fault::Fatal);
        sim.advance(Duration::from_secs(1));
        settle().await;
        was_watched = sim.drive().counts().controller_resets > before;
        served.outlast_every_attempt().await;
    });
    assert_fails_the_self_test(failure);
    assert!(was_watched);
    assert_eq!(sim.drive().counts().shutdowns, 1);
}

fn the_smallest_image_holds_every_connection_of_both_protocols<D: Driver<Platform = Board>>(
    device: &str,
) {
    let mut settings = naming(&[("A", 1), ("B", 1)]);
    (settings.nvme, settings.disk) = (nvme_for_the_client(), with_rping().disk);
    let (_, boards) = drives([spec("A"), spec("B")]);
    let failure = beside_drives::<D>(device, &settings, boards, async |client, _| {
        assert_eq!(client.luns(&settings).await.len(), 3);
        let mut held = client.log_every_initiator_in(&settings).await;
        for _ in 0..32 {
            held.push(client.connect(NVME, &nvme_queue(0)).await.unwrap());
        }
        assert_eq!(
            client.connect(NVME, &nvme_queue(0)).await.err(),
            Some(BY_THE_TARGET)
        );
    });
    assert!(failure.is_none(), "{failure:?}");
}

#[test]
fn the_most_ssds_are_served_beside_a_ram_disk_and_a_drive_that_is_not_named() {
    let serials: [_; 32] = std::array::from_fn(|index| format!("SSD{index}"));
    let mut settings = naming(&Vec::from_iter(
        serials[..31].iter().map(|it| (it.as_str(), 1)),
    ));
    settings.disk = with_rping().disk;
    let (sims, boards) = drives(serials.each_ref().map(|serial| spec(serial)));
    let failure = beside_drives::<Card>("connectx5", &settings, boards, async |client, _| {
        assert_eq!(client.luns(&settings).await.len(), 32);
    });
    assert!(failure.is_none(), "{failure:?}");
    assert_only_identified(&sims[31]);
}
