//! The ring formats of whichever family the card is. Each method branches on the family.

#![expect(unsafe_code, reason = "each method passes its caller's promise on")]

use core::ptr::NonNull;

use super::either::{Either, map, with};
use crate::platform::Registers;
use crate::verbs::backend::{
    BlueFlame, CqEntry, CqFormat, Decoded, Descriptor, PairSpec, PairTag, Position, RingCounter,
    SendRing,
};
use crate::verbs::types::{Outcome, PairNumber, Payload, SCATTERED_BYTES, Segment, WorkHeader};

impl<A: SendRing, B: SendRing> SendRing for Either<A, B> {
    const SMALLEST_GRANT: usize = if A::SMALLEST_GRANT < B::SMALLEST_GRANT {
        A::SMALLEST_GRANT
    } else {
        B::SMALLEST_GRANT
    };

    #[inline(always)]
    fn specialise<R>(self, post: impl FnOnce(Self) -> R) -> R {
        match self {
            Self::Mlx4(ring) => post(Self::Mlx4(ring)),
            Self::Mlx5(ring) => post(Self::Mlx5(ring)),
        }
    }

    #[inline(always)]
    fn start_lap(&mut self, lap: RingCounter) {
        with!(self, ring => ring.start_lap(lap))
    }

    #[inline(always)]
    fn descriptor_bytes(&self, work: &WorkHeader<'_>, payload: Payload<'_>) -> usize {
        with!(self, ring => ring.descriptor_bytes(work, payload))
    }

    #[inline(always)]
    unsafe fn write(
        &self,
        doorbells: &impl Registers,
        at: Position,
        work: &WorkHeader<'_>,
        payload: Payload<'_>,
    ) -> (Descriptor, u32) {
        // SAFETY: the caller's promise.
        unsafe { with!(self, ring => ring.write(doorbells, at, work, payload)) }
    }

    unsafe fn write_special(
        &self,
        doorbells: &impl Registers,
        at: Position,
        work: &WorkHeader<'_>,
        segment: &Segment,
    ) -> (Descriptor, u32) {
        // SAFETY: the caller's promise.
        unsafe { with!(self, ring => ring.write_special(doorbells, at, work, segment)) }
    }

    #[inline(always)]
    unsafe fn position(&self, descriptor: Descriptor) -> Position {
        // SAFETY: the caller's promise.
        unsafe { with!(self, ring => ring.position(descriptor)) }
    }

    #[inline(always)]
    unsafe fn signal(&self, descriptor: Descriptor) {
        // SAFETY: the caller's promise.
        unsafe { with!(self, ring => ring.signal(descriptor)) }
    }

    #[inline(always)]
    fn may_run_before_doorbell(&self) -> bool {
        with!(self, ring => ring.may_run_before_doorbell())
    }

    #[inline(always)]
    unsafe fn hand_over(&self, doorbells: &impl Registers, descriptor: Descriptor) {
        // SAFETY: the caller's promise.
        unsafe { with!(self, ring => ring.hand_over(doorbells, descriptor)) }
    }

    #[inline(always)]
    unsafe fn ring_doorbell(
        &self,
        doorbells: &impl Registers,
        head: RingCounter,
        last: Descriptor,
    ) {
        // SAFETY: the caller's promise.
        unsafe { with!(self, ring => ring.ring_doorbell(doorbells, head, last)) }
    }

    unsafe fn ring_blueflame<R: Registers>(
        &self,
        doorbells: &R,
        blueflame: &mut BlueFlame<R>,
        head: RingCounter,
        last: Descriptor,
        is_lone: bool,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            with!(self, ring => ring.ring_blueflame(doorbells, blueflame, head, last, is_lone))
        }
    }
}

impl<A: CqFormat, B: CqFormat> CqFormat for Either<A, B> {
    type Entry<'a> = Either<A::Entry<'a>, B::Entry<'a>>;

    fn blank(self) -> u8 {
        with!(self, format => format.blank())
    }

    fn pair_tag(self, spec: &PairSpec, pair: PairNumber) -> Option<PairTag> {
        with!(self, format => format.pair_tag(spec, pair))
    }

    #[inline(always)]
    fn is_written(self, owner: u8, lap: u8) -> bool {
        with!(self, format => format.is_written(owner, lap))
    }

    #[inline(always)]
    fn is_sent(self, owner: u8, lap: u8) -> bool {
        with!(self, format => format.is_sent(owner, lap))
    }

    #[inline(always)]
    fn is_received(self, owner: u8, lap: u8) -> bool {
        with!(self, format => format.is_received(owner, lap))
    }

    #[inline(always)]
    fn is_scattered(self, owner: u8, lap: u8) -> bool {
        with!(self, format => format.is_scattered(owner, lap))
    }

    #[inline(always)]
    unsafe fn entry<'a>(self, owner_at: NonNull<u8>) -> Self::Entry<'a> {
        // SAFETY: the caller's promise.
        unsafe { map!(self, format => format.entry(owner_at)) }
    }
}

impl<A: CqEntry, B: CqEntry> CqEntry for Either<A, B> {
    #[inline(always)]
    fn pair_index(self) -> usize {
        with!(self, entry => entry.pair_index())
    }

    #[inline(always)]
    fn pair_tag(self) -> PairTag {
        with!(self, entry => entry.pair_tag())
    }

    #[inline(always)]
    fn pair_name(self) -> (u32, u32) {
        with!(self, entry => entry.pair_name())
    }

    #[inline(always)]
    fn counter(self) -> u16 {
        with!(self, entry => entry.counter())
    }

    #[inline(always)]
    fn starts_at(self, tail: RingCounter) -> bool {
        with!(self, entry => entry.starts_at(tail))
    }

    #[inline(always)]
    fn received(self) -> Outcome {
        with!(self, entry => entry.received())
    }

    #[inline(always)]
    fn scattered(self) -> Option<[u8; SCATTERED_BYTES]> {
        with!(self, entry => entry.scattered())
    }

    #[inline(always)]
    fn decode(self) -> Decoded {
        with!(self, entry => entry.decode())
    }
}
