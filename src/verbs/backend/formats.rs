//! The datapath's side of a back end: how it writes descriptors (WQEs) and reads CQ entries (CQEs).
//!
//! The encoders are raw pointers into a queue's rings. They check nothing: the queue that owns the
//! rings knows which entries are free, and each method says what it relies on.

#![expect(
    unsafe_code,
    reason = "the encoders rely on the queue that owns their ring"
)]

use core::ptr::NonNull;

use super::{BlueFlame, PairSpec, Position, RingCounter, SrqSpec};
use crate::dma::Lent;
use crate::platform::Registers;
use crate::verbs::types::{Outcome, PairNumber, Payload, SCATTERED_BYTES, Segment, WorkHeader};

/// A family's ring formats.
pub(crate) trait Formats {
    type SendRing: SendRing;
    type RecvRing: RecvRing;
    type CqFormat: CqFormat;

    fn cq_format(&self) -> Self::CqFormat;
    fn encoders(
        &self,
        spec: &PairSpec,
        pair: PairNumber,
        rings: &Lent,
    ) -> (Self::SendRing, Self::RecvRing);
}

/// A send descriptor that is written, and that the card cannot run yet.
#[derive(Clone, Copy)]
pub(crate) struct Descriptor {
    pub(crate) start: NonNull<u8>,
    /// What starts it, in the card's byte order: on mlx5 the doorbell's eight bytes, and on mlx4 the
    /// four that give the card the descriptor.
    pub(crate) trigger: u64,
}

/// The encoder of one send ring. It is a few words, copied into registers for a batch.
pub(crate) trait SendRing: Copy + Send + Sync {
    /// The descriptor bytes that every ring has room for.
    const SMALLEST_GRANT: usize;

    /// Calls `post` with this ring. A driver of several families has it compiled once for each, so
    /// that the family is tested once and not at every step.
    #[inline(always)]
    fn specialise<R>(self, post: impl FnOnce(Self) -> R) -> R {
        post(self)
    }

    /// From now on, positions are those of the trip around the ring that starts at this counter.
    fn start_lap(&mut self, lap: RingCounter);

    /// The bytes in the descriptor.
    fn descriptor_bytes(&self, work: &WorkHeader<'_>, payload: Payload<'_>) -> usize;

    /// Writes a descriptor, and returns it with the ring entries that it takes, padding included.
    ///
    /// # Safety
    ///
    /// The ring is alive, and a request may start at `at`. The descriptor is within the grant.
    unsafe fn write(
        &self,
        doorbells: &impl Registers,
        at: Position,
        work: &WorkHeader<'_>,
        payload: Payload<'_>,
    ) -> (Descriptor, u32);

    /// Like [`Self::write`], on QP1 or, with no destination, a raw pair.
    ///
    /// # Safety
    ///
    /// As there. `segment` is all of the request's data, and on a raw pair a frame in a buffer.
    unsafe fn write_special(
        &self,
        doorbells: &impl Registers,
        at: Position,
        work: &WorkHeader<'_>,
        segment: &Segment,
    ) -> (Descriptor, u32);

    /// Where a descriptor was written.
    ///
    /// # Safety
    ///
    /// It is this ring's.
    unsafe fn position(&self, descriptor: Descriptor) -> Position;

    /// Makes a descriptor ask for a CQ entry.
    ///
    /// # Safety
    ///
    /// It has not been handed over.
    unsafe fn signal(&self, descriptor: Descriptor);

    /// Whether the card may run a descriptor as soon as it has been handed over.
    fn may_run_before_doorbell(&self) -> bool;

    /// Hands a descriptor to a card that may run it before any doorbell, as mlx4 does.
    ///
    /// # Safety
    ///
    /// The shadow ring records it, and those before it have been handed over.
    unsafe fn hand_over(&self, doorbells: &impl Registers, descriptor: Descriptor);

    /// Tells the card of every descriptor before the counter `head`.
    ///
    /// # Safety
    ///
    /// They have been handed over, `last` is the last of them, and `doorbells` is the pair's page.
    unsafe fn ring_doorbell(&self, doorbells: &impl Registers, head: RingCounter, last: Descriptor);

