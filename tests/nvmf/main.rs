//! The NVMe over Fabrics target on both families, driven by a host on a second modelled card.
//!
//! The host follows the specifications and what Linux's does, and shares no code with the target.
//! Every test also fails on a violation that the model saw, on an answer to no command, and if the
//! target was ever not ready to receive.

mod addresses;
mod bad_input;
mod capsule;
mod connect;
mod controller;
mod data;
mod devices;
mod events;
mod features;
mod identify;
mod lifetime;
mod logs;
mod program;
mod queue;
mod resources;
#[allow(dead_code, reason = "the SRP tests use the rest")]
#[path = "../srp/staged_disk.rs"]
mod staged_disk;
#[path = "../storage/mod.rs"]
mod storage;
mod world;
