//! Which card a dump is of, and so which built-in profile has the figures that it lacks.

use super::dump::{Device, Key, Mistake};
use super::limits::MLX4_SPARE;
use crate::profile::{Family, Figure, Origin, Profile};

const PCI_VENDOR: u32 = 0x15b3;
/// The vendor's IEEE number, which is what `vendor_id` is as a rule.
const IEEE_VENDOR: u32 = 0x02c9;
/// Of every card since ConnectX-6 Dx, so only the firmware tells them apart.
const SHARED_VIRTUAL_FUNCTION: u32 = 0x101e;
const VIRTUAL_FUNCTIONS: [u32; 10] = [
    0x1002,
    0x1004,
    0x1012,
    0x1014,
    0x1016,
    0x1018,
    0x101a,
    0x101c,
    SHARED_VIRTUAL_FUNCTION,
    0xa2d3,
];
/// What a virtual function shares with other virtual functions, and not with its card.
const OF_ANY_VIRTUAL_FUNCTION: [Figure; 5] = [
    Figure::BootPages,
    Figure::InitPages,
    Figure::LaterPages,
    Figure::PortSettings,
    Figure::EmbeddedCpu,
];

/// A name, the nearest built-in profile, the firmware's first number, and the PCI device ids that
/// Linux's drivers list.
#[rustfmt::skip]
const CARDS: &[(&str, &str, Option<u32>, &[u32])] = &[
    ("ConnectX-3", "connectx3", Some(2),
        &[0x1003, 0x1004, 0x1005, 0x1006, 0x1008, 0x1009, 0x100a, 0x100b, 0x100c, 0x100d, 0x100e,
          0x100f, 0x1010]),
    ("ConnectX-3 Pro", "connectx3-pro", None, &[0x1007]),
    ("ConnectX or ConnectX-2", "connectx3", None,
        &[0x1002, 0x6340, 0x634a, 0x6354, 0x6368, 0x6372, 0x6732, 0x673c, 0x6746, 0x6750, 0x675a,
          0x6764, 0x676e]),
    ("Connect-IB", "connectx4", Some(10), &[0x1011, 0x1012]),
    ("ConnectX-4", "connectx4", Some(12), &[0x1013, 0x1014]),
    ("ConnectX-4 Lx", "connectx4", Some(14), &[0x1015, 0x1016]),
    ("ConnectX-5", "connectx5", Some(16), &[0x1017, 0x1018]),
    ("ConnectX-5 Ex", "connectx5", None, &[0x1019, 0x101a]),
    ("ConnectX-6", "connectx6", Some(20), &[0x101b, 0x101c]),
    ("ConnectX-6 Dx", "connectx6-dx", Some(22), &[0x101d]),
    ("ConnectX-6 Lx", "connectx6-lx", Some(26), &[0x101f]),
    ("ConnectX-7", "connectx7", Some(28), &[0x1021]),
    ("ConnectX-8", "connectx8", Some(40), &[0x1023]),
    ("ConnectX-9", "connectx8", None, &[0x1025]),
    ("ConnectX-10", "connectx8", None, &[0x1027, 0x2101]),
    ("BlueField", "bluefield2", Some(18), &[0xa2d2, 0xa2d3]),
    ("BlueField-2", "bluefield2", Some(24), &[0xa2d6]),
    ("BlueField-3", "bluefield3", Some(32), &[0xa2dc]),
    ("BlueField-4", "bluefield3", None, &[0xa2df]),
];

#[derive(Clone, Copy)]
pub(in crate::profile) struct Identity {
    name: &'static str,
    pub(super) relative: &'static str,
    pub(in crate::profile) is_virtual: bool,
}

impl Identity {
    pub(in crate::profile) fn of_pci_device(id: u16) -> Self {
        let card = CARDS.iter().find(|card| card.3.contains(&id.into()));
        Self {
            name: card.map_or("ConnectX", |card| card.0),
            relative: card.map_or(Profile::DEFAULT, |card| card.1),
            is_virtual: VIRTUAL_FUNCTIONS.contains(&id.into()),
        }
    }

