//! What is worked out before the card is opened.

use std::net::Ipv4Addr;

use bluebell_perf::perftest::peer_command;
use bluebell_perf::{Amount, Operation, Role, Settings};

use crate::lan::{CLIENT, SERVER, both_ends, settings};

#[test]
fn a_value_past_its_limit_is_refused_by_name() {
    type Change = fn(&mut Settings);
    let cases: [(Change, _); 12] = [
        (
            |s| s.sweep.sizes.push(0),
            "size in bytes is 0, and must be from 1 to 8388608",
        ),
        (
            |s| s.sweep.sizes.push((8 << 20) + 1),
            "size in bytes is 8388609",
        ),
        (|s| s.sweep.depths.push(8193), "depth is 8193"),
        (|s| s.sweep.pairs.push(129), "number of pairs is 129"),
        (|s| s.sweep.pairs.clear(), "number of tests is 0"),
        (|s| s.sweep.sizes = vec![1; 1001], "number of tests is 1001"),
        (|s| s.sweep.batch = Some(0), "batch is 0"),
        (
            |s| s.sweep.amount = Amount::Iterations(4),
            "iterations is 4",
        ),
        (
            |s| s.sweep.amount = Amount::Seconds(0),
            "duration in seconds is 0",
        ),
        (|s| s.network.mtu = 9601, "MTU"),
        (|s| s.role = Role::Client(CLIENT), "192.0.2.2, is our own"),
        (
            |s| s.role = Role::Client(Ipv4Addr::new(198, 51, 100, 1)),
            "no gateway",
        ),
    ];
    for (change, words) in cases {
        let mut settings = settings(Role::Client(SERVER), Operation::Write);
        change(&mut settings);
        let message = settings.check().expect_err(words).to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn the_peers_command_has_all_that_must_match() {
    assert_eq!(
        peer_command(&settings(Role::Loopback, Operation::Read)),
        None
    );
    let [mut client, mut server] = both_ends(Operation::Send);
    (client.sweep.amount, client.cm_port) = (Amount::Seconds(3), 7000);
    assert_eq!(
        peer_command(&client).unwrap(),
        "ib_send_bw -R -s 100 -t 8 -q 1 -D 3 -p 7000 -r 512"
    );
    (server.sweep.sizes, server.sweep.pairs) = (vec![1, 64], vec![2, 4]);
    server.network.traffic_class = 104;
    assert_eq!(
        peer_command(&server).unwrap(),
        "for q in 2 4; do for s in 1 64; do \
         ib_send_bw -R -s $s -t 8 -q $q -n 20 -T 104 192.0.2.1; done; done"
    );
}
