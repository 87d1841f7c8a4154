//! Builds, boots, packs and decodes a Bluebell firmware. `cargo bluebell` and `cargo xtask` both do
//! that with this code, which is theirs alone: it promises no stable interface.
//!
//! The commands are [`qemu`], [`image`], [`linux`] and [`log`]. Each takes a firmware as an
//! [`image::Image`], whose loader comes from Bluebell's [`sources`].

pub mod appliance;
pub mod arch;
pub mod card;
pub mod cargo;
pub mod command;
mod hub;
pub mod image;
pub mod linux;
pub mod log;
pub mod origin;
pub mod process;
mod project;
pub mod qemu;
pub mod setup;
pub mod sources;
pub mod ssd;
