//! The check, its report and its profile, on the model.

mod endings;
mod files;
mod privacy;
mod profiles;
mod replays;
mod rig;
