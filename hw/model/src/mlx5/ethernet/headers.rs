//! Where a frame's headers lie, and what steering can see of them.

use std::ops::Range;

use etherparse::{
    EtherType, Ethernet2Header, IpNumber, LaxNetSlice, LaxSlicedPacket, SingleVlanHeader,
    TcpHeader, UdpHeader,
};

use super::layout::outer_headers;

/// A frame's `outer_headers`.
pub(super) type Key = [u8; 64];

/// Where the first EtherType, or a VLAN tag, starts.
pub(super) const TAG: usize = 12;

#[derive(Clone)]
pub(super) struct Ip {
    pub(super) v6: bool,
    /// With any options or extensions.
    pub(super) header: Range<usize>,
    pub(super) payload: Range<usize>,
    pub(super) protocol: IpNumber,
    fragmented: bool,
}

impl Ip {
    /// The source address, then the destination.
    pub(super) fn addresses(&self) -> Range<usize> {
        let (offset, len) = if self.v6 { (8, 32) } else { (12, 8) };
        self.header.start + offset..self.header.start + offset + len
    }

    /// Where the checksum lies, if a whole TCP or UDP header follows.
    pub(super) fn transport_checksum(&self) -> Option<usize> {
        let (offset, least) = match self.protocol {
            IpNumber::TCP => (16, TcpHeader::MIN_LEN),
            IpNumber::UDP => (6, UdpHeader::LEN),
            _ => return None,
        };
        (!self.fragmented && self.payload.len() >= least).then_some(self.payload.start + offset)
    }
}

pub(super) struct Headers<'a> {
    pub(super) frame: &'a [u8],
    ether_type: u16,
    pub(super) ip: Option<Ip>,
}

impl<'a> Headers<'a> {
    pub(super) fn parse(frame: &'a [u8]) -> Option<Self> {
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

    pub(super) fn is_multicast(&self) -> bool {
        self.frame[0] & 1 == 1
    }

    /// The priority, drop eligibility and id of an outermost tag of this type.
    pub(super) fn tag(&self, kind: EtherType) -> Option<u16> {
        let whole = self.frame.len() >= Ethernet2Header::LEN + SingleVlanHeader::LEN;
        (whole && word(self.frame, TAG) == kind.0).then(|| word(self.frame, TAG + 2))
    }

    pub(super) fn addresses(&self) -> Option<[&'a [u8]; 2]> {
        let both = &self.frame[self.ip.as_ref()?.addresses()];
        Some(both.split_at(both.len() / 2).into())
    }

    pub(super) fn ports(&self) -> Option<[&'a [u8]; 2]> {
        let ip = self
            .ip
            .as_ref()
            .filter(|ip| ip.transport_checksum().is_some())?;
        Some(self.frame[ip.payload.start..][..4].split_at(2).into())
    }

    pub(super) fn key(&self) -> Key {
        use outer_headers::*;
        let mut key: Key = [0; _];
        key[DMAC.span()].copy_from_slice(&self.frame[..6]);
        key[SMAC.span()].copy_from_slice(&self.frame[6..TAG]);
        ETHERTYPE.set(&mut key, self.ether_type);
        for (kind, present) in [
            (EtherType::VLAN_TAGGED_FRAME, CVLAN_TAG),
            (EtherType::PROVIDER_BRIDGING, SVLAN_TAG),
        ] {
            if let Some(tag) = self.tag(kind) {
                present.set(&mut key, true);
                FIRST_PRIO.set(&mut key, tag >> 13);
                FIRST_CFI.set(&mut key, tag >> 12);
                FIRST_VID.set(&mut key, tag);
            }
        }
        let Some(ip) = &self.ip else { return key };
        IP_VERSION.set(&mut key, if ip.v6 { 6u8 } else { 4 });
        IP_PROTOCOL.set(&mut key, ip.protocol.0);
        FRAG.set(&mut key, ip.fragmented);
        let ports = match ip.protocol {
            IpNumber::TCP => [TCP_SPORT, TCP_DPORT],
            _ => [UDP_SPORT, UDP_DPORT],
        };
        for (fields, values) in [([SRC_IP, DST_IP], self.addresses()), (ports, self.ports())] {
            for (field, value) in fields.into_iter().zip(values.into_iter().flatten()) {
                let end = field.span().end;
                key[end - value.len()..end].copy_from_slice(value);
            }
        }
        key
    }
}

pub(super) fn word(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}
