//! Makes two of UEFI's boot services behave as some real ones do.

use core::mem;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use uefi::boot::{
    self, MemoryAttribute, MemoryType, OpenProtocolAttributes, OpenProtocolParams, PAGE_SIZE,
    ScopedProtocol,
};
use uefi::proto::Protocol;
use uefi::proto::pci::PciIoAddress;
use uefi::proto::pci::root_bridge::PciRootBridgeIo;
use uefi::proto::security::MemoryProtection;
use uefi::{Status, table};
use uefi_raw::protocol::device_path::DevicePathProtocol;
use uefi_raw::table::boot::{AllocateType, BootServices};
use uefi_raw::{Boolean, Handle};

type Connect =
    unsafe extern "efiapi" fn(Handle, *const Handle, *const DevicePathProtocol, Boolean) -> Status;
type Allocate = unsafe extern "efiapi" fn(AllocateType, MemoryType, usize, *mut u64) -> Status;

// UEFI's own services, once ours have taken their place.
static mut CONNECT: Option<Connect> = None;
static mut ALLOCATE: Option<Allocate> = None;

/// What each bridge on bus 0 had in its register of bus numbers, until that is put back.
static BUS_NUMBERS: [AtomicU32; 32] = [const { AtomicU32::new(0) }; _];

fn services() -> *mut BootServices {
    let system = table::system_table_raw().expect("UEFI is running");
    // SAFETY: UEFI keeps its table in place.
    unsafe { system.as_ref().boot_services }
}

fn first<P: Protocol>() -> uefi::Result<ScopedProtocol<P>> {
    let parameters = OpenProtocolParams {
        handle: boot::get_handle_for_protocol::<P>()?,
        agent: boot::image_handle(),
        controller: None,
    };
    // SAFETY: nothing removes the protocols that this is asked for.
    unsafe { boot::open_protocol(parameters, OpenProtocolAttributes::GetProtocol) }
}

fn register(device: u8, offset: u8) -> PciIoAddress {
    PciIoAddress::new(0, device, 0).with_register(offset)
}

const CLASS_REGISTER: u8 = 0x08;
const BUS_REGISTER: u8 = 0x18;

/// QEMU's UEFI always enumerates, and only once. So its bus numbers are taken away, which hides
/// every card, and come back when the root bridge is next connected.
pub(crate) fn put_off_enumeration() -> uefi::Result {
    const BRIDGE: u32 = 0x0604;
    let mut root = first::<PciRootBridgeIo>()?;
    let pci = root.pci();
    for (device, saved) in (0..).zip(&BUS_NUMBERS) {
        if pci.read_one::<u32>(register(device, CLASS_REGISTER))? >> 16 == BRIDGE {
            saved.store(pci.read_one(register(device, BUS_REGISTER))?, Relaxed);
            pci.write_one(register(device, BUS_REGISTER), 0u32)?;
        }
    }
    // SAFETY: one processor runs, and the new service calls the old.
    unsafe { CONNECT = Some(mem::replace(&mut (*services()).connect_controller, connect)) };
    Ok(())
}

unsafe extern "efiapi" fn connect(
    controller: Handle,
    drivers: *const Handle,
    path: *const DevicePathProtocol,
    is_recursive: Boolean,
) -> Status {
    if boot::get_handle_for_protocol::<PciRootBridgeIo>()
        .is_ok_and(|root| root.as_ptr() == controller)
    {
        let mut root = first::<PciRootBridgeIo>().expect("it was there before");
        for (device, saved) in (0..).zip(&BUS_NUMBERS) {
            if let numbers @ 1.. = saved.swap(0, Relaxed) {
                let written = root
                    .pci()
                    .write_one(register(device, BUS_REGISTER), numbers);
                written.expect("it was written before");
            }
        }
    }
    // SAFETY: the caller's arguments.
    unsafe { CONNECT.expect("it was saved")(controller, drivers, path, is_recursive) }
}

pub(crate) fn forbid_execution() {
    first::<MemoryProtection>().expect("--nx needs a UEFI that has the memory attribute protocol");
    // SAFETY: one processor runs, and the new service calls the old.
    unsafe { ALLOCATE = Some(mem::replace(&mut (*services()).allocate_pages, allocate)) };
}

unsafe extern "efiapi" fn allocate(
    how: AllocateType,
    kind: MemoryType,
    pages: usize,
    address: *mut u64,
) -> Status {
    // SAFETY: the caller's arguments.
    let status = unsafe { ALLOCATE.expect("it was saved")(how, kind, pages, address) };
    if status.is_success() && kind == MemoryType::LOADER_CODE {
        // SAFETY: the service has just written it.
        let start = unsafe { *address };
        let range = start..start + (pages * PAGE_SIZE) as u64;
        let protection = first::<MemoryProtection>().expect("it was there before");
        let set = protection.set_memory_attributes(range, MemoryAttribute::EXECUTE_PROTECT);
        set.expect("UEFI can protect its own pages");
    }
    status
}
