//! Which core serves a new connection.

use super::{Applicant, Control, Location};
use crate::Driver;
use crate::target::footprint::GroupPlan;
use crate::target::protocol::Protocol;
use crate::target::schedule::{ConnectionIndex, IndexSet};

/// What speaks against a core, the weightiest first.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Load {
    /// When the initiator's newest I/O connection there was accepted. So its connections take the
    /// cores in turn. A count of them would not do: after a reconnect the old ones end at any time.
    own_newest: Option<u64>,
    io_connections: u32,
    connections: u32,
}

impl<D: Driver, P: Protocol> Control<'_, D, P> {
    pub(in crate::target) fn group_plan(&self) -> GroupPlan {
        self.group_plan
    }

    /// A place in our table, and one in a group with room, on the core with the least load.
    pub(super) fn free_place(&self, applicant: &Applicant) -> Option<(usize, Location)> {
        let place = self.connections.iter().position(Option::is_none)?;
        let vacancies = self.groups().enumerate().filter_map(|(group, record)| {
            let locations = self.connections().map(|connection| connection.location);
            let taken = (locations.filter(|location| location.group == group)).map(|it| it.index.0);
            let taken = IndexSet::from_iter(taken);
            let index = ConnectionIndex(taken.first_absent()?);
            (taken.len() < record.capacity).then_some(Location { group, index })
        });
        let load = |location: &Location| self.load(self.core_of(location.group), applicant);
        Some((place, vacancies.min_by_key(load)?))
    }

    fn load(&self, core: usize, applicant: &Applicant) -> Load {
        let mut load = Load::default();
        for other in (self.connections()).filter(|it| self.core_of(it.location.group) == core) {
            load.connections += 1;
            if applicant.carries_io && other.carries_io && self.is_open(other) {
                load.io_connections += 1;
                if other.host.initiator == applicant.host.initiator {
                    load.own_newest = load.own_newest.max(Some(other.sequence));
                }
            }
        }
        load
    }

    /// Each poll group's core, and the commands that the group has taken.
    #[cfg(feature = "nvmf")]
    pub(in crate::target) fn group_commands(&self) -> impl Iterator<Item = (usize, u64)> {
        let groups = self.groups().enumerate();
        groups.map(|(group, record)| (self.core_of(group), record.mailbox.commands()))
    }

    fn core_of(&self, group: usize) -> usize {
        match self.policy.cores {
            Some(_) => group / self.group_plan.groups as usize,
            None => group,
        }
    }
}
