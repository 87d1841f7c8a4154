//! A profile from the saved output of `ibv_devinfo -v`, whole or in part.

mod dump;
mod identity;
mod limits;

use self::dump::{Device, Key};
use super::value::Value;
use super::{Family, Figure, Origin, Profile};

pub(super) use self::dump::{Mistake, is_dump};
pub(super) use self::identity::Identity;

/// The most devices that a message lists.
const MOST_NAMED: usize = 16;

/// Reads the device that is `wanted`, or else the only kind of ConnectX that the text has.
pub(super) fn parse(file: &str, text: &str, wanted: Option<&str>) -> Result<Profile, Mistake> {
    let mut devices = dump::devices(text)?;
    let Some(start) = devices.first().map(|device| device.line) else {
        return Err(Mistake::new(1, "ibv_devinfo found no device"));
    };
    if let Some(wanted) = wanted {
        let all = names(devices.iter());
        devices.retain(|device| {
            device
                .name()
                .is_some_and(|name| name.eq_ignore_ascii_case(wanted))
        });
        if devices.is_empty() {
            return Err(Mistake::new(
                start,
                format!("there is no {wanted}, only {all}"),
            ));
        }
    }

    let mut cards = Vec::new();
    for device in &devices {
        if let Some(identity) = Identity::of(device)? {
            cards.push((device, profile_of(device, identity)?));
        }
    }
    let is_ethernet = |(_, profile): &(_, Profile)| profile.get(Figure::Ethernet) == Some(1);
    if cards.iter().any(is_ethernet) {
        cards.retain(is_ethernet);
    }
    let Some((device, profile)) = cards.first() else {
        let cause = format!(
            "no ConnectX is recognised among {}: one has vendor_id 0x02c9, and part of a dump \
             needs its vendor_part_id, fw_ver or max_qp_wr",
            names(devices.iter())
        );
        return Err(Mistake::new(devices[0].line, cause));
    };
    if let Some((other, _)) = cards.iter().find(|(_, other)| !are_alike(profile, other)) {
        let remedy = match device.name() {
            Some(name) => format!("choose one by its hca_id, as in `{file}:{name}`"),
            None => "save one of them, with `ibv_devinfo -v -d NAME`".to_owned(),
        };
        let all = names(cards.iter().map(|&(device, _)| device));
        return Err(Mistake::new(
            other.line,
            format!("the cards differ ({all}): {remedy}"),
        ));
    }

    let mut profile = profile.clone();
    if devices.len() > 1 {
        let note = format!("of its {} devices, this is {device}", devices.len());
        profile.notes.insert(0, note);
    }
    Ok(profile)
}

fn profile_of(device: &Device<'_>, identity: Identity) -> Result<Profile, Mistake> {
    let mut profile = Profile::built_in(identity.relative).expect("a relative is built in");
    let relative = std::mem::replace(&mut profile.name, identity.full_name());
    for (_, origin) in profile.figures.values_mut() {
        *origin = Origin::Assumed;
    }
    identity.describe(device, &mut profile)?;
    match profile.family {
        Family::Mlx4 => limits::read_mlx4(device, &mut profile)?,
        Family::Mlx5 => limits::read_mlx5(device, &mut profile)?,
    }
    limits::read_ports(device, &mut profile);

    if device.get(Key::MaxQpWr).is_none() {
        let note = "it has no max_qp_wr: ibv_devinfo prints a card's limits only with -v";
        profile.notes.push(note.to_owned());
    }
    let is_assumed = |figure: &Figure| profile.origin(*figure) == Some(&Origin::Assumed);
    let assumed: Vec<_> = profile
        .figures()
        .filter(is_assumed)
        .map(Figure::name)
        .collect();
    let assumed = assumed.join(", ");
    profile.notes.push(format!(
        "these are assumed, from the {relative} profile: {assumed}"
    ));
    Ok(profile)
}

fn are_alike(one: &Profile, other: &Profile) -> bool {
    let values = |profile: &Profile| -> Vec<(Figure, Value)> {
        let figures = profile.figures.iter();
        figures
            .map(|(&figure, &(value, _))| (figure, value))
            .collect()
    };
    values(one) == values(other)
}

fn names<'a>(devices: impl ExactSizeIterator<Item = &'a Device<'a>>) -> String {
    let more = devices.len().saturating_sub(MOST_NAMED);
    let mut names: Vec<_> = devices.take(MOST_NAMED).map(Device::to_string).collect();
    names.extend((more > 0).then(|| format!("{more} more")));
    names.join(", ")
}
