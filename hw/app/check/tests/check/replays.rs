//! A replay does what the card did, and says so when it does not.

use std::collections::BTreeSet;

use bluebell::MIB;
use bluebell::sizing::{Ops, Transport};
use bluebell_check::replay::Reproduced;
use bluebell_check::report::{Ending, Entry};
use bluebell_check::{Progress, Report};
use bluebell_sim::Profile;

use crate::rig::*;

#[track_caller]
fn fails_again(report: &Report, cause: &str) {
    assert!(failure(report).contains(cause), "{}", failure(report));
    match report.replay() {
        Ok(reproduced) => assert_eq!(reproduced, Reproduced::Failure(failure(report).to_owned())),
        Err(divergence) => panic!("{divergence}"),
    }
}

#[test]
fn every_built_in_card_replays() {
    for device in Profile::names() {
        let report = Rig::new(device, &[]).run_up_to_the_data();
        assert_eq!(report.replay(), Ok(Reproduced::UpToTheData), "{device}");
    }
}

#[test]
fn another_request_replays_with_its_halving() {
    for device in BOTH {
        let mut rig = Rig::new(device, &["refuse-over=1024"]);
        let settings = &mut rig.options.settings;
        (settings.transport, settings.ops, settings.send_sge) = (Transport::Uc, Ops::Rdma, 5);
        let report = rig.run_up_to_the_data();
        assert!(report.sizing().unwrap()["tried"].as_array().unwrap().len() > 2);
        assert_eq!(report.replay(), Ok(Reproduced::UpToTheData));
    }
}

#[test]
fn a_refusal_of_any_command_replays() {
    for device in [MLX4, MLX5, "bluefield3"] {
        let sound = Rig::new(device, &[]).run_up_to_the_data();
        let opcodes = BTreeSet::from_iter(sound.exchanges().map(|(command, _)| command.opcode));
        let mut failures = 0;
        for opcode in opcodes {
            let fault = format!("fail-command={opcode}:3:0x1234");
            let report = Rig::new(device, &[&fault]).run_up_to_the_data();
            // The driver can do without a few.
            if report.link().is_some() {
                assert_eq!(report.replay(), Ok(Reproduced::UpToTheData));
            } else {
                fails_again(&report, "status 0x03");
                failures += 1;
            }
        }
        assert!(failures >= 19, "{failures}");
    }
}

#[test]
fn a_failed_bring_up_replays() {
    for (device, fault, cause) in [
        (
            MLX4,
            "ignore-command=INIT_HCA",
            "cannot initialise the card: gave up waiting for INIT_HCA",
        ),
        (
            MLX5,
            "ignore-command=INIT_HCA",
            "cannot initialise the card: gave up waiting for INIT_HCA",
        ),
        (
            MLX5,
            "ignore-command=MANAGE_PAGES",
            "gave up waiting for MANAGE_PAGES",
        ),
        (
            MLX5,
            "delay-command=CREATE_EQ:61s",
            "gave up waiting for CREATE_EQ",
        ),
        (
            "connectx6-dx",
            "ignore-command=SET_HCA_CAP",
            "gave up waiting for SET_HCA_CAP",
        ),
        (
            MLX5,
            "never-ready",
            "gave up waiting for the card's firmware to start",
        ),
        (MLX4, "max-qps=0", "RST2INIT_QP"),
        (MLX5, "max-qps=1", "creating the peer"),
    ] {
        fails_again(&Rig::new(device, &[fault]).run_to_the_end(), cause);
    }
}

#[test]
fn a_card_that_fails_while_it_runs_replays() {
    for (device, fault, cause) in [
        (MLX4, "health-syndrome=7", "health syndrome 0x07"),
        (MLX5, "health-syndrome=7", "health syndrome 0x07"),
        (MLX4, "dead", "no longer answers"),
        (MLX5, "dead", "no longer answers"),
        (MLX4, "stall", "gave up waiting for"),
        (MLX5, "stall", "heartbeat"),
        (MLX5, "firmware-reset", "reset or disabled from elsewhere"),
    ] {
        for moment in ["opened", "waiting"] {
            let rig = Rig::new(device, &["link-down"]);
            let sim = rig.sim.clone();
            let strike = |progress: Progress<'_>| match (moment, progress) {
                ("opened", Progress::Reached(Entry::Opened(_)))
                | ("waiting", Progress::WaitingForLink { seconds: 3, .. }) => {
                    sim.card().inject(fault.parse().unwrap());
                }
                _ => {}
            };
            fails_again(&rig.run(strike, || false), cause);
        }
    }
}

#[test]
fn a_card_that_cannot_be_driven_replays() {
    for (device, change, cause) in [
        (MLX4, ("ethernet", "0"), "InfiniBand"),
        (MLX5, ("ethernet", "0"), "InfiniBand"),
        (MLX5, ("roce", "0"), "RoCE is switched off"),
        (MLX4, ("pci_id", "15b3:1004"), "virtual function"),
        (MLX5, ("init_pages", "50000"), "demands 50006 pages"),
        // This demand comes as an event.
        (
            "bluefield3",
            ("host_pages", "50000"),
            "enable the host's function",
        ),
    ] {
        fails_again(
            &Rig::of(&profile(device, &[change]), &[]).run_to_the_end(),
            cause,
        );
    }
    let mut rig = Rig::new(MLX4, &[]);
    rig.options.settings.memory = Some(12 * MIB as u64);
    fails_again(&rig.run_to_the_end(), "bytes of static memory");
}

