//! What a family of cards supplies: its commands, and the layouts of its rings.

use core::ptr::NonNull;

use super::completion::Outcome;
use super::counter::{Counter, Position};
use super::event::Inbox;
use super::flame::Flame;
use super::public::{
    Access, Address, Connection, CqError, CqNumber, Endpoint, Error, Event, FlowControl, Mac,
    PairNumber, PairStatus, QKey, RoceVersion, SrqNumber,
};
use super::work::Control;
use crate::dma::{Host, Pages, Resetter};
use crate::platform::{BusAddress, Platform, Registers};
use crate::sizing::{CqGeometry, Family, FirmwareVersion, Grant, Limits, Transport};

/// What drives a card: [`Mlx4`](crate::Mlx4) or [`Mlx5`](crate::Mlx5) for one family, or
/// [`ConnectX`](crate::ConnectX) for any. Code that is generic over it runs on each.
#[expect(private_bounds, reason = "sealed")]
pub trait Driver: Backend<Board = <Self as Driver>::Platform> {
    /// The board that the card is on.
    type Platform: Platform;
}

/// A future that can fail. A function that only passes one on returns this, since an `async fn`
/// would add a state machine of its own.
pub(crate) trait Attempt<T = ()>: Future<Output = Result<T, Error>> {}

impl<T, F: Future<Output = Result<T, Error>>> Attempt<T> for F {}

/// The key by which our own requests name memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LocalKey(pub(crate) u32);

#[derive(Clone, Copy, Debug)]
pub(crate) struct DomainNumber(pub(crate) u32);

#[derive(Clone, Copy, Debug)]
pub(crate) struct DoorbellPage(pub(crate) u32);

/// One scatter/gather entry. It is never empty: the card would take a length of 0 for 2 GiB.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    pub(crate) address: u64,
    pub(crate) len: u32,
    /// Absent for static memory, whose key is the queue's.
    pub(crate) key: Option<LocalKey>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Payload<'a> {
    Segments(&'a [Segment]),
    Inline(&'a [u8]),
}

/// Memory to be given a key.
pub(crate) struct KeySpec {
    pub(crate) domain: DomainNumber,
    pub(crate) access: Access,
    /// The address by which requests name it. It equals `bus` in at least its low 12 bits.
    pub(crate) address: u64,
    pub(crate) bus: BusAddress,
    pub(crate) len: u64,
}

/// A shared receive queue, as the card is told of it. Its pages have the ring, and then the record.
pub(crate) struct SrqSpec {
    pub(crate) entries: u32,
    /// An entry's length in segments. The first is a link to the next entry.
    pub(crate) units: u32,
    pub(crate) domain: DomainNumber,
    pub(crate) static_key: LocalKey,
}

impl SrqSpec {
    pub(crate) fn stride(&self) -> u32 {
        self.units * 16
    }

    pub(crate) fn ring_bytes(&self) -> usize {
        (self.entries * self.stride()) as usize
    }

    pub(crate) fn bytes(&self) -> usize {
        self.ring_bytes() + size_of::<u64>()
    }

    pub(crate) fn record(&self, pages: &Pages) -> NonNull<u32> {
        assert!(self.bytes() <= pages.len());
        // SAFETY: just checked.
        unsafe { pages.start().add(self.ring_bytes()).cast() }
    }
}

/// A queue pair, as the card is told of it.
#[derive(Clone, Copy)]
pub(crate) struct PairSpec {
    pub(crate) transport: Transport,
    pub(crate) grant: Grant,
    pub(crate) signal_all: bool,
    /// Whether the card may put a short message in its CQ entry.
    pub(crate) scatters: bool,
    pub(crate) domain: DomainNumber,
    pub(crate) static_key: LocalKey,
    pub(crate) cq: CqNumber,
    pub(crate) doorbells: DoorbellPage,
    pub(crate) place: Place,
    pub(crate) srq: Option<SrqNumber>,
    /// The port of QP1. Other pairs learn theirs when they are started.
    pub(crate) port: u8,
}

impl PairSpec {
    /// A management pair that receives nothing is not QP1, but sends in its name.
    pub(crate) fn is_qp1(&self) -> bool {
        self.transport == Transport::Management && self.grant.recv.ring_entries > 0
    }
}

/// A place in a CQ's table of pairs. The pair's entries name it in the bits of `mask`.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) index: u16,
    pub(crate) mask: u16,
}

