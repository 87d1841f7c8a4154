//! The numbers by which the card and its peers name things.

macro_rules! number_of_24_bits {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, defmt::Format)]
        pub struct $name(u32);

        impl $name {
            /// Takes the low 24 bits, as the wire does.
            #[inline(always)]
            pub const fn new(value: u32) -> Self {
                Self(value & 0xff_ffff)
            }

            /// The number.
            #[inline(always)]
            pub const fn get(self) -> u32 {
                self.0
            }
        }
    };
}

number_of_24_bits! {
    /// A queue pair's number on its card.
    #[doc(alias("qp_num", "QPN"))]
    PairNumber
}

number_of_24_bits! {
    /// A packet sequence number.
    Psn
}

/// The key that a datagram must carry for a UD pair to accept it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, defmt::Format)]
pub struct QKey(pub u32);

impl QKey {
    /// The well-known key of QP1.
    pub(crate) const MANAGEMENT: Self = Self(0x8001_0000);
}

/// A CQ's number on its card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, defmt::Format)]
pub struct CqNumber(pub(crate) u32);

impl CqNumber {
    /// The number.
    pub const fn get(self) -> u32 {
        self.0
    }
}

/// A shared receive queue's number on its card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, defmt::Format)]
pub struct SrqNumber(pub(crate) u32);

#[derive(Clone, Copy, Debug)]
pub(crate) struct DomainNumber(pub(crate) u32);
