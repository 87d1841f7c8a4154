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
mod logins;
mod management;
mod recovery;
mod units;

use bluebell_storage_tests::srp::{initiator, iu, program, world};
use bluebell_storage_tests::{self as storage, staged_disk};
