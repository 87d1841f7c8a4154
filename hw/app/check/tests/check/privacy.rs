//! A report holds nothing that tells one card or host from another.

use std::net::{Ipv4Addr, Ipv6Addr};

use bluebell::net::{Interface, Settings};
use bluebell::{Address, ConnectX, MIB, Mac, Memory, block_on};
use bluebell_check::replay::Reproduced;
use bluebell_check::report::Entry;
use bluebell_check::{Options, Recorder, Report, check};
use bluebell_sim::Sim;

use crate::rig::*;

/// No half of these turns up by chance. The model makes its GUIDs of both halves.
const PLANTED: [[u8; 6]; 2] = [
    [0xb8, 0xce, 0xf6, 0xd1, 0xe7, 0xa9],
    [0xec, 0x0d, 0x9a, 0xc5, 0xbb, 0x97],
];
const STAND_IN: [u8; 5] = [0, 0, 0x5e, 0, 0x53];

fn dumps(report: &Report) -> impl Iterator<Item = &[u8]> {
    report.entries().filter_map(|entry| match entry {
        Entry::Command(command) => Some(&*command.input),
        Entry::Reply(reply) => Some(&*reply.output),
        Entry::Event(bytes) | Entry::Health(bytes) => Some(&**bytes),
        _ => None,
    })
}

fn occurrences(report: &Report, wanted: &[u8]) -> usize {
    let windows = dumps(report).flat_map(|dump| dump.windows(wanted.len()));
    windows.filter(|window| *window == wanted).count()
}

#[track_caller]
fn assert_absent(written: &Written, mac: [u8; 6]) {
    let (report, text) = (written.report(), written.text().replace([' ', ':'], ""));
    // The first byte has a bit turned in an EUI-64.
    for half in [&mac[..3], &[mac[0] ^ 2, mac[1], mac[2]], &mac[3..]] {
        assert_eq!(occurrences(&report, half), 0, "{half:02x?}");
        assert!(!text.contains(&hex::encode(half)), "{half:02x?}");
    }
}

fn plant(sim: &Sim) {
    for (port, mac) in (1..).zip(PLANTED) {
        if let Some(mut port) = sim.card().port(port) {
            port.set_mac(mac);
        }
    }
}

#[test]
fn no_mac_or_guid_of_the_card_is_in_the_report() {
    for card in [profile(MLX4, &[("dual_port", "1")]), profile(MLX5, &[])] {
        let rig = Rig::of(&card, &[]);
        plant(&rig.sim);
        let written = rig.written.clone();
        let report = rig.run_to_the_end();
        PLANTED
            .into_iter()
            .for_each(|mac| assert_absent(&written, mac));
        // The card's reply, its tables, and both pairs' contexts and their queries have the same one.
        assert!(occurrences(&report, &[&STAND_IN[..], &[1]].concat()) >= 6);
        assert_eq!(report.replay(), Ok(Reproduced::UpToTheData));
    }
}

#[test]
fn steering_entries_and_gids_are_replaced_too() {
    for device in BOTH {
        let rig = Rig::new(device, &[]);
        plant(&rig.sim);
        let (recorder, memory) = (
            Recorder::new(rig.written.clone()),
            bluebell_sim::memory(96 * MIB).unwrap(),
        );
        let board = recorder.watch(rig.board, memory, &Options::DEFAULT);
        let nic = block_on(ConnectX::open(board, memory)).unwrap();
        let domain = block_on(nic.create_domain()).unwrap();
        let settings = Settings::new(Ipv4Addr::new(192, 0, 2, 1), 24);
        let _interface = block_on(Interface::open(&nic, &domain, settings)).unwrap();
        // That of another host, which the recorder has not seen.
        let [a, b, c, d, e, f] = PLANTED[1];
        let link_local = [
            0xfe,
            0x80,
            0,
            0,
            0,
            0,
            0,
            0,
            a ^ 2,
            b,
            c,
            0xff,
            0xfe,
            d,
            e,
            f,
        ];
        let _source = block_on(nic.add_address(Address::new(Ipv6Addr::from(link_local)))).unwrap();

        let text = rig.written.text();
        assert!(text.contains("WRITE_MCG") || text.contains("SET_FLOW_TABLE_ENTRY"));
        assert!(occurrences(&rig.written.report(), &link_local[..8]) > 0);
        PLANTED
            .into_iter()
            .for_each(|mac| assert_absent(&rig.written, mac));
    }
}

