//! Moving one command's data, a piece at a time, as the send queue has room.

use super::request::{BAD_LEASE, Step, Task, Wait};
use super::steps::{RequestContext, Running};
use crate::block::DiskQueue;
use crate::platform::Barrier;
use crate::target::buffers::RequestIndex;
use crate::target::disks::OpenDisks;
use crate::target::protocol::{CommandEnding, Piece, Protocol};
use crate::verbs::RegionSpan;
use crate::{Driver, Remote, Work};

impl<D: Driver, P: Protocol> RequestContext<D, P> {
    /// Posts the RDMA operations of a task whose step moves data, and returns its next step.
    pub(super) fn transfer(
        &mut self,
        request: &mut Running<'_, P>,
        disks: &mut OpenDisks<impl DiskQueue>,
    ) -> Result<Step, Wait> {
        let (index, step) = (request.index, request.task.step);
        while request.task.data.len() > 0 {
            if !self.pair.has_room() {
                return Err(Wait::SendRoom);
            }
            let (task, mut buffer) = (&mut *request.task, self.buffers.message(index));
            match P::next_piece(request.command, &mut buffer, task.data.len()) {
                Some(Piece::Remote(piece)) if piece.len == 0 => {}
                Some(Piece::Remote(piece)) => {
                    let local = task.data.take(piece.len);
                    let is_outgoing = matches!(step, Step::Deliver | Step::Reply);
                    self.post_piece((index, task), local, piece.at, is_outgoing)?;
                }
                Some(Piece::Descriptors(table)) => {
                    let local = buffer.span(0, table.len);
                    self.post_piece((index, task), local, table.at, false)?;
                    // The next piece is unknown until they are here. Its last send to complete wakes it.
                    return Err(Wait::Event);
                }
                Some(Piece::Inline(offset)) if step == Step::Gather => {
                    let disk = &mut disks.get(task.disk).queue;
                    self.take_inline_data(request, offset, disk)?;
                }
                Some(Piece::Inline(_)) | None => return task.fail(CommandEnding::TooFewPieces),
            }
        }
        match step {
            Step::Gather if request.task.sends_in_flight > 0 => Err(Wait::Event),
            Step::Gather => Ok(Step::Submit),
            // The answer can go at once, since a SEND stays behind the RDMA WRITEs before it.
            Step::Deliver => Ok(request.task.after_action),
            _ => Ok(Step::Drain),
        }
    }

    fn post_piece(
        &mut self,
        (index, task): (RequestIndex, &mut Task),
        local: RegionSpan,
        remote: Remote,
        is_outgoing: bool,
    ) -> Result<(), Wait> {
        let is_posted = if is_outgoing {
            self.pair.send(index, Work::write(local.data(), remote))
        } else {
            // The card may write where the protocol has just been reading.
            Barrier::Read.issue();
            self.pair.send(index, Work::read(local.data(), remote))
        };
        task.sends_in_flight += u32::from(is_posted);
        is_posted.then_some(()).ok_or(Wait::SendRoom)
    }

    /// Gives the disk a write's data, which is in its message from `offset` on.
    #[inline(always)]
    pub(super) fn take_inline_data(
        &mut self,
        Running { index, task, .. }: &mut Running<'_, P>,
        offset: usize,
        disk: &mut impl DiskQueue,
    ) -> Result<(), Wait> {
        let start = index.message().start + offset;
        let range = start..start + task.data.len() as usize;
        task.data = RegionSpan::EMPTY;
        (disk.take_data(task.lease(), &self.buffers.region, range))
            .or_else(|_| task.fail(BAD_LEASE))
    }
}
