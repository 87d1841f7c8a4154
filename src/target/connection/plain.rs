//! The short way through the steps, for a plain read or write whose data is in one piece.
//!
//! At any obstacle the task is left at a step from which [`RequestContext::take_steps`] goes on.

use core::hint::cold_path;

use super::request::{Step, Wait};
use super::steps::{RequestContext, Running, reserve};
use crate::block::{DiskOperation, DiskQueue};
use crate::target::buffers::RequestIndex;
use crate::target::disks::{OpenDisk, OpenDisks};
use crate::target::protocol::{Piece, Protocol};
use crate::verbs::RegionSpan;
use crate::{Driver, Work};

impl<D: Driver, P: Protocol> RequestContext<D, P> {
    /// Takes a read that has just started as far as it can go.
    #[inline(always)]
    pub(super) fn read(
        &mut self,
        request: &mut Running<'_, P>,
        operation: DiskOperation,
        disk: &mut OpenDisk<impl DiskQueue>,
    ) -> Result<(), Wait> {
        let data = reserve(request.task, operation, disk)?;
        self.submit(request, operation, disk)?;
        if !self.deliver_whole(request, data) {
            cold_path();
            return request.task.wait(Step::Deliver, Wait::Nothing);
        }
        self.answer(request)
    }

    /// The same for a write.
    #[inline(always)]
    pub(super) fn write(
        &mut self,
        request: &mut Running<'_, P>,
        operation: DiskOperation,
        disk: &mut OpenDisk<impl DiskQueue>,
    ) -> Result<(), Wait> {
        let data = reserve(request.task, operation, disk)?;
        match self.only_piece(request, data) {
            Some(Piece::Remote(piece))
                if self.pair.has_room()
                    && (self.pair).send(request.index, Work::read(data.data(), piece.at)) =>
            {
                (request.task.data, request.task.sends_in_flight) = (RegionSpan::EMPTY, 1);
                request.task.wait(Step::Submit, Wait::Event)
            }
            Some(Piece::Inline(offset)) => {
                self.take_inline_data(request, offset, &mut disk.queue)?;
                self.submit(request, operation, disk)?;
                self.answer(request)
            }
            _ => {
                cold_path();
                request.task.wait(Step::Gather, Wait::Nothing)
            }
        }
    }

    /// Finishes a request that has been woken. Any but a plain read or write that the disk or its
    /// data has woken is left as it is, waiting for [`Wait::Nothing`].
    #[inline(always)]
    pub(super) fn finish_plain(
        &mut self,
        request: &mut Running<'_, P>,
        disks: &mut OpenDisks<impl DiskQueue>,
    ) -> Result<(), Wait> {
        if !request.task.is_plain || request.task.aborted.is_some() {
            return Err(Wait::Nothing);
        }
        let (step, data) = (request.task.step, request.task.data);
        match step {
            // A write's data has arrived.
            Step::Submit if data.len() == 0 => {
                let disk = disks.get(request.task.disk);
                self.submit(request, request.task.operation, disk)?;
            }
            Step::Deliver if self.deliver_whole(request, data) => {}
            Step::Answer => {}
            _ => return Err(Wait::Nothing),
        }
        self.answer(request)
    }

    /// Sends all of a read's data, if there is room for its answer too. Returns whether it did.
    #[inline(always)]
    fn deliver_whole(&mut self, request: &mut Running<'_, P>, data: RegionSpan) -> bool {
        let Some(Piece::Remote(piece)) = self.only_piece(request, data) else {
            return false;
        };
        // The answer's completion stands for this one's too.
        let work = Work::write(data.data(), piece.at);
        if !self.pair.has_room_for_two() || !self.pair.send(RequestIndex::UNREPORTED, work) {
            return false;
        }
        request.task.has_unreported_send = true;
        true
    }

    #[inline(always)]
    fn only_piece(&mut self, request: &Running<'_, P>, data: RegionSpan) -> Option<Piece> {
        P::only_piece(
            request.command,
            &self.buffers.message(request.index),
            data.len(),
        )
    }
}
