//! Where a function is on the PCI bus.

use core::fmt;

/// The address of a PCI function. It displays as `lspci -D` shows it, such as `0000:03:00.1`.
#[doc(alias = "bdf")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    /// The segment group, which Linux calls the domain.
    pub segment: u16,
    /// The bus.
    pub bus: u8,
    /// The device on that bus, from 0 to 31.
    pub device: u8,
    /// The function of that device, from 0 to 7.
    pub function: u8,
}

impl fmt::Display for PciAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            segment,
            bus,
            device,
            function,
        } = self;
        write!(out, "{segment:04x}:{bus:02x}:{device:02x}.{function}")
    }
}

impl defmt::Format for PciAddress {
    fn format(&self, out: defmt::Formatter<'_>) {
        defmt::Display2Format(self).format(out);
    }
}
