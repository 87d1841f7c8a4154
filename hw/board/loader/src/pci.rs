//! Looks for the card while a refusal can still be printed.

use bluebell_handoff::{CardIds, Handoff, LOADER_NOTE, Pci, PciAddress, Refusal};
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
    fn word(&self, function: PciAddress, offset: u8) -> u32 {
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

/// Refuses a machine on which the firmware would find no card to drive, and returns the card's
/// device id. A UEFI that does not show its PCI leaves all of that to the firmware.
pub(crate) fn check_card(
    machine: &Handoff,
    ids: &CardIds,
    wanted: Option<PciAddress>,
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
    let mut choice = pci.choose(ids, wanted);
    if choice.is_err_and(|refusal| refusal != Refusal::NotCoherent) {
        // A UEFI that boots from elsewhere may not have numbered the buses or placed the registers.
        println!("{LOADER_NOTE}asking UEFI to enumerate PCI");
        for &handle in handles.iter() {
            // It fails where there was nothing left to do.
            let _ = boot::connect_controller(handle, &[], None, false);
        }
        choice = pci.choose(ids, wanted);
    }
    match choice {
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
