//! The card's own counters: the port's, the function's, and one set that all our pairs share.

use super::command::Commands;
use super::command_entry::CommandEntry;
use super::layout::{
    cong_statistics, eth_802_3, eth_2863, eth_per_prio, hca_cap, pcam, ppcnt, q_counter,
    query_q_counter, vport_counter,
};
use super::opcodes::{
    ALLOC_Q_COUNTER, DEALLOC_Q_COUNTER, QUERY_CONG_STATISTICS, QUERY_Q_COUNTER, QUERY_VPORT_COUNTER,
};
use super::port::{Direction, PORT, Register};
use crate::driver::common::command::CommandGuard;
use crate::driver::common::counters::{if_given, pausing};
use crate::driver::common::field::Field;
use crate::driver::common::unless_refused;
use crate::platform::Platform;
use crate::verbs::backend::Fallible;
use crate::verbs::types::PortCounter::{self, *};
use crate::verbs::types::{Error, PortCounters};

type Figures<'a> = &'a [(PortCounter, Field)];

#[derive(Clone, Copy)]
enum Group {
    Ieee802_3 = 0x00,
    Rfc2863 = 0x01,
    PerPriority = 0x10,
}

#[rustfmt::skip]
const IEEE_802_3: Figures<'_> = &[
    (RxPacketsPhy, eth_802_3::a_frames_received_ok),
    (RxBytesPhy, eth_802_3::a_octets_received_ok),
    (TxPacketsPhy, eth_802_3::a_frames_transmitted_ok),
    (TxBytesPhy, eth_802_3::a_octets_transmitted_ok),
    (RxCrcErrorsPhy, eth_802_3::a_frame_check_sequence_errors),
    (RxSymbolErrPhy, eth_802_3::a_symbol_error_during_carrier),
    (RxOversizePktsPhy, eth_802_3::a_frame_too_long_errors),
    (RxPauseCtrlPhy, eth_802_3::a_pause_mac_ctrl_frames_received),
    (TxPauseCtrlPhy, eth_802_3::a_pause_mac_ctrl_frames_transmitted),
];

const RFC_2863: Figures<'_> = &[
    (RxDiscardsPhy, eth_2863::if_in_discards),
    (TxDiscardsPhy, eth_2863::if_out_discards),
    (TxErrorsPhy, eth_2863::if_out_errors),
];

#[rustfmt::skip]
const VPORT: Figures<'_> = &[
    (RxVportRdmaUnicastPackets, vport_counter::received_ib_unicast_packets),
    (RxVportRdmaUnicastBytes, vport_counter::received_ib_unicast_octets),
    (TxVportRdmaUnicastPackets, vport_counter::transmitted_ib_unicast_packets),
    (TxVportRdmaUnicastBytes, vport_counter::transmitted_ib_unicast_octets),
    (RxVportUnicastPackets, vport_counter::received_eth_unicast_packets),
    (RxVportUnicastBytes, vport_counter::received_eth_unicast_octets),
    (TxVportUnicastPackets, vport_counter::transmitted_eth_unicast_packets),
    (TxVportUnicastBytes, vport_counter::transmitted_eth_unicast_octets),
];

#[rustfmt::skip]
const CONGESTION: Figures<'_> = &[
    (NpEcnMarkedRocePackets, cong_statistics::np_ecn_marked_roce_packets),
    (NpCnpSent, cong_statistics::np_cnp_sent),
    (RpCnpHandled, cong_statistics::rp_cnp_handled),
    (RpCnpIgnored, cong_statistics::rp_cnp_ignored),
];

