//! An IP address and a prefix length.

use core::fmt;
use core::net::{IpAddr, Ipv4Addr};

use crate::Error;

/// The addresses that share their first bits with one address. It displays as `192.0.2.0/24`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subnet {
    address: IpAddr,
    prefix: u8,
}

/// An address's bits, from the top down, and how many it has.
fn bits(address: IpAddr) -> (u128, u8) {
    match address {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96, 32),
        IpAddr::V6(address) => (address.to_bits(), 128),
    }
}

impl Subnet {
    /// Every IPv4 address: 0.0.0.0/0.
    pub const ANY: Self = Self::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

    /// The addresses whose first `prefix` bits are those of `address`.
    pub const fn new(address: IpAddr, prefix: u8) -> Self {
        Self { address, prefix }
    }

    /// The address that it was made with.
    pub const fn address(&self) -> IpAddr {
        self.address
    }

    /// How many leading bits its addresses share.
    pub const fn prefix(&self) -> u8 {
        self.prefix
    }

    /// Refuses a prefix that is longer than the address.
    pub fn check(&self) -> Result<(), Error> {
        Error::check_range("a subnet's prefix", self.prefix, 0, bits(self.address).1)
    }

    /// How many addresses it has, as far as a `u32` can say.
    pub fn size(&self) -> u32 {
        let host_bits = bits(self.address).1.saturating_sub(self.prefix);
        2u32.saturating_pow(host_bits.into())
    }

    /// Whether `address` is one of them. An IPv4-mapped IPv6 address counts as its IPv4 address.
    pub fn contains(&self, address: IpAddr) -> bool {
        let ((ours, width), (theirs, their_width)) =
            (bits(self.address), bits(address.to_canonical()));
        width == their_width && (ours ^ theirs).leading_zeros() >= self.prefix.into()
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.prefix)
    }
}

impl defmt::Format for Subnet {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "{}/{=u8}", self.address, self.prefix);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_the_addresses_of_its_prefix_and_family() {
        for (network, prefix, address, is_inside) in [
            ("192.0.2.0", 24, "192.0.2.255", true),
            ("192.0.2.0", 24, "192.0.3.0", false),
            ("192.0.2.9", 25, "192.0.2.127", true),
            ("192.0.2.9", 25, "192.0.2.128", false),
            ("192.0.2.2", 32, "192.0.2.2", true),
            ("192.0.2.2", 32, "192.0.2.3", false),
            ("192.0.2.2", 32, "::ffff:192.0.2.2", true),
            ("0.0.0.0", 0, "203.0.113.1", true),
            ("0.0.0.0", 0, "2001:db8::1", false),
            ("::", 0, "192.0.2.2", false),
            ("2001:db8::", 32, "2001:db8::1", true),
            ("2001:db8::", 128, "2001:db8::1", false),
        ] {
            let subnet = Subnet::new(network.parse().unwrap(), prefix);
            let found = subnet.contains(address.parse().unwrap());
            assert_eq!(found, is_inside, "{address} in {network}/{prefix}");
        }
    }
}
