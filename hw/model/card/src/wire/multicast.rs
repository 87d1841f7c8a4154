//! The addresses of RoCE multicast.

use std::net::Ipv6Addr;

use super::{Frame, Service};

const MULTICAST_QPN: u32 = 0xff_ffff;

/// An IPv4 group has an IPv4-mapped GID.
pub(crate) fn is_multicast(gid: Ipv6Addr) -> bool {
    gid.to_canonical().is_multicast()
}

impl Frame<'_> {
    /// The multicast group that it is for.
    pub(crate) fn group(&self) -> Option<Ipv6Addr> {
        let is_for_all =
            (self.packet.service, self.packet.dest_qpn) == (Service::Ud, MULTICAST_QPN);
        Some(self.route.dest_gid).filter(|&gid| is_for_all && is_multicast(gid))
    }
}
