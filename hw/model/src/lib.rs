//! A software ConnectX.

mod profile;

pub use profile::{Family, Figure, FirmwareVersion, Origin, PciId, Profile, ProfileError};
