//! Send descriptors: a control segment, the operation's own segments, and then the data.

#![expect(
    unsafe_code,
    reason = "the encoder relies on the pair that owns its ring"
)]

use core::ptr::NonNull;

use crate::driver::common::descriptor::{
    AddressVector, FLAGS_BYTE, INLINE, INLINE_HEADER, StaticKey, UNIT, Unit, copy_inline, flag,
    frame_header, record, words,
};
use crate::platform::{Barrier, Registers};
use crate::sizing::SendGeometry;
use crate::verbs::backend::{self, BlueFlame, Descriptor, Position, RingCounter};
use crate::verbs::types::{
    Destination, Flags, LocalKey, PairNumber, Payload, Route, Segment, WorkHeader,
};

/// A ring entry.
const BLOCK: usize = 64;
pub(super) const DOORBELL: usize = 0x800;
/// Where the control segment has its size in units.
const SIZE_BYTE: usize = 7;
/// Where the first word of a control segment has the counter.
const INDEX_SHIFT: u32 = 40;
/// An Ethernet header with a VLAN tag.
const INLINE_FRAME_BYTES: u32 = 18;

// The control segment's flags, which the manual calls `fm_ce_se`.
const SOLICITED: u8 = 0x02;
const CQ_UPDATE: u8 = 0x08;
const FENCE: u8 = 0x80;

#[inline(always)]
fn address_vector(from: PairNumber, to: &Destination) -> AddressVector {
    const EXTENDED: u32 = 1 << 31;
    const HAS_GRH: u32 = 1 << 30;
    let Route {
        source_index,
        local,
        peer,
        next_hop,
        ..
    } = to.route;
    // The priority takes the upper three bits of the service level.
    let priority_and_port =
        u32::from(local.priority) << 25 | u32::from(Route::udp_source_port(from, to.pair));
    let [a, b, c, d, e, f] = next_hop.0;
    let gid = u128::from_le_bytes(peer.0);
    [
        [
            words(to.qkey.0, 0),
            words(EXTENDED | to.pair.get(), priority_and_port),
        ],
        [
            words(0, u32::from_be_bytes([a, b, c, d])),
            words(
                u32::from_be_bytes([e, f, local.traffic_class, local.hop_limit]),
                HAS_GRH | u32::from(source_index) << 20,
            ),
        ],
        [gid as u64, (gid >> 64) as u64],
    ]
}

#[inline(always)]
fn data_units(payload: Payload<'_>) -> usize {
    match payload {
        Payload::Segments(segments) => segments.len(),
        Payload::Inline(bytes) => (INLINE_HEADER + bytes.len()).div_ceil(UNIT),
    }
}

fn template(pair: PairNumber, lap: RingCounter) -> u64 {
    u64::from(lap.low_bits()) << INDEX_SHIFT | u64::from(pair.get()) << 8
}

/// Adds a position to the other `fields` of that word, which are as a rule constant.
///
/// Both ways give the same. In a batch the compiler makes a running sum of the shift, and for a
/// request that `is_lone` the turn saves it a copy.
#[inline(always)]
fn with_index(fields: u64, at: Position, is_lone: bool) -> u64 {
    const SHIFT: u32 = INDEX_SHIFT - RingCounter::STEP.ilog2();
    let offset = at.offset() as u64;
    match is_lone {
        true => (fields.rotate_right(SHIFT) + offset).rotate_left(SHIFT),
        false => fields + (offset << SHIFT),
    }
}

/// A lone send reads only the first four fields.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct SendRing {
    first: NonNull<u8>,
    record: NonNull<u32>,
    key: StaticKey,
    /// The control segment's first word before its swap, with only the pair's number and the
    /// counter of the lap's first entry.
    template: u64,
    /// The flags that every request has, in their place after it.
    flags: u64,
    bytes: usize,
    pair: PairNumber,
}

