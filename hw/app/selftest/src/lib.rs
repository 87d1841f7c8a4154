//! The self-test: it connects two queue pairs of one card to each other, and checks every
//! completion and every byte that passes between them.
//!
//! [`run`] makes every check, on a pair that [`settings`] describe, and gives a [`report`]. The
//! test firmware does that. [`run_brief`] makes a selection of the same checks on a card that is
//! already open, as the appliance does before it serves.
//!
//! Nothing here knows the board, so the same code runs on the host against the model.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(test)]
extern crate std;

pub mod report;
pub mod settings;

mod brief;
mod checks;
mod failure;
mod full;
mod layout;
mod loopback;
mod message;
mod observer;
mod pair_type;
mod pairs;
mod test_memory;
mod traffic;

pub use brief::{Brief, Checked, run_brief};
pub use failure::Failure;
pub use full::{Summary, run, run_on_port};
pub use loopback::Loopback;
pub use observer::Observer;
