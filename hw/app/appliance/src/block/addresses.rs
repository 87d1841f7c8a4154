//! IP addresses as words. Each takes 128 bits, so an IPv4 address is mapped, and a number follows.

use core::net::{IpAddr, Ipv6Addr, SocketAddr};

use bluebell::net::Subnet;

use super::words::{Reader, Writer};
use crate::Static;

impl Writer<'_> {
    fn address(&mut self, ip: impl Into<IpAddr>, number: u16) {
        let bits = match ip.into() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().to_bits(),
            IpAddr::V6(ip) => ip.to_bits(),
        };
        self.words(&[(bits >> 64) as u64, bits as u64, number.into()]);
    }

    pub(super) fn subnet(&mut self, subnet: &Subnet) {
        self.address(subnet.address(), subnet.prefix().into());
    }

    pub(super) fn peer(&mut self, peer: &SocketAddr) {
        self.address(peer.ip(), peer.port());
    }

    pub(super) fn own_address<A: Copy + Into<IpAddr>>(&mut self, own: &Static<A>) {
        self.subnet(&own.subnet());
        self.list(own.gateway.as_slice(), |out, &ip| out.address(ip, 0));
    }
}

impl Reader<'_> {
    fn address(&mut self) -> Option<(Ipv6Addr, u16)> {
        let bits = u128::from(self.next()?) << 64 | u128::from(self.next()?);
        Some((bits.into(), self.next()? as u16))
    }

    pub(super) fn subnet(&mut self) -> Option<Subnet> {
        let (ip, prefix) = self.address()?;
        let subnet = Subnet::new(ip.to_canonical(), prefix as u8);
        subnet.check().ok().and(Some(subnet))
    }

    pub(super) fn peer(&mut self) -> Option<SocketAddr> {
        let (ip, port) = self.address()?;
        Some((ip.to_canonical(), port).into())
    }

    pub(super) fn own_address<A>(
        &mut self,
        of_family: fn(Ipv6Addr) -> Option<A>,
    ) -> Option<Static<A>> {
        let (ip, prefix) = self.address()?;
        Some(Static {
            address: of_family(ip)?,
            prefix: prefix as u8,
            gateway: self.optional(|words| of_family(words.address()?.0))?,
        })
    }
}