#[test]
fn pages_that_move_in_the_other_slot_replay() {
    for fault in ["pages-for-create-qp=500", "page-request=-100"] {
        let report = Rig::new(MLX5, &[fault]).run_up_to_the_data();
        let paging = report.exchanges().filter(|(command, _)| command.slot != 0);
        // Those of boot, of initialisation, the later ones, and the fault's.
        assert_eq!(paging.count(), 4, "{fault}");
        assert_eq!(report.replay(), Ok(Reproduced::UpToTheData));
    }
}

#[test]
fn a_wait_for_the_link_takes_few_lines_and_replays() {
    for (device, fault, link) in [
        (MLX4, "link-training=25s", Some(true)),
        (MLX5, "link-training=25s", Some(true)),
        ("connectx6-dx", "link-down", Some(false)),
        (MLX4, "link-down", None),
        (MLX5, "link-down", None),
    ] {
        let rig = Rig::new(device, &[fault]);
        let sim = rig.sim.clone();
        let report = rig.run_up_to_the_data();
        let repeats = report.entries().filter_map(|entry| match entry {
            Entry::Repeated { times } => Some(u64::from(*times)),
            _ => None,
        });
        let written = report.exchanges().count() as u64;
        assert_eq!(written + repeats.sum::<u64>(), sim.card().counts().commands);
        assert!(written < 100 && sim.card().counts().commands > 1000);
        assert_eq!(report.link(), link);
        match link {
            Some(_) => assert_eq!(report.replay(), Ok(Reproduced::UpToTheData)),
            None => fails_again(&report, "plug in a cable"),
        }
    }
}

#[test]
fn a_boards_failure_replays() {
    let sound = Rig::new(MLX5, &[]).run_up_to_the_data();
    let error = || "out of order".to_owned();
    let page = bluebell_check::report::Register { bar: 0, offset: 0 };
    for (kept, entry, step) in [
        (
            0,
            Entry::Reset {
                error: Some(error()),
            },
            "reset the card",
        ),
        (1, Entry::NotMapped(error()), "reset the card"),
        (
            2,
            Entry::NoRegisters {
                page,
                error: error(),
            },
            "wait for the firmware",
        ),
    ] {
        let mut report = sound.clone();
        report.records.truncate(kept + 2);
        let cause = format!("cannot {step}: the board failed: out of order");
        report.records[kept].entry = entry;
        report.records[kept + 1].entry = Entry::End(Ending::Failed(cause));
        fails_again(&report, step);
    }
}

#[test]
fn a_report_that_is_cut_at_any_line_replays() {
    for device in BOTH {
        let mut report = Rig::of(&profile(device, &[]), &[]).run_up_to_the_data();
        while report.records.pop().is_some() {
            let replayed = report.replay();
            let lines = report.records.len();
            assert!(replayed.is_ok(), "{device}, {lines}: {replayed:?}");
        }
    }
}

#[test]
fn a_replay_that_differs_says_how() {
    let sound = Rig::new(MLX5, &[]).run_up_to_the_data();
    let differs = |name: &str, change: fn(&mut [Entry; 2]), how: &str| {
        let mut report = sound.clone();
        let is_it = |entry: &Entry| matches!(entry, Entry::Command(it) if it.name == name);
        let mut places = (0..report.records.len()).rev();
        let at = places.find(|&at| is_it(&report.records[at].entry)).unwrap();
        let mut exchange = [at, at + 1].map(|at| report.records[at].entry.clone());
        change(&mut exchange);
        [report.records[at].entry, report.records[at + 1].entry] = exchange;
        let divergence = report.replay().unwrap_err().to_string();
        assert!(divergence.contains(how), "{divergence}");
    };
    let refuse = |exchange: &mut [Entry; 2]| {
        if let Entry::Reply(reply) = &mut exchange[1] {
            reply.status = 3;
        }
    };
    differs("INIT_HCA", refuse, "the replay: cannot initialise the card");
    let forget = |exchange: &mut [Entry; 2]| exchange.fill(Entry::Log(String::new()));
    differs(
        "CREATE_EQ",
        forget,
        "sent a CREATE_EQ that the report does not have",
    );

    for (key, how) in [("max_wqe_sz_sq", "its limits"), ("tried", "its grant")] {
        let mut report = sound.clone();
        for record in &mut report.records {
            match &mut record.entry {
                Entry::Opened(card) if card.limits.get(key).is_some() => {
                    card.limits[key] = 1.into()
                }
                Entry::Sizing(answer) => answer[key] = 1.into(),
                _ => {}
            }
        }
        let divergence = report.replay().unwrap_err().to_string();
        assert!(divergence.contains(how), "{divergence}");
    }

    let mut report = Rig::new(MLX5, &["fail-command=INIT_HCA:3"]).run_to_the_end();
    report.records.last_mut().unwrap().entry = Entry::End(Ending::Failed("another".to_owned()));
    assert!(report.replay().is_err());
}
