//! The machine's processors, from ACPI's MADT.

use core::iter;

use crate::acpi::{field, word};

/// The section of a firmware's ELF file that holds the bytes which each core but the first needs,
/// as a little-endian word. A firmware that starts no core has none.
pub const CORES_SECTION: &str = ".cores";

/// The most cores that a firmware can use.
pub const MOST_CORES: usize = 256;

/// The bytes that [`Processors::trampoline`] points to.
pub const TRAMPOLINE_BYTES: usize = 2 * 4096;

/// The fields of an MPIDR that name a processor.
pub const AFFINITY: u64 = 0xff_00ff_ffff;

/// The processors, and the memory that the loader set aside for starting them. A processor's id is
/// its APIC id, or the [`AFFINITY`] of its MPIDR.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Processors {
    /// Where the other cores' stacks go.
    pub memory: u64,
    /// The bytes there, which may not be enough for all of them.
    pub memory_bytes: u64,
    /// On x86_64, pages below 1 MiB, where a processor starts in real mode. Zero if there are none.
    pub trampoline: u64,
    first: u64,
    thread_bits: u64,
    count: usize,
    others: [u64; MOST_CORES - 1],
}

impl Processors {
    /// A machine that booted on the processor `first`. The ids of the threads of one physical core
    /// differ only in `thread_bits`.
    pub const fn new(first: u64, thread_bits: u64) -> Self {
        Self {
            memory: 0,
            memory_bytes: 0,
            trampoline: 0,
            first,
            thread_bits,
            count: 0,
            others: [0; _],
        }
    }

    /// The id of the processor that booted.
    pub fn first(&self) -> u64 {
        self.first
    }

    /// The ids of the rest. One thread of each physical core comes before any second thread.
    pub fn others(&self) -> &[u64] {
        &self.others[..self.count]
    }

    pub(crate) fn read(&mut self, table: &[u8]) {
        let (first, thread_bits) = (self.first, self.thread_bits);
        let ids = || entries(table).filter_map(enabled_id);
        let is_first_thread = |id: &u64| (id ^ first) & thread_bits == 0;
        for id in ids().filter(is_first_thread).chain(ids()) {
            // The second pass repeats the first, and some tables list a processor in two forms.
            let is_new = id != first && !self.others().contains(&id);
            if is_new && let Some(place) = self.others.get_mut(self.count) {
                *place = id;
                self.count += 1;
            }
        }
    }
}

fn entries(table: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = table.get(44..).unwrap_or_default();
    iter::from_fn(move || {
        let length = *rest.get(1).filter(|&&length| length >= 2)?;
        rest.split_off(..usize::from(length))
    })
}

/// A processor that is only "online capable" is not there until it is plugged in.
fn enabled_id(entry: &[u8]) -> Option<u64> {
    const LOCAL_APIC: u8 = 0x00;
    const LOCAL_X2APIC: u8 = 0x09;
    const GIC_CPU_INTERFACE: u8 = 0x0b;
    const ENABLED: u32 = 1;
    // An APIC id of all ones would address every processor.
    let (id, flags_at) = match entry[0] {
        LOCAL_APIC => ((*entry.get(3).filter(|&&id| id != u8::MAX)?).into(), 4),
        LOCAL_X2APIC => (word(entry, 4).filter(|&id| id != u32::MAX)?.into(), 8),
        GIC_CPU_INTERFACE => (u64::from_le_bytes(field(entry, 68)?) & AFFINITY, 12),
        _ => return None,
    };
    (word(entry, flags_at)? & ENABLED != 0).then_some(id)
}
