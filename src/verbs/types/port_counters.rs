//! What the card itself counts on a port.

use core::fmt;

macro_rules! port_counters {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// One of the figures in [`PortCounters`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
        #[non_exhaustive]
        pub enum PortCounter {
            $($(#[$doc])* #[doc(alias = $name)] $variant,)*
        }

        impl PortCounter {
            /// Every figure that any card has.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// What Linux calls it on an mlx5 card, in `ethtool -S` or in `hw_counters`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

port_counters! {
    /// Frames that came from the wire, for any function of the card.
    RxPacketsPhy = "rx_packets_phy",
    /// Their bytes, from the Ethernet header to the FCS.
    RxBytesPhy = "rx_bytes_phy",
    /// Frames that went on the wire, from any function of the card.
    TxPacketsPhy = "tx_packets_phy",
    /// Their bytes, from the Ethernet header to the FCS.
    TxBytesPhy = "tx_bytes_phy",
    /// Frames that came damaged.
    RxCrcErrorsPhy = "rx_crc_errors_phy",
    /// Frames that came with a coding error of the physical layer.
    RxSymbolErrPhy = "rx_symbol_err_phy",
    /// Frames that were longer than the port's MTU.
    RxOversizePktsPhy = "rx_oversize_pkts_phy",
    /// Frames that were dropped because the port's buffer was full.
    RxDiscardsPhy = "rx_discards_phy",
    /// Frames that were dropped unsent, as when the link is down.
    TxDiscardsPhy = "tx_discards_phy",
    /// Frames that were dropped unsent for a fault of their own.
    TxErrorsPhy = "tx_errors_phy",

    /// Unicast RoCE packets that this function received.
    RxVportRdmaUnicastPackets = "rx_vport_rdma_unicast_packets",
    /// Their bytes.
    RxVportRdmaUnicastBytes = "rx_vport_rdma_unicast_bytes",
    /// Unicast RoCE packets that this function sent.
    TxVportRdmaUnicastPackets = "tx_vport_rdma_unicast_packets",
    /// Their bytes.
    TxVportRdmaUnicastBytes = "tx_vport_rdma_unicast_bytes",
    /// Other unicast frames that this function received.
    RxVportUnicastPackets = "rx_vport_unicast_packets",
    /// Their bytes.
    RxVportUnicastBytes = "rx_vport_unicast_bytes",
    /// Other unicast frames that this function sent.
    TxVportUnicastPackets = "tx_vport_unicast_packets",
    /// Their bytes.
    TxVportUnicastBytes = "tx_vport_unicast_bytes",

    /// Pause frames that came, in any mode of flow control.
    RxPauseCtrlPhy = "rx_pause_ctrl_phy",
    /// Pause frames that were sent, in any mode of flow control.
    TxPauseCtrlPhy = "tx_pause_ctrl_phy",
    /// The switch's pauses of the whole link.
    RxGlobalPause = "rx_global_pause",
    /// The microseconds that those lasted.
    RxGlobalPauseDuration = "rx_global_pause_duration",
    /// Our pauses of the whole link.
    TxGlobalPause = "tx_global_pause",
    /// The switch's pauses of priority 0.
    RxPrio0Pause = "rx_prio0_pause",
    /// The microseconds that those lasted.
    RxPrio0PauseDuration = "rx_prio0_pause_duration",
    /// Our pauses of priority 0.
    TxPrio0Pause = "tx_prio0_pause",
    /// The switch's pauses of priority 1.
    RxPrio1Pause = "rx_prio1_pause",
    /// The microseconds that those lasted.
    RxPrio1PauseDuration = "rx_prio1_pause_duration",
    /// Our pauses of priority 1.
    TxPrio1Pause = "tx_prio1_pause",
    /// The switch's pauses of priority 2.
    RxPrio2Pause = "rx_prio2_pause",
    /// The microseconds that those lasted.
    RxPrio2PauseDuration = "rx_prio2_pause_duration",
    /// Our pauses of priority 2.
    TxPrio2Pause = "tx_prio2_pause",
    /// The switch's pauses of priority 3.
    RxPrio3Pause = "rx_prio3_pause",
    /// The microseconds that those lasted.
    RxPrio3PauseDuration = "rx_prio3_pause_duration",
    /// Our pauses of priority 3.
    TxPrio3Pause = "tx_prio3_pause",
    /// The switch's pauses of priority 4.
    RxPrio4Pause = "rx_prio4_pause",
    /// The microseconds that those lasted.
    RxPrio4PauseDuration = "rx_prio4_pause_duration",
    /// Our pauses of priority 4.
    TxPrio4Pause = "tx_prio4_pause",
    /// The switch's pauses of priority 5.
    RxPrio5Pause = "rx_prio5_pause",
    /// The microseconds that those lasted.
    RxPrio5PauseDuration = "rx_prio5_pause_duration",
    /// Our pauses of priority 5.
    TxPrio5Pause = "tx_prio5_pause",
    /// The switch's pauses of priority 6.
    RxPrio6Pause = "rx_prio6_pause",
    /// The microseconds that those lasted.
    RxPrio6PauseDuration = "rx_prio6_pause_duration",
    /// Our pauses of priority 6.
    TxPrio6Pause = "tx_prio6_pause",
    /// The switch's pauses of priority 7.
    RxPrio7Pause = "rx_prio7_pause",
    /// The microseconds that those lasted.
    RxPrio7PauseDuration = "rx_prio7_pause_duration",
    /// Our pauses of priority 7.
    TxPrio7Pause = "tx_prio7_pause",

    /// Times that a request of ours got no ACK in time.
    LocalAckTimeoutErr = "local_ack_timeout_err",
    /// NAKs by which a peer said that it had missed a packet of ours.
    PacketSeqErr = "packet_seq_err",
    /// Times that a later answer showed that the response to a READ or an atomic was lost.
    ImpliedNakSeqErr = "implied_nak_seq_err",
    /// Times that the card sent again early, by its own estimate of the round trip.
    RoceAdpRetrans = "roce_adp_retrans",
    /// Requests of ours that failed because their retries ran out.
    ReqTransportRetriesExceeded = "req_transport_retries_exceeded",
    /// A peer's packets that came after a gap.
    OutOfSequence = "out_of_sequence",
    /// A peer's packets that came a second time.
    DuplicateRequest = "duplicate_request",
    /// RNR NAKs that came: a peer had no receive posted.
    RnrNakRetryErr = "rnr_nak_retry_err",
    /// Requests of ours that failed because their RNR retries ran out.
    ReqRnrRetriesExceeded = "req_rnr_retries_exceeded",
    /// A peer's messages for which we had no receive posted.
    OutOfBuffer = "out_of_buffer",

    /// RoCE packets that a switch had marked as congested (ECN).
    NpEcnMarkedRocePackets = "np_ecn_marked_roce_packets",
    /// Congestion notifications (CNPs) that the card sent for those.
    NpCnpSent = "np_cnp_sent",
    /// Congestion notifications that came, and slowed a pair down.
    RpCnpHandled = "rp_cnp_handled",
    /// Congestion notifications that came, and were not acted on.
    RpCnpIgnored = "rp_cnp_ignored",
}

impl PortCounter {
    /// For one priority, or else the whole link: the pauses that came, their time, and those sent.
    pub(crate) fn of_pauses(priority: Option<u8>) -> [Self; 3] {
        let group = priority.map_or(0, |priority| 1 + usize::from(priority));
        let first = Self::RxGlobalPause as usize + 3 * group;
        core::array::from_fn(|nth| Self::ALL[first + nth])
    }

    const fn bit(self) -> u64 {
        const { assert!(Self::ALL.len() <= u64::BITS as usize) };
        1 << self as u32
    }
}

/// The card's own counts for a port, from [`Nic::port_counters`](crate::Nic::port_counters).
///
/// Cards differ in what they count, so any figure may be absent. Some have 32 bits on the card and
/// wrap, and some go on from before it was opened: [`Self::since`] allows for both.
#[doc(alias("hw_counters", "ethtool"))]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PortCounters {
    values: [u64; PortCounter::ALL.len()],
    /// A bit for each figure that the card has.
    present: u64,
    /// A bit for each that wraps at 2³².
    narrow: u64,
}

impl PortCounters {
    /// One figure, if the card has it.
    pub fn get(&self, counter: PortCounter) -> Option<u64> {
        (self.present & counter.bit() != 0).then_some(self.values[counter as usize])
    }

    /// The figures that the card has, each under its [name](PortCounter::name).
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> {
        (PortCounter::ALL.iter()).filter_map(|&counter| Some((counter.name(), self.get(counter)?)))
    }

    /// How much each figure has grown. The card must have stayed open between the two readings.
    pub fn since(&self, earlier: &Self) -> Self {
        let growth = |&counter: &PortCounter| {
            let (now, then) = (self.get(counter)?, earlier.get(counter)?);
            Some(match self.narrow & counter.bit() {
                0 => (counter, now.saturating_sub(then)),
                _ => (counter, (now as u32).wrapping_sub(then as u32).into()),
            })
        };
        PortCounter::ALL.iter().filter_map(growth).collect()
    }

    pub(crate) fn set(&mut self, counter: PortCounter, value: u64) {
        self.values[counter as usize] = value;
        self.present |= counter.bit();
    }

    pub(crate) fn set_narrow(&mut self, counter: PortCounter, value: u32) {
        self.set(counter, value.into());
        self.narrow |= counter.bit();
    }
}

/// It has no figure.
impl Default for PortCounters {
    fn default() -> Self {
        Self {
            values: [0; _],
            present: 0,
            narrow: 0,
        }
    }
}

impl FromIterator<(PortCounter, u64)> for PortCounters {
    fn from_iter<I: IntoIterator<Item = (PortCounter, u64)>>(figures: I) -> Self {
        let mut counters = Self::default();
        for (counter, value) in figures {
            counters.set(counter, value);
        }
        counters
    }
}

impl fmt::Debug for PortCounters {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::PortCounter::*;
    use super::*;

    #[test]
    fn growth_is_right_across_a_wrap_and_needs_both_readings() {
        let mut then = PortCounters::from_iter([(RxBytesPhy, 5), (NpCnpSent, 1)]);
        let mut now = PortCounters::from_iter([(RxBytesPhy, 6 << 32), (TxBytesPhy, 1)]);
        then.set_narrow(OutOfBuffer, u32::MAX - 1);
        now.set_narrow(OutOfBuffer, 3);
        let grown = [(RxBytesPhy, (6 << 32) - 5), (OutOfBuffer, 5)];
        assert_eq!(now.since(&then), PortCounters::from_iter(grown));
    }
}
