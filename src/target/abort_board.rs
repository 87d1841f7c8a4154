//! How an abort on one connection reaches the other poll groups of its target.
//!
//! Nothing here is written while no abort is under way, so the I/O cores only share it for reading.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::MOST_CONNECTIONS;
use super::protocol::AbortScope;
use crate::dma::{Lock, Shared};

/// An initiator's number among those that have a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct InitiatorIndex(pub(super) u8);

/// An abort that concerns more than its own connection.
#[derive(Clone, Copy)]
pub(super) struct WideAbort {
    pub(super) scope: AbortScope,
    /// Who asked for it.
    pub(super) initiator: InitiatorIndex,
}

/// Holds one abort at a time, until every group has applied it.
pub(super) struct AbortBoard {
    latest: Lock<Option<WideAbort>>,
    /// Counts the aborts that have been announced.
    announcements: AtomicU32,
    groups: AtomicU32,
    /// The groups that have yet to apply the latest.
    groups_behind: AtomicU32,
    /// Each initiator's commands, in all groups, that an abort or a fence is waiting for.
    awaited: [AtomicU32; MOST_CONNECTIONS as usize],
}

impl AbortBoard {
    pub(super) const fn new() -> Self {
        Self {
            latest: Lock::new(None),
            announcements: AtomicU32::new(0),
            groups: AtomicU32::new(0),
            groups_behind: AtomicU32::new(0),
            awaited: [const { AtomicU32::new(0) }; _],
        }
    }
}

/// One group's view of the board. Every group has its own before the first connection is admitted.
pub(super) struct AbortWatcher {
    board: Shared<AbortBoard>,
    /// The announcements that this group has applied, or has made itself.
    seen: u32,
}

impl AbortWatcher {
    pub(super) fn new(board: Shared<AbortBoard>) -> Self {
        board.groups.fetch_add(1, Relaxed);
        Self { board, seen: 0 }
    }

    /// Tells the other groups of an abort, unless one is still busy with the last. The caller
    /// applies it to its own group.
    pub(super) fn try_announce(&mut self, abort: WideAbort) -> bool {
        let board = &*self.board;
        let mut latest = board.latest.lock();
        if board.groups_behind.load(Acquire) > 0 {
            return false;
        }
        *latest = Some(abort);
        (board.groups_behind).store(board.groups.load(Relaxed), Relaxed);
        self.seen = board.announcements.fetch_add(1, Release).wrapping_add(1);
        true
    }

    /// Like [`Self::try_announce`], but this group too applies it in its next turn.
    pub(super) fn try_announce_to_all(&mut self, abort: WideAbort) -> bool {
        let seen = self.seen;
        let is_announced = self.try_announce(abort);
        self.seen = seen;
        is_announced
    }

    #[inline]
    pub(super) fn has_announcement(&self) -> bool {
        self.board.announcements.load(Acquire) != self.seen
    }

    /// The abort that this group has yet to apply.
    pub(super) fn take_announcement(&mut self) -> Option<WideAbort> {
        let announcements = self.board.announcements.load(Acquire);
        if announcements == self.seen {
            return None;
        }
        self.seen = announcements;
        *self.board.latest.lock()
    }

    /// This group has applied the latest abort, and has counted the commands that it reached.
    pub(super) fn acknowledge(&self) {
        self.board.groups_behind.fetch_sub(1, Release);
    }

    pub(super) fn add_awaited(&self, of: InitiatorIndex) {
        self.board.awaited[usize::from(of.0)].fetch_add(1, Relaxed);
    }

    pub(super) fn remove_awaited(&self, of: InitiatorIndex) {
        self.board.awaited[usize::from(of.0)].fetch_sub(1, Release);
    }

    /// Whether every awaited command has ended, in every group: those of one initiator, or of all.
    pub(super) fn is_settled(&self, only: Option<InitiatorIndex>) -> bool {
        let awaited = match only {
            Some(of) => core::slice::from_ref(&self.board.awaited[usize::from(of.0)]),
            None => &self.board.awaited,
        };
        self.board.groups_behind.load(Acquire) == 0
            && awaited.iter().all(|count| count.load(Acquire) == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Memory;

    #[test]
    fn an_abort_is_settled_only_when_every_group_has_applied_it_and_its_commands_have_ended() {
        let memory = Memory::new(std::vec![0; 1 << 16].leak()).unwrap();
        let board = Shared::new(memory, AbortBoard::new()).unwrap();
        let [mut first, mut second] = [(); 2].map(|()| AbortWatcher::new(board.clone()));
        let abort = |initiator| WideAbort {
            scope: AbortScope::Fence,
            initiator: InitiatorIndex(initiator),
        };
        assert!(first.try_announce(abort(1)));
        first.acknowledge();
        assert!(first.take_announcement().is_none() && !first.is_settled(None));
        // It would replace one that the second group has not seen.
        assert!(!first.try_announce(abort(2)) && !second.try_announce(abort(2)));

        assert_eq!(second.take_announcement().unwrap().initiator.0, 1);
        second.add_awaited(InitiatorIndex(1));
        second.acknowledge();
        assert!(!first.is_settled(None));
        let alone = [1, 2].map(|index| first.is_settled(Some(InitiatorIndex(index))));
        assert_eq!(alone, [false, true]);
        second.remove_awaited(InitiatorIndex(1));
        assert!(first.is_settled(None) && second.try_announce(abort(2)));
        assert_eq!(first.take_announcement().unwrap().initiator.0, 2);
    }
}
