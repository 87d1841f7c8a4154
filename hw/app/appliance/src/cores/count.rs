//! How many cores the appliance uses, and why no more.

use core::fmt;

use bluebell::block::ssd::MOST_QUEUES;
use bluebell::nvmf::MOST_POLL_GROUPS;
use bluebell::sizing::Limits;
use heapless::Vec;

use crate::budget::{ALL_HALVINGS, halvings_on_one_core, poll_groups};
use crate::drives::queues_on;
use crate::{Budget, MOST_SSDS, Machine, Settings};

/// The most cores that an appliance uses.
pub const MOST_CORES: u32 = MOST_POLL_GROUPS;

/// Why some number of cores is too many.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CoreLimit<'a> {
    /// The machine has no more.
    Machine,
    /// One of them would never be given an I/O connection.
    Connections,
    /// A target would need more poll groups than it can have.
    PollGroups,
    /// They would share the queues of a drive, under a lock.
    Drive {
        /// Which drive.
        serial: &'a str,
        /// All that can be had of it.
        queues: u32,
    },
    /// Their queues and buffers would not fit.
    Memory,
}

impl fmt::Display for CoreLimit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Machine => f.write_str("the machine has no more"),
            Self::Connections => f.write_str(
                "another would have no connection to serve (nvme.connections, srp.connections)",
            ),
            Self::PollGroups => write!(
                f,
                "the card's CQs are small, and a target has at most {MOST_POLL_GROUPS} poll groups"
            ),
            Self::Drive { serial, queues } => write!(
                f,
                "each needs an I/O queue of ssd {serial} for each namespace and target, and the \
                 most that can be had is {queues}"
            ),
            Self::Memory => f.write_str("the memory has no room for more (memory, cores)"),
        }
    }
}

impl defmt::Format for CoreLimit<'_> {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::Display2Format(self).format(f);
    }
}

/// What bounds the cores, apart from the machine.
struct Room<'a, 's> {
    limits: Limits,
    settings: &'a Settings,
    memory_bytes: u64,
    /// Each one's serial number, and the I/O queues that it offers.
    drives: &'a [(&'s str, u32)],
}

impl<'s> Room<'_, 's> {
    /// The most cores up to `wanted`, and what rules out one more.
    fn most_cores(&self, wanted: u32) -> (u32, Option<CoreLimit<'s>>) {
        // Only cores that were asked for by number are worth a lower send depth.
        let halvings = match self.settings.cores {
            Some(_) => ALL_HALVINGS,
            None => halvings_on_one_core(self.limits, self.settings, self.memory_bytes),
        };
        let (mut cores, mut cause) = (wanted.max(1), None);
        while cores > 1
            && let Some(limit) = self.limit(cores, halvings)
        {
            (cores, cause) = (cores - 1, Some(limit));
        }
        (cores, cause)
    }

    fn limit(&self, cores: u32, halvings: u32) -> Option<CoreLimit<'s>> {
        let (limits, settings) = (self.limits, self.settings);
        if cores > settings.most_io_connections() {
            return Some(CoreLimit::Connections);
        }
        let groups = poll_groups(limits, settings, cores);
        if groups.iter().any(|&groups| groups > MOST_POLL_GROUPS) {
            return Some(CoreLimit::PollGroups);
        }
        let is_short = |&&(serial, queues): &_| queues_on(settings, serial, groups) > queues;
        if let Some(&(serial, queues)) = self.drives.iter().find(is_short) {
            return Some(CoreLimit::Drive { serial, queues });
        }
        if settings.budgeted_cores.is_some_and(|most| cores > most) {
            return Some(CoreLimit::Memory);
        }
        match Budget::after(halvings, limits, settings, cores) {
            Ok(budget) if budget.total() <= self.memory_bytes => None,
            _ => Some(CoreLimit::Memory),
        }
    }
}

/// The cores, up to `wanted`, that an appliance with this much memory would use on this card if its
/// drives had queues enough, and what rules out one more.
pub fn most_cores(
    limits: Limits,
    settings: &Settings,
    memory_bytes: u64,
    wanted: u32,
) -> (u32, Option<CoreLimit<'_>>) {
    let drives = settings.serials().map(|serial| (serial, MOST_QUEUES));
    let room = Room {
        limits,
        settings,
        memory_bytes,
        drives: &Vec::<_, MOST_SSDS>::from_iter(drives),
    };
    room.most_cores(wanted)
}

/// Starts as many cores as the settings, the memory and the `drives` allow, and logs how many serve.
/// Too few is no reason to leave the hosts without their disks.
pub(crate) fn start_cores(
    machine: &impl Machine,
    limits: Limits,
    settings: &Settings,
    memory_bytes: u64,
    drives: &[(&str, u32)],
) -> u32 {
    let room = Room {
        limits,
        settings,
        memory_bytes,
        drives,
    };
    let (mut cores, mut cause) = room.most_cores(settings.cores.unwrap_or(MOST_CORES));
    let started = machine.start_cores(cores);
    if started < cores {
        // Fewer cores can take more memory, since each one's CQ is rounded up.
        (cores, cause) = room.most_cores(started);
        cause = cause.or(Some(CoreLimit::Machine));
    }
    match (settings.cores, cause) {
        (_, None) => log!(info, "I/O cores: {}", cores),
        (None, Some(cause)) => log!(info, "I/O cores: {}, since {}", cores, cause),
        (Some(asked), Some(cause)) => log!(
            warn,
            "I/O cores: {}, and not the {} that `cores` asks for, since {}",
            cores,
            asked,
            cause
        ),
    }
    cores
}
