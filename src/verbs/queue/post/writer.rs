//! Checking one send, and writing its descriptor and its shadow entry.

#![expect(
    unsafe_code,
    reason = "a request is checked against the grant before it is written"
)]

use super::{Producer, listed, reject_if};
use crate::dma::Shared;
use crate::locals::Cached;
use crate::sizing::{MOST_READ_SGE, SendGeometry, Transport};
use crate::verbs::backend::{
    Atomics, Descriptor, DeviceAttributes, Driver, Position, RingCounter, SendRing,
};
use crate::verbs::memory::{Data, Held, MOST_BYTES, Reach};
use crate::verbs::queue::shadow::ShadowEntries;
use crate::verbs::queue::{CqState, UntypedPair, Work};
use crate::verbs::types::{Flags, Mtu, Operation, PairType, Payload, PostError, WorkHeader};

/// A request's descriptor and the entries that it takes, or the request and why it has none.
type Put<'a, T, const N: usize> = Result<(Descriptor, u32), (PostError, Work<'a, T, N>)>;

/// Every card takes a message of one packet, so a constant length of no more needs no check.
const SMALLEST_MESSAGE_LIMIT: usize = Mtu::Bytes4096.bytes() as usize;

/// What a pair's sends are held to, besides its grant.
pub(in crate::verbs) struct SendRules {
    atomics: Atomics,
    most_bytes: u32,
    /// The tag of a request that does not itself ask for a CQ entry.
    unsignalled: usize,
}

impl SendRules {
    pub(in crate::verbs) fn new(attributes: &DeviceAttributes, signal_all: bool) -> Self {
        Self {
            atomics: attributes.atomics,
            most_bytes: attributes.limits.max_msg_sz(),
            unsignalled: if signal_all { 0 } else { Held::UNSIGNALLED },
        }
    }
}

/// Where a pair's next send goes.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) shadow: ShadowEntries,
    pub(super) next: Position,
}

impl Place {
    #[inline(always)]
    pub(super) fn of<R>(send: &Producer<R>) -> Self {
        Self {
            shadow: send.shadow,
            next: send.next,
        }
    }
}

/// A pair's send window. What every request needs is copied, so that it stays in registers.
pub(super) struct Writer<'p, D: Driver> {
    ring: D::SendRing,
    shadow: ShadowEntries,
    /// The same, for a request of several entries, which alone needs all of them.
    whole_shadow: &'p ShadowEntries,
    next: Cached<'p, Position>,
    limit: &'p mut RingCounter,
    allowance: &'p mut u32,
    doorbells: &'p D::Doorbells,
    shape: &'p SendGeometry,
    rules: &'p SendRules,
    cq: &'p Shared<CqState>,
    mtu: &'p Mtu,
    reach: Reach<'p>,
}

impl<'p, D: Driver> Writer<'p, D> {
    #[inline(always)]
    pub(super) fn new(pair: &'p mut UntypedPair<D>) -> Self {
        Self::at(pair, pair.send.ring, Place::of(&pair.send))
    }

    /// The same, for a caller that already has the pair's `ring` and `place` in registers.
    #[inline(always)]
    pub(super) fn at(pair: &'p mut UntypedPair<D>, ring: D::SendRing, place: Place) -> Self {
        let mut next = Cached::new(&mut pair.send.next);
        *next = place.next;
        Self {
            ring,
            shadow: place.shadow,
            whole_shadow: &pair.send.shadow,
            next,
            limit: &mut pair.send.limit,
            allowance: &mut pair.send.allowance,
            doorbells: &pair.doorbells,
            shape: &pair.spec.grant.send,
            rules: &pair.rules,
            cq: &pair.cq,
            mtu: &pair.endpoint.mtu,
            reach: pair.tracker.reach(&pair.domain),
        }
    }

