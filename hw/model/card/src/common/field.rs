//! Named big-endian bit fields.

use std::fmt;

use crate::usage::Setting;
use crate::violation::{Violation, require, violation};

#[derive(Clone, Copy)]
pub(crate) struct Field {
    /// With its layout: `qpc.PD`.
    name: &'static str,
    offset: usize,
    bits: usize,
}

/// The fields of a structure that starts so many bytes into a buffer.
pub(crate) type Part = (usize, &'static [Field]);

impl Field {
    pub(crate) const fn new(name: &'static str, offset: usize, bits: usize) -> Self {
        Self { name, offset, bits }
    }

    /// The bytes that the field touches.
    pub(crate) fn span(self) -> std::ops::Range<usize> {
        self.offset / 8..(self.offset + self.bits).div_ceil(8)
    }

    fn shift(self) -> usize {
        (self.offset + self.bits).wrapping_neg() % 8
    }

    fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    fn word(self, bytes: &[u8]) -> u64 {
        let mut word = 0;
        for &byte in &bytes[self.span()] {
            word = word << 8 | u64::from(byte);
        }
        word
    }

    pub(crate) fn get(self, bytes: &[u8]) -> u32 {
        self.get64(bytes) as u32
    }

    pub(crate) fn get64(self, bytes: &[u8]) -> u64 {
        self.word(bytes) >> self.shift() & self.mask()
    }

    pub(crate) fn flag(self, bytes: &[u8]) -> bool {
        self.get64(bytes) != 0
    }

    /// Adds one to a counter, which wraps at its width.
    pub(crate) fn increment(self, bytes: &mut [u8]) {
        let next = self.get64(bytes).wrapping_add(1) & self.mask();
        self.set(bytes, next);
    }

    /// As `flag`, for a field of any width.
    pub(crate) fn is_set(self, bytes: &[u8]) -> bool {
        match self.bits {
            ..=64 => self.flag(bytes),
            _ => bytes[self.span()].iter().any(|&byte| byte != 0),
        }
    }

    pub(crate) fn array<const N: usize>(self, bytes: &[u8]) -> [u8; N] {
        let array = bytes[self.span()].try_into();
        array.expect("an address field is read at its own width")
    }

    pub(crate) fn set(self, bytes: &mut [u8], value: impl Into<u64>) {
        let kept = self.word(bytes) & !(self.mask() << self.shift());
        let word = kept | (value.into() & self.mask()) << self.shift();
        let span = &mut bytes[self.span()];
        span.copy_from_slice(&word.to_be_bytes()[8 - span.len()..]);
    }

    pub(crate) fn copy(self, from: &[u8], to: &mut [u8]) {
        match self.bits {
            ..=64 => self.set(to, self.get64(from)),
            _ => to[self.span()].copy_from_slice(&from[self.span()]),
        }
    }

    /// The value, if `legal` accepts it.
    pub(crate) fn checked(
        self,
        bytes: &[u8],
        expected: &str,
        legal: impl FnOnce(u32) -> bool,
    ) -> Result<u32, Violation> {
        let value = self.get(bytes);
        require!(legal(value), BadField, "{self} is {value}, not {expected}");
        Ok(value)
    }

    pub(crate) fn at_most(self, bytes: &[u8], limit: u32) -> Result<u32, Violation> {
        let value = self.get(bytes);
        require!(value <= limit, OverLimit, "{self} is {value}, over {limit}");
        Ok(value)
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (_layout, name) = self.name.split_once('.').unwrap_or_default();
        f.write_str(&name.to_ascii_lowercase())
    }
}

/// The fields that are not zero.
pub(crate) fn names_set(bytes: &[u8], fields: &[Field]) -> impl Iterator<Item = Setting> {
    let set = fields.iter().filter(|field| field.is_set(bytes));
    set.map(|field| Setting {
        name: field.name,
        value: (field.bits <= 64).then(|| field.get64(bytes)),
    })
}

/// Fails on the first set bit that belongs to no field of `parts`.
pub(crate) fn check_reserved(bytes: &[u8], parts: &[Part]) -> Result<(), Violation> {
    let mut known = vec![0; bytes.len()];
    for &(base, fields) in parts {
        for field in fields {
            field.copy(&bytes[base..], &mut known[base..]);
        }
    }
    match bytes.iter().zip(&known).position(|(a, b)| a != b) {
        Some(at) => {
            let bits = bytes[at] ^ known[at];
            Err(violation!(
                ReservedBit,
                "bits {bits:#04x} of byte {at:#x} are reserved or not modelled"
            ))
        }
        None => Ok(()),
    }
}

macro_rules! layouts {
    ($($(#[$doc:meta])* $layout:ident { $($field:ident $offset:tt $bits:literal,)* })*) => {$(
        $(#[$doc])*
        pub(crate) mod $layout {
            use $crate::common::field::Field;

            $(pub(crate) const $field: Field =
                Field::new(concat!(stringify!($layout), ".", stringify!($field)), $offset, $bits);)*
            pub(crate) const FIELDS: &[Field] = &[$($field),*];

            // Layouts that only the card writes have no other use for their list.
            const _: () = assert!(!FIELDS.is_empty());
        }
    )*};
}

pub(crate) use layouts;
