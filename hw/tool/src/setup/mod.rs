//! Fetches what a command needs and the machine lacks, on first use.

pub mod apt;
pub(crate) mod cache;
pub mod debian;
pub mod emulator;
pub mod guest;
pub mod targets;
