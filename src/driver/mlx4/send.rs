//! Send descriptors, and the upkeep of their ring.
//!
//! The ring has no doorbell record. The card runs whatever has the right ownership bit, and reads
//! up to 2 KiB ahead of that, 64 bytes at a time. So the first word of each chunk is stamped invalid
//! before the card gets near it, and is the last of its chunk to be written.
//!
//! With a fixed stride each request has one entry. In a shrinking ring it takes as many as it
//! needs, and a NOP fills the ring's end whenever the largest request would not fit there.

#![expect(
    unsafe_code,
    reason = "the encoder relies on the pair that owns its ring"
)]

use core::hint::cold_path;
use core::iter;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::driver::common::descriptor::{
    AddressVector, FLAGS_BYTE, INLINE, INLINE_HEADER, StaticKey, UNIT, Unit, copy_inline, flag,
    words,
};
use crate::platform::{Barrier, Registers};
use crate::sizing::SendGeometry;
use crate::verbs::backend::{self, BlueFlame, Descriptor, Mask, Position, RingCounter};
use crate::verbs::types::{
    Destination, DomainNumber, Flags, LocalKey, PairNumber, Payload, Route, Segment, WorkHeader,
};

const CHUNK: usize = 64;
const DOORBELL: usize = 0x14;

// The first word of a descriptor.
const OWNER: u32 = 1 << 31;
const NO_ERROR_COMPLETION: u32 = 1 << 29;
const NOP: u32 = 0;
/// No byte count, and on an even lap no owned descriptor either.
const STAMP: u32 = u32::MAX;

/// Where the control segment has its size in units, under the fence bit.
const SIZE_BYTE: usize = 7;
const FENCE: u8 = 0x40;
const CQ_UPDATE: u8 = 0x0c;
const SOLICITED: u8 = 0x02;

#[inline(always)]
fn address_vector(domain: DomainNumber, to: &Destination) -> AddressVector {
    const HAS_VLAN: u32 = 1 << 29;
    const HAS_GRH: u32 = 1 << 23;
    let Route {
        source_index,
        local,
        peer,
        next_hop,
        ..
    } = to.route;
    let (has_vlan, tag) = local.vlan_tag().map_or((0, 0), |tag| (HAS_VLAN, tag));
    let [a, b, c, d, e, f] = next_hop.0;
    let gid = u128::from_le_bytes(peer.0);
    [
        [
            words(has_vlan | u32::from(local.port) << 24 | domain.0, HAS_GRH),
            words(
                u32::from_be_bytes([0, source_index, 0, local.hop_limit]),
                u32::from(local.priority) << 29 | u32::from(local.traffic_class) << 20,
            ),
        ],
        [gid as u64, (gid >> 64) as u64],
        [
            words(to.pair.get(), to.qkey.0),
            u64::from_le_bytes([(tag >> 8) as u8, tag as u8, a, b, c, d, e, f]),
        ],
    ]
}

/// Inline data has a header of its own in each chunk.
#[inline(always)]
pub(super) fn descriptor_units(header_units: usize, payload: Payload<'_>) -> usize {
    match payload {
        Payload::Segments(segments) => header_units + segments.len(),
        Payload::Inline(bytes) => {
            let before = header_units * UNIT % CHUNK;
            let chunks = (before + bytes.len()).div_ceil(CHUNK - INLINE_HEADER);
            header_units + (chunks * INLINE_HEADER + bytes.len()).div_ceil(UNIT)
        }
    }
}

/// Stamps all of a ring, as it must be before its first lap.
pub(super) fn invalidate(ring: &[AtomicU64]) {
    for first_of_chunk in ring.iter().step_by(CHUNK / size_of::<u64>()) {
        // The second half says that no old descriptor is there.
        first_of_chunk.store(words(STAMP, 0), Relaxed);
    }
}

/// What a request must do to the ring besides writing itself.
#[derive(Clone, Copy)]
enum Upkeep {
    /// Each descriptor is one chunk, which the lap alone disowns.
    None,
    /// A fixed stride of several chunks.
    Stamp,
    /// A shrinking ring.
    StampAndPad,
}