pub(crate) enum Transition<'a> {
    /// From the reset state. The pages are the pair's rings, whose counters start again from 0.
    Init(&'a Pages),
    Connect {
        local: Endpoint,
        connection: &'a Connection,
    },
    Activate {
        local: Endpoint,
        port: u8,
        /// What a management pair sends. Other datagrams go by their own route.
        version: RoceVersion,
        qkey: QKey,
    },
    Error,
    Reset,
}

/// What the card reported at bring-up.
#[derive(Clone, Copy)]
pub(crate) struct Facts {
    pub(crate) limits: Limits,
    pub(crate) firmware: FirmwareVersion,
    pub(crate) ports: u8,
    /// The MTU that bring-up left each port with.
    pub(crate) link_mtu: u32,
    /// Whether an RC pair can be looped back with no link.
    pub(crate) has_forced_loopback: bool,
    pub(crate) addresses: u16,
    /// The newest comes first.
    pub(crate) versions: &'static [RoceVersion],
    /// The READs and atomics that a pair answers at once.
    pub(crate) read_depth: u8,
    pub(crate) atomics: Atomics,
    /// The bytes in a BlueFlame buffer, if the card has them.
    pub(crate) flame_bytes: Option<usize>,
    /// The most entries in a shared receive queue, and segments in one of those.
    pub(crate) srq_shape: [u32; 2],
}

/// Whether the card has atomics, and the byte order of their results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Atomics {
    None,
    BigEndian,
    Native,
}

/// The encoder of one send ring. It is a few words, copied into registers for a batch.
pub(crate) trait SendRing: Copy + Send + Sync {
    /// A descriptor that is written, and that the card cannot run yet.
    type Descriptor: Copy;

    /// The descriptor bytes that every ring has room for.
    const SMALLEST_GRANT: usize;

    /// Says that positions are from now on those of the lap that starts at this counter.
    fn turn(&mut self, lap: Counter);

    /// The bytes in the descriptor.
    fn measure(&self, control: &Control<'_>, payload: Payload<'_>) -> usize;

    /// Also returns the ring entries taken, padding included.
    ///
    /// # Safety
    ///
    /// The ring is alive, and a request may start at `at`. The descriptor is within the grant.
    unsafe fn write(
        &self,
        doorbells: &impl Registers,
        at: Position,
        control: &Control<'_>,
        payload: Payload<'_>,
    ) -> (Self::Descriptor, u32);

    /// Like [`Self::write`], on QP1 or, with no destination, a raw pair.
    ///
    /// # Safety
    ///
    /// As there. `segment` is all of the request's data, and on a raw pair a frame in a buffer.
    unsafe fn write_special(
        &self,
        doorbells: &impl Registers,
        at: Position,
        control: &Control<'_>,
        segment: &Segment,
    ) -> (Self::Descriptor, u32);

    /// Where it was written.
    ///
    /// # Safety
    ///
    /// It is this ring's.
    unsafe fn position(&self, descriptor: Self::Descriptor) -> Position;

    /// Makes a descriptor ask for a CQ entry.
    ///
    /// # Safety
    ///
    /// It has been neither released nor announced.
    unsafe fn signal(&self, descriptor: Self::Descriptor);

    /// Hands a descriptor to a card that may run it before any doorbell, as mlx4 does.
    ///
    /// # Safety
    ///
    /// The books say what it holds, and those before it are released.
    unsafe fn release(&self, doorbells: &impl Registers, descriptor: Self::Descriptor);

    /// Tells the card of every descriptor before the counter `head`.
    ///
    /// # Safety
    ///
    /// They are released, `last` is the last of them, and `doorbells` is the pair's page.
    unsafe fn announce(&self, doorbells: &impl Registers, head: Counter, last: Self::Descriptor);

    /// Like [`Self::announce`], on a pair with BlueFlame. A `lone` descriptor is copied if it can be.
    ///
    /// # Safety
    ///
    /// As there, and `flame` is the pair's.
    unsafe fn announce_by_flame<R: Registers>(
        &self,
        doorbells: &R,
        flame: &mut Flame<R>,
        head: Counter,
        last: Self::Descriptor,
        lone: bool,
    );
}

/// The encoder of one receive ring.
pub(crate) trait RecvRing: Copy + Send + Sync {
    /// # Safety
    ///
    /// The ring is alive, the entry at `at` is free, and it holds that many segments.
    unsafe fn write(&self, at: Position, segments: &[Segment]);

