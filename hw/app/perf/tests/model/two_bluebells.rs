//! A Bluebell at each end of a cable.

use std::time::Duration;

use bluebell::{race, yield_now};
use bluebell_perf::{Amount, Failure, Operation, Path, Settings};
use bluebell_sim::Fault;

use crate::lan::{
    CLIENT, FAMILIES, Host, OPERATIONS, SERVER, assert_fails, between, both_ends, cabled,
};

fn hosts(operation: Operation, amount: Amount) -> [Host; 2] {
    both_ends(operation).map(|mut settings| {
        settings.sweep.amount = amount;
        Host::new("connectx5", settings)
    })
}

#[test]
fn both_ends_of_a_sweep_count_the_same() {
    for profiles in [FAMILIES, [FAMILIES[1], FAMILIES[0]]] {
        for operation in OPERATIONS {
            let ends = both_ends(operation).map(|mut settings| {
                (settings.sweep.sizes, settings.sweep.pairs) = (vec![1, 70_000], vec![1, 3]);
                (settings.network.vlan, settings.cm_port) = (Some(7), 7000);
                settings
            });
            let (client, server) = between(profiles, ends);
            let (client, server) = (client.unwrap(), server.unwrap());

            for end in [&client, &server] {
                let counts = Vec::from_iter(end.iter().map(|m| (m.test.size, m.messages)));
                assert_eq!(counts, [(1, 20), (70_000, 20), (1, 60), (70_000, 60)]);
            }
            for (client, server) in client.iter().zip(server) {
                let paths = [client.path, server.path];
                assert_eq!(paths, [Path::Bluebell(SERVER), Path::Bluebell(CLIENT)]);
                assert!(client.latency.is_some() && server.latency.is_none());
                if operation != Operation::Send {
                    assert!(client.elapsed.abs_diff(server.elapsed) < Duration::from_micros(1));
                }
            }
        }
    }
}

#[test]
fn a_test_may_take_longer_than_the_timeout() {
    for operation in OPERATIONS {
        let [client, server] = hosts(operation, Amount::Seconds(3));
        let (sent, seen) = cabled([&client, &server], client.run(), server.run());
        let (sent, seen) = (sent.unwrap()[0], seen.unwrap()[0]);
        assert_eq!(sent.messages, seen.messages);
        assert_eq!([sent, seen].map(|end| end.elapsed.as_secs()), [3, 3]);
    }
}

#[test]
fn a_sweep_of_the_most_pairs_outlasts_the_table_of_connections() {
    let ends = both_ends(Operation::Write).map(|mut settings| {
        (settings.sweep.sizes, settings.sweep.pairs) = (vec![1, 2, 3], vec![128]);
        settings
    });
    let (client, server) = between(FAMILIES, ends);
    assert_eq!(
        [client, server].map(|end| end.unwrap()[2].messages),
        [2560; 2]
    );
}

#[test]
fn each_end_names_what_differs() {
    type Change = fn(&mut Settings);
    let cases: [(Change, _); 4] = [
        (
            |s| s.sweep.operation = Operation::Send,
            ["operation", "write", "send"],
        ),
        (|s| s.sweep.sizes = vec![64], ["size", "100", "64"]),
        (
            |s| s.sweep.pairs = vec![2],
            ["the number of pairs", "1", "2"],
        ),
        (
            |s| s.sweep.amount = Amount::Seconds(20),
            ["length", "20 iterations", "20 s"],
        ),
    ];
    for (change, [what, clients, servers]) in cases {
        let mut ends = both_ends(Operation::Write);
        change(&mut ends[1]);
        let (client, server) = between(FAMILIES, ends);
        let words = |ours, theirs| format!("in {what}: ours is {ours}, and the peer's is {theirs}");
        assert_fails(client, &words(clients, servers));
        assert_fails(server, &words(servers, clients));
    }
}

#[test]
fn the_client_may_start_first() {
    let [client, server] = hosts(Operation::Read, Amount::Iterations(20));
    let late = async {
        let start = server.now();
        while server.now() < start + Duration::from_secs(2) {
            yield_now().await;
        }
        server.run().await
    };
    let (sent, seen) = cabled([&client, &server], client.run(), late);
    assert_eq!([sent, seen].map(|end| end.unwrap()[0].messages), [20; 2]);
}

#[test]
fn an_absent_peer_meets_the_deadline() {
    let mut ends = both_ends(Operation::Write);
    ends[1].cm_port = 7000;
    let (client, server) = between(FAMILIES, ends);
    assert_fails(client, "in 3s nothing listened on its RDMA CM port 18515");
    assert_fails(server, "no client connected to RDMA CM port 7000 in 3s");

    let mut ends = both_ends(Operation::Write);
    ends[1].network.vlan = Some(7);
    assert_fails(between(FAMILIES, ends).0, "192.0.2.1 did not answer in 3s");
}

#[test]
fn an_end_that_is_interrupted_tells_the_other() {
    for (operation, stopped) in OPERATIONS.into_iter().flat_map(|o| [(o, 0), (o, 1)]) {
        let ends = hosts(operation, Amount::Seconds(1000));
        let (stopped, other) = (&ends[stopped], &ends[1 - stopped]);
        let signal_at = stopped.now() + Duration::from_secs(1);
        let run = stopped.run_until(|| stopped.now() > signal_at);
        let (outcome, others) = cabled([stopped, other], run, other.run());
        assert_eq!(outcome, Err(Failure::Interrupted));
        assert_fails(others, "the peer gave up, and said: it was interrupted");
    }
}

#[test]
fn both_ends_notice_when_the_cable_is_pulled() {
    for operation in OPERATIONS {
        let [client, server] = hosts(operation, Amount::Seconds(1000));
        let pull_at = client.now() + Duration::from_secs(1);
        let pull = async {
            while client.now() < pull_at {
                yield_now().await;
            }
            client.sim.card().inject(Fault::LinkDown);
            std::future::pending().await
        };
        let (sent, seen) = cabled([&client, &server], race(client.run(), pull), server.run());
        assert_fails(sent, "nothing completed for 1s");
        assert_fails(seen, "the peer disconnected or stopped answering");
    }
}
