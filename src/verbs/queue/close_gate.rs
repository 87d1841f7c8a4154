//! Keeps a post's doorbell from racing with a `close` on another core.
//!
//! A post marks the gate, looks at it, and only then rings its doorbell. A close shuts every gate,
//! resets the card, and then waits until none is marked. So no doorbell reaches the card's next
//! life. The post needs no fence for that: its mark is seen long before a reset has ended.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};

use crate::verbs::backend::Position;

/// Further than any ring is long.
const SHUT: usize = usize::MAX / 2;

pub(in crate::verbs) struct CloseGate {
    /// Zero, or `SHUT`. A post adds it to its position, so one comparison also tests the gate.
    position_bias: AtomicUsize,
    is_ringing: AtomicBool,
}

impl CloseGate {
    pub(in crate::verbs) const fn new() -> Self {
        Self {
            position_bias: AtomicUsize::new(0),
            is_ringing: AtomicBool::new(false),
        }
    }

    #[inline(always)]
    pub(super) fn is_open(&self) -> bool {
        self.position_bias.load(Relaxed) == 0
    }

    /// Whether it is open and `at` is before `end`, in one comparison.
    #[inline(always)]
    pub(super) fn admits(&self, at: Position, end: Position) -> bool {
        self.admit(at, end).is_some()
    }

    /// `at`, if the gate [admits](Self::admits) it. Going on with this spares the post a copy.
    #[inline(always)]
    pub(super) fn admit(&self, at: Position, end: Position) -> Option<Position> {
        Some(at.plus_offset(self.position_bias.load(Relaxed))).filter(|&at| at < end)
    }

    /// Marks the gate, and then takes a `look` at it. None of the user's code may run before
    /// [`Self::end_ringing`], since a close waits for that.
    #[inline(always)]
    pub(super) fn begin_ringing<R>(&self, look: impl FnOnce(&Self) -> R) -> R {
        self.is_ringing.store(true, Relaxed);
        compiler_fence(SeqCst);
        look(self)
    }

    #[inline(always)]
    pub(super) fn end_ringing(&self) {
        self.is_ringing.store(false, Release);
    }

    pub(super) fn is_ringing(&self) -> bool {
        self.is_ringing.load(Acquire)
    }

    pub(super) fn shut(&self) {
        self.position_bias.store(SHUT, SeqCst);
    }
}
