//! The profile file format.

use std::collections::BTreeSet;

use toml::de::{DeTable, DeValue};

use super::{Family, Origin, Profile, ProfileError};

/// The newest format that this release reads.
pub(super) const FORMAT: &str = "1";

/// Whether the text is TOML, or at least was meant as a profile.
pub(super) fn is_profile(text: &str) -> bool {
    let names_family = |line: &str| {
        let key = line.split_once('=').map(|(key, _)| key.trim());
        key.is_some_and(|key| key.eq_ignore_ascii_case("family"))
    };
    text.lines().any(names_family) || DeTable::parse(text).is_ok()
}

pub(super) fn parse(name: &str, text: &str) -> Result<Profile, ProfileError> {
    let mistake = |offset: usize, cause: String| ProfileError::Mistake {
        file: name.to_owned(),
        line: 1 + text.bytes().take(offset).filter(|&b| b == b'\n').count(),
        cause,
    };
    let table = DeTable::parse(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        mistake(offset, error.message().to_owned())
    })?;
    let mut lines: Vec<_> = table
        .get_ref()
        .iter()
        .map(|(key, value)| {
            let name = key.get_ref().to_ascii_lowercase();
            (key.span().start, name, value.get_ref())
        })
        .collect();
    lines.sort_by_key(|&(offset, ..)| offset);
    let find = |wanted: &str| lines.iter().find(|(_, key, _)| key == wanted);

    if let Some(&(offset, _, value)) = find("format")
        && scalar(value).as_deref() != Some(FORMAT)
    {
        let cause = format!("unknown format: this release reads `format = {FORMAT}`");
        return Err(mistake(offset, cause));
    }
    let expected = "`family = \"mlx5\"` or `family = \"mlx4\"`";
    let &(offset, _, family) =
        find("family").ok_or_else(|| mistake(0, format!("no family: add {expected}")))?;
    let family = match family.as_str().map(|s| s.trim().to_lowercase()).as_deref() {
        Some("mlx4") => Family::Mlx4,
        Some("mlx5") => Family::Mlx5,
        _ => return Err(mistake(offset, format!("unknown family: use {expected}"))),
    };

    let mut profile = Profile::with_defaults(name, family);
    let mut seen = BTreeSet::new();
    for (offset, key, value) in &lines {
        let canonical = match key.as_str() {
            "format" | "family" => Ok(key.as_str()),
            "name" => text_of(key, value).map(|name| {
                profile.name = name;
                "name"
            }),
            _ => figure(key, value)
                .and_then(|(value, origin)| profile.assign(key, &value, origin))
                .map(|figure| figure.name()),
        }
        .map_err(|cause| mistake(*offset, cause))?;
        if !seen.insert(canonical) {
            return Err(mistake(*offset, format!("{canonical} is given twice")));
        }
    }
    Ok(profile)
}

/// Reads `15`, `{ value = 15, source = "..." }` or `{ value = 15, assumed = true }`.
fn figure(name: &str, entry: &DeValue<'_>) -> Result<(String, Origin), String> {
    let (mut value, mut source, mut assumed) = (scalar(entry), None, false);
    for (key, item) in entry.as_table().into_iter().flatten() {
        let item = item.get_ref();
        match key.get_ref().to_ascii_lowercase().as_str() {
            "value" => value = scalar(item),
            "source" => source = Some(text_of("source", item)?),
            "assumed" => assumed = item.as_bool().ok_or("assumed must be true or false")?,
            other => {
                return Err(format!(
                    "`{name}` has the unknown key `{other}`: a figure takes value, source and assumed"
                ));
            }
        }
    }
    let origin = match (source, assumed) {
        (Some(_), true) => return Err(format!("{name} cannot both have a source and be assumed")),
        (Some(source), false) => Origin::Sourced(source),
        (None, true) => Origin::Assumed,
        (None, false) => Origin::UserSet,
    };
    let value = value.ok_or_else(|| format!("{name} needs one value, a number or a string"))?;
    Ok((value, origin))
}

fn text_of(name: &str, value: &DeValue<'_>) -> Result<String, String> {
    let text = value.as_str().map(str::to_owned);
    text.ok_or_else(|| format!("{name} must be text in quotes"))
}

fn scalar(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(n) => Some(
            i128::from_str_radix(n.as_str(), n.radix())
                .map_or_else(|_| n.to_string(), |n| n.to_string()),
        ),
        DeValue::Float(n) => Some(n.to_string()),
        DeValue::Boolean(flag) => Some(flag.to_string()),
        _ => None,
    }
}
