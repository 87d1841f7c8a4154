//! What a flow table can match in a frame.

use etherparse::{EtherType, IpNumber};

use super::layout::outer_headers;
use crate::wire::headers::{Headers, TAG};

/// A frame's `outer_headers`.
pub(super) type Key = [u8; 64];

impl Headers<'_> {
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
