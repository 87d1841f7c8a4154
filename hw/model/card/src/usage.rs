//! A record of the parts of the card's interface that a driver has used.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// How often one command, descriptor or register was used, and with which fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    uses: u64,
    fields: BTreeMap<String, u64>,
    #[serde(default)]
    constants: BTreeMap<String, u64>,
}

impl Tally {
    /// How many times it was used.
    pub fn uses(&self) -> u64 {
        self.uses
    }

    /// Each field that was ever non-zero, such as `qpc.log_sq_size`, and in how many of the uses.
    pub fn fields(&self) -> &BTreeMap<String, u64> {
        &self.fields
    }

    /// A field's value, if it had the same one whenever it was not zero. One of more than 64 bits
    /// has none.
    pub fn constant(&self, field: &str) -> Option<u64> {
        self.constants.get(field).copied()
    }
}

/// What drivers have used since a card was built, across resets. Refused commands are left out.
///
/// A name starts with `command`, `descriptor` or `register`, and ends with the `op_mod` and the
/// type of the object where there is one: `command QUERY_HCA_CAP op_mod=0x1`,
/// `command CREATE_QP (RC)`, `command CREATE_MKEY (MTT)`, `descriptor SEND (UD)`,
/// `register PMTU (write)`, `register cmd_dbell (write)`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Usage(BTreeMap<String, Tally>);

impl Usage {
    /// Everything that was used, in the order of its names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tally)> {
        self.0.iter().map(|(name, tally)| (name.as_str(), tally))
    }

    /// The tally of one name, if it was used.
    pub fn get(&self, name: &str) -> Option<&Tally> {
        self.0.get(name)
    }

    /// Adds another record to this one.
    pub fn merge(&mut self, other: &Self) {
        for (name, theirs) in &other.0 {
            let ours = self.0.entry(name.clone()).or_default();
            ours.uses += theirs.uses;
            for (field, count) in &theirs.fields {
                let agrees = |value: &u64| {
                    !ours.fields.contains_key(field) || ours.constant(field) == Some(*value)
                };
                match theirs.constant(field).filter(agrees) {
                    Some(value) => ours.constants.insert(field.clone(), value),
                    None => ours.constants.remove(field),
                };
                *ours.fields.entry(field.clone()).or_default() += count;
            }
        }
    }
}

/// A field that is not zero.
#[derive(Clone, Copy)]
pub(crate) struct Setting {
    pub(crate) name: &'static str,
    pub(crate) value: Option<u64>,
}

impl Setting {
    pub(crate) fn flag(name: &'static str) -> Self {
        let value = Some(1);
        Self { name, value }
    }
}

/// One thing that can be used.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Subject {
    class: &'static str,
    name: &'static str,
    op_mod: u32,
    variant: Option<&'static str>,
}

impl Subject {
    pub(crate) fn command(name: &'static str, op_mod: u32, variant: Option<&'static str>) -> Self {
        Self {
            class: "command",
            name,
            op_mod,
            variant,
        }
    }

    pub(crate) fn descriptor(name: &'static str, queue: &'static str) -> Self {
        Self {
            class: "descriptor",
            ..Self::command(name, 0, Some(queue))
        }
    }

    pub(crate) fn register(name: &'static str, write: bool) -> Self {
        Self {
            class: "register",
            ..Self::command(name, 0, Some(if write { "write" } else { "read" }))
        }
    }

    fn full_name(&self) -> String {
        let op_mod = (self.op_mod != 0).then(|| format!(" op_mod={:#x}", self.op_mod));
        let variant = self.variant.map(|variant| format!(" ({variant})"));
        let (op_mod, variant) = (op_mod.unwrap_or_default(), variant.unwrap_or_default());
        format!("{} {}{op_mod}{variant}", self.class, self.name)
    }
}

/// Each field's count, and its value if that has never differed.
type Fields = BTreeMap<&'static str, (u64, Option<u64>)>;

/// Counts without building names, because every descriptor passes through it.
#[derive(Default)]
pub(crate) struct Recorder(BTreeMap<Subject, (u64, Fields)>);

impl Recorder {
    pub(crate) fn record(&mut self, subject: Subject, set: impl IntoIterator<Item = Setting>) {
        let (uses, fields) = self.0.entry(subject).or_default();
        *uses += 1;
        for Setting { name, value } in set {
            let (count, constant) = fields.entry(name).or_insert((0, value));
            *count += 1;
            constant.take_if(|earlier| Some(*earlier) != value);
        }
    }

    pub(crate) fn usage(&self) -> Usage {
        let tallies = self.0.iter().map(|(subject, (uses, fields))| {
            let mut tally = Tally {
                uses: *uses,
                ..Tally::default()
            };
            for (name, &(count, constant)) in fields {
                let name = name.to_lowercase();
                (tally.constants).extend(constant.map(|value| (name.clone(), value)));
                tally.fields.insert(name, count);
            }
            (subject.full_name(), tally)
        });
        Usage(tallies.collect())
    }
}
