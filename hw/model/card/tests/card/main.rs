//! The card, driven by a minimal driver that shares no layout with it or with the library.

mod bluefield;
mod commands;
mod crowds;
mod ethernet;
mod faults;
mod functions;
mod interrupts;
mod keys;
mod mlx4;
mod multicast;
mod queues;
mod rig;
mod server;
mod shared;
mod transport;
mod usage;
mod user_space;
mod violations;
mod wire;
