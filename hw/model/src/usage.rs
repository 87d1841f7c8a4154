//! A record of the parts of the card's interface that a driver has used.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// How often one command, descriptor or register was used, and with which fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    uses: u64,
    fields: BTreeMap<String, u64>,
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
                *ours.fields.entry(field.clone()).or_default() += count;
            }
        }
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

/// Counts without building names, because every descriptor passes through it.
#[derive(Default)]
pub(crate) struct Recorder(BTreeMap<Subject, (u64, BTreeMap<&'static str, u64>)>);

impl Recorder {
    pub(crate) fn record(&mut self, subject: Subject, set: impl IntoIterator<Item = &'static str>) {
        let (uses, fields) = self.0.entry(subject).or_default();
        *uses += 1;
        for field in set {
            *fields.entry(field).or_default() += 1;
        }
    }

    pub(crate) fn usage(&self) -> Usage {
        let tallies = self.0.iter().map(|(subject, (uses, fields))| {
            let fields = fields.iter().map(|(name, n)| (name.to_lowercase(), *n));
            let (uses, fields) = (*uses, fields.collect());
            (subject.full_name(), Tally { uses, fields })
        });
        Usage(tallies.collect())
    }
}
