//! A whole target on one core: the control path and its poll groups take turns.

use core::future::poll_fn;
use core::pin::pin;
use core::task::Poll;

use super::{Control, Service};
use crate::block::Disk;
use crate::target::disks::DiskList;
use crate::target::protocol::Protocol;
use crate::target::turn::{BusyStreak, Turn};
use crate::{Driver, Error};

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
        let error = {
            let (mut control, mut streak) = (pin!(self.run(service)), BusyStreak::default());
            poll_fn(|context| {
                let mut is_busy = false;
                for group in groups.iter_mut().flatten() {
                    is_busy |= group.poll() == Turn::Busy;
                }
                if streak.is_control_due(if is_busy { Turn::Busy } else { Turn::Idle }) {
                    return control.as_mut().poll(context);
                }
                context.waker().wake_by_ref();
                Poll::Pending
            })
            .await
        };
        for group in groups.iter_mut().filter_map(Option::take) {
            // A card that has failed refuses, and `error` then says why.
            let _ = group.destroy(nic).await;
        }
        error
    }
}
