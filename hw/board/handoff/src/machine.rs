//! The parts of a machine that differ from one to the next.

use core::fmt;
use core::str::FromStr;

/// PCI configuration space for some buses of one segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct PciWindow {
    /// Where bus 0 is, or would be. Zero marks an unused entry.
    pub base: u64,
    /// The segment.
    pub segment: u16,
    /// The first bus that it has.
    pub first_bus: u8,
    /// The last.
    pub last_bus: u8,
}

/// A serial port, and its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Console {
    /// None is known.
    None,
    /// A 16550 in the I/O port space, written `io:ADDRESS`.
    Port(u64),
    /// A 16550 with registers of one byte, written `mmio:ADDRESS`.
    Bytes(u64),
    /// A 16550 with registers of four bytes, written `mmio32:ADDRESS`.
    Words(u64),
    /// Arm's PL011, written `pl011:ADDRESS`.
    Pl011(u64),
}

/// How the machine is restarted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Reboot {
    /// ACPI does not say.
    Unknown,
    /// By writing this value to an I/O port.
    Port(u16, u8),
    /// By PSCI, with `smc`.
    SecureMonitor,
    /// By PSCI, with `hvc`.
    Hypervisor,
}

/// A unit that may translate DMA, and the address of its registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Iommu {
    /// An unused entry.
    None,
    /// Intel's VT-d.
    Intel(u64),
    /// AMD-Vi.
    Amd(u64),
    /// Arm's SMMU, version 1 or 2.
    SmmuV2(u64),
    /// Arm's SMMU, version 3.
    SmmuV3(u64),
}

/// A PCI function's segment, bus, device and function, written as `lspci -D` does: `0000:03:00.1`.
/// The segment may be left out.
///
/// A firmware gets the library's `PciAddress` in its place. The loader cannot use that type, since
/// a UEFI program that links the library must also define defmt's logger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sbdf {
    /// The segment.
    pub segment: u16,
    /// The bus, the device and the function, in 8, 5 and 3 bits.
    pub routing_id: u16,
}

impl Sbdf {
    /// The bus.
    pub fn bus(self) -> u8 {
        (self.routing_id >> 8) as u8
    }
}

impl fmt::Display for Sbdf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (segment, [bus, rest]) = (self.segment, self.routing_id.to_be_bytes());
        write!(f, "{segment:04x}:{bus:02x}:{:02x}.{}", rest >> 3, rest & 7)
    }
}

impl FromStr for Sbdf {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let number = |text, most| {
                u16::from_str_radix(text, 16)
                    .ok()
                    .filter(|&number| number <= most)
            };
            let (rest, function) = text.trim().split_once('.')?;
            let (rest, device) = rest.rsplit_once(':')?;
            let (segment, bus) = rest.split_once(':').unwrap_or(("0", rest));
            let routing_id =
                number(bus, 0xff)? << 8 | number(device, 0x1f)? << 3 | number(function, 7)?;
            Some(Self {
                segment: number(segment, u16::MAX)?,
                routing_id,
            })
        };
        parse().ok_or("a PCI address is written as `lspci -D` shows it, such as 0000:03:00.0")
    }
}

impl Console {
    /// Each kind's name. Its place in the list, from 1, stands for it in a configuration block.
    #[expect(
        clippy::type_complexity,
        reason = "a name, and the variant that it names"
    )]
    pub(crate) const KINDS: [(&str, fn(u64) -> Self); 4] = [
        ("io", Self::Port),
        ("mmio", Self::Bytes),
        ("mmio32", Self::Words),
        ("pl011", Self::Pl011),
    ];

    /// The number that stands for its kind, and its address.
    pub(crate) fn parts(self) -> (usize, u64) {
        match self {
            Self::None => (0, 0),
            Self::Port(address) => (1, address),
            Self::Bytes(address) => (2, address),
            Self::Words(address) => (3, address),
            Self::Pl011(address) => (4, address),
        }
    }
}

impl fmt::Display for Console {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, address) = self.parts();
        match Self::KINDS.get(kind.wrapping_sub(1)) {
            Some((name, _)) => write!(f, "{name}:{address:#x}"),
            None => f.write_str("none"),
        }
    }
}

impl FromStr for Console {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (name, digits) = text.trim().split_once(':')?;
            let (_, kind) = Self::KINDS
                .into_iter()
                .find(|(kind, _)| kind.eq_ignore_ascii_case(name))?;
            let digits = digits.strip_prefix("0x").or(digits.strip_prefix("0X"))?;
            match kind(
                u64::from_str_radix(digits, 16)
                    .ok()
                    .filter(|&address| address != 0)?,
            ) {
                Self::Port(0xfff9..) => None,
                Self::Words(address) | Self::Pl011(address) if !address.is_multiple_of(4) => None,
                console => Some(console),
            }
        };
        parse().ok_or(
            "a console is io, mmio, mmio32 or pl011 and its aligned address, such as io:0x2f8",
        )
    }
}
