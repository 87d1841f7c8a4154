//! Values that both families put in the contexts of pairs, keys and ports.

use crate::platform::BusAddress;
use crate::sizing::footprint::PAGE;
use crate::verbs::backend::KeySpec;
use crate::verbs::types::{Error, Mtu, PairState};

/// There is no second path to fail over to.
pub(crate) const MIGRATED: u32 = 3;
/// Linux's choice: ask for an acknowledgement at least every 256 packets.
pub(crate) const LOG_ACK_REQ_FREQ: u32 = 8;
/// The context's three bits allow no more, and neither does an endpoint's byte.
pub(crate) const MOST_LOG_READ_DEPTH: u32 = 7;

/// Bits of `opt_param_mask`: the optional fields that a transition takes.
pub(crate) mod optional {
    pub(crate) const RRE: u32 = 1 << 1;
    pub(crate) const RAE: u32 = 1 << 2;
    pub(crate) const RWE: u32 = 1 << 3;
    pub(crate) const Q_KEY: u32 = 1 << 5;
}

/// Strides count from 16 bytes.
pub(crate) fn log_stride(bytes: u32) -> u32 {
    (bytes / 16).max(1).ilog2()
}

pub(crate) fn pair_state(code: u32) -> Result<PairState, Error> {
    match code {
        0 => Ok(PairState::Reset),
        1 => Ok(PairState::Init),
        2 => Ok(PairState::ReadyToReceive),
        3 => Ok(PairState::ReadyToSend),
        4 => Ok(PairState::SendError),
        6 => Ok(PairState::Error),
        _ => Err(Error::BadReply(
            "a queue pair state that we never asked for",
        )),
    }
}

/// What a card counts in an MTU besides the IP packet: the Ethernet header, a VLAN tag and the checksum.
pub(crate) const FRAMING: u32 = 14 + 4 + 4;

/// A link's MTU as the card counts it.
pub(crate) fn frame_bytes(link_mtu: u32, most_frame: u32) -> Result<u32, Error> {
    let least = Mtu::Bytes256.bytes() + Mtu::HEADERS;
    Error::check_range(
        "the link MTU",
        link_mtu,
        least,
        most_frame.saturating_sub(FRAMING),
    )?;
    Ok(link_mtu + FRAMING)
}

/// The adjacent pages that a key translates through.
pub(crate) struct PageList {
    pub(crate) first: BusAddress,
    pub(crate) log_page: u32,
    pub(crate) pages: usize,
}

impl PageList {
    const MOST_LOG_PAGE: u32 = 30;

    /// The largest page in which both addresses have the same offset makes the shortest list.
    pub(crate) fn of(spec: &KeySpec) -> Result<Self, Error> {
        let agreeing_bits = (spec.address ^ spec.bus.0).trailing_zeros();
        if agreeing_bits < PAGE.ilog2() {
            return Err(Error::Invalid(
                "the board's mapping changes an address's offset in its page",
            ));
        }
        let spanning_bits = spec.len.next_power_of_two().ilog2();
        let log_page = spanning_bits
            .min(agreeing_bits)
            .clamp(PAGE.ilog2(), Self::MOST_LOG_PAGE);
        let offset = spec.bus.0 % (1 << log_page);
        Ok(Self {
            first: BusAddress(spec.bus.0 - offset),
            log_page,
            pages: (offset + spec.len).div_ceil(1 << log_page) as usize,
        })
    }
}
