//! The firmware's self-test on the model, which here checks barriers and weak ordering too.

use std::fmt::Display;

use bluebell::sizing::{self, Limits, Mlx5Limits, Transport};
use bluebell::{Grant, MIB, Mlx5, Ops, block_on};
use bluebell_selftest::Observer;
use bluebell_selftest::settings::{Settings, TEST_MEMORY};
use bluebell_sim::{Fault, Profile, Sim};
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
const BUDGET: usize = 80 * MIB;

#[derive(Default)]
struct Record {
    reports: Vec<Value>,
    passed: Vec<(&'static str, u32)>,
    failure: Option<String>,
}

impl Observer for Record {
    fn report(&mut self, json: &dyn Display) {
        self.reports.push(json.to_string().parse().unwrap());
    }

    fn sized(&mut self, _: &Grant) {}

    fn progress(&mut self, _: &'static str, _: u32, _: u32) {}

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

/// Runs it on a ConnectX-4 with these `changes` and `faults`.
fn run(settings: Settings, changes: &[(&str, &str)], faults: &[&str]) -> Record {
    let mut profile = Profile::load("connectx4").unwrap();
    for (name, value) in changes {
        profile.set(name, value).unwrap();
    }
    let (sim, board) = Sim::new(&profile).unwrap();
    sim.card().set_weak_ordering(true);
    let open = async |memory| {
        let nic = Mlx5::open(board, memory).await?;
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
    match block_on(bluebell_selftest::run(open, memory, &settings, &mut record)) {
        Ok(summary) => assert_eq!(summary.held_until_closed, 0),
        Err(failure) => record.failure = Some(failure.to_string()),
    }
    assert_eq!(sim.card().violations(), []);
    record
}

fn passes(settings: Settings, changes: &[(&str, &str)], faults: &[&str]) -> Record {
    let record = run(settings, changes, faults);
    assert_eq!(record.failure, None, "{settings:?}");
    let operations: u32 = record.passed.iter().map(|(_, operations)| operations).sum();
    assert_eq!(record.reports[1], json!({"verified": operations}));
    record
}

#[test]
fn each_type_takes_the_checks_that_it_can() {
    let probes = ["SEND", "WRITE", "READ", "compare-and-swap"];
    for (settings, expected) in [
        (DEFAULT, 4),
        (
            Settings {
                ops: Ops::Rdma,
                ..DEFAULT
            },
            3,
        ),
        (UC, 2),
        (UD, 1),
    ] {
        let record = passes(settings, &[], &[]);
        for (index, check) in probes.into_iter().enumerate() {
            assert_eq!(
                record.operations(check).is_some(),
                index < expected,
                "{check}"
            );
        }
        for check in ["send counter wrap", "receive counter wrap"] {
            assert!(record.operations(check) > Some(2 << 16), "{check}");
        }
    }
}

#[test]
fn the_smallest_pairs_pass() {
    for settings in [DEFAULT, UC, UD] {
        let record = passes(
            Settings {
                depth: 1,
                recv_depth: 0,
                ..settings
            },
            &[],
            &[],
        );
        assert_eq!(record.operations("incoming SEND"), None);
    }
    let cramped = [("log_max_qp_sz", "2"), ("log_max_cq_sz", "2")];
    passes(
        Settings {
            depth: 1,
            recv_depth: 1,
            ..DEFAULT
        },
        &cramped,
        &[],
    );
}

#[test]
fn the_largest_descriptors_pass() {
    for (settings, send_sge, inline) in [(DEFAULT, 61, 972), (UC, 62, 988), (UD, 60, 956)] {
        let settings = Settings {
            send_sge,
            inline,
            recv_sge: 128,
            ..settings
        };
        passes(settings, &[("max_wqe_sz_rq", "2048")], &[]);
    }
}

#[test]
fn the_deepest_queues_are_filled() {
    let deepest = Settings {
        depth: 32768,
        recv_depth: 32768,
        recv_sge: 32,
        signal_all: true,
        ..DEFAULT
    };
    let record = passes(deepest, &[], &[]);
    for check in ["full send queue", "full receive queue"] {
        assert_eq!(record.operations(check), Some(2 * 32768));
    }
}

#[test]
fn short_memory_halves_exactly_as_sizing_predicts() {
    let limits = Limits::Mlx5(Mlx5Limits::CONNECTX4);
    let request = DEFAULT.request().depth(1024);
    let grant = sizing::attempt(limits, Transport::Rc, request, None).unwrap();
    let needed = sizing::static_memory(limits, &grant);
    for (memory, tried) in [
        (needed, json!([4096, 2048, 1024])),
        (needed - 1, json!([4096, 2048, 1024, 512])),
    ] {
        let record = passes(
            Settings {
                memory: Some(memory),
                ..DEFAULT
            },
            &[],
            &[],
        );
        assert_eq!(record.reports[0]["tried"], tried);
    }
}

#[test]
fn a_refused_create_halves_and_lost_frames_are_sent_again() {
    let record = passes(DEFAULT, &[], &["refuse-over=100", "drop-frames=3"]);
    assert_eq!(record.reports[0]["send"]["ring_entries"], 64);
}

#[test]
fn a_card_that_demands_too_much_is_refused_with_the_bytes_needed() {
    let mut card = Mlx5Limits::CONNECTX4;
    card.firmware_pages = 6 + 50_000;
    let needed = sizing::card_memory(Limits::Mlx5(card)).to_string();
    let record = run(DEFAULT, &[("init_pages", "50000")], &[]);
    assert_eq!(record.reports[0]["cause"], "out_of_memory");
    let failure = record.failure.unwrap();
    assert!(failure.contains(&needed), "{failure}");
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
        let failure = run(settings, &[], &[fault]).failure.expect(fault);
        assert!(failure.contains(words), "{fault}: {failure}");
    }
}
