//! The UEFI program that starts a firmware.
//!
//! The firmware's ELF file travels in a section of this program's own file, so one `.efi` is all
//! that a disk, a boot server or a Secure Boot signature has to cover.

#![no_std]
#![no_main]

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod cores;
mod entropy;
mod error;
mod load;
mod machine;
mod payload;
mod pci;
mod protocol;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use core::convert::Infallible;
use core::panic::PanicInfo;
use core::time::Duration;

use bluebell_handoff::{Console, Entropy, HANDOFF_BYTES, Handoff, LOADER_FAILED, LOADER_NOTE};
use uefi::{Status, boot, println};

#[cfg(target_arch = "aarch64")]
use crate::aarch64 as arch;
use crate::error::Error;
#[cfg(target_arch = "x86_64")]
use crate::x86_64 as arch;

/// How long a failure stays on the screen before the boot manager moves on.
const TIME_TO_READ: Duration = Duration::from_secs(10);

/// The host compares this with the firmware's.
#[used]
#[unsafe(link_section = ".handoff")]
static OFFERED: [u8; 8] = HANDOFF_BYTES;

#[uefi::entry]
fn main() -> Status {
    let Err(error) = start_firmware();
    println!("{LOADER_FAILED}{error}");
    boot::stall(TIME_TO_READ);
    Status::LOAD_ERROR
}

fn start_firmware() -> Result<Infallible, Error> {
    let file = payload::firmware_file()?;
    let firmware = load::load(file)?;
    let mut handoff = Handoff::new(arch::ticks_per_second(), firmware.bytes);
    handoff.processors = arch::this_processor();
    machine::describe(&mut handoff)?;
    let device_id = pci::prepare(&handoff, firmware.card_ids, firmware.settings.card)?;
    if let Some(bytes_each) = firmware.bytes_a_core {
        cores::reserve(&mut handoff.processors, bytes_each);
    }
    handoff.find_console(device_id);
    (handoff.seed, handoff.seed_source) = entropy::Sources::new(handoff.reboot, file).seed();
    let has_console = firmware.settings.console.unwrap_or(handoff.console) != Console::None;
    if !has_console && !arch::HAS_USUAL_CONSOLE {
        println!("{LOADER_NOTE}ACPI names no serial port, so set board.console to get a log");
    }
    let entry = firmware.entry;
    println!("{LOADER_NOTE}starting the firmware at {entry:p}");
    // SAFETY: no protocol is open and nothing from UEFI is used again. `entry` lies in an image
    // that was loaded and relocated for this machine, and it never returns.
    unsafe {
        let _memory_map = boot::exit_boot_services(None);
        arch::enter(entry, &handoff)
    }
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    println!("{LOADER_FAILED}{} at {:?}", info.message(), info.location());
    loop {
        core::hint::spin_loop();
    }
}
