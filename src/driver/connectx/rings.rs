//! The fast path of either family.

use core::hint::unreachable_unchecked;
use core::ptr::NonNull;

use super::choice::{Either, map, with};
use crate::PairNumber;
use crate::platform::Registers;
use crate::verbs::backend::{
    Collector, CqEntry, CqFormat, Decoded, Fingerprint, PairSpec, Payload, SCATTERED_BYTES,
    Segment, SendRing,
};
use crate::verbs::completion::Outcome;
use crate::verbs::counter::{Counter, Position};
use crate::verbs::flame::Flame;
use crate::verbs::work::Control;

/// Evaluates an expression on a ring and one of its own descriptors.
macro_rules! with_own {
    ($ring:ident = $rings:expr, $descriptor:ident => $result:expr) => {
        match ($rings, $descriptor) {
            (Either::Mlx4($ring), Either::Mlx4($descriptor)) => $result,
            (Either::Mlx5($ring), Either::Mlx5($descriptor)) => $result,
            _ => unreachable_unchecked(),
        }
    };
}

fn written<A, B>(either: Either<(A, u32), (B, u32)>) -> (Either<A, B>, u32) {
    match either {
        Either::Mlx4((descriptor, entries)) => (Either::Mlx4(descriptor), entries),
        Either::Mlx5((descriptor, entries)) => (Either::Mlx5(descriptor), entries),
    }
}

// Nothing here is `inline(always)`, so that a build for size has one copy of each encoder.
impl<A: SendRing, B: SendRing> SendRing for Either<A, B> {
    type Descriptor = Either<A::Descriptor, B::Descriptor>;

    const SMALLEST_GRANT: usize = if A::SMALLEST_GRANT < B::SMALLEST_GRANT {
        A::SMALLEST_GRANT
    } else {
        B::SMALLEST_GRANT
    };

    #[inline]
    fn turn(&mut self, lap: Counter) {
        with!(self, ring => ring.turn(lap))
    }

    #[inline]
    fn measure(&self, control: &Control<'_>, payload: Payload<'_>) -> usize {
        with!(self, ring => ring.measure(control, payload))
    }

    #[inline]
    unsafe fn write(
        &self,
        doorbells: &impl Registers,
        at: Position,
        control: &Control<'_>,
        payload: Payload<'_>,
    ) -> (Self::Descriptor, u32) {
        // SAFETY: the caller's promise.
        written(unsafe { map!(self, ring => ring.write(doorbells, at, control, payload)) })
    }

    unsafe fn write_special(
        &self,
        doorbells: &impl Registers,
        at: Position,
        control: &Control<'_>,
        segment: &Segment,
    ) -> (Self::Descriptor, u32) {
        // SAFETY: the caller's promise.
        written(unsafe { map!(self, ring => ring.write_special(doorbells, at, control, segment)) })
    }

    #[inline]
    unsafe fn position(&self, descriptor: Self::Descriptor) -> Position {
        // SAFETY: as in `signal`.
        unsafe { with_own!(ring = self, descriptor => ring.position(descriptor)) }
    }

    #[inline]
    unsafe fn signal(&self, descriptor: Self::Descriptor) {
        // SAFETY: the caller's promise, so this ring wrote the descriptor.
        unsafe { with_own!(ring = self, descriptor => ring.signal(descriptor)) }
    }

    #[inline]
    unsafe fn release(&self, doorbells: &impl Registers, descriptor: Self::Descriptor) {
        // SAFETY: as in `signal`.
        unsafe { with_own!(ring = self, descriptor => ring.release(doorbells, descriptor)) }
    }

    #[inline]
    unsafe fn announce(&self, doorbells: &impl Registers, head: Counter, last: Self::Descriptor) {
        // SAFETY: as in `signal`.
        unsafe { with_own!(ring = self, last => ring.announce(doorbells, head, last)) }
    }

    unsafe fn announce_by_flame<R: Registers>(
        &self,
        doorbells: &R,
        flame: &mut Flame<R>,
        head: Counter,
        last: Self::Descriptor,
        lone: bool,
    ) {
        // SAFETY: as in `signal`.
        unsafe {
            with_own!(ring = self, last => ring.announce_by_flame(doorbells, flame, head, last, lone))
        }
    }
}

impl<A: CqFormat, B: CqFormat> CqFormat for Either<A, B> {
    type Entry<'a> = Either<A::Entry<'a>, B::Entry<'a>>;

    fn blank(self) -> u8 {
        with!(self, format => format.blank())
    }

    fn fingerprint(self, spec: &PairSpec, pair: PairNumber) -> Option<Fingerprint> {
        with!(self, format => format.fingerprint(spec, pair))
    }

    #[inline]
    fn is_written(self, owner: u8, lap: u8) -> bool {
        with!(self, format => format.is_written(owner, lap))
    }

    #[inline]
    fn is_sent(self, owner: u8, lap: u8) -> bool {
        with!(self, format => format.is_sent(owner, lap))
    }

    #[inline]
    fn is_received(self, owner: u8, lap: u8) -> bool {
        with!(self, format => format.is_received(owner, lap))
    }

    #[inline]
    fn is_scattered(self, owner: u8, lap: u8) -> bool {
        with!(self, format => format.is_scattered(owner, lap))
    }

    #[inline]
    unsafe fn entry<'a>(self, owner: NonNull<u8>) -> Self::Entry<'a> {
        // SAFETY: the caller's promise.
        unsafe { map!(self, format => format.entry(owner)) }
    }
}

impl<A: CqEntry, B: CqEntry> CqEntry for Either<A, B> {
    #[inline]
    fn pair_index(self) -> usize {
        with!(self, entry => entry.pair_index())
    }

    #[inline]
    fn fingerprint(self) -> Fingerprint {
        with!(self, entry => entry.fingerprint())
    }

    #[inline]
    fn counter(self) -> u16 {
        with!(self, entry => entry.counter())
    }

    #[inline]
    fn starts_at(self, tail: Counter) -> bool {
        with!(self, entry => entry.starts_at(tail))
    }

    #[inline]
    fn received(self) -> Outcome {
        with!(self, entry => entry.received())
    }

    #[inline]
    fn scattered(self) -> Option<[u8; SCATTERED_BYTES]> {
        with!(self, entry => entry.scattered())
    }

    #[inline]
    fn decode(self) -> Decoded {
        with!(self, entry => entry.decode())
    }
}

impl<A: Collector, B: Collector> Collector for Either<A, B> {
    fn collect(&self) {
        with!(self, inbox => inbox.collect())
    }
}
