//! defmt's logger, on the serial console. One core at a time writes a whole frame.

use defmt::Encoder;

use crate::clock::uptime;
use crate::cores::{self, Lock};
use crate::{console, finish};

defmt::timestamp!("{=u64:us}", uptime().as_micros() as u64);

static CONSOLE: Lock = Lock::new();

#[defmt::global_logger]
struct Logger;

// SAFETY: `acquire` never returns while a frame is open on this core, and each has its own encoder.
unsafe impl defmt::Logger for Logger {
    fn acquire() {
        assert!(
            !CONSOLE.is_mine(),
            "a value logged while it was being logged"
        );
        CONSOLE.acquire();
        // SAFETY: no frame was open, so the encoder is not in use.
        unsafe { (*encoder()).start_frame(send) };
    }

    unsafe fn write(bytes: &[u8]) {
        // SAFETY: defmt calls this between `acquire` and `release`.
        unsafe { (*encoder()).write(bytes, send) };
    }

    unsafe fn flush() {}

    unsafe fn release() {
        // SAFETY: defmt calls this once after `acquire`.
        unsafe { (*encoder()).end_frame(send) };
        CONSOLE.release();
    }
}

fn encoder() -> *mut Encoder {
    cores::current().encoder.get()
}

fn send(bytes: &[u8]) {
    // Only a core that ends the firmware takes the console from its owner.
    if !CONSOLE.is_mine() {
        finish::halt_if_ended();
    }
    console::write(bytes);
}

/// Lets another core end its frame, and drops any that a panic, an exception or a hang cut short.
/// The log is then free for this core, and no other logs again.
///
/// # Safety
///
/// This core is ending the firmware, and any code of its own that was logging never resumes.
pub(crate) unsafe fn take_over() {
    CONSOLE.seize();
    // SAFETY: the caller's. A new encoder starts with a frame separator.
    unsafe { encoder().write(Encoder::new()) };
    CONSOLE.release();
}
