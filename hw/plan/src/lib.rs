//! What can be worked out with no card: the [`size`] of a request, and the memory that an
//! appliance's [`config`] needs. `cargo xtask` and the `bluebell` command both do that with this code.

pub mod answer;
#[cfg(feature = "library")]
pub mod config;
pub mod flags;
pub mod lab;
#[cfg(feature = "library")]
pub mod size;

mod verdict;

pub use verdict::{BadFlags, Verdict, exit_code};
