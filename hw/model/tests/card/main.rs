//! The card, driven by a minimal driver that shares no layout with it or with the library.

mod commands;
mod faults;
mod queues;
mod rig;
mod server;
mod transport;
mod violations;
mod wire;