#[derive(Clone, Copy)]
pub(crate) struct SendRing {
    first: NonNull<u8>,
    pub(super) key: StaticKey,
    /// The flags that every request has, in their place in the control segment.
    flags: u64,
    /// What a position's offset is multiplied by to give its entry's.
    scale: usize,
    mask: Mask,
    lap: RingCounter,
    /// The ownership bit of this lap, big-endian.
    owner: u32,
    upkeep: Upkeep,
    /// How many entries ahead of a descriptor the stamping is.
    lead: u32,
    /// The entries of the largest request. With more than one, the ring shrinks.
    slots: u32,
    /// The pair's number, as the doorbell takes it.
    doorbell: u32,
    domain: DomainNumber,
}

// SAFETY: it points into its pair's rings, and moves with the pair.
unsafe impl Send for SendRing {}
// SAFETY: only unsafe methods follow the pointer, and their callers own the pair.
unsafe impl Sync for SendRing {}

impl SendRing {
    pub(super) fn new(
        ring: NonNull<u8>,
        shape: &SendGeometry,
        pair: PairNumber,
        (domain, key): (DomainNumber, LocalKey),
        signal_all: bool,
    ) -> Self {
        Self {
            first: ring,
            key: StaticKey::new(key),
            flags: words(flag(signal_all, CQ_UPDATE).into(), 0),
            scale: shape.stride as usize / RingCounter::STEP,
            mask: Mask::new(shape.ring_entries),
            lap: RingCounter::ZERO,
            owner: 0,
            upkeep: match (shape.slots_per_request, shape.stride as usize) {
                (1, CHUNK) => Upkeep::None,
                (1, _) => Upkeep::Stamp,
                _ => Upkeep::StampAndPad,
            },
            // The rest of the spare is for a NOP. Stamping further would reach a full ring's tail.
            lead: shape.spare - (shape.slots_per_request - 1),
            slots: shape.slots_per_request,
            doorbell: (pair.get() << 8).to_be(),
            domain,
        }
    }

    #[inline(always)]
    pub(super) fn entry(&self, at: Position) -> NonNull<u8> {
        // SAFETY: a position is inside its ring.
        unsafe { self.first.add(at.offset() * self.scale) }
    }

    pub(super) fn counter(&self, at: Position) -> RingCounter {
        self.lap.at(at)
    }

    #[inline(always)]
    fn owner(&self, at: RingCounter) -> u32 {
        if at.is_on_odd_lap(self.mask) {
            OWNER
        } else {
            0
        }
    }

    /// In a shrinking ring: the entries of a descriptor, and those of the NOP after it.
    fn span(&self, at: Position, units: usize) -> (u32, u32) {
        let own = (units * UNIT).div_ceil(self.scale * RingCounter::STEP) as u32;
        let left = self
            .mask
            .entries()
            .saturating_sub((at.offset() / RingCounter::STEP) as u32 + own);
        (own, if left < self.slots { left } else { 0 })
    }

    /// With a fixed stride, an old descriptor's first chunk is disowned by the lap alone.
    ///
    /// # Safety
    ///
    /// A request may start at `at`.
    #[inline(always)]
    unsafe fn stamp_old_descriptor(&self, at: Position) {
        let old = self.entry(at.plus(self.lead).wrapped(self.mask));
        // SAFETY: the spare keeps that entry free, and we wrote the size, which fits it.
        unsafe {
            let bytes = usize::from(old.add(SIZE_BYTE).read() & !FENCE) * UNIT;
            let mut chunk = CHUNK;
            while chunk < bytes {
                old.add(chunk).cast().write_volatile(STAMP);
                chunk += CHUNK;
            }
        }
    }

    /// In a shrinking ring any chunk may come to start a descriptor, so its stamp disowns it too.
    /// It returns the entries taken.
    ///
    /// # Safety
    ///
    /// A request of `units` may start at `at`. `port_pd` is a datagram's first word of address.
    #[inline(never)]
    unsafe fn stamp_and_pad(
        self,
        doorbells: &impl Registers,
        at: Position,
        units: usize,
        port_pd: Option<u64>,
    ) -> u32 {
        let ((own, padding), stride) = (self.span(at, units), self.scale * RingCounter::STEP);
        for ahead in (0..own + padding).map(|entry| self.counter(at).plus(self.lead + entry)) {
            let (entry, stamp) = (
                self.entry(ahead.position(self.mask)),
                STAMP ^ self.owner(ahead),
            );
            for chunk in (0..stride).step_by(CHUNK) {
                // SAFETY: the spare keeps that entry free.
                unsafe { entry.add(chunk).cast().write_volatile(stamp.to_be()) };
            }
        }
        if padding == 0 {
            return own;
        }
        let (nop, bytes) = (self.entry(at.plus(own)), padding as usize * stride);
        // A datagram's NOP must name a port and a domain too.
        let address = port_pd.map(|word| [[word & words(0x03ff_ffff, 0), 0], [0; 2], [0; 2]]);
        let headers = UNIT + address.map_or(0, |address| size_of_val(&address));
        // SAFETY: the entries up to the ring's end are the request's own.
        unsafe {
            address.inspect(|&address| nop.add(UNIT).cast::<AddressVector>().write(address));
            if bytes > headers {
                let filler = INLINE | (bytes - headers - INLINE_HEADER) as u32;
                nop.add(headers).cast().write(filler.to_be());
            }
            nop.add(4)
                .cast()
                .write([((bytes / UNIT) as u32).to_be(), 0, 0]);
            // The card comes to it only through the descriptor before, which is not yet its own.
            doorbells.barrier(Barrier::Write);
            nop.cast()
                .write_volatile(self.owner | (NO_ERROR_COMPLETION | NOP).to_be());
        }
        own + padding
    }

