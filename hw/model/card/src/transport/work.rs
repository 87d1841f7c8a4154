//! Work requests and completions, as every family has them.

use std::time::Duration;

use crate::wire::{AtomicEth, Packet, Route};

/// A range of memory under a local or remote key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Region {
    pub(crate) key: u32,
    pub(crate) address: u64,
    pub(crate) len: u64,
}

impl Region {
    /// The range that `bytes` would fill.
    pub(crate) fn new(key: u32, address: u64, bytes: &[u8]) -> Self {
        let len = bytes.len() as u64;
        Self { key, address, len }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    LocalRead,
    LocalWrite,
    /// A local write into a receive, which may belong to a shared queue.
    Receive,
    RemoteRead,
    RemoteWrite,
    RemoteAtomic,
}

impl Access {
    pub(crate) fn is_local(self) -> bool {
        matches!(self, Self::LocalRead | Self::LocalWrite | Self::Receive)
    }
}

/// The key does not allow the access.
pub(crate) struct Denied;

pub(crate) enum Segment {
    Memory(Region),
    Inline(Vec<u8>),
}

impl Segment {
    fn len(&self) -> u64 {
        match self {
            Self::Memory(region) => region.len,
            Self::Inline(bytes) => bytes.len() as u64,
        }
    }
}

/// A scatter or gather list.
#[derive(Default)]
pub(crate) struct Segments(pub(crate) Vec<Segment>);

impl Segments {
    pub(crate) fn len(&self) -> u64 {
        self.0.iter().map(Segment::len).sum()
    }

    /// The pieces that hold `len` bytes from `offset` on: each segment, the offset within it, and
    /// the range of those bytes that it holds.
    fn pieces(
        &self,
        mut offset: u64,
        len: usize,
    ) -> impl Iterator<Item = (&Segment, u64, std::ops::Range<usize>)> {
        let mut done = 0;
        self.0.iter().filter_map(move |segment| {
            let skip = offset.min(segment.len());
            offset -= skip;
            let start = done;
            done += (segment.len() - skip).min((len - done) as u64) as usize;
            (done > start).then_some((segment, skip, start..done))
        })
    }

    pub(crate) fn gather(
        &self,
        host: &mut impl Host,
        offset: u64,
        bytes: &mut [u8],
    ) -> Result<(), Denied> {
        for (segment, skip, range) in self.pieces(offset, bytes.len()) {
            let piece = &mut bytes[range];
            match segment {
                Segment::Memory(region) => {
                    let address = region.address.wrapping_add(skip);
                    host.read(Access::LocalRead, region.key, address, piece)?;
                }
                Segment::Inline(data) => {
                    piece.copy_from_slice(&data[skip as usize..][..piece.len()]);
                }
            }
        }
        Ok(())
    }

