//! The full self-test on the model, which here checks barriers and weak ordering too.

use std::fmt::Display;

use bluebell::sizing::{self, Limits, Mlx4Limits, Mlx5Limits, Transport};
use bluebell::{Driver, Family, MIB, Mlx4, Mlx5, Nic, Ops, block_on};
use bluebell_selftest::Observer;
use bluebell_selftest::settings::{Settings, TEST_MEMORY};
use bluebell_sim::{Board, Fault, Profile, Sim};
use serde_json::{Value, json};

const DEFAULT: Settings = Settings::DEFAULT;
const UC: Settings = Settings {
    transport: Transport::Uc,
    ops: Ops::Rdma,
    ..DEFAULT
};
const UD: Settings = Settings {
    transport: Transport::Ud,
    ops: Ops::Send,
    ..DEFAULT
};
const BUDGET: usize = 96 * MIB;
const CX3: &str = "connectx3";
const CX3_PRO: &str = "connectx3-pro";
const CX4: &str = "connectx4";
/// A card of each family.
const BOTH: [&str; 2] = [CX3_PRO, CX4];

#[derive(Default)]
struct Record {
    reports: Vec<Value>,
    passed: Vec<(&'static str, u32)>,
    failure: Option<String>,
    seconds_waited: u32,
    /// The NOPs that the card ran.
    nops: u64,
}

impl Observer for Record {
    fn report(&mut self, json: &dyn Display) {
        self.reports.push(json.to_string().parse().unwrap());
    }

    fn waiting_for_link(&mut self, seconds: u32, _: u32) {
        self.seconds_waited += 1;
        assert_eq!(seconds, self.seconds_waited);
    }