    /// Like [`Self::ring_doorbell`], on a pair with BlueFlame. A descriptor that `is_lone` in its
    /// batch is copied to the register, if it fits.
    ///
    /// # Safety
    ///
    /// As there, and `blueflame` is the pair's.
    unsafe fn ring_blueflame<R: Registers>(
        &self,
        doorbells: &R,
        blueflame: &mut BlueFlame<R>,
        head: RingCounter,
        last: Descriptor,
        is_lone: bool,
    );
}

/// The encoder of one receive ring.
pub(crate) trait RecvRing: Copy + Send + Sync {
    /// Calls `post` with this ring, and has it compiled apart for entries of one segment.
    fn specialise<R>(self, post: impl FnOnce(Self) -> R) -> R;

    /// Writes a receive's descriptor.
    ///
    /// # Safety
    ///
    /// The ring is alive, the entry at `at` is free, and it holds that many segments.
    unsafe fn write(&self, at: Position, segments: &[Segment]);

    /// The encoder of a shared queue, in new pages that it makes ready for the card.
    fn shared(spec: &SrqSpec, pages: &Lent) -> Self;

    /// Like [`Self::write`], in a shared queue. The card takes the entry `next` after this one.
    ///
    /// # Safety
    ///
    /// As there.
    unsafe fn write_linked(&self, at: Position, next: u16, segments: &[Segment]);

    /// Tells the card of the receives before the counter `head`, through the doorbell record.
    ///
    /// # Safety
    ///
    /// They are written.
    unsafe fn update_record(&self, doorbells: &impl Registers, head: RingCounter);
}

/// What a CQ entry turns out to be.
pub(crate) enum Decoded {
    Completion(Outcome),
    /// The entries that follow are in the new ring.
    Resized,
    Unknown,
}

/// How a CQ entry names its pair, in one word: the pair's number, and on mlx5 its table index.
///
/// The low byte, which the entry shares with other fields, does not count.
#[derive(Clone, Copy)]
pub(crate) struct PairTag(pub(crate) u32);

impl PairTag {
    #[inline(always)]
    pub(crate) fn matches(self, other: Self) -> bool {
        self.0 ^ other.0 <= u8::MAX.into()
    }
}

/// How a family's CQ entries are read. An entry's last byte says who owns it.
pub(crate) trait CqFormat: Copy + Send + Sync {
    type Entry<'a>: CqEntry;

    /// The ownership byte of an entry that the card has never written.
    fn blank(self) -> u8;
    /// The tag that a pair's entries carry, unless they do not name the pair.
    fn pair_tag(self, spec: &PairSpec, pair: PairNumber) -> Option<PairTag>;
    /// `lap` is 0 or 1: the parity of the consumer's trips around the ring.
    fn is_written(self, owner: u8, lap: u8) -> bool;
    /// Whether it is written, and is a send that succeeded.
    fn is_sent(self, owner: u8, lap: u8) -> bool;
    /// Whether it is written, and is a receive that succeeded, without immediate data.
    fn is_received(self, owner: u8, lap: u8) -> bool;
    /// Like [`Self::is_received`], but with its message in the entry.
    fn is_scattered(self, owner: u8, lap: u8) -> bool;

    /// The entry that ends with the ownership byte at `owner_at`.
    ///
    /// # Safety
    ///
    /// That byte showed that the card has written the entry, and a read barrier has followed. The
    /// entry is not used once its request has been reaped, and the card leaves it alone until then.
    unsafe fn entry<'a>(self, owner_at: NonNull<u8>) -> Self::Entry<'a>;
}

/// The part of a CQ entry that describes the completion, which is the entry's last bytes.
pub(crate) trait CqEntry: Copy {
    /// The pair's index in the CQ's table, unchecked.
    fn pair_index(self) -> usize;
    fn pair_tag(self) -> PairTag;
    /// The words that those two come from. Entries that have the same are the same pair's.
    fn pair_name(self) -> (u32, u32);
    /// The low bits of the counter at which the request starts, unchecked.
    fn counter(self) -> u16;
    /// Whether [`Self::counter`] is that of `tail`.
    fn starts_at(self, tail: RingCounter) -> bool;
    /// The outcome of what [`CqFormat::is_received`] saw.
    fn received(self) -> Outcome;
    /// The bytes that start with the message, if that is in the entry.
    fn scattered(self) -> Option<[u8; SCATTERED_BYTES]>;
    fn decode(self) -> Decoded;
}
