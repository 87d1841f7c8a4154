//! GIDs and MAC addresses, and how a local address marks its traffic.

use core::fmt;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Error;

/// A 128-bit RoCE address: an IPv6 address, or an IPv4 one mapped into it.
#[doc(alias = "ibv_gid")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, defmt::Format)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// The IP address that it stands for.
    pub const fn ip(self) -> IpAddr {
        Ipv6Addr::from_octets(self.0).to_canonical()
    }
}

impl From<Ipv6Addr> for Gid {
    fn from(address: Ipv6Addr) -> Self {
        Self(address.octets())
    }
}

impl From<Ipv4Addr> for Gid {
    fn from(address: Ipv4Addr) -> Self {
        address.to_ipv6_mapped().into()
    }
}

impl From<IpAddr> for Gid {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => address.into(),
            IpAddr::V6(address) => address.into(),
        }
    }
}

/// An Ethernet address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    pub(crate) const BROADCAST: Self = Self([0xff; 6]);

    /// Where the frames of an IPv6 multicast group go (RFC 2464).
    pub(crate) fn of_group(group: Ipv6Addr) -> Self {
        let [.., a, b, c, d] = group.octets();
        Self([0x33, 0x33, a, b, c, d])
    }

    /// The link-local IPv6 address that is made from it, in modified EUI-64 form (RFC 4291).
    pub(crate) fn link_local(self) -> Ipv6Addr {
        let [a, b, c, d, e, f] = self.0;
        let interface = u64::from_be_bytes([a ^ 2, b, c, 0xff, 0xfe, d, e, f]);
        Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(interface))
    }

    /// Whether it names several hosts, and so cannot be a sender's.
    pub(crate) fn is_group(self) -> bool {
        self.0[0] & 1 == 1
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

impl defmt::Format for Mac {
    fn format(&self, out: defmt::Formatter<'_>) {
        defmt::Display2Format(self).format(out);
    }
}

/// How RDMA packets are carried. Both ends of a connection must use the same.
#[doc(alias = "ibv_gid_type")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub enum RoceVersion {
    /// Directly in Ethernet frames, which no router forwards. Only the mlx4 back end drives it.
    V1,
    /// In UDP. ConnectX-3 Pro and every later card has it.
    V2,
}

/// A local address, and how its traffic is marked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[must_use]
pub struct Address {
    pub(crate) gid: Gid,
    pub(crate) port: u8,
    pub(crate) vlan: Option<u16>,
    pub(crate) priority: u8,
    pub(crate) traffic_class: u8,
    pub(crate) hop_limit: u8,
    /// Present in every address that a card has been given.
    pub(crate) version: Option<RoceVersion>,
}

impl Address {
    /// This address on port 1, untagged, with traffic class 0, a hop limit of 64, and the newest
    /// version of RoCE that the card has.
    pub fn new(gid: impl Into<Gid>) -> Self {
        Self::of(gid.into())
    }

    pub(crate) const fn of(gid: Gid) -> Self {
        Self {
            gid,
            port: 1,
            vlan: None,
            priority: 0,
            traffic_class: 0,
            hop_limit: 64,
            version: None,
        }
    }

    /// Sets the port, counting from 1.
    pub const fn port(self, port: u8) -> Self {
        Self { port, ..self }
    }

    /// Tags frames with a VLAN id, from 0 to 4094.
    pub const fn vlan(self, id: u16) -> Self {
        Self {
            vlan: Some(id),
            ..self
        }
    }

    /// Sets the Ethernet priority, from 0 to 7. It travels in the VLAN tag.
    pub const fn priority(self, priority: u8) -> Self {
        Self { priority, ..self }
    }

    /// Sets the IP traffic class: the DSCP times four. The card may set the two ECN bits itself.
    pub const fn traffic_class(self, traffic_class: u8) -> Self {
        Self {
            traffic_class,
            ..self
        }
    }

    /// Sets the IP hop limit.
    pub const fn hop_limit(self, hop_limit: u8) -> Self {
        Self { hop_limit, ..self }
    }

    /// Insists on one version of RoCE.
    pub const fn version(self, version: RoceVersion) -> Self {
        Self {
            version: Some(version),
            ..self
        }
    }

    /// The priority and the id, as an Ethernet frame has them.
    #[inline(always)]
    pub(crate) fn vlan_tag(&self) -> Option<u16> {
        self.vlan.map(|id| u16::from(self.priority) << 13 | id)
    }

    pub(crate) fn is_v1(&self) -> bool {
        self.version == Some(RoceVersion::V1)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.gid.ip().is_unspecified() || self.gid.ip().is_multicast() {
            return Err(Error::Invalid(
                "a local address cannot be unspecified or multicast",
            ));
        }
        Error::check_range("the VLAN id", self.vlan.unwrap_or(0), 0, 4094)?;
        Error::check_range("the priority", self.priority, 0, 7)?;
        Error::check_range("the hop limit", self.hop_limit, 1, u8::MAX)
    }
}
