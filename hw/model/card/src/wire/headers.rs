//! Where a frame's headers lie, and what steering can see of them.

use std::ops::Range;

use etherparse::{
    EtherType, Ethernet2Header, IpNumber, LaxNetSlice, LaxSlicedPacket, SingleVlanHeader,
    TcpHeader, UdpHeader,
};

/// Where the first EtherType, or a VLAN tag, starts.
pub(crate) const TAG: usize = 12;

#[derive(Clone)]
pub(crate) struct Ip {
    pub(crate) v6: bool,
    /// With any options or extensions.
    pub(crate) header: Range<usize>,
    pub(crate) payload: Range<usize>,
    pub(crate) protocol: IpNumber,
    pub(crate) fragmented: bool,
}

impl Ip {
    /// The source address, then the destination.
    pub(crate) fn addresses(&self) -> Range<usize> {
        let (offset, len) = if self.v6 { (8, 32) } else { (12, 8) };
        self.header.start + offset..self.header.start + offset + len
    }

    /// Where the checksum lies, if a whole TCP or UDP header follows.
    pub(crate) fn transport_checksum(&self) -> Option<usize> {
        let (offset, least) = match self.protocol {
            IpNumber::TCP => (16, TcpHeader::MIN_LEN),
            IpNumber::UDP => (6, UdpHeader::LEN),
            _ => return None,
        };
        (!self.fragmented && self.payload.len() >= least).then_some(self.payload.start + offset)
    }
}

pub(crate) struct Headers<'a> {
    pub(crate) frame: &'a [u8],
    pub(crate) ether_type: u16,
    pub(crate) ip: Option<Ip>,
}

impl<'a> Headers<'a> {
    pub(crate) fn parse(frame: &'a [u8]) -> Option<Self> {
        let sliced = LaxSlicedPacket::from_ethernet(frame).ok()?;
        let start = Ethernet2Header::LEN + sliced.vlan_ids().len() * SingleVlanHeader::LEN;
        // An empty payload need not point into the frame.
        let ip = sliced
            .ip_payload()
            .filter(|inner| !inner.payload.is_empty())
            .map(|inner| {
                let end = inner.payload.as_ptr().addr() - frame.as_ptr().addr();
                Ip {
                    v6: matches!(sliced.net, Some(LaxNetSlice::Ipv6(_))),
                    header: start..end,
                    payload: end..end + inner.payload.len(),
                    protocol: inner.ip_number,
                    fragmented: inner.fragmented,
                }
            });
        let ether_type = word(frame, start - 2);
        Some(Self {
            frame,
            ether_type,
            ip,
        })
    }

    pub(crate) fn is_multicast(&self) -> bool {
        self.frame[0] & 1 == 1
    }

    /// The priority, drop eligibility and id of an outermost tag of this type.
    pub(crate) fn tag(&self, kind: EtherType) -> Option<u16> {
        let whole = self.frame.len() >= Ethernet2Header::LEN + SingleVlanHeader::LEN;
        (whole && word(self.frame, TAG) == kind.0).then(|| word(self.frame, TAG + 2))
    }

    pub(crate) fn addresses(&self) -> Option<[&'a [u8]; 2]> {
        let both = &self.frame[self.ip.as_ref()?.addresses()];
        Some(both.split_at(both.len() / 2).into())
    }

    pub(crate) fn ports(&self) -> Option<[&'a [u8]; 2]> {
        let ip = self
            .ip
            .as_ref()
            .filter(|ip| ip.transport_checksum().is_some())?;
        Some(self.frame[ip.payload.start..][..4].split_at(2).into())
    }
}

pub(crate) fn word(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}
