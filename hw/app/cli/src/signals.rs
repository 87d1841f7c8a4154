//! Being asked to stop.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// Returns a test of whether SIGTERM or SIGINT has come. A second signal ends the process at once,
/// and Linux then resets the card.
pub(crate) fn stop_requests() -> io::Result<impl Fn() -> bool> {
    let has_come = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, has_come.clone())?;
        flag::register(signal, has_come.clone())?;
    }
    Ok(move || has_come.load(Ordering::Relaxed))
}
