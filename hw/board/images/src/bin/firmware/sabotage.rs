//! Going wrong for real, on request.

use core::arch::asm;
use core::hint::black_box;

use bluebell::platform::{Bar, Caching, Platform, Registers};
use bluebell_firmware::{Card, core_count, fail, scope, start_watchdog};
use bluebell_selftest::settings::Sabotage;

use crate::cores::spawn;

/// No card lets a driver write here. On mlx5 it holds the firmware's version.
const READ_ONLY: usize = 0;
const HANG_SECONDS: u16 = 2;

pub(crate) fn before_opening(sabotage: Option<Sabotage>, card: &Card) {
    if sabotage == Some(Sabotage::Violation) {
        // SAFETY: the card has no other window yet.
        let page = unsafe { card.registers(Bar(0), 0..4096, Caching::Uncached) };
        let page = page.unwrap_or_else(|error| fail(error));
        // SAFETY: the register is in the window, and starts nothing.
        unsafe { page.write32(READ_ONLY, 0) };
    }
}

/// Each goes wrong in the way that is hardest to report: with the log in hand, or with no stack.
pub(crate) fn on_the_last_core(sabotage: Option<Sabotage>) {
    let go_wrong = || match sabotage {
        Some(Sabotage::Panic) => defmt::println!("{}", InTheLog(panic)),
        Some(Sabotage::Exception) => overflow_the_stack(&[0; _]),
        Some(Sabotage::Hang) => {
            start_watchdog(HANG_SECONDS);
            defmt::println!("{}", InTheLog(hang));
        }
        Some(Sabotage::Violation) | None => {}
    };
    scope(|scope| spawn(scope, core_count() - 1, go_wrong));
}

/// Calls a function while it is being logged.
struct InTheLog(fn() -> !);

impl defmt::Format for InTheLog {
    fn format(&self, _: defmt::Formatter<'_>) {
        self.0()
    }
}

#[expect(unconditional_recursion, reason = "that is the fault")]
fn overflow_the_stack(outer: &[u8; 256]) {
    overflow_the_stack(&black_box(*outer));
    black_box(outer);
}

fn panic() -> ! {
    panic!("the configuration asked for this")
}

fn hang() -> ! {
    loop {
        core::hint::spin_loop();
    }
}

pub(crate) fn once_sized(sabotage: Option<Sabotage>) {
    match sabotage {
        Some(Sabotage::Panic) => panic(),
        // SAFETY: address 0 is not mapped, so this changes nothing and the handler never returns.
        Some(Sabotage::Exception) => unsafe {
            core::cfg_select! {
                target_arch = "x86_64" => { asm!("mov al, [0]", "ud2", options(noreturn)) }
                _ => { asm!("mov x0, 0", "ldr x0, [x0]", "udf 0", options(noreturn)) }
            }
        },
        Some(Sabotage::Hang) => {
            start_watchdog(HANG_SECONDS);
            hang()
        }
        Some(Sabotage::Violation) | None => {}
    }
}
