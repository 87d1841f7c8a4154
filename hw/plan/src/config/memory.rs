//! Whether the settings fit a card, and the memory that they take on it.

use bluebell::MIB;
use bluebell::sizing::{Limits, Refusal};
use bluebell_appliance::{Budget, Service, Settings};
use bluebell_model::Profile;
use bytesize::ByteSize;

use super::{Config, MOST_MEMORY, MOST_SEND_SGE};
use crate::size::limits;

/// Added when there is no budget: a real card may demand more pages than its profile says.
pub const SPARE_MEMORY: u64 = 64 * MIB as u64;

impl Config {
    /// What it needs on this card: the least that a file may state, and with every connection at
    /// its full depth, on all its [cores](Self::cores).
    pub fn budgets(&self, profile: &Profile) -> anyhow::Result<[Budget; 2]> {
        Ok([
            self.budget_on(profile, Budget::least, self.least_cores())?,
            self.budget_on(profile, Budget::full, self.cores(profile)?)?,
        ])
    }

    fn least_cores(&self) -> u32 {
        self.settings.cores.unwrap_or(1)
    }

    pub(crate) fn budget_on(
        &self,
        profile: &Profile,
        budget: impl Fn(Limits, &Settings, u32) -> Result<Budget, (Service, Refusal)>,
        cores: u32,
    ) -> anyhow::Result<Budget> {
        self.check_roce_version(profile)?;
        let (limits, card) = (limits::of(profile)?, profile.name());
        let refused = |(service, refusal)| {
            let keys: &[_] = match service {
                Service::Srp => &["srp.send_sge", "srp.queue_depth"],
                Service::Nvme => &["nvme.queue_depth", "nvme"],
                Service::Rping => &["rping.messages"],
                Service::Network => &[],
            };
            self.mistake(keys, format!("a {card} refuses this: {refusal}"))
        };
        Ok(budget(limits, &self.settings, cores).map_err(refused)?)
    }

    /// What the file is accepted with on this card, though it should be changed.
    pub fn warnings(&self, profile: &Profile) -> anyhow::Result<Vec<String>> {
        let (memory, card) = (self.memory(profile)?, profile.name());
        let mut warnings = Vec::new();
        if self.has_lowered_sges {
            let cause = format!("{MOST_SEND_SGE} are used, the most that a descriptor holds");
            warnings.push(self.mistake(&["srp.send_sge"], cause).0);
        }
        if self.settings.nvme.is_some() && self.settings.running_nvme().is_none() {
            let cause = "it stays off: with no allow and no hosts it serves no SSD";
            warnings.push(self.mistake(&["nvme"], cause.into()).0);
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
        // A machine with fewer cores can need more, since each one's CQ is rounded up.
        let mut enough = full.total();
        for cores in self.least_cores()..self.cores(profile)? {
            enough = enough.max(self.budget_on(profile, Budget::full, cores)?.total());
        }
        let memory = (self.budget).unwrap_or((enough + SPARE_MEMORY).min(MOST_MEMORY));
        let halved = self.budget_on(profile, Budget::halved, self.least_cores())?;
        if memory >= least.total() {
            // A stored budget may leave out the card's later pages, and must still start.
            return Ok(memory.max(halved.total()));
        }
        let with_later_pages = match halved.total() > least.total() {
            true => format!(", {} MiB with the card's later pages", halved.total() >> 20),
            false => String::new(),
        };
        let Settings { srp, nvme, .. } = &self.settings;
        let at_least =
            |connections, name| format!("{connections} {name} connections at their least depth");
        let nvme_connections = nvme.as_ref().map_or(0, |nvme| nvme.connections);
        let parts = [
            ("the card".into(), least.card),
            ("the network".into(), least.network),
            ("the disk".into(), least.disk),
            ("the SSDs' queues and buffers".into(), least.ssds),
            (at_least(srp.connections, "SRP"), least.srp),
            (at_least(nvme_connections, "NVMe"), least.nvme),
            ("rping".into(), least.rping),
        ];
        let parts = parts.iter().filter(|(_, bytes)| *bytes > 0);
        let parts = parts.map(|(purpose, bytes)| format!("{purpose} {}", ByteSize(*bytes)));
        let with_cores = match self.least_cores() {
            1 => String::new(),
            cores => format!(" with {cores} cores"),
        };
        let cause = format!(
            "{} of memory is too little: on a {card}{with_cores} this needs at least {} MiB ({})\
             {with_later_pages}, and {} MiB for every connection to get its full depth",
            ByteSize(memory),
            least.total() >> 20,
            Vec::from_iter(parts).join(", "),
            full.total() >> 20,
        );
        Err(self
            .mistake(&["memory", "disk.size", "cores"], cause)
            .into())
    }
}
