//! Deadlines by the board's clock, and waiting.

use core::time::Duration;

use bluebell::platform::Platform;
use bluebell::yield_now;

/// Returns a test of whether `time` has passed since this call.
pub(crate) fn timer(board: &impl Platform, time: Duration) -> impl Fn() -> bool {
    let end = board.now() + time;
    move || board.now() >= end
}

/// Gives way until `is_time` says so.
pub(crate) async fn until(is_time: impl Fn() -> bool) {
    while !is_time() {
        yield_now().await;
    }
}
