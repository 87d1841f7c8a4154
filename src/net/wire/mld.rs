//! Multicast listener queries and reports, by RFC 3810 and, for version 1, RFC 2710.

use core::net::{IpAddr, Ipv6Addr};
use core::time::Duration;

use super::ip::{self, Header};
use super::{FrameWriter, Host, field, word};

pub(super) const QUERY: u8 = 130;
const REPORT_V1: u8 = 131;
const REPORT: u8 = 143;
const V1_BYTES: usize = 24;
const LEAST_QUERY_BYTES: usize = 28;
const HOP_LIMIT: u8 = 1;
const ALL_MLD_ROUTERS: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 0x16);

/// A listener to every source excludes none.
const MODE_IS_EXCLUDE: u8 = 2;
const CHANGE_TO_EXCLUDE: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::net) struct Query {
    /// Unspecified if it asks about all groups.
    pub(in crate::net) group: Ipv6Addr,
    pub(in crate::net) answer_within: Duration,
    pub(in crate::net) is_v1: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::net) enum Report {
    Joining,
    Listening,
    /// Says either, to a querier that knows only version 1.
    V1,
}

pub(super) fn parse_query(header: &Header, message: &[u8]) -> Option<Query> {
    let is_v1 = message.len() == V1_BYTES;
    let is_sound = matches!(header.source, IpAddr::V6(source) if source.is_unicast_link_local())
        && header.hop_limit == HOP_LIMIT
        && header.has_router_alert
        && (is_v1 || message.len() >= LEAST_QUERY_BYTES);
    is_sound.then_some(Query {
        group: field(message, 8)?.into(),
        // From 32768 version 2 means a longer time by it, and an early answer does no harm.
        answer_within: Duration::from_millis(word(message, 4)?.into()),
        is_v1,
    })
}

impl FrameWriter {
    pub(in crate::net) fn report(
        &self,
        frame: &mut [u8],
        link_local: Ipv6Addr,
        group: Ipv6Addr,
        report: Report,
    ) -> usize {
        let one_record = |kind| [REPORT, 0, 0, 0, 0, 0, 0, 1, kind, 0, 0, 0];
        let (to, head): (_, &[u8]) = match report {
            Report::Joining => (ALL_MLD_ROUTERS, &one_record(CHANGE_TO_EXCLUDE)),
            Report::Listening => (ALL_MLD_ROUTERS, &one_record(MODE_IS_EXCLUDE)),
            Report::V1 => (group, &[REPORT_V1, 0, 0, 0, 0, 0, 0, 0]),
        };
        let header = Header {
            hop_limit: HOP_LIMIT,
            has_router_alert: true,
            ..self.header(link_local.into(), to.into(), ip::ICMP_V6)
        };
        let parts = [head, &group.octets()];
        self.packet(frame, Host::group(to).mac, &header, &parts)
    }
}