    /// The encoder of a shared queue, in pages that it makes ready for the card.
    ///
    /// # Safety
    ///
    /// Nothing else uses the pages.
    unsafe fn shared(spec: &SrqSpec, pages: &Pages) -> Self;

    /// Like [`Self::write`], in a shared queue. The card takes the entry `next` after this one.
    ///
    /// # Safety
    ///
    /// As there.
    unsafe fn write_linked(&self, at: Position, next: u16, segments: &[Segment]);

    /// # Safety
    ///
    /// Every entry before the counter `head` is written.
    unsafe fn announce(&self, doorbells: &impl Registers, head: Counter);
}

/// The longest message that a card puts in a CQ entry.
pub(crate) const SCATTERED_BYTES: usize = 32;

pub(crate) enum Decoded {
    Completion(Outcome),
    /// The entries that follow are in the new ring.
    Resized,
    Unknown,
}

/// All that a CQ entry says of whose it is, in one word: its pair's number, and on mlx5 its place.
///
/// The low byte, which the entry shares with other fields, does not count.
#[derive(Clone, Copy)]
pub(crate) struct Fingerprint(pub(crate) u32);

impl Fingerprint {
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
    /// That of a pair's entries, unless they do not name it.
    fn fingerprint(self, spec: &PairSpec, pair: PairNumber) -> Option<Fingerprint>;
    /// `lap` is 0 or 1: the parity of the consumer's trips around the ring.
    fn is_written(self, owner: u8, lap: u8) -> bool;
    /// Whether it is written, and is a send that succeeded.
    fn is_sent(self, owner: u8, lap: u8) -> bool;
    /// Whether it is written, and is a receive that succeeded, without immediate data.
    fn is_received(self, owner: u8, lap: u8) -> bool;
    /// Like [`Self::is_received`], but with its message in the entry.
    fn is_scattered(self, owner: u8, lap: u8) -> bool;

    /// The entry that ends with `owner`.
    ///
    /// # Safety
    ///
    /// `owner` showed that the card has written the entry, and a read barrier has followed. The
    /// entry is not used once it has been given back, and the card leaves it alone until then.
    unsafe fn entry<'a>(self, owner: NonNull<u8>) -> Self::Entry<'a>;
}

/// The part of a CQ entry that describes the completion, which is the entry's last bytes.
pub(crate) trait CqEntry: Copy {
    /// The pair's place in the CQ's table, unchecked.
    fn pair_index(self) -> usize;
    fn fingerprint(self) -> Fingerprint;
    /// The low bits of the counter at which the request starts, unchecked.
    fn counter(self) -> u16;
    /// Whether [`Self::counter`] is that of `tail`.
    fn starts_at(self, tail: Counter) -> bool;
    /// The outcome of what [`CqFormat::is_received`] saw.
    fn received(self) -> Outcome;
    /// The bytes that start with the message, if that is in the entry.
    fn scattered(self) -> Option<[u8; SCATTERED_BYTES]>;
    fn decode(self) -> Decoded;
}

/// What an event queue entry says.
pub(crate) enum Notice {
    Event(Event),
    CqFailed(CqNumber, CqError),
    /// A pair in the error state has completed the last receive that it took from its shared queue.
    LastReceive(PairNumber),
    /// The back end has dealt with it, or it is of no interest.
    Nothing,
}

pub(crate) trait EventRing: Send + Sync + 'static {
    /// Whether an entry waits. Any core may ask: it writes nothing and reads no register.
    fn is_pending(&self) -> bool;

    /// # Safety
    ///
    /// One core at a time.
    unsafe fn next(&self) -> Option<Notice>;
}

/// A CQ's own reference to the card's [`Inbox`].
pub(crate) trait Collector: Send + Sync {
    fn collect(&self);
}

/// A pair's doorbells, and its BlueFlame register.
pub(crate) type Flaming<R> = (R, Flame<R>);

/// Each command is carried out whole, or not at all when [`Error::left_card_unchanged`].
pub(crate) trait Backend: Sized {
    type Board: Platform<Registers = Self::Doorbells>;
    type Doorbells: Registers;
    type SendRing: SendRing;
    type RecvRing: RecvRing;
    type CqFormat: CqFormat;
    type Collector: Collector;
    /// What bring-up leaves.
    type Card;

    /// Its family, unless it drives each.
    const ONLY: Option<Family>;
    /// Whether to spend code on speed: on BlueFlame, and on copies of the fast path. The driver of
    /// every family is the choice of programs that must be small.
    const SPECIALISES: bool = Self::ONLY.is_some();

