//! The function's counters: its vport's traffic, congestion, and the counter sets of queues.

use super::command::{Command, Outcome, UP, commands};
use super::layout::hca_cap;
use super::table::Table;
use super::{Mlx5, PORT};
use crate::common::field::{Field, layouts};
use crate::profile::{Figure, Profile};
use crate::transport::Statistic;
use crate::violation::Violation;
use crate::wire::{Frame, Notification, Traffic};

layouts! {
    /// General capabilities.
    counter_cap {
        ROCE_ACCL 0x149 1, CC_QUERY_ALLOWED 0x161 1, OUT_OF_SEQ_CNT 0x180 1,
        RETRANSMISSION_Q_COUNTERS 0x182 1, ENHANCED_ERROR_Q_COUNTERS 0x1b1 1,
    }
    /// In a reply. A query has it elsewhere.
    q_counter { COUNTER_SET_ID 0x58 8, }
    query_q_counter { CLEAR 0xc0 1, COUNTER_SET_ID 0xf8 8, }
    q_counters {
        RX_WRITE_REQUESTS 0x80 32, RX_READ_REQUESTS 0xc0 32, RX_ATOMIC_REQUESTS 0x100 32,
        OUT_OF_BUFFER 0x180 32, OUT_OF_SEQUENCE 0x1c0 32, DUPLICATE_REQUEST 0x200 32,
        RNR_NAK_RETRY_ERR 0x240 32, PACKET_SEQ_ERR 0x280 32, IMPLIED_NAK_SEQ_ERR 0x2c0 32,
        LOCAL_ACK_TIMEOUT_ERR 0x300 32, REQ_RNR_RETRIES_EXCEEDED 0x380 32,
        REQ_TRANSPORT_RETRIES_EXCEEDED 0x5a0 32,
    }
    query_vport_counter { PORT_NUM 0x4c 4, }
    congestion {
        RP_CNP_IGNORED 0xc0 64, RP_CNP_HANDLED 0x100 64, NP_ECN_MARKED_ROCE_PACKETS 0x2a0 64,
        NP_CNP_SENT 0x2e0 64,
    }
}

pub(super) const COMMANDS: &[Command] = commands! {
    "QUERY_VPORT_COUNTER" 0x770, UP 0x20 0x210 false query_vport,
        &[(0, query_vport_counter::FIELDS)];
    "ALLOC_Q_COUNTER" 0x771, UP 0x10 0x10 false alloc, &[];
    "DEALLOC_Q_COUNTER" 0x772, UP 0x10 0x10 false dealloc, &[(0, q_counter::FIELDS)];
    "QUERY_Q_COUNTER" 0x773, UP 0x20 0x100 false query, &[(0, query_q_counter::FIELDS)];
    "QUERY_CONG_STATISTICS" 0x826, UP 0x10 0x110 false query_congestion, &[];
};

const SETS: u32 = 255;
/// The recorded ConnectX-4, whose firmware is 14.12, counts no retransmissions.
const LAST_MINOR_WITHOUT_RETRANSMISSIONS: u16 = 12;

/// The general capabilities that announce the counters.
pub(super) fn caps(profile: &Profile) -> [(Field, u32); 7] {
    let is_later = (profile.fw_ver().minor > LAST_MINOR_WITHOUT_RETRANSMISSIONS).into();
    let is_cx6 = profile.get(Figure::Cx6Features).unwrap_or(0);
    [
        (hca_cap::VPORT_COUNTERS, 1),
        (hca_cap::MAX_QP_CNT, SETS),
        (counter_cap::CC_QUERY_ALLOWED, 1),
        (counter_cap::OUT_OF_SEQ_CNT, is_later),
        (counter_cap::RETRANSMISSION_Q_COUNTERS, is_later),
        (counter_cap::ENHANCED_ERROR_Q_COUNTERS, is_later),
        (counter_cap::ROCE_ACCL, is_cx6),
    ]
}

/// Where QUERY_VPORT_COUNTER's reply has each kind's traffic: received, then transmitted.
const ROCE: usize = 0x30;
const BROADCAST: usize = 0x70;
const UNICAST: usize = 0x90;
const MULTICAST: usize = 0xb0;
const KINDS: [usize; 4] = [ROCE, BROADCAST, UNICAST, MULTICAST];

pub(super) struct Counters {
    /// Each set as QUERY_Q_COUNTER's reply has it.
    sets: Table<[u8; 0x100]>,
    vport: [[Traffic; 2]; KINDS.len()],
    /// As QUERY_CONG_STATISTICS's reply has them.
    congestion: [u8; 0x110],
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            sets: Table::new("counter set", 1),
            vport: Default::default(),
            congestion: [0; _],
        }
    }
}

