//! Moving one command's data, a piece at a time, as the send queue has room.

use super::SendQueue;
use super::request::{Step, Task, Wait};
use crate::block::{DiskError, DiskQueue, Lease};
use crate::target::batch::{PlannedSend, SendKind};
use crate::target::buffers::{Buffers, RequestIndex};
use crate::target::group::GroupResources;
use crate::target::protocol::{CommandEnding, Piece, Protocol};

/// The disk has lent memory that does not hold the data.
const BAD_LEASE: CommandEnding = CommandEnding::DiskFailed(DiskError::Hardware);

/// The data that has yet to be posted. It is in the task's lease, or else in the connection's buffers.
pub(super) struct Transfer {
    /// Where it starts in that region.
    pub(super) offset: usize,
    pub(super) len: u32,
    /// The next piece is unknown until an RDMA READ of descriptors has completed.
    is_fetching: bool,
}

impl Transfer {
    #[inline]
    pub(super) fn new(offset: usize, len: u32) -> Self {
        Self {
            offset,
            len,
            is_fetching: false,
        }
    }
}

/// Plans the RDMA operations of a task at [`Step::Gather`] or [`Step::Deliver`]. Returns its next
/// step, or what it must wait for.
#[inline(always)]
pub(super) fn advance<P: Protocol>(
    (task, command): (&mut Task, &mut P::Command),
    request: RequestIndex,
    (buffers, send_queue): (&mut Buffers, &mut SendQueue),
    group: &mut GroupResources<impl DiskQueue>,
) -> Result<Step, Wait> {
    let (transfer, is_gathering) = (&mut task.transfer, task.step == Step::Gather);
    let mut fail = |ending| {
        task.ending = ending;
        Ok(Step::Drain)
    };
    while transfer.len > 0 {
        if transfer.is_fetching && task.sends_in_flight > 0 {
            return Err(Wait::Event);
        }
        transfer.is_fetching = false;
        if !send_queue.has_room(&group.batch) {
            return Err(Wait::SendRoom);
        }
        let lease = task.lease.as_ref();
        let end = transfer.offset.saturating_add(transfer.len as usize);
        let region = lease.map_or(Some(buffers.handle), Lease::region);
        let Some(region) = region.filter(|region| end <= region.len()) else {
            return fail(BAD_LEASE);
        };

        let send = match P::next_piece(command, &mut buffers.message(request), transfer.len) {
            Some(Piece::Remote(piece)) if piece.len == 0 => continue,
            Some(Piece::Remote(mut piece)) => {
                let (offset, host) = (transfer.offset, piece.take(transfer.len));
                transfer.offset += host.len as usize;
                transfer.len -= host.len;
                PlannedSend {
                    request,
                    kind: match is_gathering {
                        true => SendKind::RdmaRead,
                        false => SendKind::RdmaWrite,
                    },
                    region,
                    offset,
                    host,
                }
            }
            Some(Piece::Descriptors(host)) => {
                transfer.is_fetching = true;
                PlannedSend {
                    request,
                    kind: SendKind::RdmaRead,
                    region: buffers.handle,
                    offset: request.message().start,
                    host,
                }
            }
            Some(Piece::Inline(offset)) if is_gathering => {
                let start = request.message().start + offset;
                let range = start..start + core::mem::take(&mut transfer.len) as usize;
                let Some(lease) = lease else {
                    return fail(CommandEnding::TooFewPieces);
                };
                let disk = &mut group.disks.get(task.disk).queue;
                match disk.take_data(lease, &buffers.region, range) {
                    Ok(()) => continue,
                    Err(_) => return fail(BAD_LEASE),
                }
            }
            Some(Piece::Inline(_)) | None => return fail(CommandEnding::TooFewPieces),
        };
        send_queue.add(&mut group.batch, send);
        task.sends_in_flight += 1;
    }
    match is_gathering {
        true if task.sends_in_flight > 0 => Err(Wait::Event),
        true if task.lease.is_some() => Ok(Step::Submit),
        // The answer can go at once, since a SEND stays behind the RDMA WRITEs before it.
        false if task.lease.is_some() => Ok(task.after_action),
        _ => Ok(Step::Drain),
    }
}
