//! The SRP target on both families, driven by a small initiator on a second modelled card.
//!
//! Every test also fails on a violation that the model saw, and if the target was ever not ready to
//! receive.

mod bad_input;
mod compound;
mod cores;
mod data;
mod devices;
mod hosts;
mod identity;
mod initiator;
mod iu;
mod logins;
mod management;
mod program;
mod recovery;
mod staged_disk;
#[path = "../storage/mod.rs"]
mod storage;
mod units;
mod world;