#[test]
fn an_address_in_a_field_that_we_do_not_know_is_replaced() {
    const QUERY_QP_BYTES: usize = 256;
    let [a, b, c, d, e, f] = PLANTED[0];
    let stray = [0, a, b, c, d, e, f, 0, a, b, c, 3, 0, d, e, f];
    let (sim, board) = Sim::lying(&profile(MLX4, &[]), move |bytes| {
        // A reply of this size that says ready to send, in the reserved bytes at its end.
        if bytes.len() == QUERY_QP_BYTES && bytes[8] >> 4 == 3 {
            bytes[0xf0..].copy_from_slice(&stray);
        }
    })
    .unwrap();
    plant(&sim);
    let rig = Rig {
        sim,
        board,
        ..Rig::new(MLX4, &[])
    };
    let written = rig.written.clone();
    let report = rig.run_up_to_the_data();
    let replaced = [
        &[0][..],
        &STAND_IN,
        &[1, 0],
        &[0, 0, 0x5e, 0xef, 0x10, 0, 0, 1],
    ]
    .concat();
    assert_eq!(occurrences(&report, &replaced), 2);
    assert_absent(&written, PLANTED[0]);
}

#[test]
fn an_address_that_is_mostly_zeros_changes_nothing_else() {
    // The first bytes of CREATE_MKEY are the same.
    let mac = [2, 0, 0, 0, 0, 0];
    let rig = Rig::new(MLX5, &[]);
    rig.sim.card().set_mac(mac);
    let report = rig.run_up_to_the_data();
    assert!(occurrences(&report, &STAND_IN) >= 6);
    assert_eq!(report.replay(), Ok(Reproduced::UpToTheData));
}

#[test]
fn the_address_that_a_virtual_function_makes_up_is_replaced_in_text_and_in_commands() {
    let seeded = || {
        let mut rig = Rig::new("connectx5-vf", &[]);
        rig.sim.card().set_mac([0; 6]);
        rig.board = rig.board.with_seed(7);
        rig
    };
    let (rig, memory) = (seeded(), bluebell_sim::memory(MIB).unwrap());
    let nic = block_on(ConnectX::open(rig.board, memory)).unwrap();
    let Mac(made_up) = block_on(nic.port(1)).unwrap().mac;

    let (rig, memory) = (seeded(), bluebell_sim::memory(MIB).unwrap());
    let recorder = Recorder::new(rig.written.clone());
    let board = recorder.watch(rig.board, memory, &Options::DEFAULT);
    recorder.log(format_args!("0000:3b:00.1 takes {}", Mac(made_up)));
    let nic = block_on(ConnectX::open(board, memory)).unwrap();
    assert_eq!(block_on(nic.port(1)).unwrap().mac, Mac(made_up));

    assert_absent(&rig.written, made_up);
    assert!(
        rig.written
            .text()
            .contains("0000:00:00.0 takes 00:00:5e:00:53:01")
    );
    assert!(occurrences(&rig.written.report(), &[&STAND_IN[..], &[1]].concat()) > 0);
}

#[test]
fn nothing_that_was_in_the_memory_before_is_in_the_report() {
    for (device, fault) in [
        (MLX4, "fail-command=QUERY_QP:3"),
        (MLX5, "fail-command=QUERY_QP:3"),
    ] {
        let rig = Rig::new(device, &[fault]);
        let stale = vec![0xd7; rig.options.static_memory() as usize].leak();
        let (recorder, memory) = (Recorder::default(), Memory::new(stale).unwrap());
        let report = check(rig.board, memory, &rig.options, &recorder, |_| {}, || false);
        assert!(failure(&report).contains("QUERY_QP"));
        assert_eq!(occurrences(&report, &[0xd7; 3]), 0);
        // Nor is the command before it, which used the same mailbox.
        let (_, refusal) = report.exchanges().next_back().unwrap();
        assert!(refusal.unwrap().output[1..].iter().all(|&byte| byte == 0));
    }
}
