//! Both ends on one port.

use std::time::Duration;

use bluebell::block_on;
use bluebell_perf::{Amount, Failure, Operation, Path, Role, Settings};
use bluebell_sim::Fault;

use crate::lan::{FAMILIES, Host, OPERATIONS, assert_fails, settings};

fn alone(operation: Operation) -> Settings {
    settings(Role::Loopback, operation)
}

#[test]
fn a_sweep_runs_each_combination_in_order() {
    for (profile, operation) in FAMILIES
        .into_iter()
        .flat_map(|f| OPERATIONS.map(|o| (f, o)))
    {
        let mut settings = alone(operation);
        let sweep = &mut settings.sweep;
        (sweep.sizes, sweep.depths, sweep.pairs) = (vec![1, 4097], vec![1, 70], vec![1, 3]);
        // More than a receive ring holds, and no multiple of a batch.
        sweep.amount = Amount::Iterations(531);
        let measured = block_on(Host::new(profile, settings).run()).unwrap();

        let tests = measured
            .iter()
            .map(|m| (m.test.pairs, m.test.depth, m.test.size));
        let of_pairs = |q| [(q, 1, 1), (q, 1, 4097), (q, 70, 1), (q, 70, 4097)];
        assert_eq!(Vec::from_iter(tests), [1, 3].map(of_pairs).concat());
        for measured in measured {
            let latency = measured.latency.unwrap();
            assert_eq!(measured.messages, 531 * u64::from(measured.test.pairs));
            assert_eq!(measured.path, Path::OwnPort);
            assert!(
                [
                    latency.min,
                    latency.p50,
                    latency.p99,
                    latency.p99_9,
                    latency.max
                ]
                .is_sorted()
            );
            assert!(Duration::ZERO < latency.min && latency.max < measured.elapsed);
        }
    }
}

#[test]
fn the_card_carries_every_byte_that_is_counted() {
    // Ethernet, IPv4, UDP, the transport header, the RDMA header and the checksum.
    const HEADERS: usize = 14 + 20 + 8 + 12 + 16 + 4;
    for profile in FAMILIES {
        let mut settings = alone(Operation::Write);
        (settings.sweep.sizes, settings.sweep.pairs) = (vec![2048], vec![2]);
        settings.network.mtu = 4200;
        let host = Host::new(profile, settings);
        host.sim.card().tap();
        let measured = block_on(host.run()).unwrap()[0];

        let frames = host.sim.card().take_tapped();
        let writes = frames.iter().filter(|frame| frame.len() == HEADERS + 2048);
        assert_eq!((writes.count(), measured.messages), (40, 40));
        let bytes = measured.bytes_per_second() * measured.elapsed.as_secs_f64();
        assert_eq!(bytes.round(), 40.0 * 2048.0);
    }
}

#[test]
fn a_lost_packet_shows_in_the_tail_and_not_in_the_median() {
    let mut settings = alone(Operation::Write);
    (settings.sweep.depths, settings.sweep.amount) = (vec![1], Amount::Iterations(200));
    let host = Host::new("connectx5", settings);
    host.sim.card().inject(Fault::DropFrames(1));
    let latency = block_on(host.run()).unwrap()[0].latency.unwrap();
    let ack_timeout = Duration::from_millis(67);
    assert!(latency.p99 < ack_timeout / 10, "{latency:?}");
    assert!(latency.p99_9 >= ack_timeout, "{latency:?}");
}

#[test]
fn a_test_by_time_posts_for_that_long() {
    let mut settings = alone(Operation::Send);
    settings.sweep.amount = Amount::Seconds(1);
    let measured = block_on(Host::new("connectx5", settings).run()).unwrap()[0];
    assert_eq!(measured.elapsed.as_millis() / 10, 100);
    assert!(measured.messages > 1000);
}

#[test]
fn the_largest_size_depth_and_number_of_pairs_fit_the_memory_that_is_worked_out() {
    for (profile, operation) in FAMILIES
        .into_iter()
        .flat_map(|f| OPERATIONS.map(|o| (f, o)))
    {
        for (size, depth, pairs) in [(8 << 20, 1, 1), (1, 8192, 3), (4097, 33, 128)] {
            let mut settings = alone(operation);
            let sweep = &mut settings.sweep;
            (sweep.sizes, sweep.depths, sweep.pairs) = (vec![size], vec![depth], vec![pairs]);
            (sweep.amount, settings.network.mtu) = (Amount::Iterations(5), 4200);
            let measured = block_on(Host::new(profile, settings).run()).unwrap();
            assert_eq!(measured[0].messages, 5 * u64::from(pairs));
        }
    }
}

#[test]
fn without_a_link_it_forces_loopback_where_the_card_can() {
    let [forced, refused] = ["connectx6-dx", "connectx3-pro"].map(|profile| {
        let host = Host::new(profile, alone(Operation::Read));
        host.sim.card().inject(Fault::LinkDown);
        block_on(host.run())
    });
    assert_eq!(forced.unwrap()[0].path, Path::ForcedLoopback);
    assert_fails(refused, "port 1 has no link after 2s");
}

#[test]
fn a_signal_ends_a_test_that_is_under_way() {
    for profile in FAMILIES {
        let mut settings = alone(Operation::Send);
        settings.sweep.amount = Amount::Seconds(1000);
        let host = Host::new(profile, settings);
        let signal_at = host.now() + Duration::from_millis(500);
        let outcome = block_on(host.run_until(|| host.now() > signal_at));
        assert_eq!(outcome, Err(Failure::Interrupted));
        assert!(host.now() < signal_at + Duration::from_millis(100));
    }
}

#[test]
fn a_card_that_completes_nothing_meets_the_deadline() {
    let host = Host::new("connectx5", alone(Operation::Write));
    host.sim.card().inject(Fault::IgnoreDoorbells);
    assert_fails(
        block_on(host.run()),
        "nothing completed for 1s, after 0 messages",
    );
}