    /// What stops all that the card does, from whatever state it is in.
    fn resetter(family: Family) -> Resetter<Self::Board>;
    /// Takes a card that has just been reset to where its ports speak RoCE.
    fn bring_up(host: &Host<Self::Board>, family: Family) -> impl Attempt<Self::Card>;
    fn new(host: Host<Self::Board>, card: Self::Card) -> Self;

    fn host(&self) -> &Host<Self::Board>;
    fn host_mut(&mut self) -> &mut Host<Self::Board>;
    fn into_host(self) -> Host<Self::Board>;
    fn facts(&self) -> &Facts;
    /// Those of the facts, with the pages that the card has asked for since.
    fn limits(&self) -> Limits {
        self.facts().limits
    }
    fn inbox(&self) -> &Inbox<dyn EventRing>;
    fn collector(&self) -> Self::Collector;
    fn cq_format(&self) -> Self::CqFormat;
    /// Does what the card has asked for through events, without waiting.
    fn serve(&self);
    /// Why the card has failed, if `serve` or a command has found that it has.
    fn health(&self) -> Result<(), Error>;
    /// Undoes the bring-up, once every object is destroyed.
    fn shut_down(&self) -> impl Attempt;

    /// It fails if the port is not an Ethernet one.
    fn mac(&self, port: u8) -> Result<Mac, Error>;
    fn is_up(&self, port: u8) -> impl Attempt<bool>;
    /// Returns the MTU that holds, which is less if the port is another function's.
    fn set_mtu(&self, port: u8, bytes: u32) -> impl Attempt<u32>;
    /// `None` if it is unknown, or not the same both ways.
    fn flow_control(&self, port: u8) -> impl Attempt<Option<FlowControl>>;
    /// It writes nothing if the port is so already.
    fn set_flow_control(&self, port: u8, flow: FlowControl) -> impl Attempt;
    /// Fills an entry of the address table, or with `present` false clears it.
    fn set_address(&self, index: u8, address: &Address, present: bool) -> impl Attempt;

    fn create_domain(&self) -> impl Attempt<DomainNumber>;
    fn destroy_domain(&self, domain: DomainNumber) -> impl Attempt;
    fn create_key(&self, spec: &KeySpec) -> impl Attempt<LocalKey>;
    fn destroy_key(&self, key: LocalKey) -> impl Attempt;

    fn create_doorbells(&self) -> impl Attempt<DoorbellPage>;
    fn destroy_doorbells(&self, page: DoorbellPage) -> impl Attempt;
    fn map_doorbells(&self, page: DoorbellPage) -> Result<Self::Doorbells, Error>;
    /// Maps a page for a pair with BlueFlame buffers of that size: its doorbells, and its register.
    fn map_flame(
        &self,
        page: DoorbellPage,
        bytes: usize,
    ) -> Result<Flaming<Self::Doorbells>, Error>;

    fn create_cq(
        &self,
        geometry: CqGeometry,
        ring: &Pages,
        record: &Pages,
        doorbells: DoorbellPage,
    ) -> impl Attempt<CqNumber>;
    fn resize_cq(&self, cq: CqNumber, to: CqGeometry, ring: BusAddress) -> impl Attempt;
    fn destroy_cq(&self, cq: CqNumber) -> impl Attempt;

    fn create_srq<'a>(&'a self, spec: &'a SrqSpec, pages: &'a Pages) -> impl Attempt<SrqNumber>;
    fn destroy_srq(&self, srq: SrqNumber) -> impl Attempt;

    /// Whether a new pair's entries can be made to name this place, under a number that `is_free`.
    fn can_place(&self, place: Place, is_free: &dyn Fn(PairNumber) -> bool) -> bool;
    fn create_pair(&self, spec: &PairSpec, rings: &Pages) -> impl Attempt<PairNumber>;
    fn encoders(
        &self,
        spec: &PairSpec,
        pair: PairNumber,
        rings: &Pages,
    ) -> (Self::SendRing, Self::RecvRing);
    fn modify_pair<'a>(
        &'a self,
        spec: &'a PairSpec,
        pair: PairNumber,
        to: Transition<'a>,
    ) -> impl Attempt;
    fn query_pair<'a>(&'a self, spec: &'a PairSpec, pair: PairNumber) -> impl Attempt<PairStatus>;
    fn destroy_pair(&self, spec: &PairSpec, pair: PairNumber) -> impl Attempt;
}
