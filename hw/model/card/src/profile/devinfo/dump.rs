//! The text that `ibv_devinfo` prints, as devices and the few of their lines that we use.

use std::fmt;

use crate::profile::value::{self, Value};
use crate::profile::{Figure, Origin, Profile};

/// More than a host can have, with every virtual function.
const MOST_DEVICES: usize = 4096;
/// All that the tool prints on a host without a card, or without the kernel's support.
const FAILURES: [&str; 2] = ["No IB devices found", "Failed to get IB devices list"];

/// What is wrong, and on which line.
pub(in crate::profile) struct Mistake {
    pub(in crate::profile) line: usize,
    pub(in crate::profile) cause: String,
}

impl Mistake {
    pub(super) fn new(line: usize, cause: impl Into<String>) -> Self {
        let cause = cause.into();
        Self { line, cause }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Key {
    HcaId,
    FwVer,
    VendorId,
    VendorPartId,
    MaxQp,
    MaxQpWr,
    MaxSge,
    MaxCq,
    MaxCqe,
    MaxQpRdAtom,
    MaxQpInitRdAtom,
    AtomicCap,
    MaxSrqSge,
    /// Tag matching has a `max_sge` of its own, after this.
    MaxNumTags,
    LinkLayer,
}

const KEYS: [(&str, Key); 15] = [
    ("hca_id", Key::HcaId),
    ("fw_ver", Key::FwVer),
    ("vendor_id", Key::VendorId),
    ("vendor_part_id", Key::VendorPartId),
    ("max_qp", Key::MaxQp),
    ("max_qp_wr", Key::MaxQpWr),
    ("max_sge", Key::MaxSge),
    ("max_cq", Key::MaxCq),
    ("max_cqe", Key::MaxCqe),
    ("max_qp_rd_atom", Key::MaxQpRdAtom),
    ("max_qp_init_rd_atom", Key::MaxQpInitRdAtom),
    ("atomic_cap", Key::AtomicCap),
    ("max_srq_sge", Key::MaxSrqSge),
    ("max_num_tags", Key::MaxNumTags),
    ("link_layer", Key::LinkLayer),
];

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    key: Key,
    name: &'static str,
    line: usize,
    /// The first word after the colon.
    pub(super) text: &'a str,
}

impl Entry<'_> {
    pub(super) fn number(self) -> Result<u32, Mistake> {
        value::number(self.text).ok_or_else(|| self.mistake("a whole number below 2^32"))
    }

    pub(super) fn mistake(self, expected: &str) -> Mistake {
        let Self { name, text, .. } = self;
        Mistake::new(
            self.line,
            format!("{name} cannot be `{text:.40}`: expected {expected}"),
        )
    }

    /// Gives `figure` a value that follows from this line.
    pub(super) fn gives(
        self,
        profile: &mut Profile,
        figure: Figure,
        value: impl ToString,
    ) -> Result<(), Mistake> {
        let Self {
            name, text, line, ..
        } = self;
        let value = Value::parse(figure, &value.to_string());
        let value =
            value.map_err(|cause| Mistake::new(line, format!("by this {name}, {cause}")))?;
        let source = format!("{name} {text} in the output of ibv_devinfo");
        profile
            .figures
            .insert(figure, (value, Origin::Sourced(source)));
        Ok(())
    }
}

pub(super) struct Device<'a> {
    /// Where it starts.
    pub(super) line: usize,
    entries: Vec<Entry<'a>>,
    /// One for each port.
    pub(super) link_layers: Vec<Entry<'a>>,
}

impl<'a> Device<'a> {
    pub(super) fn get(&self, key: Key) -> Option<Entry<'a>> {
        self.entries.iter().copied().find(|entry| entry.key == key)
    }

    pub(super) fn name(&self) -> Option<&'a str> {
        self.get(Key::HcaId).map(|entry| entry.text)
    }

    /// In part of a dump, only a repeated line may show that the next device has begun.
    fn ends_before(&self, key: Key) -> bool {
        match key {
            Key::HcaId => true,
            Key::MaxSge | Key::LinkLayer => false,
            _ => self.get(key).is_some(),
        }
    }

    fn add(&mut self, entry: Entry<'a>) {
        let has = |key| self.get(key).is_some();
        match entry.key {
            Key::LinkLayer => self.link_layers.push(entry),
            Key::MaxSge if has(Key::MaxSge) || has(Key::MaxNumTags) => {}
            _ => self.entries.push(entry),
        }
    }
}

impl fmt::Display for Device<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => write!(f, "{name:.64}"),
            None => write!(f, "the device at line {}", self.line),
        }
    }
}

/// Each `key: value` that we use, whatever is around it: a quotation mark, a host's name, or the
/// next pair where line ends were lost. Comments and the command itself have none.
fn entries(text: &str) -> impl Iterator<Item = Entry<'_>> {
    let lines = (1..).zip(text.lines());
    lines
        .flat_map(|(number, line)| line.split('\r').map(move |line| (number, line)))
        .filter(|(_, line)| !line.trim_start().starts_with('#') && !line.contains("ibv_devinfo -"))
        .flat_map(|(line, text)| {
            let pairs = text.split(':').zip(text.split(':').skip(1));
            pairs.filter_map(move |(before, after)| {
                let is_boundary = |c: char| !c.is_ascii_alphanumeric() && c != '_';
                let word = before.trim_end().rsplit(is_boundary).next()?;
                let &(name, key) = KEYS
                    .iter()
                    .find(|(name, _)| name.eq_ignore_ascii_case(word))?;
                let text = after
                    .split_whitespace()
                    .next()?
                    .trim_end_matches(['`', '"']);
                Some(Entry {
                    key,
                    name,
                    line,
                    text,
                })
            })
        })
}

pub(in crate::profile) fn is_dump(text: &str) -> bool {
    entries(text).next().is_some() || FAILURES.iter().any(|failure| text.contains(failure))
}

pub(super) fn devices(text: &str) -> Result<Vec<Device<'_>>, Mistake> {
    let mut devices: Vec<Device<'_>> = Vec::new();
    for entry in entries(text) {
        if devices
            .last()
            .is_none_or(|device| device.ends_before(entry.key))
        {
            if devices.len() == MOST_DEVICES {
                let cause = format!("there are more than {MOST_DEVICES} devices");
                return Err(Mistake::new(entry.line, cause));
            }
            devices.push(Device {
                line: entry.line,
                entries: Vec::new(),
                link_layers: Vec::new(),
            });
        }
        devices.last_mut().expect("there is one by now").add(entry);
    }
    Ok(devices)
}
