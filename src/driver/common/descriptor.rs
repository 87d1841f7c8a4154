//! The parts of a descriptor that are the same on both families.

#![expect(
    unsafe_code,
    reason = "the encoders rely on the queue that owns their ring"
)]

use core::ptr::NonNull;

use crate::locals::in_register;
use crate::verbs::backend::RingCounter;
use crate::verbs::types::{Flags, LocalKey, Operation, Segment, WorkHeader};

pub(crate) const UNIT: usize = size_of::<Unit>();
/// Where the control segment has the bits that ask for a completion.
pub(crate) const FLAGS_BYTE: usize = 11;
/// Marks a byte count as the header of inline data.
pub(crate) const INLINE: u32 = 1 << 31;
pub(crate) const INLINE_HEADER: usize = 4;

/// Where a datagram goes. Each family has its own layout for it.
pub(crate) type AddressVector = [Unit; 3];

/// Sixteen bytes of a descriptor, as they lie in memory.
pub(crate) type Unit = [u64; 2];

/// Two big-endian words, side by side.
#[inline(always)]
pub(crate) const fn words(first: u32, second: u32) -> u64 {
    ((first as u64) << 32 | second as u64).to_be()
}

/// `bits` if the flag is set, and otherwise none.
#[inline(always)]
pub(crate) const fn flag(is_set: bool, bits: u8) -> u8 {
    if is_set { bits } else { 0 }
}

/// Writes a doorbell record: a big-endian word, whose high half stays zero.
///
/// # Safety
///
/// The record is the caller's.
#[inline(always)]
pub(crate) unsafe fn record(record: NonNull<u32>, head: RingCounter) {
    // SAFETY: the caller's promise.
    unsafe { record.cast().add(1).write_volatile(head.low_bits().to_be()) };
}

/// A queue's key for static memory, already in its place in a data segment.
#[derive(Clone, Copy)]
pub(crate) struct StaticKey(u64);

impl StaticKey {
    pub(crate) const fn new(key: LocalKey) -> Self {
        Self(words(0, key.0))
    }

    /// See [`in_register`].
    #[inline(always)]
    pub(crate) fn in_register(self) -> Self {
        Self(in_register(self.0 as usize) as u64)
    }

    #[inline(always)]
    pub(crate) fn data_segment(self, segment: &Segment) -> Unit {
        let key = segment.key.map_or(self.0, |key| words(0, key.0));
        [words(segment.len, 0) | key, segment.address.to_be()]
    }
}

/// Copies inline data to its place in a descriptor.
///
/// # Safety
///
/// `to` is aligned to four bytes, and has room.
#[inline(always)]
pub(crate) unsafe fn copy_inline(to: NonNull<u8>, bytes: &[u8]) {
    let from = NonNull::from(bytes).cast::<u8>();
    // Bare-metal aarch64 allows no unaligned access, so even a short copy of bytes is a slow call.
    let words = match cfg!(target_arch = "aarch64") && from.cast::<u32>().is_aligned() {
        true => bytes.len() / size_of::<u32>(),
        false => 0,
    };
    // SAFETY: the caller's promise.
    unsafe {
        if words == 0 {
            return to.copy_from_nonoverlapping(from, bytes.len());
        }
        for word in 0..words {
            // Volatile, or the compiler would make a call of this too.
            to.cast::<u32>()
                .add(word)
                .write_volatile(from.cast::<u32>().add(word).read());
        }
        let done = words * size_of::<u32>();
        to.add(done)
            .copy_from_nonoverlapping(from.add(done), bytes.len() - done);
    }
}

/// The first bytes of a frame, which each family wants to see in the descriptor.
///
/// # Safety
///
/// `frame` is part of a buffer that the caller owns, and has that many.
pub(crate) unsafe fn frame_header<const LEN: usize>(frame: &Segment) -> [u8; LEN] {
    // SAFETY: the caller's promise. A buffer's address in a descriptor is the CPU's.
    unsafe { core::ptr::with_exposed_provenance::<[u8; LEN]>(frame.address as usize).read() }
}

impl WorkHeader<'_> {
    /// The operation's number, which is the same on both families.
    #[inline(always)]
    pub(crate) fn opcode(&self) -> u8 {
        match (self.operation, self.flags.has(Flags::IMMEDIATE)) {
            (Operation::Write, false) => 0x08,
            (Operation::Write, true) => 0x09,
            (Operation::Send, false) if self.flags.has(Flags::INVALIDATE) => 0x01,
            (Operation::Send, false) => 0x0a,
            (Operation::Send, true) => 0x0b,
            (Operation::Read, _) => 0x10,
            (Operation::CompareSwap, _) => 0x11,
            (Operation::FetchAdd, _) => 0x12,
        }
    }

    /// The units before the data, the control segment among them.
    #[inline(always)]
    pub(crate) fn header_units(&self, is_datagram: bool) -> usize {
        match self.operation {
            _ if is_datagram => 4,
            Operation::Send => 1,
            Operation::Write | Operation::Read => 2,
            Operation::CompareSwap | Operation::FetchAdd => 3,
        }
    }

    /// Gives `put` each unit between the control segment and the data, with its index.
    #[inline(always)]
    pub(crate) fn headers(&self, address: Option<AddressVector>, put: impl Fn(usize, Unit)) {
        if let Some(address) = address {
            (1..)
                .zip(address)
                .for_each(|(index, unit)| put(index, unit));
        } else if self.operation != Operation::Send {
            put(
                1,
                [self.remote_address.to_be(), words(self.remote_key.0, 0)],
            );
            if self.operation.is_atomic() {
                put(2, [self.swap_or_add.to_be(), self.compare.to_be()]);
            }
        }
    }
}
