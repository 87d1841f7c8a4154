//! The library on a LAN's cards.

use std::collections::BTreeSet;
use std::future::pending;
use std::thread;
use std::time::Duration;

use bluebell::platform::Platform;
use bluebell::{Clock, Status, Work, block_on, sleep, yield_now};
use bluebell_sim::{Lan, Profile};

use crate::host::{End, FAMILIES, Host, completion, connect, talk};

const SECOND: Duration = Duration::from_secs(1);

fn two_port_card() -> Profile {
    let mut profile = Profile::load("connectx3-pro").unwrap();
    profile.set("dual_port", "1").unwrap();
    profile
}

fn on_a_connection(lan: &Lan, hosts: &[Host; 2], test: impl FnOnce(&mut [End<'_>; 2])) {
    let interfaces = hosts.each_ref().map(Host::interface);
    let nodes = [0, 1].map(|at| hosts[at].node(&interfaces[at]));
    test(&mut connect(lan, &nodes[0], &nodes[1]));
    assert_eq!(lan.violations(), []);
}

fn one_of_each_family(lan: &Lan) -> [Host; 2] {
    FAMILIES.map(|device| Host::new(lan, device))
}

#[test]
fn three_cards_connect_on_a_test_threads_usual_stack() {
    let test = || {
        let lan = Lan::new();
        let hosts = ["connectx3-pro", "connectx5", "connectx7"].map(|it| Host::new(&lan, it));
        let interfaces = hosts.each_ref().map(Host::interface);
        let nodes = [0, 1, 2].map(|at| hosts[at].node(&interfaces[at]));
        let mut ring = [0, 1, 2].map(|at| connect(&lan, &nodes[at], &nodes[(at + 1) % 3]));
        for (ends, words) in ring.iter_mut().zip([b"a to b", b"b to c", b"c to a"]) {
            talk(&lan, ends, words);
        }
        assert_eq!(lan.violations(), []);
    };
    let thread = thread::Builder::new().stack_size(2 << 20).spawn(test);
    thread.unwrap().join().unwrap();
}

#[test]
fn no_two_ports_or_cards_share_an_address() {
    let (lan, profile) = (Lan::new(), two_port_card());
    let (mut macs, mut slots) = (BTreeSet::from([lan.tap().mac()]), BTreeSet::new());
    for _ in 0..300 {
        let (sim, board) = lan.add(&profile);
        macs.extend([1, 2].map(|port| sim.card().port(port).unwrap().mac()));
        slots.insert(board.pci_address().unwrap());
    }
    assert_eq!((macs.len(), slots.len()), (601, 300));
}

#[test]
fn each_port_has_a_cable_of_its_own() {
    let lan = Lan::new();
    let (sim, board) = lan.add(&two_port_card());
    let (host, tap) = (Host::open(sim, board), lan.tap());
    let links = || [1, 2].map(|port| lan.run(host.nic.port(port)).unwrap().is_up);
    lan.cut_port(&host.sim, 2);
    assert_eq!(links(), [true, false]);
    lan.cut(&host.sim);
    assert_eq!(links(), [false, false]);
    lan.mend_port(&host.sim, 2);
    assert_eq!(links(), [false, true]);

    let frame = [&[0xff; 6][..], &tap.mac(), &[0; 48]].concat();
    for port in [1, 2] {
        host.sim.card().port(port).unwrap().tap();
    }
    tap.send(frame.clone());
    lan.step();
    let arrived = [1, 2].map(|port| host.sim.card().port(port).unwrap().take_tapped());
    assert_eq!(arrived, [vec![], vec![frame]]);
}

#[test]
#[should_panic = "the card has no port 2 on this LAN"]
fn a_port_that_is_not_there_cannot_be_cut() {
    let lan = Lan::new();
    lan.cut_port(&lan.add(&Profile::load("connectx5").unwrap()).0, 2);
}

#[test]
fn a_connection_outlives_a_short_cut_and_not_a_long_one() {
    let lan = Lan::new();
    let hosts = one_of_each_family(&lan);
    on_a_connection(&lan, &hosts, |[near, far]| {
        far.expect();
        lan.cut(&hosts[1].sim);
        near.send(b"late");
        lan.advance(SECOND / 10);
        assert_eq!(far.line.cq.poll(drop), Ok(0));
        lan.mend(&hosts[1].sim);
        assert_eq!(lan.run(completion(&mut far.line)).1, b"late");
        assert_eq!(lan.run(completion(&mut near.line)).0, Status::Success);

        far.expect();
        near.send(b"on the cable");
        lan.cut(&hosts[0].sim);
        assert_eq!(
            lan.run(completion(&mut near.line)).0,
            Status::RetriesExceeded
        );
        assert_eq!(far.line.cq.poll(drop), Ok(0));
    });
}

#[test]
fn a_long_advance_carries_each_retransmission_before_the_next() {
    let lan = Lan::new();
    on_a_connection(&lan, &one_of_each_family(&lan), |[near, far]| {
        let mut sent = 0;
        lan.lose_if(move |_| {
            sent += 1;
            sent <= 3
        });
        far.expect();
        near.send(b"fourth time");
        lan.advance(60 * SECOND);
        assert_eq!(lan.run(completion(&mut near.line)).0, Status::Success);
    });
}

#[test]
fn a_lossy_run_repeats_frame_for_frame() {
    let run = || {
        let lan = Lan::new();
        let hosts = [1, 2].map(|seed| {
            let (sim, board) = lan.add(&Profile::load(FAMILIES[seed % 2]).unwrap());
            Host::open(sim, board.with_seed(seed as u64))
        });
        let mirror = lan.mirror();
        on_a_connection(&lan, &hosts, |ends| {
            lan.lose(10.0, 7);
            mirror.take();
            (0..30).for_each(|number| talk(&lan, ends, &[number]));
        });
        (mirror.take(), lan.now())
    };
    let first = run();
    assert!(first.0.len() > 60, "nothing was sent again");
    assert_eq!(first, run());
}

#[test]
fn cards_stay_on_the_lan_through_a_reset() {
    let lan = Lan::new();
    let mut hosts = one_of_each_family(&lan);
    on_a_connection(&lan, &hosts, |ends| talk(&lan, ends, b"before"));
    hosts = hosts.map(Host::reset);
    on_a_connection(&lan, &hosts, |ends| talk(&lan, ends, b"after"));
}

#[test]
fn another_thread_may_post_and_poll() {
    let lan = Lan::new();
    on_a_connection(&lan, &one_of_each_family(&lan), |[near, far]| {
        lan.set_real_time(true);
        let near = &mut near.line;
        thread::scope(|scope| {
            let sender = scope.spawn(|| {
                (0..20).all(|number| {
                    near.pair.post([Work::send_inline(&[number])]).unwrap();
                    block_on(completion(near)).0 == Status::Success
                })
            });
            for number in 0..20 {
                far.expect();
                assert_eq!(lan.run(completion(&mut far.line)).1, [number]);
            }
            assert!(sender.join().unwrap());
        });
    });
}

#[test]
fn an_idle_hour_takes_few_steps_and_leaves_one_time_on_all_cards() {
    let lan = Lan::new();
    let hosts = one_of_each_family(&lan);
    let (start, hour, mut steps) = (lan.now(), 3600 * SECOND, 0);
    lan.set_patience(2 * hour);
    lan.run(async {
        while hosts[0].nic.time() < start + hour {
            hosts.iter().for_each(|host| host.nic.health().unwrap());
            steps += 1;
            yield_now().await;
        }
    });
    assert!(steps < 2000, "{steps}");
    assert!(lan.now() - start < hour + hour / 50);
    let times = hosts.each_ref().map(|host| host.sim.card().now());
    assert_eq!(times, [lan.now(); 2]);
}

#[test]
fn a_short_sleep_is_not_overslept_after_a_long_one() {
    let lan = Lan::new();
    lan.run(sleep(&lan, 100 * SECOND));
    let start = lan.now();
    lan.run(sleep(&lan, SECOND / 100));
    assert!((10..13).contains(&(lan.now() - start).as_millis()));
}

#[test]
#[should_panic = "the future has not ended after 300s"]
fn a_future_that_never_ends_fails_the_test() {
    Lan::new().run(pending::<()>());
}
