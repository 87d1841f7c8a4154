//! Named fields of big-endian structures. Bits count from the top of the first word.

/// Up to 32 bits within one word, or a longer value that starts here.
///
/// It is one word, the bit above the width, since each use of a field is a constant in the code.
#[derive(Clone, Copy)]
pub(crate) struct Field(u32);

impl Field {
    pub(crate) const fn new(bit: u32, width: u32) -> Self {
        assert!(bit >> 16 == 0 && width >> 16 == 0);
        Self(bit << 16 | width)
    }

    const fn bit(self) -> u32 {
        self.0 >> 16
    }

    const fn width(self) -> u32 {
        self.0 & 0xffff
    }

    /// The same field in an entry that is `bytes` further on.
    pub(crate) const fn plus(self, bytes: u32) -> Self {
        Self::new(self.bit() + 8 * bytes, self.width())
    }

    /// The byte at which the field starts.
    pub(crate) const fn byte(self) -> usize {
        self.bit() as usize / 8
    }

    /// The byte at which its word starts.
    pub(crate) const fn word(self) -> usize {
        self.bit() as usize / 32 * 4
    }

    const fn shift(self) -> u32 {
        32 - self.bit() % 32 - self.width()
    }

    const fn mask(self) -> u32 {
        u32::MAX >> (32 - self.width())
    }

    pub(crate) const fn extract(self, word: u32) -> u32 {
        word >> self.shift() & self.mask()
    }

    pub(crate) const fn insert(self, word: u32, value: u32) -> u32 {
        word & !(self.mask() << self.shift()) | (value & self.mask()) << self.shift()
    }
}

/// Each group is one structure, at the place where commands carry it. A place is a bit, or
/// `[byte, bit]`, whichever the family's headers use.
macro_rules! layouts {
    (@bit [$byte:literal, $bit:literal]) => { 8 * $byte + $bit };
    (@bit $bit:literal) => { $bit };
    ($($(#[$doc:meta])* $group:ident @ $base:tt { $($name:ident: $at:tt / $width:literal,)* })*) => {$(
        $(#[$doc])*
        #[expect(non_upper_case_globals, reason = "the vendor's names, as its manual prints them")]
        pub(super) mod $group {
            use crate::driver::common::field::{Field, layouts};
            $(pub(crate) const $name: Field =
                Field::new(layouts!(@bit $base) + layouts!(@bit $at), $width);)*
        }
    )*};
}
pub(crate) use layouts;
