//! Big-endian fields, which is all that SRP and SCSI have.

use core::ops::Range;

/// The number in a field of up to 8 bytes, or zero if `bytes` does not hold all of the field.
#[inline(always)]
pub(super) fn get(bytes: &[u8], field: Range<usize>) -> u64 {
    let mut word = [0; 8];
    if let Some(field) = bytes.get(field) {
        word[8 - field.len()..].copy_from_slice(field);
    }
    u64::from_be_bytes(word)
}

/// Fills a field of up to 8 bytes with the low bytes of `value`, unless `bytes` does not hold all of the field.
#[inline(always)]
pub(super) fn set(bytes: &mut [u8], field: Range<usize>, value: u64) {
    if let Some(field) = bytes.get_mut(field) {
        field.copy_from_slice(&value.to_be_bytes()[8 - field.len()..]);
    }
}

/// Bytes from hexadecimal digits, with any spaces between them.
#[cfg(test)]
pub(super) fn hex(text: &str) -> std::vec::Vec<u8> {
    let digits = text.split_whitespace().collect::<std::string::String>();
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
        .collect()
}
