//! `size --appliance`: the static memory that an appliance takes, by its cores.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use bluebell_appliance::{Budget, MOST_CORES, most_cores};
use bluebell_model::Profile;
use serde_json::{Value, json};

use super::limits;
use crate::answer::{count, row};
use crate::config::Config;

/// A row for each power of two, and for the most that the settings allow.
pub(super) fn size(out: &mut dyn Write, profile: &Profile, file: Option<&Path>) -> Result<Value> {
    let config = Config::find(file)?;
    row(out, "An image has", config.describe_cores(profile)?)?;
    writeln!(out)?;
    let (most, limit) = most_cores(limits::of(profile)?, &config.settings, u64::MAX, MOST_CORES);
    let mut rows = Vec::new();
    for cores in (1..=most).filter(|&cores| cores.is_power_of_two() || cores == most) {
        let least = config.budget_on(profile, Budget::halved, cores)?.total();
        let full = config.budget_on(profile, Budget::full, cores)?.total();
        let (least_mib, full_mib) = (least >> 20, full >> 20);
        let text = format!("{full_mib} MiB at the full send depth, {least_mib} MiB at the least");
        row(out, &count(cores, "core"), text)?;
        rows.push(json!({"cores": cores, "full_bytes": full, "least_bytes": least}));
    }
    if let Some(limit) = limit {
        row(out, "No more", format!("since {limit}"))?;
    }
    Ok(json!({"ok": true, "appliance": rows}))
}
