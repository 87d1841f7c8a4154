//! `appliance.toml`. Users keep these files, so whatever is accepted here stays accepted.

mod addresses;
mod cores;
mod keys;
mod lab;
mod memory;
mod roce;
mod ssds;
mod summary;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use bluebell::MIB;
use bluebell_appliance::{Nvme, Settings};
use bluebell_handoff::BoardSettings;
use toml::de::{DeTable, DeValue};

use self::keys::KEYS;
pub use self::lab::LabSsds;
pub use self::memory::SPARE_MEMORY;
use self::value::Value;
use crate::BadFlags;
pub use crate::lab::speaks_v2;

/// What is read when no file is named.
const USUAL_FILE: &str = "./appliance.toml";
const MOST_FILE_BYTES: u64 = MIB as u64;
/// The firmware's page tables have room for this.
const MOST_MEMORY: u64 = 32 << 30;
/// In an SRP connection's descriptor. Stored files may ask for one more.
const MOST_SEND_SGE: u32 = 61;

/// What a file says, with the defaults for what it leaves out.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// What the appliance is to do.
    pub settings: Settings,
    /// Which card and console it is to use.
    pub board: BoardSettings,
    budget: Option<u64>,
    /// Those of the machine that it is to run on, if that is known.
    machine_cores: Option<u32>,
    has_lowered_sges: bool,
    /// Empty if none was read.
    file: String,
    /// The line of each key and section that the file has.
    lines: BTreeMap<String, usize>,
}

impl Config {
    /// The file that the user named, or else the usual one if it is there, or else the defaults.
    pub fn find(named: Option<&Path>) -> Result<Self, BadFlags> {
        Self::find_unchecked(named)?.checked()
    }

    fn find_unchecked(named: Option<&Path>) -> Result<Self, BadFlags> {
        // One that cannot be read, such as a dangling link, is an error: it may hold an allow-list.
        let is_absent = |error: io::Error| error.kind() == io::ErrorKind::NotFound;
        match named {
            Some(path) => Self::load(path),
            None if fs::symlink_metadata(USUAL_FILE).is_err_and(is_absent) => Ok(Self::default()),
            None => Self::load(USUAL_FILE.as_ref()),
        }
    }

    fn load(path: &Path) -> Result<Self, BadFlags> {
        let name = path.display().to_string();
        let read = || {
            let mut file = File::open(path)?.take(MOST_FILE_BYTES + 1);
            let text = io::read_to_string(&mut file);
            match file.limit() {
                0 => Err(io::Error::other("it is larger than 1 MiB")),
                _ => text,
            }
        };
        let text = read().map_err(|error| BadFlags(format!("cannot read {name}: {error}")))?;
        Self::read(&name, &text)
    }

