//! What the control core and one poll group say to each other.
//!
//! The control core sends one message and waits for its reply. The group also reports how far each
//! connection is from its end. While connections stay as they are, neither side writes to a cache
//! line that the other polls.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use super::MOST_CONNECTIONS;
use super::connection::{HostConnection, HostPair};
use super::protocol::{Disconnect, Protocol};
use super::schedule::ConnectionIndex;
use crate::dma::Lock;
use crate::{Driver, Error, Region};

/// What the control core asks of one connection. They are listed in the order of its life.
#[expect(clippy::large_enum_variant, reason = "there is no heap to box it in")]
pub(super) enum ControlMessage<D: Driver, P: Protocol> {
    /// Post its receives, and serve it.
    Adopt(HostConnection<D, P>),
    /// Find out whether its host is still there.
    Probe,
    /// Resume the commands that its protocol holds.
    Wake,
    /// Abort its commands, and take no more.
    Close(Disconnect),
    /// Give its pair back, to be destroyed.
    ReturnPair,
    /// The pair is destroyed, so the next poll of the CQ finds the last of its completions.
    PairDestroyed,
    /// Forget it, and give its buffers back.
    Remove,
}

#[expect(clippy::large_enum_variant, reason = "there is no heap to box it in")]
pub(super) enum GroupReply<D: Driver> {
    Done,
    Pair(HostPair<D>),
    Buffers(Region),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ConnectionStatus {
    Open,
    /// It is closed, and its notice is on the way to the host.
    Notifying,
    /// It takes no more commands.
    Closed,
    /// Neither the card nor the disk has anything of its own left.
    Drained,
}

/// Carries one value from one core to another.
pub(super) struct Handover<T> {
    is_full: AtomicBool,
    value: Lock<Option<T>>,
}

impl<T> Handover<T> {
    const fn new() -> Self {
        Self {
            is_full: AtomicBool::new(false),
            value: Lock::new(None),
        }
    }

    /// Replaces any value that has not been taken.
    pub(super) fn put(&self, value: T) {
        let mut place = self.value.lock();
        *place = Some(value);
        self.is_full.store(true, Release);
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.is_full.load(Acquire)
    }

    #[inline]
    pub(super) fn take(&self) -> Option<T> {
        if !self.is_full() {
            return None;
        }
        let mut place = self.value.lock();
        self.is_full.store(false, Relaxed);
        place.take()
    }
}

/// It has a cache line to itself, since the group writes it in every busy turn.
#[repr(align(128))]
struct CommandCount(AtomicU64);

pub(super) struct GroupMailbox<D: Driver, P: Protocol> {
    pub(super) message: Handover<(ConnectionIndex, ControlMessage<D, P>)>,
    pub(super) reply: Handover<GroupReply<D>>,
    /// Why the group's CQ has failed.
    pub(super) failure: Handover<Error>,
    statuses: [AtomicU8; MOST_CONNECTIONS as usize],
    has_new_status: AtomicBool,
    /// The target or the group has been dropped.
    is_hung_up: AtomicBool,
    commands: CommandCount,
}

impl<D: Driver, P: Protocol> GroupMailbox<D, P> {
    pub(super) const fn new() -> Self {
        Self {
            message: Handover::new(),
            reply: Handover::new(),
            failure: Handover::new(),
            statuses: [const { AtomicU8::new(ConnectionStatus::Open as u8) }; _],
            has_new_status: AtomicBool::new(false),
            is_hung_up: AtomicBool::new(false),
            commands: CommandCount(AtomicU64::new(0)),
        }
    }

    #[inline]
    pub(super) fn publish_commands(&self, count: u64) {
        self.commands.0.store(count, Relaxed);
    }

    /// The commands that the group has taken.
    pub(super) fn commands(&self) -> u64 {
        self.commands.0.load(Relaxed)
    }

    pub(super) fn report(&self, index: ConnectionIndex, status: ConnectionStatus) {
        if self.status(index) != status {
            self.statuses[index.get()].store(status as u8, Release);
            self.has_new_status.store(true, Release);
        }
    }

    pub(super) fn status(&self, index: ConnectionIndex) -> ConnectionStatus {
        use ConnectionStatus::{Closed, Drained, Notifying, Open};
        [Open, Notifying, Closed, Drained][usize::from(self.statuses[index.get()].load(Acquire))]
    }

    /// Whether any status has changed since the last call.
    #[inline]
    pub(super) fn take_news(&self) -> bool {
        self.has_new_status.load(Relaxed) && self.has_new_status.swap(false, Acquire)
    }

    pub(super) fn hang_up(&self) {
        self.is_hung_up.store(true, Release);
    }

    #[inline]
    pub(super) fn is_hung_up(&self) -> bool {
        self.is_hung_up.load(Acquire)
    }
}
