//! A submission ring and its completion ring: one of the drive's queues.

#![expect(
    unsafe_code,
    reason = "pages are freed early only if the drive has no queue in them"
)]

use core::sync::atomic::Ordering::Relaxed;

use super::SsdError;
use super::command::{Command, Completion, RingPlace};
use super::registers::{Capabilities, Doorbells};
use super::settings::{MOST_QUEUES, paged};
use crate::Array;
use crate::dma::{Attachment, Lent};
use crate::platform::{BusAddress, Platform, Registers};

const SUBMISSION_WORDS: usize = 8;
const COMPLETION_WORDS: usize = 2;
/// Each command has this many words of its own, for a short PRP list or a range to deallocate.
pub(super) const SCRATCH_WORDS: usize = 8;

/// The low bits of a command's id are its place in the ring. The rest count that place's uses, so
/// that a repeated completion is not taken for the next command's.
pub(super) const PLACE_MASK: u16 = (1 << 12) - 1;

/// Where the completion ring and the scratch words start, and where they end, in bytes.
const fn offsets(entries: u32) -> [usize; 3] {
    let completions = paged(entries as usize * SUBMISSION_WORDS * 8);
    let scratch = completions + paged(entries as usize * COMPLETION_WORDS * 8);
    let end = scratch + paged(entries as usize * SCRATCH_WORDS * 8);
    [completions, scratch, end]
}

/// The most static memory that a ring takes.
pub(super) const fn ring_bytes(entries: u32) -> usize {
    offsets(entries)[2] + paged(entries as usize * size_of::<Completion>())
}

/// Its users keep fewer commands in flight than it has entries, so neither ring can overflow.
#[repr(align(64))]
pub(super) struct Ring<R> {
    pages: Lent,
    doorbells: Doorbells<R>,
    pub(super) place: RingPlace,
    /// The first word of the completion ring, and of the scratch words.
    completions: usize,
    scratch: usize,
    tail: u16,
    head: u16,
    phase: bool,
    /// The life of the drive that its indices belong to.
    pub(super) life: u32,
    /// The places that each user has, and so the commands that it may have in flight.
    pub(super) share: u16,
    /// With several users, the completions that one has read for another, at that one's places.
    set_aside: Array<Completion>,
    set_aside_counts: [u16; MOST_QUEUES as usize],
}

impl<R: Registers> Ring<R> {
    /// There must be fewer `users` than `entries`.
    pub(super) fn new(
        drive: &Attachment<impl Platform<Registers = R>>,
        limits: &Capabilities,
        id: u16,
        (entries, users): (u16, u16),
    ) -> Result<Self, SsdError> {
        let doorbells = Doorbells::map(drive.platform(), limits, id)?;
        let set_aside = (drive.mapping.memory).array(entries.into(), |_| Completion::default())?;
        let [completions, scratch, end] = offsets(entries.into());
        let pages = drive.mapping.lend(end)?;
        let start = drive.mapping.bus(pages.start());
        Ok(Self {
            pages,
            doorbells,
            place: RingPlace {
                id,
                entries,
                submissions: start,
                completions: BusAddress(start.0 + completions as u64),
            },
            completions: completions / 8,
            scratch: scratch / 8,
            tail: 0,
            head: 0,
            phase: true,
            life: 0,
            share: (entries - 1) / users,
            set_aside,
            set_aside_counts: [0; _],
        })
    }

    /// Frees a ring of which the drive has refused or deleted both halves.
    pub(super) fn discard(self) {
        // SAFETY: the drive has said that it has no queue there.
        drop(unsafe { self.pages.reclaim() });
    }

    /// Empties it for another life of the drive, which has forgotten it.
    pub(super) fn rewind(&mut self, life: u32) {
        for word in &self.pages.words()[self.completions..self.scratch] {
            word.store(0, Relaxed);
        }
        (self.tail, self.head, self.phase, self.life) = (0, 0, true, life);
        self.set_aside_counts.fill(0);
    }

    /// Fills the scratch words of a place, and returns where the drive sees them.
    #[inline]
    pub(super) fn scratch(&self, place: u16, values: impl Iterator<Item = u64>) -> u64 {
        let first = self.scratch + usize::from(place) * SCRATCH_WORDS;
        let words = &self.pages.words()[first..first + SCRATCH_WORDS];
        for (word, value) in words.iter().zip(values) {
            word.store(value.to_le(), Relaxed);
        }
        self.place.submissions.0 + 8 * first as u64
    }

    #[inline]
    pub(super) fn push(&mut self, command: &Command, id: u16) {
        let entry = &self.pages.words().as_chunks::<SUBMISSION_WORDS>().0[usize::from(self.tail)];
        for (word, value) in entry.iter().zip(command.words(id)) {
            word.store(value.to_le(), Relaxed);
        }
        self.tail += 1;
        if self.tail == self.place.entries {
            self.tail = 0;
        }
    }

    /// Tells the drive of all that has been pushed.
    #[inline]
    pub(super) fn ring(&self) {
        self.doorbells.submit(self.tail);
    }

    /// The next completion, and the command's result.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<(Completion, u32)> {
        let index = self.completions / COMPLETION_WORDS + usize::from(self.head);
        let entry = &self.pages.words().as_chunks::<COMPLETION_WORDS>().0[index];
        let read = |word: usize| u64::from_le(entry[word].load(Relaxed));
        if Completion(read(1)).phase() != self.phase {
            return None;
        }
        // The rest of the entry, and the command's data, are sure only after the phase.
        self.doorbells.order_reads();
        let popped = (Completion(read(1)), read(0) as u32);
        self.head += 1;
        if self.head == self.place.entries {
            (self.head, self.phase) = (0, !self.phase);
        }
        Some(popped)
    }

    /// Gives the drive back the entries that have been popped.
    #[inline]
    pub(super) fn acknowledge(&self) {
        self.doorbells.acknowledge(self.head);
    }

    /// Keeps a completion for the user whose place it names. Returns whether that can be right.
    pub(super) fn set_aside(&mut self, completion: Completion, users: u16) -> bool {
        let user = (completion.id() & PLACE_MASK) / self.share;
        if user >= users || self.set_aside_counts[usize::from(user)] == self.share {
            return false;
        }
        let count = &mut self.set_aside_counts[usize::from(user)];
        self.set_aside[usize::from(user * self.share + *count)] = completion;
        *count += 1;
        true
    }

    pub(super) fn take_set_aside(&mut self, user: u16) -> Option<Completion> {
        let count = &mut self.set_aside_counts[usize::from(user)];
        *count = count.checked_sub(1)?;
        Some(self.set_aside[usize::from(user * self.share + *count)])
    }
}
