//! RoCE v2's congestion signals: a switch's mark, and the notification (CNP) that answers it.

use etherparse::Ipv4Header;

use super::frame::open;
use super::{Frame, Route, Version};

/// The BTH up to the queue pair's number: the opcode, the default partition, and the BECN bit.
const START: [u8; 5] = [0x81, 0, 0xff, 0xff, 0x40];
/// A sequence number of zero, and 16 reserved bytes.
const END: [u8; 20] = [0; 20];
const CONGESTION_EXPERIENCED: u8 = 0b11;

impl Frame<'_> {
    pub(crate) fn is_marked(&self) -> bool {
        let ecn = match self.ip_header.len() {
            Ipv4Header::MIN_LEN => self.ip_header[1],
            _ => self.ip_header[1] >> 4,
        };
        self.route.version == Version::V2 && ecn & 0b11 == CONGESTION_EXPERIENCED
    }
}

/// Tells a queue pair that its packets met congestion.
pub(crate) struct Notification {
    pub(crate) route: Route,
    pub(crate) qpn: u32,
}

impl Notification {
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let (route, _, bth) = open(bytes)?;
        let qpn = u32::from_be_bytes([0, bth[5], bth[6], bth[7]]);
        (bth[0] == START[0]).then_some(Self { route, qpn })
    }

    pub(crate) fn frame(&self) -> Vec<u8> {
        let transport = [&START[..], &self.qpn.to_be_bytes()[1..], &END].concat();
        self.route.frame_around(0, |frame| frame.extend(transport))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a ConnectX-4 Lx sent, from Scapy's `test/contrib/roce.uts`, behind an Ethernet header.
    #[test]
    fn a_real_cards_notification_is_read_and_ours_has_the_same_transport_bytes() {
        let below = "45c2003c718c4000401191610a0011010a001201000012b700280000";
        let transport = format!("8100ffff40000118{}", "00".repeat(20));
        let text = format!("{}0800{below}{transport}82fd002a", "02".repeat(12));
        let real = hex::decode(text).unwrap();
        let notification = Notification::parse(&real).unwrap();
        assert_eq!(notification.qpn, 0x118);
        assert_eq!(notification.frame()[42..70], real[42..70]);
    }
}
