//! The kinds of value that the file has. Each reader says what it expected.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use bluebell::net::Subnet;
use bluebell::nvmf;
use bluebell_appliance::{Nqn, Serial};
use bytesize::ByteSize;
use toml::de::DeValue;

use crate::flags;

#[derive(Clone, Copy)]
pub(super) struct Value<'a>(pub(super) &'a DeValue<'a>);

impl<'a> Value<'a> {
    /// As it was written, but with no quotes, and any run of spaces as a plain one.
    pub(super) fn text(self) -> String {
        match self.0 {
            DeValue::String(text) => Vec::from_iter(text.split_whitespace()).join(" "),
            DeValue::Integer(number) => number.to_string(),
            DeValue::Float(number) => number.to_string(),
            DeValue::Boolean(flag) => flag.to_string(),
            DeValue::Datetime(time) => time.to_string(),
            DeValue::Array(_) => "[...]".into(),
            DeValue::Table(_) => "{...}".into(),
        }
    }

    pub(super) fn is_not(self, expected: impl Display) -> String {
        format!("expected {expected}, not `{:.80}`", self.text())
    }

    /// A list's items. Anything else is a list of one.
    pub(super) fn items(self) -> impl Iterator<Item = Self> {
        let list = self.0.as_array();
        let items = list.into_iter().flatten().map(|item| Self(item.get_ref()));
        items.chain(list.is_none().then_some(self))
    }

    pub(super) fn switch(self) -> Result<bool, String> {
        (self.text().to_lowercase().parse()).map_err(|_| self.is_not("true or false"))
    }

    fn whole(self) -> Option<u64> {
        let text = self.text().to_lowercase();
        match (self.0, text.strip_prefix("0x")) {
            (DeValue::Integer(n), _) => u64::from_str_radix(n.as_str(), n.radix()).ok(),
            (_, Some(hex)) => u64::from_str_radix(hex, 16).ok(),
            _ => text.parse().ok(),
        }
    }

    pub(super) fn number<T>(self, range: RangeInclusive<T>) -> Result<T, String>
    where
        T: TryFrom<u64> + PartialOrd + Display,
    {
        let number = self.whole().and_then(|number| number.try_into().ok());
        let (least, most) = (range.start(), range.end());
        (number.filter(|number| range.contains(number)))
            .ok_or_else(|| self.is_not(format_args!("a whole number from {least} to {most}")))
    }

    pub(super) fn size(self, range: RangeInclusive<u64>) -> Result<u64, String> {
        let size = self.whole().or_else(|| flags::size(&self.text()).ok());
        let [least, most] = [range.start(), range.end()].map(|&bytes| match bytes < 1 << 20 {
            true => format!("{bytes} B"),
            false => ByteSize(bytes).to_string(),
        });
        size.filter(|size| range.contains(size)).ok_or_else(|| {
            self.is_not(format_args!(
                "a size from {least} to {most}, written like 4096, \"4 KiB\" or \"1.5G\""
            ))
        })
    }

    /// Hexadecimal, as Linux writes it. A bare 10 could mean either base, so it is refused.
    pub(super) fn identifier(self) -> Result<u64, String> {
        let text = self.text().to_lowercase();
        let digits = text.strip_prefix("0x").unwrap_or(&text).replace(':', "");
        let number = match self.0 {
            DeValue::Integer(n) if n.radix() == 16 => self.whole(),
            DeValue::String(_) => u64::from_str_radix(&digits, 16).ok(),
            _ => None,
        };
        number.ok_or_else(|| {
            self.is_not("up to 16 hexadecimal digits in quotes, such as \"000000fffe000001\"")
        })
    }

    /// Text that another party compares byte for byte, so only the spaces around it are dropped.
    fn exact(self) -> Option<&'a str> {
        self.0.as_str().map(str::trim)
    }

    /// A bare number is refused, since TOML would drop its underscores and read `1e5` as a float.
    pub(super) fn serial(self) -> Result<Serial, String> {
        let is_printable = |text: &&str| text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        let text = self.exact().filter(is_printable);
        let serial = text.and_then(|text| Serial::try_from(text).ok());
        (serial.filter(|serial| !serial.is_empty())).ok_or_else(|| {
            self.is_not("the drive's serial number in quotes, of 1 to 20 ASCII characters")
        })
    }

    pub(super) fn nqn(self) -> Result<Nqn, String> {
        let expected = self.is_not("an NQN");
        let text = self.exact().unwrap_or_default();
        nvmf::check_nqn(text).map_err(|cause| format!("{expected}: {cause}"))?;
        text.try_into().map_err(|_| expected)
    }

    /// An IPv4 address that is written as a mapped IPv6 one counts as itself.
    pub(super) fn address(self) -> Result<IpAddr, String> {
        (bare_address(&self.text()).map(|ip| ip.to_canonical()))
            .ok_or_else(|| self.is_not("an IP address such as \"192.0.2.254\" or \"2001:db8::fe\""))
    }

    /// An address alone stands for itself.
    fn address_and_prefix(self) -> Option<Subnet> {
        let text = self.text();
        let (address, prefix) =
            (text.split_once('/')).map_or((&*text, None), |(a, b)| (a, Some(b)));
        let address = bare_address(address).filter(|ip| *ip == ip.to_canonical())?;
        let subnet = match prefix {
            Some(prefix) => Subnet::new(address, prefix.trim().parse().ok()?),
            None => one_host(address),
        };
        subnet.check().ok().and(Some(subnet))
    }

    pub(super) fn subnet(self) -> Result<Subnet, String> {
        self.address_and_prefix().ok_or_else(|| {
            self.is_not("an IP address or subnet such as \"192.0.2.0/24\" or \"2001:db8::/64\"")
        })
    }

    pub(super) fn own_address(self) -> Result<Subnet, String> {
        let subnet = (self.address_and_prefix()).filter(|_| self.text().contains('/'));
        subnet.ok_or_else(|| {
            self.is_not(
                "\"dhcp\", or an IP address and its prefix length such as \"192.0.2.1/24\" or \
                 \"2001:db8::1/64\"",
            )
        })
    }

    pub(super) fn peer(self, usual_port: u16) -> Result<SocketAddr, String> {
        let alone = self.address().map(|ip| SocketAddr::new(ip, usual_port));
        let peer = alone.or_else(|_| self.text().parse()).ok();
        let peer = peer.map(|peer| SocketAddr::new(peer.ip().to_canonical(), peer.port()));
        peer.filter(|peer| peer.port() != 0).ok_or_else(|| {
            self.is_not(format_args!(
                "an IP address, perhaps with a port, such as \"192.0.2.2:{usual_port}\" or \
                 \"[2001:db8::2]:{usual_port}\""
            ))
        })
    }
}

pub(super) fn one_host(address: IpAddr) -> Subnet {
    Subnet::new(address, if address.is_ipv4() { 32 } else { 128 })
}

/// An IPv6 address is often copied with the brackets that it has before a port.
fn bare_address(text: &str) -> Option<IpAddr> {
    let text = text.trim();
    let inside = text.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    inside.unwrap_or(text).parse().ok()
}
