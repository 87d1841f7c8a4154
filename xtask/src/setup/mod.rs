//! Fetches what a command needs and the machine lacks, on first use.

pub(crate) mod apt;
mod cache;
pub(crate) mod debian;
pub(crate) mod emulator;
pub(crate) mod guest;
pub(crate) mod targets;
