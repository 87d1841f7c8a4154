//! Checking one send, and writing its descriptor and its slot.

use super::{listed, reject_if};
use crate::dma::Shared;
use crate::locals::Cached;
use crate::sizing::{MOST_READ_SGE, SendGeometry, Transport};
use crate::verbs::backend::{Atomics, Backend, Facts, Payload, SendRing};
use crate::verbs::counter::{Counter, Position};
use crate::verbs::cq::CqState;
use crate::verbs::data::{Data, MOST_BYTES};
use crate::verbs::held::{Form, Held};
use crate::verbs::ledger::Slots;
use crate::verbs::work::{Control, Opcode, flag};
use crate::{Driver, Mtu, Pair, PairType, PostError, Work};

pub(super) type Descriptor<D> = <<D as Backend>::SendRing as SendRing>::Descriptor;
/// A request's descriptor and the entries that it takes, or the request and why it has none.
type Put<'a, D, T, const N: usize> = Result<(Descriptor<D>, u32), (PostError, Work<'a, T, N>)>;

/// Every card takes a message of one packet, so a constant length of no more needs no check.
const SMALLEST_MESSAGE_LIMIT: usize = Mtu::Bytes4096.bytes() as usize;

/// What a pair's sends are held to, besides its grant.
pub(in crate::verbs) struct SendRules {
    atomics: Atomics,
    most_bytes: u32,
    /// The tag of a request that does not itself ask for a CQ entry.
    quiet: usize,
}

impl SendRules {
    pub(in crate::verbs) fn new(facts: &Facts, signal_all: bool) -> Self {
        Self {
            atomics: facts.atomics,
            most_bytes: facts.limits.max_msg_sz(),
            quiet: if signal_all { 0 } else { Held::UNSIGNALLED },
        }
    }
}

/// A pair's send window. What every request needs is copied, so that it stays in registers.
pub(super) struct Writer<'p, D: Driver> {
    ring: D::SendRing,
    slots: Slots,
    /// The same, for a request of several entries, which alone needs all of them.
    all_slots: &'p Slots,
    next: Cached<'p, Position>,
    limit: &'p mut Counter,
    allowance: &'p mut u32,
    doorbells: &'p D::Doorbells,
    shape: &'p SendGeometry,
    rules: &'p SendRules,
    cq: &'p Shared<CqState>,
    mtu: &'p Mtu,
}

impl<'p, D: Driver> Writer<'p, D> {
    #[inline(always)]
    pub(super) fn new<T: PairType, const N: usize>(pair: &'p mut Pair<D, T, N>) -> Self {
        Self {
            ring: pair.send.ring,
            slots: pair.send.slots,
            all_slots: &pair.send.slots,
            next: Cached::new(&mut pair.send.next),
            limit: &mut pair.send.limit,
            allowance: &mut pair.send.allowance,
            doorbells: &pair.doorbells,
            shape: &pair.spec.grant.send,
            rules: &pair.rules,
            cq: &pair.cq,
            mtu: &pair.endpoint.mtu,
        }
    }

