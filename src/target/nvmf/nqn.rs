//! NVMe qualified names (NQNs), which subsystems and hosts go by.

use core::fmt::{self, Write};
use core::net::SocketAddr;

use crate::target::identity::digest;
use crate::{Error, Gid};

/// The longest that an NQN may be.
pub const MOST_NQN_BYTES: usize = 223;

/// Every discovery controller's subsystem.
pub(super) const DISCOVERY: &str = "nqn.2014-08.org.nvmexpress.discovery";

pub(super) type Nqn = heapless::String<MOST_NQN_BYTES>;

/// Whether `name` will do as the NQN of a subsystem or a host.
pub fn check_nqn(name: &str) -> Result<(), Error> {
    let complaint = match name {
        DISCOVERY => "that NQN is the discovery controller's",
        _ if name.len() > MOST_NQN_BYTES => "an NQN has at most 223 bytes",
        _ if !name.starts_with("nqn.") => {
            "an NQN starts with `nqn.`, as in nqn.2026-01.com.example:box"
        }
        // Linux takes its options as a list with commas.
        _ if name.contains(|it: char| it.is_control() || it.is_whitespace() || it == ',') => {
            "an NQN has no space, comma or control character"
        }
        _ => return Ok(()),
    };
    Err(Error::Invalid(complaint))
}

/// The NQN of a target at `address` that has been given none. It follows from that address alone,
/// so it outlasts a restart and a change of card, and no other target of the network has it.
///
/// The address is the interface's IPv4 one, or its IPv6 one if it has no other. A lease may change,
/// so with DHCP it is the link-local address, which follows from the port's MAC address.
pub fn default_nqn(address: SocketAddr) -> impl fmt::Display {
    let ip = u128::from_be_bytes(Gid::from(address.ip()).0);
    let bits = uuid(u128::from(digest(ip)) << 16 | u128::from(address.port()));
    fmt::from_fn(move |f| {
        let field = |shift: u32, digits: u32| bits >> shift & ((1 << (4 * digits)) - 1);
        write!(
            f,
            "nqn.2014-08.org.nvmexpress:uuid:{:08x}-{:04x}-{:04x}-{:04x}-{:012x}",
            field(96, 8),
            field(80, 4),
            field(64, 4),
            field(48, 4),
            field(0, 12),
        )
    })
}

/// A UUID of version 8, which is the version for a maker's own scheme. Hosts store these, so it must
/// never change.
pub(super) fn uuid(seed: u128) -> u128 {
    let bits = u128::from(digest(seed)) << 64 | u128::from(digest(!seed));
    bits & !(0xf << 76 | 0b11 << 62) | 8 << 76 | 0b10 << 62
}

/// A name that has been checked, or that [`default_nqn`] gave.
pub(super) fn copy_of(name: impl fmt::Display) -> Nqn {
    let mut copy = Nqn::new();
    write!(copy, "{name}").expect("its length has been checked");
    copy
}

/// The name in a field that a host has filled, if it is one that can be logged.
pub(super) fn parse(field: &[u8]) -> Option<Nqn> {
    let name = core::ffi::CStr::from_bytes_until_nul(field).ok()?;
    let name = name.to_str().ok()?;
    let is_text = !name.is_empty() && !name.contains(char::is_control);
    is_text.then(|| name.try_into().ok())?
}

#[cfg(test)]
mod tests {
    use std::string::ToString;

    use super::*;

    #[test]
    fn the_default_name_follows_from_the_address_and_never_changes() {
        let name = |address: &str| default_nqn(address.parse().unwrap()).to_string();
        assert_eq!(
            name("192.0.2.1:4420"),
            "nqn.2014-08.org.nvmexpress:uuid:f748df2f-d53e-89a7-a4d8-ef956176de96"
        );
        assert_eq!(check_nqn(&name("[2001:db8::1]:4420")), Ok(()));
        assert_ne!(name("192.0.2.1:4420"), name("192.0.2.2:4420"));
        assert_ne!(name("192.0.2.1:4420"), name("192.0.2.1:4421"));
    }

    #[test]
    fn a_name_that_no_host_could_give_is_refused() {
        let longest = std::format!("nqn.{}", "x".repeat(219));
        assert_eq!(check_nqn(&longest), Ok(()));
        for bad in [
            "",
            "box",
            "nqn.a b",
            "nqn.a,b",
            "nqn.a\n",
            DISCOVERY,
            &(longest + "x"),
        ] {
            assert!(check_nqn(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_hosts_name_ends_at_its_nul_and_is_text() {
        assert_eq!(parse(b"nqn.a\0rest").as_deref(), Some("nqn.a"));
        let long = [&[b'x'; 224][..], &[0]].concat();
        for bad in [&b"\0"[..], b"nqn.a", b"nqn.\xff\0", b"nqn.\x1b[2J\0", &long] {
            assert_eq!(parse(bad), None);
        }
    }
}
