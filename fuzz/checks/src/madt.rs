//! A machine's list of processors, for the loader's reader.

use std::collections::BTreeSet;

use bluebell_handoff::{Handoff, MOST_CORES, Processors};

use crate::Seen;
use crate::input::Input;

const HEADER_BYTES: usize = 44;

/// A local APIC, a local x2APIC or a GIC's CPU interface, as ACPI 6.5 lays them out.
fn entry(form: usize, id: u64, flags: u8) -> Vec<u8> {
    let (kind, len, id_at, id_bytes, flags_at) = match form {
        0 if id < 0xff => (0x00, 8, 3, 1, 4),
        0 | 1 => (0x09, 16, 4, 4, 8),
        _ => (0x0b, 82, 68, 8, 12),
    };
    let mut entry = vec![0; len];
    entry[..2].copy_from_slice(&[kind, len as u8]);
    entry[id_at..][..id_bytes].copy_from_slice(&id.to_le_bytes()[..id_bytes]);
    entry[flags_at] = flags;
    entry
}

/// A sound table gives each enabled processor but the first. Any table gives none twice, and puts
/// physical cores first.
pub fn check(input: &[u8]) -> Seen {
    let mut input = Input(input);
    let (first, thread_bits) = (input.below(4) as u64, input.pick(&[0, 1, 3]));
    let mut table = b"APIC".to_vec();
    table.resize(HEADER_BYTES, 0);
    let mut enabled = BTreeSet::new();
    for _ in 0..input.below(16) {
        let (start, count) = (input.below(600) as u64, input.pick(&[1, 1, 2, 8, 100]));
        let (form, flags) = (input.below(3), input.pick(&[1, 1, 0, 2]));
        for id in start..start + count {
            table.extend(entry(form, id, flags));
            enabled.extend((flags == 1 && id != first).then_some(id));
        }
        // An I/O APIC.
        table.extend([1, 12].into_iter().chain([1; 10]));
    }
    let len = table.len();
    let is_sound = input.damage(&mut table, len, 2 * len);

    let mut machine = Handoff::new(1, 0);
    machine.processors = Processors::new(first, thread_bits);
    machine.read_table(&table);
    let others = machine.processors.others();
    let found = BTreeSet::from_iter(others.iter().copied());
    assert!(found.len() == others.len() && !found.contains(&first));
    let is_second_thread = |id: &u64| (id ^ first) & thread_bits != 0;
    assert!(others.is_sorted_by_key(is_second_thread), "{others:?}");

    let room = enabled.len().min(MOST_CORES - 1);
    let is_as_written = found.is_subset(&enabled) && found.len() == room;
    assert!(is_as_written || !is_sound, "{others:?}, of {enabled:?}");
    Seen::from([match is_as_written {
        true if room < enabled.len() => "there were too many processors",
        true => "the processors were found",
        false => "a processor was lost or made up",
    }])
}
