//! The NVMe over Fabrics target on both families, driven by a host on a second modelled card.
//!
//! The host follows the specifications and what Linux's does, and shares no code with the target.
//! Every test also fails on a violation that the model saw, on an answer to no command, and if the
//! target was ever not ready to receive.

mod addresses;
mod bad_input;
mod connect;
mod data;
mod devices;
mod events;
mod features;
mod identify;
mod lifetime;
mod logs;
mod resources;

use bluebell_storage_tests::nvmf::{capsule, controller, program, queue, world};
use bluebell_storage_tests::{self as storage, staged_disk};
