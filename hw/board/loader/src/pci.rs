//! Has UEFI enumerate PCI, and looks for the card while a refusal can still be printed.

use bluebell_handoff::{CardIds, Handoff, LOADER_NOTE, Pci, Sbdf};
use core::cell::RefCell;
use uefi::boot::{self, ScopedProtocol, SearchType};
use uefi::println;
use uefi::proto::pci::PciIoAddress;
use uefi::proto::pci::root_bridge::PciRootBridgeIo;

use crate::error::Error;
use crate::protocol;

/// Eight sockets have fewer.
const MOST_ROOT_BRIDGES: usize = 128;

/// Configuration space through UEFI, which need not have mapped ACPI's windows.
struct RootBridges<'a> {
    machine: &'a Handoff,
    bridges: RefCell<[Option<ScopedProtocol<PciRootBridgeIo>>; MOST_ROOT_BRIDGES]>,
}

impl Pci for RootBridges<'_> {
    fn machine(&self) -> &Handoff {
        self.machine
    }

    /// A root bridge refuses another's bus, or finds nothing there.
    fn word(&self, function: Sbdf, offset: u8) -> u32 {
        let [bus, rest] = function.routing_id.to_be_bytes();
        let address = PciIoAddress::new(bus, rest >> 3, rest & 7).with_register(offset);
        (self.bridges.borrow_mut().iter_mut())
            .map_while(Option::as_mut)
            .filter(|bridge| bridge.segment_nr() == function.segment.into())
            .filter_map(|bridge| bridge.pci().read_one(address).ok())
            .find(|&word| word != u32::MAX)
            .unwrap_or(u32::MAX)
    }
}

/// Makes every PCI function ready for the firmware to claim.
///
/// If the firmware takes one of the cards in `ids`, this refuses a machine that has none to drive,
/// and returns the card's device id. A UEFI that does not show its PCI leaves that to the firmware.
pub(crate) fn prepare(
    machine: &Handoff,
    ids: Option<&CardIds>,
    wanted: Option<Sbdf>,
) -> Result<Option<u16>, Error> {
    let search = SearchType::from_proto::<PciRootBridgeIo>();
    let Ok(handles) = boot::locate_handle_buffer(search) else {
        return Ok(None);
    };
    let open = |index| protocol::share(*handles.get(index)?).ok();
    let pci = RootBridges {
        machine,
        bridges: RefCell::new(core::array::from_fn(open)),
    };
    if ids.is_some_and(|ids| pci.choose(ids, wanted).is_err()) {
        println!("{LOADER_NOTE}no card is ready: asking UEFI to enumerate PCI");
    }
    // A UEFI that boots from elsewhere may not have numbered the buses or placed the registers.
    // The firmware may claim a function under any root bridge, so each is connected.
    for &handle in handles.iter() {
        // It fails where there was nothing left to do.
        let _ = boot::connect_controller(handle, &[], None, false);
    }
    let Some(ids) = ids else { return Ok(None) };
    match pci.choose(ids, wanted) {
        Ok(card) => Ok(Some(pci.device_id(card))),
        Err(refusal) => {
            for card in pci.cards(ids) {
                println!(
                    "{LOADER_NOTE}found card {:04x} at {card}",
                    pci.device_id(card)
                );
            }
            Err(Error::Card(refusal))
        }
    }
}
