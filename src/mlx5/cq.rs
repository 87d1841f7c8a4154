//! The commands that create and resize completion queues.

use super::command::{Call, Commands};
use super::layout::{cqc, header, modify_cq};
use super::opcodes::{CREATE_CQ, Command, MODIFY_CQ};
use crate::platform::{BusAddress, Platform};
use crate::sizing::footprint::PAGE;
use crate::sizing::{CqGeometry, EntrySize};
use crate::verbs::backend::DoorbellPage;
use crate::{CqNumber, Error};

const RESIZE: u32 = 1;
/// `log_cq_size`, `page_offset` and `log_page_size`.
const WHOLE_RING: u32 = 0b111;

impl<'a, P: Platform> Commands<'a, P> {
    /// Starts a command that describes a ring.
    async fn begin_cq(
        self,
        command: Command,
        shape: CqGeometry,
        ring: BusAddress,
    ) -> Result<Call<'a, P>, Error> {
        let pages = (shape.ring_bytes as usize).div_ceil(PAGE);
        let fields = [
            (
                cqc::cqe_sz,
                (shape.entry_size == EntrySize::Bytes128).into(),
            ),
            (cqc::log_cq_size, shape.ring_entries.ilog2()),
        ];
        let mut call = self.begin(command.listing(pages), &fields).await?;
        call.set_pages(ring, PAGE, pages);
        Ok(call)
    }

    /// The CQ is never armed, so it sends its event queue nothing.
    pub(super) async fn create_cq(
        self,
        shape: CqGeometry,
        ring: BusAddress,
        record: BusAddress,
        doorbells: DoorbellPage,
        event_queue: u8,
    ) -> Result<CqNumber, Error> {
        let mut call = self.begin_cq(CREATE_CQ, shape, ring).await?;
        call.set(&[
            (cqc::uar_page, doorbells.0),
            (cqc::c_eqn, event_queue.into()),
        ]);
        call.set_wide(cqc::dbr_addr, 0, record.0);
        call.create().await.map(CqNumber)
    }

    pub(super) async fn resize_cq(
        self,
        cq: CqNumber,
        shape: CqGeometry,
        ring: BusAddress,
    ) -> Result<(), Error> {
        let mut call = self.begin_cq(MODIFY_CQ, shape, ring).await?;
        call.set(&[
            (header::op_mod, RESIZE),
            (header::object, cq.0),
            (modify_cq::resize_field_select, WHOLE_RING),
        ]);
        call.run().await.map(drop)
    }
}