    /// # Safety
    ///
    /// As for [`backend::SendRing::write`].
    #[inline(always)]
    pub(super) unsafe fn encode(
        &self,
        doorbells: &impl Registers,
        at: Position,
        work: &WorkHeader<'_>,
        address: Option<AddressVector>,
        payload: Payload<'_>,
    ) -> (Descriptor, u32) {
        let (start, data) = (self.entry(at), work.header_units(address.is_some()));
        let units = descriptor_units(data, payload);
        let fence = flag(work.flags.has(Flags::FENCED), FENCE);
        let flags = flag(work.flags.has(Flags::SIGNALLED), CQ_UPDATE)
            | flag(work.flags.has(Flags::SOLICITED), SOLICITED);
        let flags = words(flags.into(), work.immediate);

        // SAFETY: the caller's promise.
        let entries = unsafe {
            match self.upkeep {
                Upkeep::None => 1,
                Upkeep::Stamp => {
                    self.stamp_old_descriptor(at);
                    1
                }
                Upkeep::StampAndPad => {
                    cold_path();
                    self.stamp_and_pad(doorbells, at, units, address.map(|address| address[0][0]))
                }
            }
        };
        // SAFETY: the caller's promise. No descriptor wraps, and its headers are all in its first
        // chunk, which the card ignores until it owns it.
        unsafe {
            start
                .add(4)
                .cast()
                .write((units as u32 | u32::from(fence)).to_be());
            start.add(8).cast().write(self.flags | flags);
            work.headers(address, |index, unit| start.cast().add(index).write(unit));
            match payload {
                // Backwards, so that each chunk's first segment is its last to be written.
                Payload::Segments(segments) => {
                    for (index, segment) in segments.iter().enumerate().rev() {
                        put(
                            doorbells,
                            start,
                            data + index,
                            self.key.data_segment(segment),
                        );
                    }
                }
                Payload::Inline(bytes) => put_inline(doorbells, start, data * UNIT, bytes),
            }
        }
        let owner_opcode = self.owner | u32::from(work.opcode()).to_be();
        (
            Descriptor {
                start,
                trigger: owner_opcode.into(),
            },
            entries,
        )
    }
}

/// # Safety
///
/// The descriptor at `start` has a unit with this index.
#[inline(always)]
pub(super) unsafe fn put(doorbells: &impl Registers, start: NonNull<u8>, index: usize, unit: Unit) {
    // SAFETY: the caller's promise.
    unsafe {
        let place = start.add(index * UNIT).cast::<u64>();
        place.add(1).write(unit[1]);
        if !(index * UNIT).is_multiple_of(CHUNK) {
            return place.write(unit[0]);
        }
        // The length replaces the stamp, so it comes after the rest of the chunk.
        let [length, key] = [unit[0] as u32, (unit[0] >> 32) as u32];
        place.cast::<u32>().add(1).write(key);
        doorbells.barrier(Barrier::Write);
        place.cast().write_volatile(length);
    }
}

