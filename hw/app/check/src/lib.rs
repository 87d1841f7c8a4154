//! Checks a card, records what it says, and writes its profile, on any board.
//!
//! [`check`] brings a card up and runs the full self-test, while a [`Recorder`] makes a [`Report`]
//! of every command and reply. [`Report::replay`] runs the driver against that report on a machine
//! with no card, and [`Report::profile`] gives the card's profile. [`survey`] makes just enough of
//! a report for that.
//!
//! The recorder wraps the board, so the library has no part in it.

// A file that needs `unsafe` says so at its top, with the invariant that it keeps.
#![deny(unsafe_code)]

pub mod replay;
pub mod report;

mod check;
mod interface;
mod profile;
mod record;

pub use check::{Progress, check};
pub use profile::{SurveyError, survey};
pub use record::{Recorded, RecordedWindow, Recorder};
pub use report::{Options, Report};
