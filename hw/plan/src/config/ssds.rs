//! The `[[ssd]]` sections, and whether anyone could reach what they name.

use bluebell_appliance::{MOST_SSDS, Ssd};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Config;
use super::value::Value;
use crate::BadFlags;

pub(super) const SECTION: &str = "ssd";
pub(super) const KEYS: [&str; 3] = ["serial", "namespace", "write_back"];

/// The next id stands for all namespaces at once.
const LAST_NAMESPACE: u32 = u32::MAX - 1;

/// The offset in the file at which something is wrong, and what.
type Mistake = (usize, String);

impl Config {
    /// Reads the sections in `value`, which is at `offset`. A plain `[ssd]` is a list of one.
    pub(super) fn read_ssds(&mut self, offset: usize, value: &DeValue) -> Result<(), Mistake> {
        let sections = match value.as_array() {
            Some(list) => Vec::from_iter(list.iter().map(placed)),
            None => vec![(offset, value)],
        };
        for (offset, section) in sections {
            let Some(table) = section.as_table() else {
                let cause = "each SSD is a section: write [[ssd]], and under it serial = \"...\"";
                return Err((offset, cause.into()));
            };
            let ssd = read(offset, table)?;
            let (serial, namespace) = (&ssd.serial, ssd.namespace);
            let others = || self.settings.ssds.iter().filter(|it| it.serial == *serial);
            if others().any(|other| other.namespace == namespace) {
                let cause = format!("ssd: namespace {namespace} of {serial} is given twice");
                return Err((offset, cause));
            }
            if others().any(|other| other.write_back != ssd.write_back) {
                let cause =
                    format!("ssd: write_back must be the same in every section of {serial}");
                return Err((offset, cause));
            }
            let too_many = |_| (offset, format!("ssd: {MOST_SSDS} SSDs are the most"));
            self.settings.ssds.push(ssd).map_err(too_many)?;
        }
        Ok(())
    }

    pub(super) fn check_ssds_are_reached(&self) -> Result<(), BadFlags> {
        let Some(first) = self.settings.ssds.first() else {
            return Ok(());
        };
        if self.settings.ssd_targets() > 0 {
            return Ok(());
        }
        let section = match self.settings.nvme {
            Some(_) => "to [nvme]",
            None => "an [nvme] section with",
        };
        let cause = format!(
            "nobody could reach {}, since a protocol serves an SSD only to its own allow-list. Add \
             {section} allow = [\"ADDRESS\"] or hosts = [\"NQN\"], or for SRP set srp.allow",
            first.serial
        );
        Err(self.mistake(&[SECTION, "nvme"], cause))
    }
}

fn placed<'a>(value: &'a Spanned<DeValue<'a>>) -> (usize, &'a DeValue<'a>) {
    (value.span().start, value.get_ref())
}

fn read(offset: usize, table: &DeTable) -> Result<Ssd, Mistake> {
    let (mut serial, mut namespace, mut write_back) = (None, None, None);
    let mut entries = Vec::from_iter(table);
    entries.sort_by_key(|(key, _)| key.span().start);
    for (key, value) in entries {
        let (offset, name) = (key.span().start, key.get_ref().to_ascii_lowercase());
        let value = Value(value.get_ref());
        let was_given = match name.as_str() {
            "serial" => value.serial().map(|it| serial.replace(it).is_some()),
            "namespace" => {
                (value.number(1..=LAST_NAMESPACE)).map(|it| namespace.replace(it).is_some())
            }
            "write_back" => value.switch().map(|it| write_back.replace(it).is_some()),
            "format" | "memory" => {
                let cause = format!("{name} belongs at the top of the file, before any section");
                return Err((offset, cause));
            }
            _ => {
                let cause = format!("unknown key `{name}`: [[ssd]] takes {}", KEYS.join(", "));
                return Err((offset, cause));
            }
        };
        if was_given.map_err(|cause| (offset, format!("ssd.{name}: {cause}")))? {
            return Err((offset, format!("ssd.{name} is given twice")));
        }
    }
    let unnamed = "ssd: it needs the drive's serial, which `nvme list` or `bluebell list` shows";
    Ok(Ssd {
        serial: serial.ok_or((offset, unnamed.into()))?,
        namespace: namespace.unwrap_or(1),
        write_back: write_back.unwrap_or(false),
    })
}