/// # Safety
///
/// The descriptor at `start` has room for `bytes` and their headers, from `offset`.
#[inline(always)]
unsafe fn put_inline(
    doorbells: &impl Registers,
    start: NonNull<u8>,
    mut offset: usize,
    mut bytes: &[u8],
) {
    while !bytes.is_empty() {
        let room = CHUNK - offset % CHUNK - INLINE_HEADER;
        let (piece, rest) = bytes.split_at(bytes.len().min(room));
        // SAFETY: the caller's promise.
        unsafe {
            let header = start.add(offset);
            copy_inline(header.add(INLINE_HEADER), piece);
            if offset >= CHUNK {
                doorbells.barrier(Barrier::Write);
            }
            header
                .cast()
                .write_volatile((INLINE | piece.len() as u32).to_be());
        }
        (offset, bytes) = (offset + INLINE_HEADER + room, rest);
    }
}

impl backend::SendRing for SendRing {
    const SMALLEST_GRANT: usize = CHUNK;

    #[inline(always)]
    fn start_lap(&mut self, lap: RingCounter) {
        (self.lap, self.owner) = (lap, self.owner(lap).to_be());
    }

    #[inline(always)]
    fn descriptor_bytes(&self, work: &WorkHeader<'_>, payload: Payload<'_>) -> usize {
        descriptor_units(work.header_units(work.destination.is_some()), payload) * UNIT
    }

    #[inline(always)]
    unsafe fn write(
        &self,
        doorbells: &impl Registers,
        at: Position,
        work: &WorkHeader<'_>,
        payload: Payload<'_>,
    ) -> (Descriptor, u32) {
        let address = work.destination.map(|to| address_vector(self.domain, to));
        // SAFETY: the caller's promise.
        unsafe { self.encode(doorbells, at, work, address, payload) }
    }

    unsafe fn write_special(
        &self,
        doorbells: &impl Registers,
        at: Position,
        work: &WorkHeader<'_>,
        segment: &Segment,
    ) -> (Descriptor, u32) {
        // SAFETY: the caller's promise.
        let descriptor = unsafe {
            match work.destination {
                Some(to) => self.encode_management(doorbells, at, (work, to), segment),
                None => self.encode_frame(doorbells, at, work, segment),
            }
        };
        (descriptor, 1)
    }

    #[inline(always)]
    unsafe fn position(&self, descriptor: Descriptor) -> Position {
        let offset = descriptor.start.addr().get() - self.first.addr().get();
        let log_stride = self.scale.trailing_zeros() + RingCounter::STEP.ilog2();
        Position::FIRST.plus((offset >> log_stride) as u32)
    }

    #[inline(always)]
    unsafe fn signal(&self, descriptor: Descriptor) {
        // SAFETY: the card does not own the descriptor.
        unsafe { *descriptor.start.add(FLAGS_BYTE).as_mut() |= CQ_UPDATE };
    }

    #[inline(always)]
    fn may_run_before_doorbell(&self) -> bool {
        true
    }

    #[inline(always)]
    unsafe fn hand_over(&self, doorbells: &impl Registers, descriptor: Descriptor) {
        doorbells.barrier(Barrier::Write);
        // SAFETY: the caller's promise.
        unsafe {
            descriptor
                .start
                .cast()
                .write_volatile(descriptor.trigger as u32)
        };
    }

    #[inline(always)]
    unsafe fn ring_doorbell(&self, doorbells: &impl Registers, _: RingCounter, _: Descriptor) {
        doorbells.barrier(Barrier::Doorbell);
        // SAFETY: the caller's promise.
        unsafe { doorbells.write32(DOORBELL, self.doorbell) };
    }

    #[inline(never)]
    unsafe fn ring_blueflame<R: Registers>(
        &self,
        doorbells: &R,
        blueflame: &mut BlueFlame<R>,
        head: RingCounter,
        last: Descriptor,
        is_lone: bool,
    ) {
        // Neither Linux nor rdma-core copies from a shrinking ring.
        let may_copy = is_lone && !matches!(self.upkeep, Upkeep::StampAndPad);
        // SAFETY: the caller's promise. The descriptor's entry is whole chunks, and does not wrap.
        unsafe {
            let units = usize::from(last.start.add(SIZE_BYTE).read() & !FENCE);
            let Some(count) = blueflame
                .words_for(units * UNIT)
                .filter(|_| may_copy && units > 1)
            else {
                return self.ring_doorbell(doorbells, head, last);
            };
            // The copy is its own doorbell, so it also has its counter and its pair's number.
            let counter = u32::from(head.low_bits().wrapping_sub(1));
            let names = words(counter << 8, u32::from_be(self.doorbell));
            let word = |index| last.start.cast::<u64>().add(index).read();
            blueflame.write(iter::once(word(0) | names).chain((1..count).map(word)));
        }
    }
}
