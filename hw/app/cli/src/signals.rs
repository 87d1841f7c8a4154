//! Being asked to stop.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// Returns a test of whether SIGTERM or SIGINT has come. A SIGINT after that ends the process at
/// once, and Linux then resets the card. Another SIGTERM does not, since `timeout` sends two.
pub(crate) fn stop_requests() -> io::Result<impl Fn() -> bool> {
    let has_come = Arc::new(AtomicBool::new(false));
    flag::register_conditional_default(SIGINT, has_come.clone())?;
    for signal in [SIGINT, SIGTERM] {
        flag::register(signal, has_come.clone())?;
    }
    Ok(move || has_come.load(Ordering::Relaxed))
}
