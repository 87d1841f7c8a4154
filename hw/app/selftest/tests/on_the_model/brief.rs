//! The brief self-test on the model.

use std::net::Ipv4Addr;

use bluebell::{Address, ConnectX, KIB, MIB, Nic, block_on};
use bluebell_selftest::{Brief, Checked, Failure, Loopback, Observer, run_brief};
use bluebell_sim::{Board, Fault, Profile, Sim};

const BOTH_FAMILIES: [&str; 2] = ["connectx3-pro", "connectx5"];
const DATA_AND_FLUSH: [(&str, u32); 4] = [
    ("long SEND", 8),
    ("long WRITE", 4),
    ("long READ", 4),
    ("flush", 4),
];

#[derive(Default)]
struct Record {
    passed: Vec<(&'static str, u32)>,
    seconds_waited: u32,
}

impl Observer for Record {
    fn waiting_for_link(&mut self, seconds: u32, _: u32) {
        self.seconds_waited = seconds;
    }

    fn passed(&mut self, check: &'static str, operations: u32) {
        self.passed.push((check, operations));
    }
}

fn open(device: &str) -> (Sim, Nic<ConnectX<Board>>) {
    let (sim, board) = Sim::new(&Profile::load(device).unwrap()).unwrap();
    sim.card().set_weak_ordering(true);
    let memory = bluebell_sim::memory(96 * MIB).unwrap();
    (sim, block_on(ConnectX::open(board, memory)).unwrap())
}

fn address() -> Address {
    Address::new(Ipv4Addr::new(192, 0, 2, 1))
}

fn run(nic: &Nic<ConnectX<Board>>) -> (Result<Checked, Failure>, Record) {
    let mut record = Record::default();
    (block_on(run_brief(nic, 1, address(), &mut record)), record)
}

/// An appliance's least budget has a margin of 384 KiB, so the test needs no share of its own.
#[test]
fn it_checks_each_operation_in_384_kib_and_leaves_nothing() {
    for device in BOTH_FAMILIES {
        let (sim, nic) = open(device);
        let memory = nic.memory();
        let mut held_back = Vec::new();
        while memory.free_bytes() > 384 * KIB {
            held_back.push(memory.block(4 * KIB).unwrap());
        }
        let (outcome, record) = run(&nic);
        assert_eq!(outcome.unwrap(), Checked::Everything);
        assert_eq!(record.passed, DATA_AND_FLUSH);
        assert_eq!(memory.free_bytes(), 384 * KIB);
        assert_eq!(sim.card().violations(), []);
    }
}

#[test]
fn with_no_link_it_says_which_checks_it_made() {
    for (device, checked, passed) in [
        ("connectx3-pro", Checked::Queues, &DATA_AND_FLUSH[3..]),
        ("connectx5", Checked::Queues, &DATA_AND_FLUSH[3..]),
        ("connectx6-dx", Checked::Inside, &DATA_AND_FLUSH),
    ] {
        let (sim, nic) = open(device);
        sim.card().inject(Fault::LinkDown);
        let (outcome, record) = run(&nic);
        assert_eq!(outcome.unwrap(), checked);
        assert_eq!((&record.passed[..], record.seconds_waited), (passed, 15));
        assert_eq!(sim.card().violations(), []);
    }
}

#[test]
fn the_same_pairs_can_be_checked_again_until_the_card_goes_wrong() {
    for device in BOTH_FAMILIES {
        for (fault, words) in [
            ("corrupt-payload", "the data arrived wrong"),
            ("bogus-byte-count=3", "the length is 3"),
            ("loss=100%", "the link is up, but nothing loops back"),
            ("health-syndrome=7", "syndrome"),
        ] {
            let ((sim, nic), mut record) = (open(device), Record::default());
            let mut test = block_on(Brief::connect(&nic, 1, address(), &mut record)).unwrap();
            for _ in 0..20 {
                let loopback = block_on(test.check_data(&mut record)).unwrap();
                assert_eq!(loopback, Some(Loopback::Port));
            }
            sim.card().inject(fault.parse().unwrap());
            let failure = block_on(test.check_data(&mut record)).unwrap_err();
            assert!(failure.to_string().contains(words), "{device}: {failure}");
        }
    }
}