impl Counters {
    /// Set 0 counts nothing.
    pub(super) fn check_set(&self, set: u32) -> Result<(), Violation> {
        match set {
            0 => Ok(()),
            _ => self.sets.get(set).map(drop),
        }
    }

    pub(super) fn count(&mut self, set: u32, statistic: Statistic) {
        let field = match statistic {
            Statistic::Write => q_counters::RX_WRITE_REQUESTS,
            Statistic::Read => q_counters::RX_READ_REQUESTS,
            Statistic::Atomic => q_counters::RX_ATOMIC_REQUESTS,
            Statistic::OutOfBuffer => q_counters::OUT_OF_BUFFER,
            Statistic::RnrNakSent => return,
            Statistic::OutOfSequence => q_counters::OUT_OF_SEQUENCE,
            Statistic::Duplicate => q_counters::DUPLICATE_REQUEST,
            Statistic::AckTimeout => q_counters::LOCAL_ACK_TIMEOUT_ERR,
            Statistic::SequenceNak => q_counters::PACKET_SEQ_ERR,
            Statistic::ImpliedNak => q_counters::IMPLIED_NAK_SEQ_ERR,
            Statistic::RnrNak => q_counters::RNR_NAK_RETRY_ERR,
            Statistic::RetriesExceeded => q_counters::REQ_TRANSPORT_RETRIES_EXCEEDED,
            Statistic::RnrRetriesExceeded => q_counters::REQ_RNR_RETRIES_EXCEEDED,
        };
        if set != 0
            && let Ok(counts) = self.sets.get_mut(set)
        {
            field.increment(counts);
        }
    }

    pub(super) fn count_roce(&mut self, len: usize, sent: bool) {
        self.vport[0][usize::from(sent)].add(len);
    }

    pub(super) fn count_ethernet(&mut self, frame: &[u8], sent: bool) {
        let [_, broadcast, unicast, multicast] = &mut self.vport;
        let kind = match frame[0] & 1 {
            0 => unicast,
            _ if frame.starts_with(&[0xff; 6]) => broadcast,
            _ => multicast,
        };
        kind[usize::from(sent)].add(frame.len());
    }
}

/// Packets take no time, so a notification is counted and slows nothing down.
impl Mlx5 {
    /// Answers a packet that a switch has marked, if its queue pair has one peer.
    pub(super) fn notice_congestion(&mut self, frame: &Frame<'_>) {
        let counts = &mut self.resources.counters.congestion;
        congestion::NP_ECN_MARKED_ROCE_PACKETS.increment(counts);
        if let Ok(qp) = self.qps.get(frame.packet.dest_qpn)
            && let Some(route) = qp.transport.attributes.route
        {
            congestion::NP_CNP_SENT.increment(counts);
            let qpn = qp.transport.attributes.remote_qpn;
            (self.machine).transmit(PORT, &route, Notification { route, qpn }.frame());
        }
    }

    pub(super) fn take_notification(&mut self, notification: &Notification) {
        let field = match self.qps.get(notification.qpn) {
            Ok(_) => congestion::RP_CNP_HANDLED,
            Err(_) => congestion::RP_CNP_IGNORED,
        };
        field.increment(&mut self.resources.counters.congestion);
    }
}

fn query_congestion(card: &mut Mlx5, _: &[u8], output: &mut [u8]) -> Outcome {
    let counts = &card.resources.counters.congestion;
    output[..counts.len()].copy_from_slice(counts);
    Ok(())
}

fn query_vport(card: &mut Mlx5, _: &[u8], output: &mut [u8]) -> Outcome {
    for (at, both) in KINDS.into_iter().zip(&card.resources.counters.vport) {
        let words = both.map(|way| [way.frames, way.octets].map(u64::to_be_bytes));
        let bytes = words.as_flattened().as_flattened();
        output[at..][..bytes.len()].copy_from_slice(bytes);
    }
    Ok(())
}

fn alloc(card: &mut Mlx5, _: &[u8], output: &mut [u8]) -> Outcome {
    let set = card.resources.counters.sets.insert(SETS, |_| [0; _])?;
    q_counter::COUNTER_SET_ID.set(output, set);
    Ok(())
}

fn dealloc(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    Ok((card.resources.counters.sets).remove(q_counter::COUNTER_SET_ID.get(input), None)?)
}

fn query(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let counts =
        (card.resources.counters.sets).get_mut(query_q_counter::COUNTER_SET_ID.get(input))?;
    output[..counts.len()].copy_from_slice(counts);
    if query_q_counter::CLEAR.flag(input) {
        counts.fill(0);
    }
    Ok(())
}
