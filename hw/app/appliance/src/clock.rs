//! Deadlines, by the board's clock.

use core::time::Duration;

use bluebell::platform::Platform;

/// Returns a test of whether `time` has passed since this call.
pub(crate) fn timer(board: &impl Platform, time: Duration) -> impl Fn() -> bool {
    let end = board.now() + time;
    move || board.now() >= end
}
