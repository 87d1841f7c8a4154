//! The ports' Ethernet statistics, and the transport's diagnostic counters.

use super::Mlx4;
use super::command::Call;
use super::layout::{dev_cap, diag, eth_stats, flow_stats};
use crate::common::refusal::Outcome;
use crate::transport::Statistic;
use crate::violation::require;
use crate::wire::Statistics;

/// In the modifier of DUMP_ETH_STATS.
const CLEAR: u32 = 1 << 8;
const FLOW_CONTROL: u32 = 1 << 12;
/// The bytes from one priority's figures to the next's.
const TRAFFIC_STRIDE: usize = 24;
const PAUSES_STRIDE: usize = 64;
const GIGABITS: u64 = 40;

/// One port's, as DIAG_RPRT's reply has them.
pub(super) struct Diagnostics([u8; 0x140]);

impl Default for Diagnostics {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Diagnostics {
    pub(super) fn count(&mut self, statistic: Statistic) {
        use Statistic::*;
        let field = match statistic {
            Write | Read | Atomic | OutOfBuffer | ImpliedNak => return,
            RnrNakSent => diag::RQ_NUM_RNR,
            OutOfSequence => diag::RQ_NUM_OOS,
            Duplicate => diag::RQ_NUM_DUP,
            AckTimeout => diag::SQ_NUM_TO,
            SequenceNak => diag::SQ_NUM_OOS,
            RnrNak => diag::SQ_NUM_RNR,
            RetriesExceeded => diag::SQ_NUM_TREE,
            RnrRetriesExceeded => diag::SQ_NUM_RREE,
        };
        field.increment(&mut self.0);
    }
}

/// The modifier is a port, or 0 for the whole card.
pub(super) fn report(card: &mut Mlx4, call: &Call, output: &mut [u8]) -> Outcome {
    let resources = &card.resources;
    let ports = match call.modifier {
        0 => Vec::from_iter(resources.ports()),
        port => {
            let is_offered = resources.cap(dev_cap::DIAG_PER_PORT) == 1;
            require!(is_offered, BadField, "this card does not count by port");
            vec![resources.port(port)?]
        }
    };
    for field in diag::FIELDS {
        let each = (ports.iter()).map(|&port| field.get(&resources.diagnostics[port].0));
        field.set(output, each.fold(0, u32::wrapping_add));
    }
    Ok(())
}

pub(super) fn dump(card: &mut Mlx4, call: &Call, output: &mut [u8]) -> Outcome {
    let counted = &mut card.machine.ports[card.resources.port(call.modifier)?].statistics;
    let clears = call.modifier & CLEAR != 0;
    if call.modifier & FLOW_CONTROL != 0 {
        for (pauses, entry) in counted.pauses.iter().zip(output.chunks_mut(PAUSES_STRIDE)) {
            flow_stats::RX_PAUSE.set(entry, pauses.frames);
            flow_stats::RX_PAUSE_DURATION.set(entry, pauses.micros(GIGABITS));
        }
        if clears {
            counted.pauses = Default::default();
        }
        return Ok(());
    }
    for (class, (received, sent)) in counted.received.0.iter().zip(counted.sent.0).enumerate() {
        let entry = &mut output[class * TRAFFIC_STRIDE..];
        eth_stats::RTOT.set(entry, received.frames);
        eth_stats::ROCT.set(entry, received.octets);
        eth_stats::TTOT.set(entry, sent.frames);
        eth_stats::TOCT.set(entry, sent.octets);
    }
    eth_stats::RCRC.set(output, counted.damaged as u32);
    eth_stats::RDROP_LENGTH.set(output, counted.received_too_long as u32);
    let unsent = counted.unsent_without_link + counted.unsent_too_long;
    eth_stats::TDROP.set(output, unsent as u32);
    if clears {
        *counted = Statistics {
            pauses: counted.pauses,
            ..Statistics::default()
        };
    }
    Ok(())
}