    /// Like [`Self::put`]. A request that comes from memory is opaque to the compiler, so the common
    /// kinds are picked out first, and each gets code with the other cases folded away.
    ///
    /// # Safety
    ///
    /// As there.
    #[inline(always)]
    pub(super) unsafe fn sort_and_put<'a, T: PairType, const N: usize>(
        &mut self,
        work: Work<'a, T, N>,
    ) -> Put<'a, D, T, N> {
        let is_common = work.data.form() == Form::Buffer
            && work.data.is_one_segment()
            && work.control.flags == 0;
        // SAFETY: the caller's promise.
        unsafe {
            match work.control.opcode {
                Opcode::Write if is_common => self.put(work.known_as(Opcode::Write), false),
                Opcode::Send if is_common => self.put(work.known_as(Opcode::Send), false),
                Opcode::Read if is_common => self.put(work.known_as(Opcode::Read), false),
                _ => self.put(work, false),
            }
        }
    }

    /// Puts a request in the ring and the books, or gives it back.
    ///
    /// # Safety
    ///
    /// The window has room, and `T` and `N` are the pair's.
    #[inline(always)]
    pub(super) unsafe fn put<'a, T: PairType, const N: usize>(
        &mut self,
        work: Work<'a, T, N>,
        signal: bool,
    ) -> Put<'a, D, T, N> {
        let is_datagram = matches!(T::TRANSPORT, Transport::Ud | Transport::Management);
        let control = Control {
            flags: work.control.flags | if signal { flag::SIGNALLED } else { 0 },
            destination: work.control.destination.filter(|_| is_datagram),
            ..work.control
        };
        let tags = match self.tags(&control) {
            Ok(tags) => tags,
            Err(cause) => return Err((cause, work)),
        };
        // SAFETY: the caller's promise.
        let (descriptor, entries) = match unsafe { self.write(T::TRANSPORT, &control, &work.data) }
        {
            Ok(written) => written,
            Err(cause) => return Err((cause, work)),
        };
        let (at, mut held) = (*self.next, work.data.into_held().with(tags));
        if control.flags & flag::SIGNALLED == 0 {
            held = held.with(self.rules.quiet);
        }
        *self.next = at.plus(1);
        // SAFETY: the descriptor's entries are free.
        unsafe {
            if entries > 1 {
                self.all_slots.fill_long(at, entries, work.id, held);
                *self.next = self.next.plus(entries - 1);
                *self.limit = self.limit.plus(entries - 1);
                *self.allowance = self.allowance.wrapping_add(entries - 1);
            } else {
                self.slots.fill(at, work.id, held);
            }
        }
        Ok((descriptor, entries))
    }

    /// Releases `last` and takes its place. Only now is it known not to end the batch, whose last
    /// request may yet be signalled.
    ///
    /// # Safety
    ///
    /// `last` was written just before `descriptor`, and those before it are released.
    #[inline(always)]
    pub(super) unsafe fn follow(
        &self,
        last: &mut Option<Descriptor<D>>,
        descriptor: Descriptor<D>,
    ) {
        if let Some(before) = last.replace(descriptor) {
            // SAFETY: the caller's promise.
            unsafe { self.ring.release(self.doorbells, before) };
        }
    }

    /// Checks the operation, and returns the tags for its slot.
    #[inline(always)]
    fn tags(&self, control: &Control<'_>) -> Result<usize, PostError> {
        if !control.opcode.fetches() {
            return Ok(0);
        }
        reject_if(
            control.flags & flag::IMMEDIATE != 0,
            PostError::ImmediateNotAllowed,
        )?;
        match self.rules.atomics {
            _ if !control.opcode.is_atomic() => Ok(0),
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
        control: &Control<'_>,
        data: &Data<'_, N>,
    ) -> Result<(Descriptor<D>, u32), PostError> {
        if let Some(to) = control.destination {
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
                    .write_special(self.doorbells, *self.next, control, &data.segment())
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
                self.fit(control, Payload::Segments(&[data.segment()]))
            } else if let Some(bytes) = data.inlined() {
                self.fit(control, Payload::Inline(bytes))
            } else {
                let most = match control.opcode {
                    Opcode::Read => self.shape.granted_sge.min(MOST_READ_SGE),
                    _ => self.shape.granted_sge,
                };
                self.fit(control, Payload::Segments(listed(data, most)?))
            }
        }
    }

    /// # Safety
    ///
    /// The window has room.
    #[inline(always)]
    unsafe fn fit(
        &self,
        control: &Control<'_>,
        payload: Payload<'_>,
    ) -> Result<(Descriptor<D>, u32), PostError> {
        let (bytes, most) = (
            self.ring.measure(control, payload),
            self.shape.request_bytes,
        );
        let too_large = bytes > D::SendRing::SMALLEST_GRANT && bytes > most as usize;
        reject_if(too_large, PostError::DescriptorTooLarge { bytes, most })?;
        // SAFETY: where a request may start, one of the granted size has room.
        Ok(unsafe {
            self.ring
                .write(self.doorbells, *self.next, control, payload)
        })
    }
}
