//! A whole target on one core: the control path and its poll groups take turns.

use super::{Control, Service};
use crate::block::Disk;
use crate::target::disks::DiskList;
use crate::target::protocol::Protocol;
use crate::{Driver, Error, race, yield_now};

impl<'a, D: Driver, P: Protocol> Control<'a, D, P> {
    /// Like [`Self::run`], but it makes the poll groups, polls them and destroys them.
    pub(in crate::target) async fn run_on_this_core(
        mut self,
        disks: &DiskList<'_, impl Disk>,
        service: &mut impl Service<'a, D, Protocol = P>,
    ) -> Error {
        let nic = self.nic();
        let start = async {
            // Only a card with small CQs needs more than one group.
            let each = self.policy.connections.div_ceil(self.least_groups);
            let mut groups = nic.memory().array(self.least_groups as usize, |_| None)?;
            for place in groups.iter_mut() {
                *place = Some(self.add_group(disks, each).await?);
            }
            Ok(groups)
        };
        let mut groups = match start.await {
            Ok(groups) => groups,
            Err(error) => return error,
        };
        let datapath = async {
            loop {
                for group in groups.iter_mut().flatten() {
                    group.poll();
                }
                yield_now().await;
            }
        };
        let error = race(datapath, self.run(service)).await;
        for group in groups.iter_mut().filter_map(Option::take) {
            // A card that has failed refuses, and `error` then says why.
            let _ = group.destroy(nic).await;
        }
        error
    }
}
