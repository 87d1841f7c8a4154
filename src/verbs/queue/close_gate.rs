//! Keeps a post's doorbell from racing with a `close` on another core.
//!
//! A post marks the gate, looks at it, and only then rings its doorbell. A close shuts every gate,
//! resets the card, and then waits until none is marked. So no doorbell reaches the card's next
//! life. The post needs no fence for that: its mark is seen long before a reset has ended.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};

use crate::verbs::backend::Position;

const SHUT: usize = usize::MAX;

pub(in crate::verbs) struct CloseGate {
    /// `SHUT`, or the offset at which the window of a lone send ends. Taken as signed, `SHUT` is
    /// before every position, so one comparison tests both the window and the gate.
    lone_end: AtomicUsize,
    is_ringing: AtomicBool,
}

impl CloseGate {
    pub(in crate::verbs) const fn new() -> Self {
        Self {
            lone_end: AtomicUsize::new(Position::FIRST.offset()),
            is_ringing: AtomicBool::new(false),
        }
    }

    #[inline(always)]
    pub(super) fn is_open(&self) -> bool {
        self.lone_end.load(Relaxed) != SHUT
    }

    /// Whether it is open, and a lone send may go `at` with an ordinary doorbell.
    #[inline(always)]
    pub(super) fn admits(&self, at: Position) -> bool {
        at.offset().cast_signed() < self.lone_end.load(Relaxed).cast_signed()
    }

    /// Only a close can change the gate meanwhile, and then it stays shut.
    pub(super) fn admit_until(&self, end: Position) {
        let old = self.lone_end.load(Relaxed);
        if old != SHUT && old != end.offset() {
            let _ = (self.lone_end).compare_exchange(old, end.offset(), Relaxed, Relaxed);
        }
    }

    /// Marks the gate, and then takes a `look` at it. None of the user's code may run before
    /// [`Self::end_ringing`], since a close waits for that.
    #[inline(always)]
    pub(super) fn begin_ringing(&self, look: impl FnOnce(&Self) -> bool) -> bool {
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
        self.lone_end.store(SHUT, SeqCst);
    }
}
