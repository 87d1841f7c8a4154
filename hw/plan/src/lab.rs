//! What the emulated machines, and the settings that are meant for them, must agree on.

use bluebell_model::{Figure, Profile};

/// Whether a card has RoCE v2.
pub fn speaks_v2(profile: &Profile) -> bool {
    profile.get(Figure::RoceV2) != Some(0)
}

/// The serial numbers of a machine's SSDs: `SSD0`, `SSD1` and so on.
pub fn ssd_serial(index: usize) -> String {
    format!("SSD{index}")
}
