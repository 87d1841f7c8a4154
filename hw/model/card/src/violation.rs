//! Drivers' mistakes, by name.

use std::fmt;

macro_rules! kinds {
    ($($(#[$doc:meta])* $variant:ident $name:literal,)*) => {
        /// The rule that a driver broke.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ViolationKind {
            $($(#[$doc])* $variant,)*
        }

        impl fmt::Display for ViolationKind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $name,)*
                })
            }
        }
    };
}

kinds! {
    /// The card was sent to memory that is not mapped, or bus mastering was off.
    BadDma "bad-dma",
    /// An access to a register that does not exist, or of the wrong size.
    BadRegister "bad-register",
    /// A malformed command entry or mailbox, or a wrong length.
    BadCommand "bad-command",
    /// A command, or a form of one, that the model does not implement.
    Unimplemented "unimplemented",
    /// A command or post that the state of the card or queue pair does not allow.
    OutOfOrder "out-of-order",
    /// A bit that is reserved, or belongs to a feature that is not modelled.
    ReservedBit "reserved-bit",
    /// A field with an illegal value.
    BadField "bad-field",
    /// A size beyond what the card advertises.
    OverLimit "over-limit",
    /// The number of an object that does not exist.
    NoSuchObject "no-such-object",
    /// An object was destroyed while another still refers to it.
    ObjectInUse "object-in-use",
    /// A page that the firmware holds was written, given twice or used for a ring.
    FirmwarePage "firmware-page",
    /// A doorbell that does not match its queue pair or descriptor.
    BadDoorbell "bad-doorbell",
    /// A malformed send descriptor.
    BadDescriptor "bad-descriptor",
    /// More was posted than a send or receive ring holds.
    RingOverrun "ring-overrun",
    /// mlx4: a part of a send ring that the card prefetches is not marked as invalid.
    MissingStamp "missing-stamp",
    /// mlx4: the card's prefetch reaches send descriptors that no CQE has freed.
    MissingHeadroom "missing-headroom",
    /// mlx4: a send descriptor runs over the end of its ring.
    MissingNop "missing-nop",
    /// mlx4: context memory that is not mapped, or tables that overlap or are misaligned.
    BadIcm "bad-icm",
    /// A CQ was owed more entries than it holds.
    CqOverrun "cq-overrun",
    /// An event queue was owed more entries than it holds.
    EqOverrun "eq-overrun",
    /// No [`Barrier::Write`](crate::Barrier::Write) between a descriptor and what publishes it.
    MissingWriteBarrier "missing-write-barrier",
    /// No [`Barrier::Doorbell`](crate::Barrier::Doorbell) between memory writes and a doorbell.
    MissingDoorbellBarrier "missing-doorbell-barrier",
}

/// One mistake of a driver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    kind: ViolationKind,
    detail: String,
}

impl Violation {
    pub(crate) fn new(kind: ViolationKind, detail: impl Into<String>) -> Self {
        let detail = detail.into();
        Self { kind, detail }
    }

    /// Says where it happened.
    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        Self::new(self.kind, format!("{place}: {}", self.detail))
    }

    /// The rule that was broken.
    pub fn kind(&self) -> ViolationKind {
        self.kind
    }

    /// What happened, with its numbers.
    pub fn detail(&self) -> &str {
        &self.detail
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.detail)
    }
}

impl std::error::Error for Violation {}

/// Builds a violation from a kind and a format string.
macro_rules! violation {
    ($kind:ident, $($detail:tt)*) => {
        $crate::violation::Violation::new($crate::violation::ViolationKind::$kind, format!($($detail)*))
    };
}

/// Returns a violation unless the condition holds.
macro_rules! require {
    ($condition:expr, $($violation:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::violation::violation!($($violation)*).into());
        }
    };
}

pub(crate) use {require, violation};
