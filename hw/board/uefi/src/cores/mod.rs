//! The machine's cores. They are numbered from 0, which is the one that runs `main`.

mod scope;

pub use scope::{CoreError, Scope, scope};

/// Starts other cores until `most` run, this one included, or the machine has no more. It returns
/// how many run. Only the first call starts any.
pub fn start_cores(most: usize) -> usize {
    let _ = most;
    core_count()
}

/// How many cores run, which is 1 until [`start_cores`] is called.
pub fn core_count() -> usize {
    1
}

/// The number of the core that calls this.
pub fn this_core() -> usize {
    0
}
