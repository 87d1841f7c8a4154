//! The I/O cores: how many there are, and what each one does.

mod count;
mod io_core;
mod totals;

pub(crate) use self::count::start_cores;
pub use self::count::{CoreLimit, MOST_CORES, most_cores};
pub(crate) use self::io_core::{Group, Groups, IoCore};
