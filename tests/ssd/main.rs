//! The SSD driver, on the software SSD.

mod bring_up;
mod data;
mod faults;
mod lifetimes;
mod namespaces;
mod power;
mod rig;
mod sharing;
