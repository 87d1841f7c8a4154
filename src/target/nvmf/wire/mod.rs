//! What crosses the wire. Every number there is little-endian.

mod capsule;
mod connect;
mod login;
mod status;
#[cfg(test)]
mod tests;

use core::ops::Range;

pub(super) use capsule::{CAPSULE_DATA_BYTES, Completion, DataPointer, ENTRY_BYTES, Submission};
pub(super) use connect::{ConnectData, ConnectParameter};
pub(super) use login::{LoginRefusal, QueueRequest};
pub(super) use status::Status;

/// The number in a field of up to 8 bytes.
#[inline(always)]
pub(super) fn get(bytes: &[u8], field: Range<usize>) -> u64 {
    let mut word = [0; 8];
    word[..field.len()].copy_from_slice(&bytes[field]);
    u64::from_le_bytes(word)
}
