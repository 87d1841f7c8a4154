//! The firmware's self-test, with the settings that steer it and the report that it gives.
//!
//! Nothing here knows the board, so the same code runs on the host against the model.

#![no_std]

pub mod report;
pub mod settings;

mod checks;
mod failure;
mod flavour;
mod layout;
mod loopback;
mod message;
mod run;
mod store;
mod traffic;

pub use failure::Failure;
pub use loopback::Loopback;
pub use run::{Observer, Summary, run};