    pub(in crate::profile) fn full_name(self) -> String {
        match self.is_virtual {
            true => format!("{} virtual function", self.name),
            false => self.name.to_owned(),
        }
    }

    /// `None` for another vendor's device, and for one that too little is said of.
    pub(super) fn of(device: &Device<'_>) -> Result<Option<Self>, Mistake> {
        let number = |key| device.get(key).map(|entry| entry.number()).transpose();
        let (vendor, part) = (number(Key::VendorId)?, number(Key::VendorPartId)?);
        let name = device.name().map(str::to_ascii_lowercase);
        let is_named = |prefix| name.as_ref().is_some_and(|name| name.starts_with(prefix));
        let by_part = (CARDS.iter()).find(|card| part.is_some_and(|part| card.3.contains(&part)));
        let may_be_ours = match (vendor, part) {
            _ if is_named("mlx4") || is_named("mlx5") => true,
            (Some(vendor), _) => [IEEE_VENDOR, PCI_VENDOR].contains(&vendor) && !is_named("mthca"),
            (None, Some(part)) => by_part.is_some() || part == SHARED_VIRTUAL_FUNCTION,
            // Such names come from the card's place on the bus, and not from its driver.
            (None, None) => name.is_none() || is_named("roce") || is_named("ib"),
        };
        if !may_be_ours {
            return Ok(None);
        }

        let firmware = device.get(Key::FwVer);
        let major = firmware.and_then(|entry| entry.text.split('.').next()?.parse().ok());
        let by_firmware = || CARDS.iter().find(|card| major.is_some() && card.2 == major);
        let (name, relative) = match (by_part.or_else(by_firmware), number(Key::MaxQpWr)?) {
            (Some(&(name, relative, ..)), _) => (name, relative),
            _ if part == Some(SHARED_VIRTUAL_FUNCTION) => ("ConnectX", "connectx6-dx"),
            _ if is_named("mlx4") => ("ConnectX", "connectx3"),
            _ if is_named("mlx5") => ("ConnectX", Profile::DEFAULT),
            _ if firmware.is_some() && vendor.is_none() => return Ok(None),
            (_, Some(depth)) if depth.is_power_of_two() => ("ConnectX", Profile::DEFAULT),
            (_, Some(depth)) if depth.wrapping_add(MLX4_SPARE).is_power_of_two() => {
                ("ConnectX", "connectx3")
            }
            _ => return Ok(None),
        };
        let is_virtual = part.is_some_and(|part| VIRTUAL_FUNCTIONS.contains(&part));
        Ok(Some(Self {
            name,
            relative,
            is_virtual,
        }))
    }

    /// Sets the figures that say what the card is.
    pub(super) fn describe(
        self,
        device: &Device<'_>,
        profile: &mut Profile,
    ) -> Result<(), Mistake> {
        if let Some(firmware) = device.get(Key::FwVer) {
            firmware.gives(profile, Figure::FwVer, firmware.text)?;
        }
        if let Some(part) = device.get(Key::VendorPartId) {
            let id = format!("{PCI_VENDOR:04x}:{:04x}", part.number()?);
            part.gives(profile, Figure::PciId, id)?;
            if profile.family == Family::Mlx5 {
                part.gives(profile, Figure::VirtualFunction, self.is_virtual)?;
            }
        }
        let note = match (profile.family, self.is_virtual) {
            (Family::Mlx4, true) => "an mlx4 virtual function can be sized, but not driven",
            (Family::Mlx5, true) => {
                let usual = Profile::built_in("connectx5-vf").expect("it is built in");
                for figure in OF_ANY_VIRTUAL_FUNCTION {
                    let value = usual.figures[&figure].0;
                    profile.figures.insert(figure, (value, Origin::Assumed));
                }
                return Ok(());
            }
            _ if profile.get(Figure::EmbeddedCpu) == Some(1) => {
                "this is taken for the Arm side: `--set embedded_cpu=0` gives the host's"
            }
            _ => return Ok(()),
        };
        profile.notes.push(note.to_owned());
        Ok(())
    }
}