/// The figures of a counter set, after the capability that offers them.
#[rustfmt::skip]
const OF_THE_SET: [(Field, Figures<'_>); 5] = [
    (hca_cap::max_qp_cnt, &[(OutOfBuffer, query_q_counter::out_of_buffer)]),
    (hca_cap::out_of_seq_cnt, &[(OutOfSequence, query_q_counter::out_of_sequence)]),
    (hca_cap::retransmission_q_counters, &[
        (DuplicateRequest, query_q_counter::duplicate_request),
        (RnrNakRetryErr, query_q_counter::rnr_nak_retry_err),
        (PacketSeqErr, query_q_counter::packet_seq_err),
        (ImpliedNakSeqErr, query_q_counter::implied_nak_seq_err),
        (LocalAckTimeoutErr, query_q_counter::local_ack_timeout_err),
    ]),
    (hca_cap::enhanced_error_q_counters, &[
        (ReqTransportRetriesExceeded, query_q_counter::req_transport_retries_exceeded),
        (ReqRnrRetriesExceeded, query_q_counter::req_rnr_retries_exceeded),
    ]),
    (hca_cap::roce_accl, &[(RoceAdpRetrans, query_q_counter::roce_adp_retrans)]),
];

/// What this function may count.
#[derive(Clone, Copy)]
pub(super) struct Counting {
    /// The counter set that our pairs are bound to, once there is one.
    pub(super) set: Option<u8>,
    has_sets: bool,
    /// For each row of [`OF_THE_SET`].
    in_a_set: [bool; OF_THE_SET.len()],
    has_vport: bool,
    has_congestion: bool,
    /// Whether a register says which of the port's registers the function has.
    has_pcam: bool,
}

impl Counting {
    pub(super) fn offered(general: &CommandEntry) -> Self {
        let has = |capability| general.get(capability) != 0;
        Self {
            set: None,
            has_sets: has(hca_cap::max_qp_cnt),
            in_a_set: OF_THE_SET.map(|(capability, _)| has(capability)),
            has_vport: has(hca_cap::vport_counters),
            has_congestion: has(hca_cap::cc_query_allowed),
            has_pcam: has(hca_cap::pcam_reg),
        }
    }
}

type Reply<'a> = CommandGuard<'a, CommandEntry>;

/// Takes figures of 64 bits from a reply.
fn take(
    reply: Result<Reply<'_>, Error>,
    figures: Figures<'_>,
    into: &mut PortCounters,
) -> Result<(), Error> {
    if let Some(output) = if_given(reply)? {
        for &(counter, field) in figures {
            into.set(counter, u64::from_be_bytes(output.get_bytes(field)));
        }
    }
    Ok(())
}

impl<'a, P: Platform> Commands<'a, P> {
    pub(super) async fn start_counting(self, counting: &mut Counting) -> Result<(), Error> {
        if counting.has_sets {
            let set = self.order(ALLOC_Q_COUNTER, &[]);
            let set = set.get(q_counter::counter_set_id).await;
            counting.set = unless_refused(set, "retransmissions go uncounted")?.map(|id| id as u8);
        }
        Ok(())
    }

    pub(super) async fn stop_counting(self, counting: Counting) -> Result<(), Error> {
        if let Some(set) = counting.set {
            let fields = [(q_counter::counter_set_id, set.into())];
            let freed = self.order(DEALLOC_Q_COUNTER, &fields).await;
            unless_refused(freed, "the counter set goes with the reset")?;
        }
        Ok(())
    }

    pub(super) async fn read_counters(
        self,
        counting: Counting,
        into: &mut PortCounters,
    ) -> Result<(), Error> {
        let pcam = self.access(Direction::Read, Register::Pcam, []);
        if !counting.has_pcam || if_given(pcam.get(pcam::ppcnt).await)? == Some(1) {
            self.read_port_counters(into).await?;
        }
        for (is_offered, command, figures) in [
            (counting.has_vport, QUERY_VPORT_COUNTER, VPORT),
            (counting.has_congestion, QUERY_CONG_STATISTICS, CONGESTION),
        ] {
            if is_offered {
                take(self.order(command, &[]).reply().await, figures, into)?;
            }
        }
        if let Some(set) = counting.set
            && let fields = [(query_q_counter::counter_set_id, set.into())]
            && let Some(output) = if_given(self.order(QUERY_Q_COUNTER, &fields).reply().await)?
        {
            let rows = OF_THE_SET.iter().zip(counting.in_a_set);
            let offered = rows.filter_map(|(row, is_offered)| is_offered.then_some(row.1));
            for &(counter, field) in offered.flatten() {
                into.set_narrow(counter, output.get(field));
            }
        }
        Ok(())
    }

    async fn read_port_counters(self, into: &mut PortCounters) -> Result<(), Error> {
        for (group, figures) in [(Group::Ieee802_3, IEEE_802_3), (Group::Rfc2863, RFC_2863)] {
            take(self.read_group(group, 0).await, figures, into)?;
        }
        let [send, receive] = if_given(self.read_flow_control().await)?.unwrap_or_default();
        let either_way = (send.0 | receive.0, send.1 | receive.1);
        for (priority, [received, duration, sent]) in pausing(either_way) {
            let figures = [
                (received, eth_per_prio::rx_pause),
                (duration, eth_per_prio::rx_pause_duration),
                (sent, eth_per_prio::tx_pause),
            ];
            let reply = self.read_group(Group::PerPriority, priority).await;
            take(reply, &figures, into)?;
        }
        Ok(())
    }

    fn read_group(self, group: Group, priority: u32) -> impl Fallible<Reply<'a>> {
        let fields = [
            (ppcnt::local_port, PORT),
            (ppcnt::grp, group as u32),
            (ppcnt::prio_tc, priority),
        ];
        self.access(Direction::Read, Register::Ppcnt, fields)
            .reply()
    }
}
