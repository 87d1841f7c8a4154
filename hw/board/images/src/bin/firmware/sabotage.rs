//! Going wrong for real, on request.

use core::arch::asm;

use bluebell::platform::{Bar, Caching, Platform, Registers};
use bluebell_firmware::{Card, fail, start_watchdog};
use bluebell_selftest::settings::Sabotage;

/// No card lets a driver write here. On mlx5 it holds the firmware's version.
const READ_ONLY: usize = 0;

pub(crate) fn before_opening(sabotage: Option<Sabotage>, card: &Card) {
    if sabotage == Some(Sabotage::Violation) {
        // SAFETY: the card has no other window yet.
        let page = unsafe { card.registers(Bar(0), 0..4096, Caching::Uncached) };
        let page = page.unwrap_or_else(|error| fail(error));
        // SAFETY: the register is in the window, and starts nothing.
        unsafe { page.write32(READ_ONLY, 0) };
    }
}

pub(crate) fn once_sized(sabotage: Option<Sabotage>) {
    match sabotage {
        Some(Sabotage::Panic) => panic!("the configuration asked for this"),
        // SAFETY: address 0 is not mapped, so this changes nothing and the handler never returns.
        Some(Sabotage::Exception) => unsafe {
            core::cfg_select! {
                target_arch = "x86_64" => { asm!("mov al, [0]", "ud2", options(noreturn)) }
                _ => { asm!("mov x0, 0", "ldr x0, [x0]", "udf 0", options(noreturn)) }
            }
        },
        Some(Sabotage::Hang) => {
            start_watchdog(2);
            loop {
                core::hint::spin_loop();
            }
        }
        Some(Sabotage::Violation) | None => {}
    }
}
