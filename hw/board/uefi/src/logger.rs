//! defmt's logger, on the serial console.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicBool, Ordering};

use defmt::Encoder;

use crate::clock::uptime;
use crate::console;

defmt::timestamp!("{=u64:us}", uptime().as_micros() as u64);

struct Shared {
    in_frame: AtomicBool,
    encoder: UnsafeCell<Encoder>,
}

// SAFETY: only whoever set `in_frame` touches the encoder.
unsafe impl Sync for Shared {}

static SHARED: Shared = Shared {
    in_frame: AtomicBool::new(false),
    encoder: UnsafeCell::new(Encoder::new()),
};

#[defmt::global_logger]
struct Logger;

// SAFETY: `acquire` never returns while a frame is open.
unsafe impl defmt::Logger for Logger {
    fn acquire() {
        // One processor runs, with interrupts off: nobody else could be about to release it.
        let nested = SHARED.in_frame.swap(true, Ordering::Acquire);
        assert!(!nested, "a value logged while it was being logged");
        // SAFETY: we have just set `in_frame`.
        unsafe { (*SHARED.encoder.get()).start_frame(console::write) };
    }

    unsafe fn write(bytes: &[u8]) {
        // SAFETY: defmt calls this between `acquire` and `release`.
        unsafe { (*SHARED.encoder.get()).write(bytes, console::write) };
    }

    unsafe fn flush() {}

    unsafe fn release() {
        // SAFETY: defmt calls this once after `acquire`.
        unsafe { (*SHARED.encoder.get()).end_frame(console::write) };
        SHARED.in_frame.store(false, Ordering::Release);
    }
}

/// Drops any frame that a panic or an exception cut short, so that its cause can be logged.
///
/// # Safety
///
/// The code that was logging never resumes.
pub(crate) unsafe fn abandon_frame() {
    // SAFETY: the caller's. A new encoder starts with a frame separator.
    unsafe { SHARED.encoder.get().write(Encoder::new()) };
    SHARED.in_frame.store(false, Ordering::Release);
}
