//! The commands that create and resize completion queues.

use super::command::Commands;
use super::command_entry::CommandEntry;
use super::layout::{cqc, header, modify_cq};
use super::opcodes::{CREATE_CQ, MODIFY_CQ};
use crate::platform::{BusAddress, Platform};
use crate::sizing::footprint::PAGE;
use crate::sizing::{CqGeometry, EntrySize};
use crate::verbs::backend::{DoorbellPage, Fallible};
use crate::verbs::types::CqNumber;

const RESIZE: u32 = 1;
/// `log_cq_size`, `page_offset` and `log_page_size`.
const WHOLE_RING: u32 = 0b111;

fn pages(shape: CqGeometry) -> usize {
    (shape.ring_bytes as usize).div_ceil(PAGE)
}

fn describe_ring(input: &mut CommandEntry, shape: CqGeometry, ring: BusAddress) {
    input.set(&[
        (
            cqc::cqe_sz,
            (shape.entry_size == EntrySize::Bytes128).into(),
        ),
        (cqc::log_cq_size, shape.ring_entries.ilog2()),
    ]);
    input.set_pages(ring, PAGE, pages(shape));
}

impl<P: Platform> Commands<'_, P> {
    /// The CQ is never armed, so it sends its event queue nothing.
    pub(super) fn create_cq(
        self,
        shape: CqGeometry,
        ring: BusAddress,
        record: BusAddress,
        doorbells: DoorbellPage,
        event_queue: u8,
    ) -> impl Fallible<CqNumber> {
        self.run(CREATE_CQ.listing(pages(shape)), move |input| {
            describe_ring(input, shape, ring);
            input.set(&[
                (cqc::uar_page, doorbells.0),
                (cqc::c_eqn, event_queue.into()),
            ]);
            input.set_wide(cqc::dbr_addr, 0, record.0);
        })
        .create(CqNumber)
    }

    pub(super) fn resize_cq(
        self,
        cq: CqNumber,
        shape: CqGeometry,
        ring: BusAddress,
    ) -> impl Fallible {
        self.run(MODIFY_CQ.listing(pages(shape)), move |input| {
            describe_ring(input, shape, ring);
            input.set(&[
                (header::op_mod, RESIZE),
                (header::object, cq.0),
                (modify_cq::resize_field_select, WHOLE_RING),
            ]);
        })
    }
}
