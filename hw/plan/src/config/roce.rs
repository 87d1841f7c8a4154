//! Whether a card has the version of RoCE that the file asks for.

use bluebell::RoceVersion;
use bluebell_model::{Family, Profile};

use super::Config;
use crate::BadFlags;
use crate::lab::speaks_v2;

impl Config {
    pub(super) fn check_roce_version(&self, profile: &Profile) -> Result<(), BadFlags> {
        let cause = match self.settings.network.roce_version {
            Some(RoceVersion::V1) if profile.family() != Family::Mlx4 => {
                "v1, which is driven only on ConnectX-3 and ConnectX-3 Pro"
            }
            Some(RoceVersion::V2) if !speaks_v2(profile) => "v2, which came with ConnectX-3 Pro",
            _ => return Ok(()),
        };
        let card = profile.name();
        let cause =
            format!("a {card} cannot use RoCE {cause}. For an image, --device names the card");
        Err(self.mistake(&["network.roce_version"], cause))
    }
}
