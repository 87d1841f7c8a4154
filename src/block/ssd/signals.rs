//! What the control core and the queues tell each other, with no lock.
//!
//! A *life* of the drive ends once it is known to have stopped: it touches no memory for that life's
//! commands, and carries none of them out later.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::command::RingPlace;
use super::ring::Ring;
use crate::dma::Lock;
use crate::platform::Registers;

/// The ticks in a command's timeout.
pub(super) const TICKS: u16 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Condition {
    /// A ring may be used if it has been created in this life.
    Running,
    /// It is being reset, and may still carry commands out.
    Stopping,
    GivenUp,
}

/// All that a queue must look at in each turn. It is one word, which seldom changes.
#[derive(Clone, Copy)]
pub(super) struct Notice {
    pub(super) life: u32,
    /// A coarse clock, so that queues need not read the board's.
    pub(super) tick: u16,
    pub(super) condition: Condition,
}

impl Notice {
    /// The word of no notice.
    pub(super) const NONE: u64 = u64::MAX;

    pub(super) fn from_word(word: u64) -> Self {
        Self {
            life: (word >> 32) as u32,
            tick: (word >> 16) as u16,
            condition: match word as u16 {
                0 => Condition::Running,
                1 => Condition::Stopping,
                _ => Condition::GivenUp,
            },
        }
    }

    fn word(self) -> u64 {
        u64::from(self.life) << 32 | u64::from(self.tick) << 16 | self.condition as u64
    }
}

/// Why a queue wants the drive reset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Complaint {
    Timeout = 1,
    BadCompletion = 2,
}

#[derive(Default)]
#[repr(align(64))]
pub(super) struct Signals {
    notice: AtomicU64,
    /// The latest complaint, under the life that it was made in.
    complaint: AtomicU64,
    /// An I/O command has succeeded since the control core last looked.
    pub(super) has_served: AtomicBool,
    /// How often the drive may have lost what was in its cache.
    pub(super) cache_losses: AtomicU32,
    pub(super) timeouts: AtomicU32,
    pub(super) resets: AtomicU32,
}

impl Signals {
    #[inline]
    pub(super) fn word(&self) -> u64 {
        self.notice.load(Acquire)
    }

    pub(super) fn notice(&self) -> Notice {
        Notice::from_word(self.word())
    }

    /// Only the holder of the control lock calls this.
    pub(super) fn announce(&self, change: impl FnOnce(&mut Notice)) {
        let mut notice = self.notice();
        change(&mut notice);
        self.notice.store(notice.word(), Release);
    }

    pub(super) fn complain(&self, life: u32, complaint: Complaint) {
        (self.complaint).fetch_max(u64::from(life) << 32 | complaint as u64, Release);
    }

    pub(super) fn complaint(&self, life: u32) -> Option<Complaint> {
        match self.complaint.load(Acquire) ^ u64::from(life) << 32 {
            1 => Some(Complaint::Timeout),
            2 => Some(Complaint::BadCompletion),
            _ => None,
        }
    }
}

/// An I/O ring, and how far it has come since a reset.
///
/// A queue that has the ring to itself holds the lock for as long as it is open. So it is the queue
/// that rewinds the ring, and only then is the drive told of it again. A core that was slow to
/// notice a reset can therefore never ring an old command into a new life.
pub(super) struct IoRing<R> {
    pub(super) ring: Lock<Ring<R>>,
    pub(super) place: RingPlace,
    /// The queues that share it, because the drive has too few.
    pub(super) users: u16,
    /// The last life that it was emptied for, and the last in which the drive was told of it.
    rewound: AtomicU32,
    created: AtomicU32,
}

impl<R: Registers> IoRing<R> {
    /// One that has been created in the drive's first life.
    pub(super) fn new(ring: Ring<R>, users: u16) -> Self {
        Self {
            place: ring.place,
            ring: Lock::new(ring),
            users,
            rewound: AtomicU32::new(0),
            created: AtomicU32::new(0),
        }
    }

    /// `ring` is this one's, and `life` has been announced.
    pub(super) fn rewind(&self, ring: &mut Ring<R>, life: u32) {
        if ring.life < life {
            ring.rewind(life);
            self.rewound.store(life, Release);
        }
    }

    /// Whether the drive can be told of it now, and has not been.
    pub(super) fn awaits_creation(&self, life: u32) -> bool {
        if self.created.load(Relaxed) == life {
            return false;
        }
        if let Some(mut ring) = self.ring.try_lock() {
            self.rewind(&mut ring, life);
        }
        self.rewound.load(Acquire) == life
    }

    pub(super) fn mark_created(&self, life: u32) {
        self.created.store(life, Release);
    }

    pub(super) fn exists_in(&self, life: u32) -> bool {
        self.created.load(Acquire) == life
    }
}
