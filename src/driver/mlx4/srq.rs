//! The command that creates a shared receive queue.

use super::Mlx4;
use super::layout::srqc;
use super::opcodes::SW2HW_SRQ;
use crate::dma::Lent;
use crate::driver::common::context::log_stride;
use crate::platform::Platform;
use crate::verbs::backend::SrqSpec;
use crate::verbs::types::{Error, SrqNumber};

impl<P: Platform> Mlx4<P> {
    pub(super) async fn create_srq(
        &self,
        spec: &SrqSpec,
        pages: &Lent,
    ) -> Result<SrqNumber, Error> {
        let (card, mapping) = (&self.card, self.attachment.mapping);
        let number = card.objects.srqs.take(&|_| true)?;
        let created = self.commands().run(SW2HW_SRQ, number, |input| {
            let first_page = card
                .contexts
                .translations
                .of_ring(mapping.bus(pages.start()));
            input.set(&[
                (srqc::srqn, number),
                (srqc::log_srq_size, spec.entries.ilog2()),
                (srqc::log_rq_stride, log_stride(spec.stride())),
                (srqc::xrcd, card.capabilities.first_xrc_domain),
                (srqc::mtt_base_addr_l, first_page.0),
                (srqc::pd, spec.domain.0),
            ]);
            input.set_wide(
                srqc::db_record_addr,
                mapping.bus(spec.record(pages).cast()).0,
            );
        });
        card.objects.srqs.settle(number, created.await)?;
        Ok(SrqNumber(number))
    }
}