// SAFETY: it points into its pair's rings, and moves with the pair.
unsafe impl Send for SendRing {}
// SAFETY: only unsafe methods follow the pointers, and their callers own the pair.
unsafe impl Sync for SendRing {}

impl SendRing {
    pub(super) fn new(
        ring: NonNull<u8>,
        record: NonNull<u32>,
        shape: &SendGeometry,
        pair: PairNumber,
        key: LocalKey,
        signal_all: bool,
    ) -> Self {
        Self {
            first: ring,
            record,
            key: StaticKey::new(key),
            pair,
            template: template(pair, RingCounter::ZERO),
            flags: words(flag(signal_all, CQ_UPDATE).into(), 0),
            bytes: shape.ring_bytes as usize,
        }
    }

    /// # Safety
    ///
    /// As for [`backend::SendRing::write`].
    #[inline(always)]
    pub(super) unsafe fn encode(
        &self,
        at: Position,
        work: &WorkHeader<'_>,
        address: Option<AddressVector>,
        payload: Payload<'_>,
    ) -> Descriptor {
        let start = at.offset() * (BLOCK / RingCounter::STEP);
        // The first block cannot wrap, which the compiler sees for most descriptors.
        let wrapped = |offset| {
            if offset < BLOCK {
                start + offset
            } else {
                (start + offset) & (self.bytes - 1)
            }
        };
        // SAFETY: the offset is inside the ring, and inside entries that the caller says are free.
        let put = |index: usize, unit: Unit| unsafe {
            self.first.add(wrapped(index * UNIT)).cast().write(unit)
        };

        let (data, opcode) = (work.header_units(address.is_some()), work.opcode());
        // No grant lets this outgrow the field's six bits.
        let size = (data + data_units(payload)) as u64;
        // A batch's last request is signalled only after it is written.
        let is_signalled = work.flags.has(Flags::SIGNALLED);
        let fields = with_index(u64::from(opcode) << 32 | size, at, is_signalled);
        let doorbell = (self.template + fields).to_be();
        let flags = flag(is_signalled, CQ_UPDATE)
            | flag(work.flags.has(Flags::SOLICITED), SOLICITED)
            | flag(work.flags.has(Flags::FENCED), FENCE);
        let flags = words(flags.into(), work.immediate);
        let standing = if is_signalled { 0 } else { self.flags };
        put(0, [doorbell, standing | flags]);

        work.headers(address, put);
        match payload {
            Payload::Segments(segments) => {
                for (index, segment) in segments.iter().enumerate() {
                    put(data + index, self.key.in_register().data_segment(segment));
                }
            }
            Payload::Inline(bytes) => {
                let header = wrapped(data * UNIT);
                let fits_block = data * UNIT + INLINE_HEADER + bytes.len() <= BLOCK;
                let room = if fits_block {
                    bytes.len()
                } else {
                    self.bytes - header - INLINE_HEADER
                };
                let (before, after) = bytes.split_at(bytes.len().min(room));
                // SAFETY: as for `put`. What does not fit before the ring's end goes to its start.
                unsafe {
                    let header = self.first.add(header);
                    header.cast().write((INLINE | bytes.len() as u32).to_be());
                    copy_inline(header.add(INLINE_HEADER), before);
                    copy_inline(self.first, after);
                }
            }
        }
        // SAFETY: the position is inside the ring.
        let start = unsafe { self.first.add(start) };
        Descriptor {
            start,
            trigger: doorbell,
        }
    }
}

impl backend::SendRing for SendRing {
    const SMALLEST_GRANT: usize = BLOCK;

    #[inline(always)]
    fn start_lap(&mut self, lap: RingCounter) {
        self.template = template(self.pair, lap);
    }

    #[inline(always)]
    fn descriptor_bytes(&self, work: &WorkHeader<'_>, payload: Payload<'_>) -> usize {
        (work.header_units(work.destination.is_some()) + data_units(payload)) * UNIT
    }

