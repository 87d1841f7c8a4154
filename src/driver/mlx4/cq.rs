//! The commands that create and resize completion queues.

use super::Mlx4;
use super::command::Mailbox;
use super::layout::cqc;
use super::opcodes::{MODIFY_CQ, SW2HW_CQ};
use crate::platform::{BusAddress, Platform};
use crate::sizing::CqGeometry;
use crate::verbs::backend::{DoorbellPage, Fallible};
use crate::verbs::types::{CqNumber, Error};

impl<P: Platform> Mlx4<P> {
    fn describe_ring(&self, input: &mut Mailbox<P>, shape: CqGeometry, ring: BusAddress) {
        let first_page = self.card.contexts.translations.of_ring(ring);
        input.set(&[
            (cqc::log_cq_size, shape.ring_entries.ilog2()),
            (cqc::mtt_base_addr_l, first_page.0),
        ]);
    }

    /// The CQ is never armed, so it sends its event queue nothing.
    pub(super) async fn create_cq(
        &self,
        shape: CqGeometry,
        ring: BusAddress,
        record: BusAddress,
        doorbells: DoorbellPage,
    ) -> Result<CqNumber, Error> {
        let number = self.card.objects.cqs.take(&|_| true)?;
        let created = self.commands().run(SW2HW_CQ, number, |input| {
            self.describe_ring(input, shape, ring);
            input.set(&[
                (cqc::usr_page, doorbells.0),
                (cqc::c_eqn, self.card.events.ring.number),
            ]);
            input.set_wide(cqc::db_record_addr, record.0);
        });
        self.card.objects.cqs.settle(number, created.await)?;
        Ok(CqNumber(number))
    }

    pub(super) fn resize_cq(
        &self,
        cq: CqNumber,
        shape: CqGeometry,
        ring: BusAddress,
    ) -> impl Fallible {
        self.commands().run(MODIFY_CQ, cq.0, move |input| {
            self.describe_ring(input, shape, ring)
        })
    }
}
