//! Building a profile from what a card has said, and writing it as a file.

use std::fmt::{Display, Write};

use super::devinfo::Identity;
use super::file::FORMAT;
use super::value::Value;
use super::{Family, Figure, Origin, PciId, Profile, ProfileError};

impl Profile {
    /// The profile of a card of which only the PCI id is known so far. That gives its name, and says
    /// whether it is a virtual function. Every other figure has its default, and is assumed.
    pub fn of_card(family: Family, id: PciId) -> Self {
        let card = Identity::of_pci_device(id.device);
        let mut profile = Self::with_defaults(&card.full_name(), family);
        let mut found = |figure, value| {
            let origin = Origin::Sourced("the card's PCI id".to_owned());
            profile.figures.insert(figure, (value, origin));
        };
        found(Figure::PciId, Value::PciId(id));
        if family == Family::Mlx5 {
            let is_virtual = Value::Number(card.is_virtual.into());
            found(Figure::VirtualFunction, is_virtual);
        }
        profile
    }

    /// Changes one figure, and says where the value comes from.
    pub fn set_with_origin(
        &mut self,
        figure: Figure,
        value: impl Display,
        origin: Origin,
    ) -> Result<(), ProfileError> {
        self.assign(figure.name(), &value.to_string(), origin)
            .map(drop)
            .map_err(ProfileError::Setting)
    }

    /// The text of a profile file, with every figure and its origin. [`Self::parse`] reads it back.
    pub fn to_toml(&self) -> String {
        let (name, family) = (quoted(&self.name), quoted(self.family));
        let mut text = format!("format = {FORMAT}\nname = {name}\nfamily = {family}\n\n");
        for (figure, (value, origin)) in &self.figures {
            let value = match value {
                Value::Number(number) => number.to_string(),
                Value::Version(version) => quoted(version),
                Value::PciId(id) => quoted(id),
            };
            let entry = match origin {
                Origin::Sourced(source) => {
                    format!("{{ value = {value}, source = {} }}", quoted(source))
                }
                Origin::Assumed => format!("{{ value = {value}, assumed = true }}"),
                Origin::UserSet => value,
            };
            writeln!(text, "{figure} = {entry}").expect("a string takes any text");
        }
        text
    }
}

fn quoted(text: impl Display) -> String {
    toml::Value::String(text.to_string()).to_string()
}
