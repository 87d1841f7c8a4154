//! Send descriptors: a control segment, the operation's own segments, and then the data.

use core::ptr::NonNull;

use super::recv::{StaticKey, Unit, words};
use crate::platform::{Barrier, Registers};
use crate::sizing::SendGeometry;
use crate::verbs::backend::{self, LocalKey, Payload};
use crate::verbs::counter::{Counter, Position};
use crate::verbs::work::{Control, Operation};
use crate::{Destination, PairNumber, Remote, Route};

const UNIT: usize = size_of::<Unit>();
/// A ring entry.
const BLOCK: usize = 64;
const DOORBELL: usize = 0x800;

const RDMA_WRITE: u32 = 0x08;
const RDMA_WRITE_IMM: u32 = 0x09;
const SEND: u32 = 0x0a;
const SEND_IMM: u32 = 0x0b;
const RDMA_READ: u32 = 0x10;
const ATOMIC_CS: u32 = 0x11;
const ATOMIC_FA: u32 = 0x12;

/// The byte `fm_ce_se` of the control segment, and its bits.
const FLAGS_BYTE: usize = 11;
const SOLICITED: u32 = 0x02;
const CQ_UPDATE: u32 = 0x08;
const FENCE: u32 = 0x80;

const INLINE: u32 = 1 << 31;
const INLINE_HEADER: usize = 4;

/// The segments between the control segment and the data.
#[derive(Clone, Copy)]
pub(super) enum Middle {
    None,
    Remote(Unit),
    Atomic([Unit; 2]),
    AddressVector([Unit; 3]),
}

impl Middle {
    #[inline(always)]
    fn units(&self) -> &[Unit] {
        match self {
            Self::None => &[],
            Self::Remote(unit) => core::slice::from_ref(unit),
            Self::Atomic(units) => units,
            Self::AddressVector(units) => units,
        }
    }
}

#[inline(always)]
fn remote_segment(remote: Remote) -> Unit {
    [remote.address.to_be(), words(remote.key.0, 0)]
}

#[inline(always)]
fn address_vector(from: PairNumber, to: &Destination) -> [Unit; 3] {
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

/// The 16-byte units in a descriptor.
#[inline(always)]
fn size(middle: &Middle, payload: Payload<'_>) -> usize {
    1 + middle.units().len()
        + match payload {
            Payload::Segments(segments) => segments.len(),
            Payload::Inline(bytes) => (INLINE_HEADER + bytes.len()).div_ceil(UNIT),
        }
}

#[derive(Clone, Copy)]
pub(crate) struct SendRing {
    first: NonNull<u8>,
    record: NonNull<u32>,
    key: StaticKey,
    /// The pair's number, in its place in the control segment before the swap.
    pair: u64,
    /// The flags that every request has, in their place after it.
    flags: u64,
    bytes: usize,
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
            pair: u64::from(pair.get()) << 8,
            flags: words(if signal_all { CQ_UPDATE } else { 0 }, 0),
            bytes: shape.ring_bytes as usize,
        }
    }

    #[inline(always)]
    pub(super) fn translate(&self, control: &Control<'_>) -> (u32, Middle) {
        let (send, write) = match control.immediate {
            None => (SEND, RDMA_WRITE),
            Some(_) => (SEND_IMM, RDMA_WRITE_IMM),
        };
        let atomic = |at, first: u64, second: u64| {
            Middle::Atomic([remote_segment(at), [first.to_be(), second.to_be()]])
        };
        match control.operation {
            Operation::Send => (send, Middle::None),
            Operation::SendTo(to) => (
                send,
                Middle::AddressVector(address_vector(PairNumber::new((self.pair >> 8) as u32), to)),
            ),
            Operation::Write(to) => (write, Middle::Remote(remote_segment(to))),
            Operation::Read(from) => (RDMA_READ, Middle::Remote(remote_segment(from))),
            Operation::CompareSwap { at, compare, swap } => (ATOMIC_CS, atomic(at, swap, compare)),
            Operation::FetchAdd { at, add } => (ATOMIC_FA, atomic(at, add, 0)),
        }
    }

    /// # Safety
    ///
    /// As for [`backend::SendRing::write`].
    #[inline(always)]
    pub(super) unsafe fn encode(
        &self,
        at: Position,
        control: &Control<'_>,
        (opcode, middle): (u32, Middle),
        payload: Payload<'_>,
    ) -> NonNull<u8> {
        let start = at.offset * (BLOCK / Counter::STEP);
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

        let flag = |set, bit| if set { bit } else { 0 };
        let flags = flag(control.signalled, CQ_UPDATE)
            | flag(control.fenced, FENCE)
            | flag(control.solicited, SOLICITED);
        // A descriptor of 1024 bytes has the size 0x40, one bit more than the field is said to have.
        // rdma-core writes the same.
        let head = u64::from(at.counter.low_bits()) << 40
            | u64::from(opcode) << 32
            | size(&middle, payload) as u64;
        put(
            0,
            [
                (head | self.pair).to_be(),
                self.flags | words(flags, control.immediate.unwrap_or(0)),
            ],
        );
        middle
            .units()
            .iter()
            .zip(1..)
            .for_each(|(&unit, index)| put(index, unit));

        let data = 1 + middle.units().len();
        match payload {
            Payload::Segments(segments) => {
                segments
                    .iter()
                    .zip(data..)
                    .for_each(|(segment, index)| put(index, self.key.data_segment(segment)));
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
                    header
                        .add(INLINE_HEADER)
                        .copy_from_nonoverlapping(NonNull::from(before).cast(), before.len());
                    self.first
                        .copy_from_nonoverlapping(NonNull::from(after).cast(), after.len());
                }
            }
        }
        // SAFETY: the position is inside the ring.
        unsafe { self.first.add(start) }
    }
}

impl backend::SendRing for SendRing {
    const SMALLEST_GRANT: usize = BLOCK;

    #[inline(always)]
    fn measure(&self, control: &Control<'_>, payload: Payload<'_>) -> (usize, u32) {
        let bytes = size(&self.translate(control).1, payload) * UNIT;
        (bytes, bytes.div_ceil(BLOCK) as u32)
    }

    #[inline(always)]
    unsafe fn write(
        &self,
        at: Position,
        control: &Control<'_>,
        payload: Payload<'_>,
    ) -> NonNull<u8> {
        // SAFETY: the caller's promise.
        unsafe { self.encode(at, control, self.translate(control), payload) }
    }

    #[inline(always)]
    unsafe fn signal(&self, descriptor: NonNull<u8>) {
        // SAFETY: the card has not been told of the descriptor.
        unsafe { *descriptor.add(FLAGS_BYTE).as_mut() |= CQ_UPDATE as u8 };
    }

    #[inline(always)]
    unsafe fn announce(&self, doorbells: &impl Registers, head: Counter, last: NonNull<u8>) {
        // SAFETY: the caller's promise. The doorbell is the start of the last descriptor.
        unsafe {
            let doorbell = last.cast().read();
            doorbells.barrier(Barrier::Write);
            self.record
                .write_volatile(u32::from(head.low_bits()).to_be());
            doorbells.barrier(Barrier::Doorbell);
            doorbells.write64(DOORBELL, doorbell);
        }
    }
}
