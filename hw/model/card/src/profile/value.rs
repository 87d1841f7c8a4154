//! A figure's value, and how it is read from text.

use std::fmt;

use super::figure::{Domain, Figure};

/// A firmware version, such as 16.23.1020.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FirmwareVersion {
    /// The first number.
    pub major: u16,
    /// The second number.
    pub minor: u16,
    /// The third number.
    pub subminor: u16,
}

impl fmt::Display for FirmwareVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.subminor)
    }
}

/// A PCI vendor and device id, such as 15b3:1017.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PciId {
    /// The vendor id.
    pub vendor: u16,
    /// The device id.
    pub device: u16,
}

impl fmt::Display for PciId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:04x}", self.vendor, self.device)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Value {
    Number(u32),
    Version(FirmwareVersion),
    PciId(PciId),
}

impl Value {
    /// Reads `text` as a value of `figure`, or says what was expected.
    pub(super) fn parse(figure: Figure, text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (value, expected) = match figure.domain() {
            Domain::Bits(bits) => {
                let max = u32::MAX >> (32 - bits);
                let value = number(text).filter(|&n| n <= max).map(Self::Number);
                let range = format!("a whole number from 0 to {max}");
                (value, format!("{range} (the card's field has {bits} bits)"))
            }
            Domain::PowerOfTwo => (
                power_of_two(text).map(Self::Number),
                POWER_OF_TWO.to_owned(),
            ),
            Domain::Version => (
                version(text).map(Self::Version),
                "three numbers up to 65535, such as \"16.23.1020\"".to_owned(),
            ),
            Domain::PciId => (
                pci_id(text).map(Self::PciId),
                "vendor and device in hexadecimal, such as \"15b3:1017\"".to_owned(),
            ),
        };
        value.ok_or_else(|| format!("{figure} cannot be `{text}`: expected {expected}"))
    }
}

pub(super) const POWER_OF_TWO: &str = "a power of two below 2^32 (the card reports its logarithm)";

pub(super) fn power_of_two(text: &str) -> Option<u32> {
    number(text.trim()).filter(|n| n.is_power_of_two())
}

pub(super) fn number(text: &str) -> Option<u32> {
    match text.to_ascii_lowercase().as_str() {
        "true" => Some(1),
        "false" => Some(0),
        text => match text.strip_prefix("0x") {
            Some(hex) => u32::from_str_radix(hex, 16).ok(),
            None => text.parse().ok(),
        },
    }
}

fn version(text: &str) -> Option<FirmwareVersion> {
    let mut parts = text.splitn(3, '.').map(|part| part.parse().ok());
    Some(FirmwareVersion {
        major: parts.next()??,
        minor: parts.next()??,
        subminor: parts.next()??,
    })
}

fn pci_id(text: &str) -> Option<PciId> {
    let (vendor, device) = text.split_once(':')?;
    Some(PciId {
        vendor: u16::from_str_radix(vendor, 16).ok()?,
        device: u16::from_str_radix(device, 16).ok()?,
    })
}
