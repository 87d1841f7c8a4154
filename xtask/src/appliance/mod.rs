//! Our appliance, as an image and as a machine in the lab.

pub(crate) mod guest;

use anyhow::Result;
use bluebell_appliance::{READY, block};
use bluebell_model::Profile;
use bluebell_plan::config::Config;
use bluebell_tool::appliance::Service;
pub(crate) use bluebell_tool::appliance::{Appliance, Blueprint};

use crate::arch::Arch;
use crate::image::{self, Image};

/// Builds the appliance with these settings, and the memory that they take on this card.
pub(crate) fn image(config: &Config, profile: &Profile, arch: Arch) -> Result<Image> {
    let memory = config.memory(profile)?;
    for warning in config.warnings(profile)? {
        eprintln!("warning: {warning}");
    }
    let mut image = image::appliance(arch)?;
    image.configure(block::encode(&config.image_settings()).as_flattened())?;
    image.configure_board(config.board)?;
    image.add_memory(memory)?;
    Ok(image)
}

/// Builds it for a machine of the lab's that has so many cores.
pub(crate) fn blueprint(
    config: Config,
    profile: &Profile,
    arch: Arch,
    cores: u16,
) -> Result<Blueprint<'_>> {
    let config = config.in_the_lab().on_machine_with(cores.into());
    let service = Service {
        name: "appliance",
        ready: Some(READY.into()),
        environment: guest::environment(&config.settings)?,
        packages: &guest::PACKAGES,
        modules: &guest::MODULES,
    };
    let mut blueprint = Blueprint::new(image(&config, profile, arch)?, service, profile);
    blueprint.cores = cores;
    Ok(blueprint)
}
