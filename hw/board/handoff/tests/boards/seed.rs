//! The seed, on machines with each kind of generator and with none.

use std::collections::BTreeSet;

use bluebell_handoff::{Entropy, SeedSource};

const NOT_SUPPORTED: u64 = u32::MAX as u64;

#[derive(Clone, Copy, Default)]
struct Machine {
    uefi: Option<[u8; 16]>,
    psci: Option<u64>,
    smccc: Option<u64>,
    trng: Option<[u64; 2]>,
    /// How many more times the TRNG has nothing yet.
    dry_calls: u32,
    ticks: u64,
    /// The one sample that takes a tick longer.
    slow_sample: u64,
    marks: [u64; 2],
}

impl Entropy for Machine {
    fn uefi(&mut self) -> Option<[u8; 16]> {
        self.uefi
    }

    /// By Arm's DEN0022, DEN0028 and DEN0098. A call that its versions do not allow is a crash.
    fn secure_call(&mut self, function: u32, argument: u64) -> Option<[u64; 4]> {
        let (psci, can_be_asked) = (self.psci?, self.smccc >= Some(0x1_0001));
        let status = match (function, argument, self.trng) {
            (0x8400_0000, ..) => psci,
            (0x8400_000a, 0x8000_0000, _) if psci >= 0x1_0000 => {
                self.smccc.map_or(NOT_SUPPORTED, |_| 0)
            }
            (0x8000_0000, ..) => self.smccc.expect("PSCI said that it has no version"),
            (0x8400_0050, _, trng) if can_be_asked => trng.map_or(NOT_SUPPORTED, |_| 0x1_0000),
            (0xc400_0053, 128, Some([high, low])) if self.dry_calls == 0 => {
                return Some([0, 0, high, low]);
            }
            (0xc400_0053, 128, Some(_)) => {
                self.dry_calls -= 1;
                -3i64 as u64
            }
            _ => panic!("the firmware does not know {function:#x}"),
        };
        Some([status, 0, 0, 0])
    }

    fn jitter(&mut self) -> u64 {
        self.ticks += 10;
        self.ticks + u64::from(self.ticks / 10 == self.slow_sample)
    }

    fn boot_marks(&mut self) -> [u64; 2] {
        self.marks
    }
}

fn changed(mut machine: Machine, change: fn(&mut Machine)) -> Machine {
    change(&mut machine);
    machine
}

fn with_trng() -> Machine {
    Machine {
        psci: Some(0x1_0001),
        smccc: Some(0x1_0002),
        trng: Some([1, 2]),
        ..Machine::default()
    }
}

#[test]
fn the_best_source_that_works_is_used() {
    let source = |change| changed(with_trng(), change).seed().1;
    assert_eq!(
        source(|m| m.uefi = Some(*b"sixteen of bytes")),
        SeedSource::Uefi
    );
    assert_eq!(
        source(|m| m.uefi = Some([0xff; 16])),
        SeedSource::SecureFirmware
    );
    assert_eq!(source(|m| m.dry_calls = 20), SeedSource::SecureFirmware);
    let lacks: [fn(&mut Machine); _] = [
        |m| m.psci = None,
        |m| m.psci = Some(2),
        |m| m.smccc = None,
        |m| m.smccc = Some(0x1_0000),
        |m| m.trng = None,
        |m| m.trng = Some([0, 0]),
        |m| m.dry_calls = u32::MAX,
    ];
    assert_eq!(lacks.map(source), [SeedSource::Jitter; 7]);
}

#[test]
fn any_one_difference_between_boots_changes_both_halves_of_the_seed() {
    let (bare, trng) = (Machine::default(), with_trng());
    let boots = [
        bare,
        changed(bare, |m| m.slow_sample = 1),
        changed(bare, |m| m.slow_sample = 8000),
        changed(bare, |m| m.marks[0] = 1),
        changed(bare, |m| m.marks[1] = 1),
        changed(bare, |m| m.uefi = Some(*b"sixteen of bytes")),
        changed(bare, |m| m.uefi = Some(*b"sixteen of byteS")),
        trng,
        changed(trng, |m| m.trng = Some([1, 3])),
        changed(trng, |m| m.trng = Some([3, 2])),
        changed(trng, |m| m.marks[1] = 1),
        changed(trng, |m| m.ticks = 1),
    ];
    let seeds = boots.map(|mut machine| machine.seed().0);
    let halves = BTreeSet::from_iter(seeds.as_flattened().chunks(8));
    assert_eq!(halves.len(), 2 * boots.len());
}
