//! Naming a card on the command line, and describing one.

use bluebell::Family;
use bluebell::platform::PciAddress;
use bluebell_linux::{Function, Machine, parse_address};
use bluebell_model::{Profile, ProfileError};
use clap::Args;
use serde_json::{Value, json};

#[derive(Args)]
pub(crate) struct CardAddress {
    /// The card's PCI address, as `bluebell list` shows it
    #[arg(value_parser = parse_address)]
    pub(crate) address: PciAddress,
}

/// The built-in profile of a card with this PCI id, if there is one.
fn profile_of(card: &Function) -> Option<Profile> {
    let mut profiles = Profile::names().filter_map(|name| Profile::load(name).ok());
    profiles.find(|profile| profile.pci_id().device == card.device_id)
}

/// Memory is set aside before a card can be asked, so it is worked out for a card of its kind.
pub(crate) fn nearest_profile(card: &Function) -> Result<Profile, ProfileError> {
    let kind = match (card.family, card.is_virtual) {
        (Family::Mlx4, _) => "connectx3-pro",
        (_, true) => "connectx5-vf",
        (_, false) => Profile::DEFAULT,
    };
    profile_of(card).map_or_else(|| Profile::load(kind), Ok)
}

/// All that `list` knows of a card.
pub(crate) fn describe(machine: &Machine, card: &Function) -> Value {
    let problem = machine.check_ready(card).err();
    json!({
        "address": card.address.to_string(),
        "pci_id": format!("{:04x}:{:04x}", Family::VENDOR_ID, card.device_id),
        "name": profile_of(card).map(|profile| profile.name().to_owned()),
        "family": format!("{:?}", card.family).to_lowercase(),
        "virtual_function": card.is_virtual,
        "physical_function": card.physical_function.map(|parent| parent.to_string()),
        "driver": card.driver,
        "interfaces": card.interfaces,
        "iommu_group": card.iommu_group,
        "numa_node": card.numa_node,
        "ready": problem.is_none(),
        "problem": problem.map(|problem| problem.to_string()),
    })
}
