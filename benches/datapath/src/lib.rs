//! What posting, polling and a whole storage request cost. `cargo xtask bench` runs this on the host
//! and as a firmware.
//!
//! A lap fills a queue, lets a null card complete its requests, and reaps them. Either the posting
//! or the reaping is measured, and every lap checks its descriptors and what it reaped.

#![no_std]

mod bench;
mod cases;
mod null_card;
mod null_mlx4;
mod null_mlx5;
mod storage;
mod supply;
mod teardown;
mod workloads;

pub use cases::Case;
pub use storage::{StorageCase, Traffic, Worker, with_two_groups};

/// Counts or times what it is given to run.
pub trait Meter {
    /// Runs one measured phase.
    fn measure(&mut self, phase: &mut dyn FnMut());
}
