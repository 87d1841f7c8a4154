//! The vport's traffic counters, and the counter sets of queues.

use super::layout::{q_counter, q_counters, query_q_counter};
use crate::mlx5::Mlx5;
use crate::mlx5::command::Outcome;
use crate::mlx5::table::Table;
use crate::transport::Statistic;
use crate::violation::Violation;
use crate::wire::Traffic;

pub(super) const SETS: u32 = 255;

/// Where QUERY_VPORT_COUNTER's reply has each kind's traffic: received, then transmitted.
const ROCE: usize = 0x30;
const BROADCAST: usize = 0x70;
const UNICAST: usize = 0x90;
const MULTICAST: usize = 0xb0;
const KINDS: [usize; 4] = [ROCE, BROADCAST, UNICAST, MULTICAST];

pub(in crate::mlx5) struct Counters {
    /// Each set as QUERY_Q_COUNTER's reply has it.
    sets: Table<[u8; 0x40]>,
    vport: [[Traffic; 2]; KINDS.len()],
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            sets: Table::new("counter set", 1),
            vport: Default::default(),
        }
    }
}

impl Counters {
    /// Set 0 counts nothing.
    pub(in crate::mlx5) fn check_set(&self, set: u32) -> Result<(), Violation> {
        match set {
            0 => Ok(()),
            _ => self.sets.get(set).map(drop),
        }
    }

    pub(in crate::mlx5) fn count(&mut self, set: u32, statistic: Statistic) {
        let field = match statistic {
            Statistic::Write => q_counters::RX_WRITE_REQUESTS,
            Statistic::Read => q_counters::RX_READ_REQUESTS,
            Statistic::Atomic => q_counters::RX_ATOMIC_REQUESTS,
            Statistic::OutOfBuffer => q_counters::OUT_OF_BUFFER,
        };
        if set != 0
            && let Ok(counts) = self.sets.get_mut(set)
        {
            let next = field.get(counts).wrapping_add(1);
            field.set(counts, next);
        }
    }

    pub(in crate::mlx5) fn count_roce(&mut self, len: usize, sent: bool) {
        self.vport[0][usize::from(sent)].add(len);
    }

    pub(in crate::mlx5) fn count_ethernet(&mut self, frame: &[u8], sent: bool) {
        let [_, broadcast, unicast, multicast] = &mut self.vport;
        let kind = match frame[0] & 1 {
            0 => unicast,
            _ if frame.starts_with(&[0xff; 6]) => broadcast,
            _ => multicast,
        };
        kind[usize::from(sent)].add(frame.len());
    }
}

pub(super) fn query_vport(card: &mut Mlx5, _: &[u8], output: &mut [u8]) -> Outcome {
    for (at, both) in KINDS.into_iter().zip(&card.resources.counters.vport) {
        let words = both.map(|way| [way.frames, way.octets].map(u64::to_be_bytes));
        let bytes = words.as_flattened().as_flattened();
        output[at..][..bytes.len()].copy_from_slice(bytes);
    }
    Ok(())
}

pub(super) fn alloc(card: &mut Mlx5, _: &[u8], output: &mut [u8]) -> Outcome {
    let set = card.resources.counters.sets.insert(SETS, |_| [0; _])?;
    q_counter::COUNTER_SET_ID.set(output, set);
    Ok(())
}

pub(super) fn dealloc(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    Ok((card.resources.counters.sets).remove(q_counter::COUNTER_SET_ID.get(input), None)?)
}

pub(super) fn query(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let counts =
        (card.resources.counters.sets).get_mut(query_q_counter::COUNTER_SET_ID.get(input))?;
    output[..counts.len()].copy_from_slice(counts);
    if query_q_counter::CLEAR.flag(input) {
        counts.fill(0);
    }
    Ok(())
}
