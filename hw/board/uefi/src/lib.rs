//! Board support for firmware that Bluebell's UEFI loader starts.
//!
//! It sets the processor up, logs through defmt on the serial console, reports panics and
//! exceptions, and hands over PCI functions for a driver to own. `Card::take` gives the configured
//! ConnectX. `pci_functions` lists every function, and `PciFunction::claim` gives any one of them.
//! `start_cores` starts the other cores, and `scope` runs functions on them. `Backlog` is the recent
//! log, for a firmware that sends it to a host.
//!
//! A firmware names its main function with `entry!`, and gives the linker the words in
//! `DEP_BLUEBELL_FIRMWARE_LINK_ARGS`, which cargo shows its build script.

#![no_std]
#![cfg(target_os = "none")]

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod card;
mod clock;
mod console;
mod cores;
mod ecam;
mod entropy;
mod finish;
mod function;
mod image;
mod iommu;
mod logger;
mod machine;
mod nmi;
mod paging;
mod stack;
mod watchdog;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use core::mem::MaybeUninit;

pub use bluebell::platform::PciAddress;
pub use bluebell_pci::{BoardError, FunctionInfo};
pub use card::Card;
pub use clock::{ticks, ticks_per_second, uptime};
pub use cores::{CoreError, Scope, core_count, scope, start_cores, this_core};
pub use finish::{fail, pass};
pub use function::{PciFunction, pci_functions};
pub use image::take_memory;
pub use logger::Backlog;
pub use stack::stack_use;
pub use watchdog::{feed_watchdog, start_watchdog};

#[cfg(target_arch = "aarch64")]
use crate::aarch64 as arch;
#[cfg(target_arch = "x86_64")]
use crate::x86_64 as arch;

/// Names the firmware's main function, a `fn() -> !`.
#[macro_export]
macro_rules! entry {
    ($main:path) => {
        #[unsafe(no_mangle)]
        fn bluebell_main() -> ! {
            $main()
        }
    };
}

/// Where each architecture's entry point leads, on our own stack.
///
/// # Safety
///
/// It is called once, with interrupts off and UEFI's page tables, under which `handoff` is valid.
unsafe extern "C" fn start(handoff: *const bluebell_handoff::Handoff) -> ! {
    unsafe extern "Rust" {
        safe fn bluebell_main() -> !;
    }
    /// More than has been used of the stack by the time that it is painted.
    const STACK_IN_USE: usize = 16 << 10;
    static mut EXCEPTIONS: MaybeUninit<arch::Exceptions> = MaybeUninit::uninit();
    // SAFETY: the caller's promise. Nothing outside the image is used after `machine::init`.
    unsafe {
        arch::init((&raw mut EXCEPTIONS).cast());
        machine::init(handoff);
        stack::paint(image::stack().start..image::stack().end - STACK_IN_USE);
        paging::init();
    }
    clock::init(machine::get().ticks_per_second);
    console::init();
    if machine::get().size < size_of::<bluebell_handoff::Handoff>() as u64 {
        fail("the loader is older than this firmware's board support");
    }
    defmt::info!(
        "firmware loaded at {=u64:#x}, {=str}",
        image::load_address() as u64,
        arch::cpu::mode()
    );
    ecam::init();
    bluebell_main()
}