    #[inline(always)]
    unsafe fn write(
        &self,
        _: &impl Registers,
        at: Position,
        work: &WorkHeader<'_>,
        payload: Payload<'_>,
    ) -> (Descriptor, u32) {
        let address = work.destination.map(|to| address_vector(self.pair, to));
        let entries = self.descriptor_bytes(work, payload).div_ceil(BLOCK) as u32;
        // SAFETY: the caller's promise.
        (unsafe { self.encode(at, work, address, payload) }, entries)
    }

    unsafe fn write_special(
        &self,
        doorbells: &impl Registers,
        at: Position,
        work: &WorkHeader<'_>,
        segment: &Segment,
    ) -> (Descriptor, u32) {
        if work.destination.is_some() {
            let payload = Payload::Segments(core::slice::from_ref(segment));
            // SAFETY: the caller's promise. QP1's descriptors are those of any UD pair.
            return unsafe { self.write(doorbells, at, work, payload) };
        }
        // SAFETY: the caller's promise, and a frame has at least 60 bytes.
        let [a, b, rest @ ..]: [u8; INLINE_FRAME_BYTES as usize] = unsafe { frame_header(segment) };
        let rest = u128::from_le_bytes(rest);
        let body = Segment {
            address: segment.address + u64::from(INLINE_FRAME_BYTES),
            len: segment.len - INLINE_FRAME_BYTES,
            key: None,
        };
        // The Ethernet segment and the rest of the frame fill the three units that an address would.
        let units = [
            [
                0,
                words(
                    0,
                    INLINE_FRAME_BYTES << 16 | u32::from_be_bytes([0, 0, a, b]),
                ),
            ],
            [rest as u64, (rest >> 64) as u64],
            self.key.data_segment(&body),
        ];
        // SAFETY: the caller's promise.
        (
            unsafe { self.encode(at, work, Some(units), Payload::Segments(&[])) },
            1,
        )
    }

    #[inline(always)]
    unsafe fn position(&self, descriptor: Descriptor) -> Position {
        let offset = descriptor.start.addr().get() - self.first.addr().get();
        Position::FIRST.plus((offset / BLOCK) as u32)
    }

    #[inline(always)]
    unsafe fn signal(&self, descriptor: Descriptor) {
        // SAFETY: the card has not been told of the descriptor.
        unsafe { *descriptor.start.add(FLAGS_BYTE).as_mut() |= CQ_UPDATE };
    }

    #[inline(always)]
    fn may_run_before_doorbell(&self) -> bool {
        false
    }

    #[inline(always)]
    unsafe fn hand_over(&self, _: &impl Registers, _: Descriptor) {}

    #[inline(always)]
    unsafe fn ring_doorbell(
        &self,
        doorbells: &impl Registers,
        head: RingCounter,
        last: Descriptor,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            doorbells.barrier(Barrier::Write);
            record(self.record, head);
            doorbells.barrier(Barrier::Doorbell);
            doorbells.write64(DOORBELL, last.trigger);
        }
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
        let units = usize::from(last.trigger.to_ne_bytes()[SIZE_BYTE]);
        // The first word alone is an ordinary doorbell.
        let words = blueflame
            .words_for(units * UNIT)
            .filter(|_| is_lone && units > 1)
            .unwrap_or(1);
        let start = last.start.addr().get() - self.first.addr().get();
        let offsets = (start..).step_by(size_of::<u64>()).take(words);
        // SAFETY: the caller's promise. The copy wraps as the descriptor does.
        unsafe {
            doorbells.barrier(Barrier::Write);
            record(self.record, head);
            blueflame.write(offsets.map(|at| self.first.add(at & (self.bytes - 1)).cast().read()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_lands_beside_any_opcode_and_size_either_way() {
        let fields = 0xff << 32 | 0xff;
        for (index, is_lone) in (0..=u16::MAX).flat_map(|index| [(index, false), (index, true)]) {
            assert_eq!(
                with_index(fields, Position::FIRST.plus(index.into()), is_lone),
                u64::from(index) << INDEX_SHIFT | fields
            );
        }
    }
}
