//! defmt's logger, on the serial console and into a ring. One core at a time writes a whole frame.

use bluebell::LogBacklog;
use bluebell_handoff::LogRing;
use defmt::Encoder;

use crate::clock::uptime;
use crate::cores::{self, Lock};
use crate::{console, finish};

defmt::timestamp!("{=u64:us}", uptime().as_micros() as u64);

/// About a thousand lines, and several times what a boot logs.
const RING_BYTES: usize = 32 << 10;

static CONSOLE: Lock = Lock::new();
/// It belongs to whoever holds [`CONSOLE`], until the firmware ends.
static mut RING: LogRing<RING_BYTES> = LogRing::new();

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
    // SAFETY: the console is this core's, unless the firmware is ending.
    unsafe { with_ring(|ring| ring.write(bytes)) };
}

/// Does nothing once the firmware is ending: the console may then have been seized from a core that
/// was using the ring, and nothing will be sent again.
///
/// # Safety
///
/// This core has acquired [`CONSOLE`], and `action` does not log.
unsafe fn with_ring<T: Default>(action: impl FnOnce(&mut LogRing<RING_BYTES>) -> T) -> T {
    let ring = &raw mut RING;
    match finish::is_ending() {
        true => T::default(),
        // SAFETY: the caller's promise.
        false => action(unsafe { &mut *ring }),
    }
}

/// The newest 32 KiB that any core has logged since boot, less what has been sent. Give it to
/// `bluebell::net::send_log`.
#[derive(Clone, Copy, Debug)]
pub struct Backlog;

impl LogBacklog for Backlog {
    fn peek(&self, datagram: &mut [u8]) -> usize {
        // SAFETY: the lock is held.
        CONSOLE.with(|| unsafe { with_ring(|ring| ring.peek(datagram)) })
    }

    fn consume(&self) {
        // SAFETY: the lock is held.
        let lost = CONSOLE.with(|| unsafe { with_ring(LogRing::consume) });
        if lost > 0 {
            defmt::println!("{=u32} earlier lines of the log were dropped unsent", lost);
        }
    }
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
