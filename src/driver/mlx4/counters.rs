//! The card's own counters, under the names that they have on mlx5.

use super::Mlx4;
use super::layout::{diag, eth_stats, flow_stats};
use super::opcodes::{DIAG_RPRT, DUMP_ETH_STATS};
use crate::driver::common::counters::{if_given, pausing};
use crate::driver::common::field::Field;
use crate::platform::Platform;
use crate::verbs::types::PortCounter::{self, *};
use crate::verbs::types::{Error, PortCounters};

/// Each is kept for the eight priorities, and then for untagged frames.
const TRAFFIC: [(PortCounter, Field); 4] = [
    (RxPacketsPhy, eth_stats::rtot),
    (RxBytesPhy, eth_stats::roct),
    (TxPacketsPhy, eth_stats::ttot),
    (TxBytesPhy, eth_stats::toct),
];
const TRAFFIC_CLASSES: u32 = 9;
const TRAFFIC_STRIDE: u32 = 24;

const DROPS: [(PortCounter, Field); 4] = [
    (RxCrcErrorsPhy, eth_stats::rcrc),
    (RxOversizePktsPhy, eth_stats::rdrop_length),
    (RxDiscardsPhy, eth_stats::rdrop_ovflw),
    (TxDiscardsPhy, eth_stats::tdrop),
];

/// In the modifier of DUMP_ETH_STATS.
const FLOW_CONTROL: u32 = 1 << 12;
const PAUSES: [Field; 3] = [
    flow_stats::rx_pause,
    flow_stats::rx_pause_duration,
    flow_stats::tx_pause,
];
const PAUSES_STRIDE: u32 = 64;

const TRANSPORT: [(PortCounter, Field); 6] = [
    (PacketSeqErr, diag::sq_num_oos),
    (ReqTransportRetriesExceeded, diag::sq_num_tree),
    (OutOfSequence, diag::rq_num_oos),
    (RnrNakRetryErr, diag::sq_num_rnr),
    (ReqRnrRetriesExceeded, diag::sq_num_rree),
    (OutOfBuffer, diag::rq_num_rnr),
];
/// They came with the firmware that counts for each port.
const LATER_TRANSPORT: [(PortCounter, Field); 2] = [
    (LocalAckTimeoutErr, diag::sq_num_to),
    (DuplicateRequest, diag::rq_num_dup),
];
const WHOLE_CARD: u32 = 0;

impl<P: Platform> Mlx4<P> {
    pub(super) async fn read_counters(
        &self,
        port: u8,
        into: &mut PortCounters,
    ) -> Result<(), Error> {
        let (card, commands) = (&self.card.capabilities, self.commands());
        card.port(port)?;
        let flow = self.card.objects.flow_control.lock()[usize::from(port - 1)];
        let port = u32::from(port);

        if let Some(stats) = if_given(commands.order(DUMP_ETH_STATS, port).reply().await)? {
            for (counter, first) in TRAFFIC {
                let each = (0..TRAFFIC_CLASSES)
                    .map(|class| stats.get_bytes(first.plus(class * TRAFFIC_STRIDE)));
                into.set(
                    counter,
                    each.map(u64::from_be_bytes).fold(0, u64::wrapping_add),
                );
            }
            for (counter, field) in DROPS {
                into.set_narrow(counter, stats.get(field));
            }
        }

        if let Some(flow) = flow.filter(|_| card.counts_pauses)
            && let call = commands.order(DUMP_ETH_STATS, FLOW_CONTROL | port)
            && let Some(stats) = if_given(call.reply().await)?
        {
            for (priority, counters) in pausing(flow.fields()) {
                for (counter, first) in counters.into_iter().zip(PAUSES) {
                    let bytes = stats.get_bytes(first.plus(priority * PAUSES_STRIDE));
                    into.set(counter, u64::from_be_bytes(bytes));
                }
            }
        }

        let (scope, later) = match card.has_port_diagnostics {
            true => (port, &LATER_TRANSPORT[..]),
            false => (WHOLE_CARD, &[][..]),
        };
        if let Some(report) = if_given(commands.order(DIAG_RPRT, scope).reply().await)? {
            for &(counter, field) in TRANSPORT.iter().chain(later) {
                into.set_narrow(counter, report.get(field));
            }
        }
        Ok(())
    }
}