    pub(crate) fn scatter(
        &self,
        host: &mut impl Host,
        access: Access,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), Status> {
        if offset + bytes.len() as u64 > self.len() {
            return Err(Status::LocalLength);
        }
        for (segment, skip, range) in self.pieces(offset, bytes.len()) {
            let Segment::Memory(region) = segment else {
                return Err(Status::LocalOperation);
            };
            let address = region.address.wrapping_add(skip);
            host.write(access, region.key, address, &bytes[range])
                .map_err(|Denied| Status::LocalProtection)?;
        }
        Ok(())
    }
}

/// Where a UD request goes.
#[derive(Clone, Copy)]
pub(crate) struct Datagram {
    pub(crate) route: Route,
    pub(crate) qpn: u32,
    pub(crate) qkey: u32,
}

#[derive(Clone, Copy)]
pub(crate) enum Operation {
    Nop,
    /// Work for the front end alone, which it finds again in the request's segments. It runs
    /// once every earlier request has completed, so that no retry meets a changed key.
    Local,
    Send,
    SendTo(Datagram),
    Write {
        address: u64,
        rkey: u32,
    },
    Read {
        address: u64,
        rkey: u32,
    },
    CompareSwap(AtomicEth),
    FetchAdd(AtomicEth),
    /// The descriptor was malformed; the request fails when its turn comes.
    Malformed,
}

impl Operation {
    /// Whether data comes back, so that an ACK alone cannot complete it.
    pub(super) fn fetches(&self) -> bool {
        matches!(
            self,
            Self::Read { .. } | Self::CompareSwap(_) | Self::FetchAdd(_)
        )
    }
}

/// What a front end needs to write a request's completion.
#[derive(Clone, Copy)]
pub(crate) struct SendInfo {
    pub(crate) index: u16,
    pub(crate) slots: u16,
    pub(crate) opcode: u8,
    pub(crate) signalled: bool,
    /// It has no completion even if it fails.
    pub(crate) silent: bool,
}

pub(crate) struct Request {
    pub(crate) info: SendInfo,
    pub(crate) operation: Operation,
    pub(crate) segments: Segments,
    pub(crate) immediate: Option<u32>,
    pub(crate) invalidate: Option<u32>,
    pub(crate) fence: bool,
    pub(crate) solicited: bool,
}

impl Request {
    /// A request that fails when its turn comes, unless it is filled in.
    pub(crate) fn malformed(info: SendInfo, fence: bool, solicited: bool) -> Self {
        Self {
            info,
            operation: Operation::Malformed,
            segments: Segments::default(),
            immediate: None,
            invalidate: None,
            fence,
            solicited,
        }
    }
}

/// Why a request failed. Both families use these syndromes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    LocalLength = 0x01,
    LocalOperation = 0x02,
    LocalProtection = 0x04,
    Flushed = 0x05,
    Bind = 0x06,
    BadResponse = 0x10,
    RemoteInvalidRequest = 0x12,
    RemoteAccess = 0x13,
    RemoteOperation = 0x14,
    RetriesExceeded = 0x15,
    RnrRetriesExceeded = 0x16,
}

/// A message that consumed a receive.
pub(crate) struct Arrival {
    pub(crate) len: u32,
    pub(crate) immediate: Option<u32>,
    pub(crate) invalidated: Option<u32>,
    /// A short message that was not written to its receive, and goes with the completion.
    pub(crate) inline: Vec<u8>,
    pub(crate) was_write: bool,
    pub(crate) solicited: bool,
    pub(crate) source_qpn: u32,
    pub(crate) route: Route,
}

/// News of a responder that has no receive to be reported on. The values are event types.
#[derive(Clone, Copy)]
pub(crate) enum QpEvent {
    /// The first request came before the queue pair was ready to send.
    Established = 0x02,
    InvalidRequest = 0x10,
    AccessError = 0x11,
    /// It has failed, and will take no more from its shared receive queue.
    LastReceive = 0x13,
}

/// What a transport counts.
#[derive(Clone, Copy)]
pub(crate) enum Statistic {
    // As a responder.
    Write,
    Read,
    Atomic,
    OutOfBuffer,
    RnrNakSent,
    /// A gap, however many packets follow it.
    OutOfSequence,
    Duplicate,
    // As a requester.
    AckTimeout,
    SequenceNak,
    ImpliedNak,
    RnrNak,
    RetriesExceeded,
    RnrRetriesExceeded,
}

/// What a front end does for one queue pair's transport.
pub(crate) trait Host {
    fn now(&self) -> Duration;
    fn check(&self, access: Access, region: Region) -> Result<(), Denied>;
    fn read(&mut self, access: Access, key: u32, at: u64, bytes: &mut [u8]) -> Result<(), Denied>;
    fn write(&mut self, access: Access, key: u32, at: u64, bytes: &[u8]) -> Result<(), Denied>;
    /// An atomic's result as it goes into the requester's buffer.
    fn atomic_result(&self, original: u64) -> [u8; 8];
    /// Whether the wire wants no more for now. The transport is run again when it does.
    fn is_congested(&self) -> bool;
    fn transmit(&mut self, route: &Route, packet: &Packet<'_>);
    fn run_local(&mut self, request: &Segments) -> Result<(), Status>;
    fn invalidate(&mut self, rkey: u32) -> Result<(), Denied>;
    fn count(&mut self, statistic: Statistic);
    fn shares_receives(&self) -> bool;
    fn take_receive(&mut self) -> Option<Segments>;
    /// Success carries the number of bytes fetched. `inline` holds them if they were not written.
    fn complete_send(&mut self, info: SendInfo, outcome: Result<u32, Status>, inline: &[u8]);
    /// Completes the oldest receive that was taken.
    fn complete_receive(&mut self, outcome: Result<Arrival, Status>);
    fn raise(&mut self, event: QpEvent);
}
