//! A software ConnectX that is stricter than silicon.
//!
//! A [`Card`] is built from a [`Profile`] and the [`HostMemory`] that it may reach. A driver talks
//! to it through registers and that memory alone, and each mistake that it makes is recorded as a
//! [`Violation`]. The card speaks RoCE on its wire, and keeps no clock or thread of its own.

mod card;
mod common;
mod fault;
mod machine;
mod mlx4;
mod mlx5;
mod profile;
mod transport;
mod usage;
mod vfio;
mod violation;
mod wire;

pub use card::{Card, Counts, HostState, ModelError};
pub use fault::{Fault, ParseFaultError};
pub use machine::{Barrier, HostMemory, Unmapped};
pub use profile::{Family, Figure, FirmwareVersion, Origin, PciId, Profile, ProfileError};
pub use usage::{Tally, Usage};
pub use vfio::Server;
pub use violation::{Violation, ViolationKind};
pub use wire::FlowControl;