    /// Reads `text`, which errors call `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self, BadFlags> {
        Self::read(name, text)?.checked()
    }

    /// Reads each key, and leaves what they mean together to [`Self::checked`].
    fn read(name: &str, text: &str) -> Result<Self, BadFlags> {
        let line_at = |offset| 1 + text.bytes().take(offset).filter(|&b| b == b'\n').count();
        let mut config = Self {
            file: name.to_owned(),
            ..Self::default()
        };
        let document = DeTable::parse(text).map_err(|error| {
            let line = line_at(error.span().map_or(0, |span| span.start));
            let shown = text.lines().nth(line - 1).unwrap_or_default();
            let shown = shown.trim().replace(char::is_control, " ");
            config.mistake_at(line, format!("{}, in `{shown:.80}`", error.message()))
        })?;

        let mut entries = Vec::new();
        flatten("", document.get_ref(), &mut entries);
        // A newer format explains any other mistake, so it comes first.
        entries.sort_by_key(|(offset, key, _)| (key != "format", *offset));
        for (offset, key, value) in &entries {
            let line = line_at(*offset);
            if config.lines.insert(key.clone(), line).is_some() {
                return Err(config.mistake_at(line, format!("{key} is given twice")));
            }
            keys::known(key, value).map_err(|cause| config.mistake_at(line, cause))?;
        }

        config.settings.rping.serve = config.lines.contains_key("rping");
        config.settings.nvme = config.lines.contains_key("nvme").then(Nvme::default);
        if let Some((offset, _, value)) = entries.iter().find(|(_, key, _)| key == ssds::SECTION) {
            (config.read_ssds(*offset, value))
                .map_err(|(offset, cause)| config.mistake_at(line_at(offset), cause))?;
        }
        for (key, set) in KEYS {
            if let Some((.., value)) = entries.iter().find(|(_, name, _)| name == key) {
                set(&mut config, Value(value)).map_err(|cause| config.mistake(&[key], cause))?;
                // Each key comes after those that it depends on, so the last one set is at fault.
                keys::check(&config.settings).map_err(|cause| config.mistake(&[key], cause))?;
            }
        }
        if config.settings.srp.send_sge == MOST_SEND_SGE + 1 {
            (config.settings.srp.send_sge, config.has_lowered_sges) = (MOST_SEND_SGE, true);
        }
        Ok(config)
    }

    fn checked(mut self) -> Result<Self, BadFlags> {
        let has_disk = |key: &String| key.split('.').next() == Some("disk");
        if !self.settings.ssds.is_empty() && !self.lines.keys().any(has_disk) {
            self.settings.disk = None;
        }
        self.check_ssds_are_reached()?;
        self.check_ports()?;
        self.check_together()?;
        self.check_hosts_are_reached()?;
        Ok(self)
    }

    fn check_ports(&self) -> Result<(), BadFlags> {
        let (settings, rping) = (&self.settings, &self.settings.rping);
        let listeners = [
            (settings.running_srp()).map(|srp| ("SRP", "srp.port", srp.port)),
            (settings.running_nvme()).map(|nvme| ("NVMe", "nvme.port", nvme.port)),
            (rping.serve).then_some(("rping", "rping.port", rping.port)),
        ];
        let listeners = Vec::from_iter(listeners.into_iter().flatten());
        for (at, &(later, key, port)) in listeners.iter().enumerate() {
            if let Some((earlier, other, _)) = listeners[..at].iter().find(|it| it.2 == port) {
                let cause = format!("{earlier} and {later} cannot both be on port {port}");
                return Err(self.mistake(&[key, other], cause));
            }
        }
        Ok(())
    }

    fn check_together(&self) -> Result<(), BadFlags> {
        let disk = self.settings.disk;
        let refuse = |keys: &[&str], cause: String| Err(self.mistake(keys, cause));
        if let Some(disk) = disk.filter(|disk| !disk.bytes.is_multiple_of(disk.block_size.into())) {
            let (bytes, block) = (disk.bytes, disk.block_size);
            let cause = format!("{bytes} bytes are not a whole number of {block}-byte blocks");
            return refuse(&["disk.size"], cause);
        }
        if let Some(nvme) = self.settings.running_nvme() {
            let hosts = nvme.host_names();
            let target = nvme.target(&hosts);
            if let Err(error) = target.check() {
                let (share, all) = (target.host_share(), nvme.connections);
                let cause = format!(
                    "{error}. Each host may hold {share} of {all} connections: raise \
                     nvme.connections or nvme.connections_per_host"
                );
                return refuse(&["nvme.io_queues", "nvme.connections", "nvme"], cause);
            }
        }
        Ok(())
    }

    /// Blames the first of `keys` that the file has.
    fn mistake(&self, keys: &[&str], cause: String) -> BadFlags {
        match keys.iter().find_map(|&key| self.lines.get_key_value(key)) {
            Some((key, &line)) => self.mistake_at(line, format!("{key}: {cause}")),
            None => BadFlags(format!("the appliance's default settings: {cause}")),
        }
    }

    fn mistake_at(&self, line: usize, cause: String) -> BadFlags {
        BadFlags(format!("{}, line {line}: {cause}", self.file))
    }
}

/// Lists each section and key by where it starts and its whole name in lower case.
fn flatten<'a>(
    section: &str,
    table: &'a DeTable<'a>,
    entries: &mut Vec<(usize, String, &'a DeValue<'a>)>,
) {
    for (key, value) in table {
        let name = format!("{section}{}", key.get_ref().to_ascii_lowercase());
        let has_keys = section.is_empty() && name != ssds::SECTION;
        if let Some(table) = value.get_ref().as_table().filter(|_| has_keys) {
            flatten(&format!("{name}."), table, entries);
        }
        entries.push((key.span().start, name, value.get_ref()));
    }
}
