//! What is particular to x86_64 machines.

pub(crate) mod config_space;
pub(crate) mod console;
pub(crate) mod cpu;
mod exceptions;
pub(crate) mod paging;
mod port;
mod start;
