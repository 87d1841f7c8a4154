//! Fetches what a command needs and the machine lacks, on first use.

mod cache;
pub(crate) mod debian;
pub(crate) mod emulator;
pub(crate) mod guest;
pub(crate) mod targets;
