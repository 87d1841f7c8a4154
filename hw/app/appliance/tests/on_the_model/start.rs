//! The self-test, and the link at the start.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use bluebell::{ConnectX, Driver, MIB, RoceVersion, block_on, cm, net, poll_once, yield_now};
use bluebell_appliance::selftest::{self, Checked};
use bluebell_appliance::{Failure, Settings, rping};
use bluebell_sim::{Board, Fault, Profile, Sim};

use crate::machine::Threads;
use crate::rig::*;

on_both!(
    the_self_test_says_what_it_checked_and_leaves_nothing,
    the_self_test_fails_on_a_faulty_card,
    it_starts_with_no_cable_and_serves_when_the_link_comes,
);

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
    let address = net::Settings::new(CLIENT, 24);
    let interface = block_on(net::Interface::open(&nic, &domain, address)).unwrap();
    let manager = block_on(cm::Manager::open(&interface, &domain)).unwrap();
    let memory = bluebell_sim::memory(96 * MIB).unwrap();
    let client = async {
        first(&sim).await;
        interface.resolve(APPLIANCE).await.unwrap();
        settle().await;
        rping::ping(&manager, RPING, &settings.rping)
            .await
            .unwrap()
            .unwrap();
    };
    let (client, is_done) = (RefCell::new(Box::pin(client)), Cell::new(false));
    let step = || {
        sim.exchange(&client_sim);
        manager.poll().unwrap();
        is_done.set(is_done.get() || poll_once(client.borrow_mut().as_mut()).is_ready());
    };
    let should_stop = || is_done.get();
    let machine = Threads::new(1, &should_stop, &step);
    let outcome = bluebell_appliance::run::<D>(board, None::<Board>, memory, settings, &machine);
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
