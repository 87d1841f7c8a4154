//! What ACPI's DSDT and SSDTs say of PCI's host bridges, and of a BlueField.

use core::iter;

use crate::aml::{self, Term};
use crate::resources::{self, Resource};
use crate::{Console, Handoff, Sbdf};

/// Real tables nest a third as deep, and UEFI's stack is small.
const MOST_DEPTH: u32 = 24;

/// Whether DMA is coherent with the caches, by `_CCA`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
enum Coherence {
    Unknown,
    Coherent,
    NotCoherent,
}

/// Bus addresses that the processor reaches `offset` higher. An unused entry has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
struct Aperture {
    first: u64,
    last: u64,
    offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
struct HostBridge {
    segment: u16,
    first_bus: u8,
    last_bus: u8,
    coherence: Coherence,
    apertures: [Aperture; 4],
}

impl HostBridge {
    /// It says nothing of any card.
    const UNUSED: Self = Self {
        segment: 0,
        first_bus: 0,
        last_bus: 0,
        coherence: Coherence::Unknown,
        apertures: [Aperture {
            first: 0,
            last: 0,
            offset: 0,
        }; _],
    };

    /// None, if only running the code would tell which segment it has.
    fn of(device: &[u8], coherence: Coherence) -> Option<Self> {
        let segment = match aml::object(device, b"_SEG") {
            Some(_) => aml::integer(device, b"_SEG")? as u16,
            None => 0,
        };
        let mut bridge = Self {
            segment,
            first_bus: aml::integer(device, b"_BBN").unwrap_or(0) as u8,
            last_bus: u8::MAX,
            coherence,
            ..Self::UNUSED
        };
        let mut places = bridge.apertures.iter_mut();
        for resource in resources::of(device) {
            match resource {
                Resource::Buses { first, last } => {
                    (bridge.first_bus, bridge.last_bus) = (first as u8, last as u8);
                }
                Resource::Memory { offset: 0, .. } => {}
                Resource::Memory {
                    first,
                    last,
                    offset,
                } => {
                    if let Some(place) = places.next() {
                        *place = Aperture {
                            first,
                            last,
                            offset,
                        };
                    }
                }
            }
        }
        Some(bridge)
    }

    fn is_used(&self) -> bool {
        self.coherence != Coherence::Unknown || self.apertures[0].offset != 0
    }
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Devices {
    bridges: [HostBridge; 32],
    first_pl011: Console,
    is_bluefield: bool,
}

impl Devices {
    pub(crate) const NONE: Self = Self {
        bridges: [HostBridge::UNUSED; _],
        first_pl011: Console::None,
        is_bluefield: false,
    };

    pub(crate) fn read(&mut self, table: &[u8]) {
        self.is_bluefield |= table.get(10..16) == Some(b"MLNXT.");
        self.walk(table.get(36..).unwrap_or_default(), Coherence::Unknown, 0);
    }

    fn walk(&mut self, scope: &[u8], inherited: Coherence, depth: u32) {
        for term in aml::terms(scope).take_while(|_| depth < MOST_DEPTH) {
            match term {
                Term::Scope(body) => self.walk(body, inherited, depth + 1),
                Term::Device(body) if aml::integer(body, b"_STA") != Some(0) => {
                    // The outermost `_CCA` holds.
                    let coherence = match (inherited, aml::integer(body, b"_CCA")) {
                        (Coherence::Unknown, Some(0)) => Coherence::NotCoherent,
                        (Coherence::Unknown, Some(_)) => Coherence::Coherent,
                        _ => inherited,
                    };
                    self.add(body, coherence);
                    self.walk(body, coherence, depth + 1);
                }
                _ => {}
            }
        }
    }

    fn add(&mut self, device: &[u8], coherence: Coherence) {
        // PNP0A03 and PNP0A08, packed as EISA's ids are.
        const PCI: u64 = 0x030a_d041;
        const PCI_EXPRESS: u64 = 0x080a_d041;
        let mut is_bridge = false;
        for id in ids(device) {
            match id {
                Term::Integer(PCI | PCI_EXPRESS) | Term::Text(b"PNP0A03" | b"PNP0A08") => {
                    is_bridge = true;
                }
                Term::Text(b"ARMH0011") if self.first_pl011 == Console::None => {
                    self.first_pl011 = pl011(device).unwrap_or(Console::None);
                }
                Term::Text(id) => self.is_bluefield |= id.starts_with(b"MLNXBF"),
                _ => {}
            }
        }
        if is_bridge
            && let Some(bridge) = HostBridge::of(device, coherence)
            && let Some(place) = self.bridges.iter_mut().find(|place| !place.is_used())
        {
            *place = bridge;
        }
    }

    /// A bridge that lists no buses has all from its first on, but for another's.
    fn bridge_of(&self, function: Sbdf) -> Option<&HostBridge> {
        (self.bridges.iter())
            .filter(|bridge| bridge.is_used() && bridge.segment == function.segment)
            .filter(|bridge| (bridge.first_bus..=bridge.last_bus).contains(&function.bus()))
            .max_by_key(|bridge| bridge.first_bus)
    }
}

fn ids(device: &[u8]) -> impl Iterator<Item = Term<'_>> {
    let ids = [b"_HID", b"_CID"].map(|name| aml::constant(device, name));
    ids.into_iter().flatten().flat_map(|id| {
        let list = if let Term::Package(list) = id {
            list
        } else {
            &[]
        };
        iter::once(id).chain(aml::terms(list))
    })
}

fn pl011(device: &[u8]) -> Option<Console> {
    resources::of(device).find_map(|resource| match resource {
        Resource::Memory { first, .. } if first != 0 && first.is_multiple_of(4) => {
            Some(Console::Pl011(first))
        }
        _ => None,
    })
}

impl Handoff {
    /// Whether DMA from `function` is coherent with the caches. Its host bridge's `_CCA` decides,
    /// as it does for Linux, and IORT only where that cannot be read.
    pub fn is_coherent_at(&self, function: Sbdf) -> bool {
        let bridge = self.devices.bridge_of(function);
        match bridge.map_or(Coherence::Unknown, |bridge| bridge.coherence) {
            Coherence::Unknown => self.is_coherent,
            coherence => coherence == Coherence::Coherent,
        }
    }

    /// Where the processor reaches what `function` has at `bus_address`.
    pub fn cpu_address(&self, function: Sbdf, bus_address: u64) -> u64 {
        let bridge = self.devices.bridge_of(function);
        let aperture = (bridge.iter().flat_map(|bridge| &bridge.apertures))
            .find(|aperture| (aperture.first..=aperture.last).contains(&bus_address));
        bus_address.wrapping_add(aperture.map_or(0, |aperture| aperture.offset))
    }

    /// Gives a BlueField that has no SPCR its usual console: the first PL011 that it lists, or
    /// else the one that goes with its card's PCI `device_id`.
    ///
    /// Another machine's unnamed port may be switched off, or lead to anything.
    pub fn find_console(&mut self, device_id: Option<u16>) {
        if self.console == Console::None && self.devices.is_bluefield {
            self.console = match (self.devices.first_pl011, device_id) {
                (Console::None, Some(0xa2d2 | 0xa2d6)) => Console::Pl011(0x100_0000),
                (Console::None, Some(0xa2dc)) => Console::Pl011(0x1301_0000),
                (listed, _) => listed,
            };
        }
    }
}
