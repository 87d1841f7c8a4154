//! Shared receive queues, which this family calls receive memory pools (RMPs).

use super::command::Commands;
use super::layout::{queue, wq};
use super::opcodes::CREATE_RMP;
use crate::SrqNumber;
use crate::dma::Pages;
use crate::platform::Platform;
use crate::sizing::footprint::PAGE;
use crate::verbs::backend::Attempt;
use crate::verbs::backend::SrqSpec;

const READY: u32 = 1;

impl<P: Platform> Commands<'_, P> {
    pub(super) fn create_srq(self, spec: &SrqSpec, pages: &Pages) -> impl Attempt<SrqNumber> {
        let (mapping, listed) = (self.host.mapping, spec.ring_bytes().div_ceil(PAGE));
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
