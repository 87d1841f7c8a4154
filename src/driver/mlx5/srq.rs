//! Shared receive queues, which this family calls receive memory pools (RMPs).

use super::command::Commands;
use super::layout::{queue, wq};
use super::opcodes::CREATE_RMP;
use crate::dma::Lent;
use crate::platform::Platform;
use crate::sizing::footprint::PAGE;
use crate::verbs::backend::{Fallible, SrqSpec};
use crate::verbs::types::SrqNumber;

const READY: u32 = 1;

impl<P: Platform> Commands<'_, P> {
    pub(super) fn create_srq(self, spec: &SrqSpec, pages: &Lent) -> impl Fallible<SrqNumber> {
        let (mapping, listed) = (self.attachment.mapping, spec.ring_bytes().div_ceil(PAGE));
        self.run(CREATE_RMP.listing(listed), move |input| {
            input.set(&[
                (queue::state, READY),
                (wq::pd, spec.domain.0),
                (wq::log_wq_stride, spec.stride().ilog2()),
                (wq::log_wq_sz, spec.entries.ilog2()),
            ]);
            input.set_wide(wq::dbr_addr, 0, mapping.bus(spec.record(pages).cast()).0);
            input.set_pages(mapping.bus(pages.start()), PAGE, listed);
        })
        .create(SrqNumber)
    }
}
