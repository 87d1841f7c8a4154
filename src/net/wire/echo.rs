//! The echo of ICMP and of ICMPv6.

use core::net::IpAddr;
use core::ops::Range;

use super::ip::{self, Header};
use super::{FrameWriter, Host};
use crate::Mac;

pub(super) const REQUEST: u8 = 8;
const REPLY: u8 = 0;
pub(super) const REQUEST_V6: u8 = 128;
const REPLY_V6: u8 = 129;

/// A request.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::net) struct Echo {
    pub(in crate::net) sender: Host,
    pub(in crate::net) target: IpAddr,
    traffic_class: u8,
    /// Where the ICMP message lies in the frame.
    message: Range<usize>,
}

impl Echo {
    pub(super) fn new(mac: Mac, header: Header, message: Range<usize>) -> Self {
        let ip = header.source;
        Self {
            sender: Host { mac, ip },
            target: header.target,
            traffic_class: header.traffic_class,
            message,
        }
    }

    /// The length of the reply's IP packet.
    pub(in crate::net) fn reply_bytes(&self) -> usize {
        ip::header_bytes(self.target) + self.message.len()
    }
}

impl FrameWriter {
    /// Turns a request into its reply, in place. `frame` has room for a VLAN tag more.
    pub(in crate::net) fn echo_reply(&self, frame: &mut [u8], own: IpAddr, echo: Echo) -> usize {
        let (protocol, kind) = match own {
            IpAddr::V4(_) => (ip::ICMP, REPLY),
            IpAddr::V6(_) => (ip::ICMP_V6, REPLY_V6),
        };
        let header = Header {
            traffic_class: echo.traffic_class,
            ..self.header(own, echo.sender.ip, protocol)
        };
        let start = self.message_start(&header);
        let end = start + echo.message.len();
        frame.copy_within(echo.message, start);
        frame[start] = kind;
        self.seal(&mut frame[..end], echo.sender.mac, &header)
    }
}
