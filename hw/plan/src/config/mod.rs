//! `appliance.toml`. Users keep these files, so whatever is accepted here stays accepted.

mod keys;
mod roce;
mod summary;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use bluebell::MIB;
use bluebell::sizing::{Limits, Refusal};
use bluebell_appliance::{Budget, Service, Settings};
use bluebell_handoff::BoardSettings;
use bluebell_model::Profile;
use bytesize::ByteSize;
use toml::de::{DeTable, DeValue};

use self::keys::KEYS;
pub use self::roce::speaks_v2;
use self::value::Value;
use crate::BadFlags;
use crate::size::limits;

/// What is read when no file is named.
const USUAL_FILE: &str = "./appliance.toml";
const MOST_FILE_BYTES: u64 = MIB as u64;
/// The firmware's page tables have room for this.
const MOST_MEMORY: u64 = 32 << 30;
/// Added when there is no budget: a real card may demand more pages than its profile says.
pub const SPARE_MEMORY: u64 = 64 * MIB as u64;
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
    has_lowered_sges: bool,
    /// Empty if none was read.
    file: String,
    /// The line of each key and section that the file has.
    lines: BTreeMap<String, usize>,
}

impl Config {
    /// The file that the user named, or else the usual one if it is there, or else the defaults.
    pub fn find(named: Option<&Path>) -> Result<Self, BadFlags> {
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
        Self::parse(&name, &text)
    }

    /// Reads `text`, which errors call `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self, BadFlags> {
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
        config.check_together()?;
        Ok(config)
    }

    /// In the lab rping is on, unless the file says otherwise, and the board is QEMU's.
    pub fn in_the_lab(mut self) -> Self {
        let Settings { srp, rping, .. } = &mut self.settings;
        rping.serve |= !self.lines.contains_key("rping") && srp.port != rping.port;
        self.board = BoardSettings::default();
        self
    }

    /// What it needs on this card: the least that a file may state, and with every connection at
    /// its full depth.
    pub fn budgets(&self, profile: &Profile) -> anyhow::Result<[Budget; 2]> {
        Ok([
            self.budget_on(profile, Budget::least)?,
            self.budget_on(profile, Budget::full)?,
        ])
    }

    fn budget_on(
        &self,
        profile: &Profile,
        budget: impl Fn(Limits, &Settings) -> Result<Budget, (Service, Refusal)>,
    ) -> anyhow::Result<Budget> {
        self.check_roce_version(profile)?;
        let (limits, card) = (limits::of(profile)?, profile.name());
        let refused = |(service, refusal)| {
            let keys: &[_] = match service {
                Service::Srp => &["srp.send_sge", "srp.queue_depth"],
                Service::Rping => &["rping.messages"],
                Service::Network => &[],
            };
            self.mistake(keys, format!("a {card} refuses this: {refusal}"))
        };
        Ok(budget(limits, &self.settings).map_err(refused)?)
    }

    /// What the file is accepted with on this card, though it should be changed.
    pub fn warnings(&self, profile: &Profile) -> anyhow::Result<Vec<String>> {
        let (memory, card) = (self.memory(profile)?, profile.name());
        let mut warnings = Vec::new();
        if self.has_lowered_sges {
            let cause = format!("{MOST_SEND_SGE} are used, the most that a descriptor holds");
            warnings.push(self.mistake(&["srp.send_sge"], cause).0);
        }
        if let Some(stated) = self.budget.filter(|&stated| stated < memory) {
            let cause = format!(
                "{} has no room for the pages that a {card} asks for once it runs (later_pages), \
                 so the appliance takes {} MiB",
                ByteSize(stated),
                memory >> 20,
            );
            warnings.push(self.mistake(&["memory", "disk.size"], cause).0);
        }
        Ok(warnings)
    }

    /// The image's static memory, once it is known to be enough on this card.
    pub fn memory(&self, profile: &Profile) -> anyhow::Result<u64> {
        let ([least, full], card) = (self.budgets(profile)?, profile.name());
        let memory = (self.budget).unwrap_or((full.total() + SPARE_MEMORY).min(MOST_MEMORY));
        let halved = self.budget_on(profile, Budget::halved)?;
        if memory >= least.total() {
            // A stored budget may leave out the card's later pages, and must still start.
            return Ok(memory.max(halved.total()));
        }
        let with_later_pages = match halved.total() > least.total() {
            true => format!(", {} MiB with the card's later pages", halved.total() >> 20),
            false => String::new(),
        };
        let cause = format!(
            "{} of memory is too little: on a {card} this needs at least {} MiB (the card {}, the \
             network {}, the disk {}, {} SRP connections at their least depth {}, rping {})\
             {with_later_pages}, and {} MiB for every connection to get its full depth",
            ByteSize(memory),
            least.total() >> 20,
            ByteSize(least.card),
            ByteSize(least.network),
            ByteSize(least.disk),
            self.settings.srp.connections,
            ByteSize(least.srp),
            ByteSize(least.rping),
            full.total() >> 20,
        );
        Err(self.mistake(&["memory", "disk.size"], cause).into())
    }

    fn check_together(&self) -> Result<(), BadFlags> {
        let Settings {
            network,
            disk,
            srp,
            rping,
        } = &self.settings;
        let refuse = |keys: &[&str], cause: String| Err(self.mistake(keys, cause));
        if !disk.bytes.is_multiple_of(disk.block_size.into()) {
            let (bytes, block) = (disk.bytes, disk.block_size);
            let cause = format!("{bytes} bytes are not a whole number of {block}-byte blocks");
            return refuse(&["disk.size"], cause);
        }
        if rping.serve && rping.port == srp.port {
            let cause = format!("SRP and rping cannot both be on port {}", srp.port);
            return refuse(&["rping.port", "srp.port"], cause);
        }
        match rping.connect.map(|peer| *peer.ip()) {
            Some(peer) if network.gateway.is_none() && !network.subnet().contains(peer.into()) => {
                let cause = format!("{peer} is on another subnet, and there is no gateway");
                refuse(&["rping.connect"], cause)
            }
            _ => Ok(()),
        }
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
        if let Some(table) = value.get_ref().as_table().filter(|_| section.is_empty()) {
            flatten(&format!("{name}."), table, entries);
        }
        entries.push((key.span().start, name, value.get_ref()));
    }
}
