//! How the self-test tells its caller what it is doing.

use core::fmt::Display;

use bluebell::Grant;

use crate::loopback::Loopback;

/// Is told how the self-test is getting on. Each method does nothing unless it is implemented.
#[expect(unused_variables, reason = "the names document the arguments")]
pub trait Observer {
    /// More of the full self-test's report, as a JSON object.
    fn report(&mut self, json: &dyn Display) {}

    /// The full self-test has created the requested pair.
    fn sized(&mut self, grant: &Grant) {}

    /// The link is still down after `seconds`, and is awaited for at most `limit` seconds.
    fn waiting_for_link(&mut self, seconds: u32, limit: u32) {}

    /// The full self-test has connected its pairs, and is about to send on them.
    fn connected(&mut self, loopback: Loopback) {}

    /// A long check has got through `done` of its `count` messages. This comes about once a second.
    fn progress(&mut self, check: &'static str, done: u32, count: u32) {}

    /// A check has passed, and verified so many operations.
    fn passed(&mut self, check: &'static str, operations: u32) {}
}
