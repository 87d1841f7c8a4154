//! The driver's tests on a ConnectX-5, and those that only mlx5 has.

mod bluefield;
mod counters;
#[path = "../driver/mod.rs"]
mod driver;
mod entries;
mod family;
mod functions;
mod health;
mod limits;
mod pages;
mod port;
#[path = "../driver/rig.rs"]
mod rig;