    /// Puts a request in the card's ring and the shadow ring, or gives it back.
    ///
    /// # Safety
    ///
    /// The window has room, and `T` and `N` are the pair's.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) unsafe fn put<'a, T: PairType, const N: usize>(
        &mut self,
        work: Work<'a, T, N>,
        signal: bool,
    ) -> Put<'a, T, N> {
        let is_datagram = matches!(T::TRANSPORT, Transport::Ud | Transport::Management);
        let header = WorkHeader {
            flags: work.header.flags.with(if signal {
                Flags::SIGNALLED
            } else {
                Flags::NONE
            }),
            destination: work.header.destination.filter(|_| is_datagram),
            ..work.header
        };
        let tags = match self.tags(&header) {
            Ok(tags) => tags,
            Err(cause) => return Err((cause, work)),
        };
        // SAFETY: the caller's promise.
        let (descriptor, entries) = match unsafe { self.write(T::TRANSPORT, &header, &work.data) } {
            Ok(written) => written,
            Err(cause) => return Err((cause, work)),
        };
        let at = *self.next;
        let mut held = (work.data.into_held().with(tags)).with_operation(header.operation);
        if !header.flags.has(Flags::SIGNALLED) {
            held = held.with(self.rules.unsignalled);
        }
        *self.next = at.plus(1);
        // SAFETY: the descriptor's entries are free.
        unsafe {
            if entries > 1 {
                self.whole_shadow.fill_long(at, entries, work.id, held);
                *self.next = self.next.plus(entries - 1);
                *self.limit = self.limit.plus(entries - 1);
                *self.allowance = self.allowance.wrapping_add(entries - 1);
            } else {
                self.shadow.fill(at, work.id, held);
            }
        }
        Ok((descriptor, entries))
    }

    /// Like [`Self::put`], for a request of a batch. One that comes out of an array is opaque to the
    /// compiler, so the common kinds are picked out first, and each gets code for itself alone.
    ///
    /// # Safety
    ///
    /// As there.
    #[inline(always)]
    pub(super) unsafe fn put_by_kind<'a, T: PairType, const N: usize>(
        &mut self,
        work: Work<'a, T, N>,
    ) -> Put<'a, T, N> {
        use Operation::{Read, Send, Write};
        // SAFETY: the caller's promise.
        unsafe {
            match (work.is_plain(), work.header.operation) {
                (true, Write) => self.put(work.known_as(Write), false),
                (true, Send) => self.put(work.known_as(Send), false),
                (true, Read) => self.put(work.known_as(Read), false),
                _ => self.put(work, false),
            }
        }
    }

    /// Makes `descriptor` the batch's `last`. Only now is the one before it handed over, since a
    /// batch's last request may yet have to be signalled.
    ///
    /// # Safety
    ///
    /// `last` was written just before `descriptor`, and those before it have been handed over.
    #[inline(always)]
    pub(super) unsafe fn follow(&self, last: &mut Option<Descriptor>, descriptor: Descriptor) {
        if let Some(before) = last.replace(descriptor) {
            // SAFETY: the caller's promise.
            unsafe { self.ring.hand_over(self.doorbells, before) };
        }
    }

    /// Checks the operation, and returns the tags for its shadow entry.
    #[inline(always)]
    fn tags(&self, header: &WorkHeader<'_>) -> Result<usize, PostError> {
        if header.flags.has(Flags::INVALIDATE) {
            reject_if(
                header.operation != Operation::Send || header.flags.has(Flags::IMMEDIATE),
                PostError::InvalidateNotAllowed,
            )?;
        }
        if !header.operation.fetches() {
            return Ok(0);
        }
        reject_if(
            header.flags.has(Flags::IMMEDIATE),
            PostError::ImmediateNotAllowed,
        )?;
        match self.rules.atomics {
            _ if !header.operation.is_atomic() => Ok(0),
            Atomics::None => Err(PostError::NoAtomics),
            Atomics::BigEndian => Ok(Held::BIG_ENDIAN),
            Atomics::Native => Ok(0),
        }
    }

    /// Checks the data and writes the descriptor. It also returns the entries taken.
    ///
    /// # Safety
    ///
    /// The window has room.
    #[inline(always)]
    unsafe fn write<const N: usize>(
        &self,
        transport: Transport,
        header: &WorkHeader<'_>,
        data: &Data<'_, N>,
    ) -> Result<(Descriptor, u32), PostError> {
        data.check_within(self.reach)?;
        if let Some(to) = header.destination {
            reject_if(
                !self.cq.registry.has_source(&to.route),
                PostError::StaleRoute,
            )?;
        }
        if matches!(transport, Transport::Management | Transport::Ethernet) {
            reject_if(!data.is_one_segment(), PostError::OutOfBounds)?;
            // SAFETY: the caller's promise, and such a pair's requests are made from a buffer.
            return Ok(unsafe {
                self.ring
                    .write_special(self.doorbells, *self.next, header, &data.segment())
            });
        }
        if matches!(transport, Transport::Ud) {
            let (bytes, most) = (data.len, self.mtu.bytes());
            let too_long = (most as usize + 1..=MOST_BYTES).contains(&bytes);
            reject_if(too_long, PostError::DatagramTooLong { bytes, most })?;
        } else if data.len > SMALLEST_MESSAGE_LIMIT {
            let (bytes, most) = (data.len, self.rules.most_bytes);
            let too_long = (most as usize + 1..=MOST_BYTES).contains(&bytes);
            reject_if(too_long, PostError::MessageTooLong { bytes, most })?;
        }

        // One call for each shape of payload, so that each is compiled for its own.
        // SAFETY: the caller's promise.
        unsafe {
            if data.is_one_segment() {
                self.write_if_it_fits(header, Payload::Segments(&[data.segment()]))
            } else if let Some(bytes) = data.inlined() {
                self.write_if_it_fits(header, Payload::Inline(bytes))
            } else {
                let most = match header.operation {
                    Operation::Read => self.shape.granted_sge.min(MOST_READ_SGE),
                    _ => self.shape.granted_sge,
                };
                self.write_if_it_fits(header, Payload::Segments(listed(data, most)?))
            }
        }
    }

    /// # Safety
    ///
    /// The window has room.
    #[inline(always)]
    unsafe fn write_if_it_fits(
        &self,
        header: &WorkHeader<'_>,
        payload: Payload<'_>,
    ) -> Result<(Descriptor, u32), PostError> {
        let (bytes, most) = (
            self.ring.descriptor_bytes(header, payload),
            self.shape.request_bytes,
        );
        let too_large = bytes > D::SendRing::SMALLEST_GRANT && bytes > most as usize;
        reject_if(too_large, PostError::DescriptorTooLarge { bytes, most })?;
        // SAFETY: where a request may start, one of the granted size has room.
        Ok(unsafe { self.ring.write(self.doorbells, *self.next, header, payload) })
    }
}
