//! A software ConnectX that is stricter than silicon.
//!
//! A [`Card`] is built from a [`Profile`] and the [`HostMemory`] that it may reach. A driver talks
//! to it through registers and that memory alone, and each mistake that it makes is recorded as a
//! [`Violation`]. The card speaks RoCE on its wire, and keeps no clock or thread of its own.
//!
//! # Layers
//!
//! Each module imports only from the rows above its own.
//!
//! | Module | What it holds |
//! |---|---|
//! | `violation`, `usage`, `state`, `profile`, `fault` | Plain values: what a test gives the card, and what it gets back |
//! | `error` | [`ModelError`] |
//! | `wire` | RoCE packets, Ethernet frames and the ports |
//! | `transport` | The RC, UC and UD protocols |
//! | `machine` | What surrounds a card: host memory, the ports and the clock |
//! | `common` | The queues and checks that both families share |
//! | `mlx4`, `mlx5` | Each family's registers, commands and descriptors. Neither imports the other |
//! | `card` | [`Card`], which picks a family. No other module imports one |
//! | `vfio` | [`Server`], which serves a card to QEMU |

mod card;
mod common;
mod error;
mod fault;
mod machine;
mod mlx4;
mod mlx5;
mod profile;
mod state;
mod transport;
mod usage;
mod vfio;
mod violation;
mod wire;

pub use card::{Card, CardPort, ParseFaultError};
pub use error::ModelError;
pub use fault::Fault;
pub use machine::{Barrier, HostMemory, Unmapped};
pub use profile::{Family, Figure, FirmwareVersion, Origin, PciId, Profile, ProfileError};
pub use state::{Counts, HostState};
pub use usage::{Tally, Usage};
pub use vfio::Server;
pub use violation::{Violation, ViolationKind};
pub use wire::FlowControl;