    fn passed(&mut self, check: &'static str, operations: u32) {
        self.passed.push((check, operations));
    }
}

impl Record {
    fn operations(&self, check: &str) -> Option<u32> {
        let found = self.passed.iter().find(|(name, _)| *name == check);
        found.map(|&(_, operations)| operations)
    }
}

/// Runs it on `device`, with these `changes` and `faults`.
fn run(device: &str, settings: Settings, changes: &[(&str, &str)], faults: &[&str]) -> Record {
    let mut profile = Profile::load(device).unwrap();
    for (name, value) in changes {
        profile.set(name, value).unwrap();
    }
    match Family::of(profile.pci_id().device) {
        Some(Family::Mlx4) => run_with::<Mlx4<Board>>(&profile, settings, faults),
        _ => run_with::<Mlx5<Board>>(&profile, settings, faults),
    }
}

fn run_with<D: Driver<Platform = Board>>(
    profile: &Profile,
    settings: Settings,
    faults: &[&str],
) -> Record {
    let (sim, board) = Sim::new(profile).unwrap();
    sim.card().set_weak_ordering(true);
    let open = async |memory| {
        let nic = Nic::<D>::open(board, memory).await?;
        for fault in faults {
            sim.card().inject(fault.parse::<Fault>().unwrap());
        }
        Ok(nic)
    };
    let memory = bluebell_sim::memory(BUDGET + TEST_MEMORY).unwrap();
    let settings = Settings {
        memory: settings.memory.or(Some(BUDGET as u64)),
        ..settings
    };
    let mut record = Record::default();
    let family = Family::of(profile.pci_id().device).unwrap();
    match block_on(bluebell_selftest::run(
        open,
        family,
        memory,
        &settings,
        &mut record,
    )) {
        Ok(summary) => assert_eq!(summary.held_until_closed, 0),
        Err(failure) => record.failure = Some(failure.to_string()),
    }
    assert_eq!(sim.card().violations(), []);
    let usage = sim.card().usage();
    let nops = usage
        .iter()
        .filter(|(name, _)| name.starts_with("descriptor NOP"));
    record.nops = nops.map(|(_, tally)| tally.uses()).sum();
    record
}

fn passes(device: &str, settings: Settings, changes: &[(&str, &str)], faults: &[&str]) -> Record {
    let record = run(device, settings, changes, faults);
    assert_eq!(record.failure, None, "{device}, {settings:?}");
    let operations: u32 = record.passed.iter().map(|(_, operations)| operations).sum();
    assert_eq!(record.reports[1], json!({"verified": operations}));
    record
}

#[test]
fn each_type_takes_the_checks_that_it_can() {
    let probes = ["SEND", "WRITE", "READ", "compare-and-swap"];
    let rdma = Settings {
        ops: Ops::Rdma,
        ..DEFAULT
    };
    for device in [CX3, CX3_PRO, CX4] {
        for (settings, expected) in [(DEFAULT, 4), (rdma, 3), (UC, 2), (UD, 1)] {
            let record = passes(device, settings, &[], &[]);
            for (index, check) in probes.into_iter().enumerate() {
                assert_eq!(
                    record.operations(check).is_some(),
                    index < expected,
                    "{check}"
                );
            }
            assert_eq!(record.operations("flush"), Some(4));
            for check in ["send counter wrap", "receive counter wrap"] {
                assert!(record.operations(check) > Some(2 << 16), "{check}");
            }
        }
    }
}

#[test]
fn the_smallest_pairs_pass() {
    for (device, ring) in [(CX3, ("max_wqes", "64")), (CX4, ("log_max_qp_sz", "2"))] {
        for settings in [DEFAULT, UC, UD] {
            let settings = Settings {
                depth: 1,
                recv_depth: 0,
                ..settings
            };
            assert_eq!(
                passes(device, settings, &[], &[]).operations("incoming SEND"),
                None
            );
        }
        let cramped = Settings {
            depth: 1,
            recv_depth: 1,
            ..DEFAULT
        };
        passes(device, cramped, &[ring, ("log_max_cq_sz", "2")], &[]);
    }
}

#[test]
fn the_largest_mlx5_descriptors_pass() {
    for (settings, send_sge, inline) in [(DEFAULT, 60, 956), (UC, 61, 972), (UD, 59, 940)] {
        let settings = Settings {
            send_sge,
            inline,
            recv_sge: 128,
            ..settings
        };
        passes(CX4, settings, &[("max_wqe_sz_rq", "2048")], &[]);
    }
}

#[test]
fn the_largest_mlx4_descriptors_pass_in_both_forms_of_ring() {
    for (settings, send_sge, inline) in [(DEFAULT, 60, 896), (UC, 61, 912), (UD, 59, 884)] {
        for signal_all in [false, true] {
            let settings = Settings {
                depth: 128,
                send_sge,
                inline,
                recv_sge: 32,
                signal_all,
                ..settings
            };
            let record = passes(CX3, settings, &[], &[]);
            let ring = &record.reports[0]["send"];
            assert_eq!(
                (&ring["request_bytes"], &ring["granted_inline"]),
                (&json!(1008), &json!(inline))
            );
            assert_eq!(ring["stride"], if signal_all { 64 } else { 1024 });
            assert_eq!(record.nops > 0, signal_all);
        }
    }
}

#[test]
fn the_deepest_queues_are_filled() {
    for (device, depth, recv_depth) in [(CX3_PRO, 16351, 16384), (CX4, 32768, 32768)] {
        let deepest = Settings {
            depth,
            recv_depth,
            recv_sge: 32,
            signal_all: true,
            ..DEFAULT
        };
        let record = passes(device, deepest, &[], &[]);
        assert_eq!(record.operations("full send queue"), Some(2 * depth));
        assert_eq!(
            record.operations("full receive queue"),
            Some(2 * recv_depth)
        );
    }
}

#[test]
fn short_memory_halves_exactly_as_sizing_predicts() {
    for (device, limits) in [
        (CX3, Limits::Mlx4(Mlx4Limits::CONNECTX3)),
        (CX4, Limits::Mlx5(Mlx5Limits::CONNECTX4)),
    ] {
        let request = DEFAULT.request().depth(1024);
        let grant = sizing::attempt(limits, Transport::Rc, request, None).unwrap();
        let needed = sizing::static_memory(limits, &grant);
        for (memory, tried) in [
            (needed, json!([4096, 2048, 1024])),
            (needed - 1, json!([4096, 2048, 1024, 512])),
        ] {
            let settings = Settings {
                memory: Some(memory),
                ..DEFAULT
            };
            assert_eq!(
                passes(device, settings, &[], &[]).reports[0]["tried"],
                tried
            );
        }
    }
}

#[test]
fn a_refused_create_halves_and_lost_frames_are_sent_again() {
    for device in BOTH {
        let record = passes(device, DEFAULT, &[], &["refuse-over=100", "drop-frames=3"]);
        assert_eq!(record.reports[0]["send"]["ring_entries"], 64);
    }
}

#[test]
fn a_card_that_demands_too_much_is_refused_with_the_bytes_needed() {
    let (mut mlx4, mut mlx5) = (Mlx4Limits::CONNECTX3, Mlx5Limits::CONNECTX4);
    mlx4.firmware_pages += 23_000 - 1542;
    mlx5.firmware_pages = 6 + 50_000;
    for (device, demand, limits) in [
        (CX3, ("fw_pages", "23000"), Limits::Mlx4(mlx4)),
        (CX4, ("init_pages", "50000"), Limits::Mlx5(mlx5)),
    ] {
        let record = run(device, DEFAULT, &[demand], &[]);
        assert_eq!(record.reports[0]["cause"], "out_of_memory");
        let (failure, needed) = (record.failure.unwrap(), sizing::card_memory(limits));
        assert!(failure.contains(&needed.to_string()), "{failure}");
    }
}

#[test]
fn a_failed_check_is_named() {
    for (settings, fault, words) in [
        (
            DEFAULT,
            "corrupt-payload",
            "check \"SEND\", request 0: payload byte",
        ),
        (
            UD,
            "corrupt-payload",
            "check \"SEND\", request 0: payload byte",
        ),
        (DEFAULT, "bogus-byte-count=3", "the length is 3, not 192"),
        (DEFAULT, "loss=100%", "RetriesExceeded"),
        (UC, "loss=100%", "did not complete in 5 s"),
    ] {
        for device in BOTH {
            let failure = run(device, settings, &[], &[fault]).failure.expect(fault);
            assert!(failure.contains(words), "{device}, {fault}: {failure}");
        }
    }
}

#[test]
fn a_link_that_trains_is_waited_for_with_a_word_each_second() {
    for device in BOTH {
        // A datagram that is sent too soon is lost for good.
        let record = passes(device, UD, &[], &["link-training=8500ms"]);
        assert_eq!((record.seconds_waited, record.reports.len()), (8, 2));
        assert!(record.operations("SEND").is_some());
    }
}

#[test]
fn with_no_cable_it_forces_loopback_or_asks_for_one() {
    let forced = passes("connectx6-dx", DEFAULT, &[], &["link-down"]);
    assert!(forced.operations("send counter wrap") > Some(2 << 16));
    let said = forced.reports[2]["self_test"].to_string();
    assert!(said.contains("went by forced loopback"));
    let corrupt = run(
        "connectx6-dx",
        DEFAULT,
        &[],
        &["link-down", "corrupt-payload"],
    );
    assert!(corrupt.failure.unwrap().contains("payload byte"));

    for (device, settings) in [(CX3_PRO, DEFAULT), (CX4, DEFAULT), ("connectx6-dx", UC)] {
        let record = run(device, settings, &[], &["link-down"]);
        assert_eq!((record.passed.len(), record.seconds_waited), (0, 30));
        assert!(record.failure.unwrap().contains("plug in a cable"));
    }
}
