//! Converts between the loader's form of a PCI address and the library's.

use bluebell::platform::PciAddress;
use bluebell_handoff::Sbdf;

/// The library's form of the address.
pub fn address_of(function: Sbdf) -> PciAddress {
    let [bus, rest] = function.routing_id.to_be_bytes();
    PciAddress {
        segment: function.segment,
        bus,
        device: rest >> 3,
        function: rest & 7,
    }
}

pub(crate) fn sbdf_of(address: PciAddress) -> Sbdf {
    Sbdf {
        segment: address.segment,
        routing_id: u16::from_be_bytes([address.bus, address.device << 3 | address.function & 7]),
    }
}
