//! Running futures without an executor: one at a time, side by side, or against a clock.
//!
//! A future here that waits asks to be woken at once, since there is no interrupt to wake it. So they
//! all work under an executor too. Each holds the futures that it is given once, and adds a few words.

mod join;
mod pinned;
mod run;
mod select;
mod time;

pub use join::{join, join_array};
pub use run::{block_on, poll_once, yield_now};
pub use select::{Either, race, select};
pub use time::{Clock, Elapsed, sleep, timeout};

pub(crate) use pinned::poll_with;
pub(crate) use time::until;

#[cfg(test)]
mod tests;
