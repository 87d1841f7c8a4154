//! Waiting for Linux or a function, with a deadline.

use std::thread;
use std::time::{Duration, Instant};

const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(20);

/// Calls `attempt` until it answers, or `limit` has passed.
pub(super) fn wait_for<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            None if start.elapsed() < limit => thread::sleep(BETWEEN_ATTEMPTS),
            answer => return answer,
        }
    }
}
