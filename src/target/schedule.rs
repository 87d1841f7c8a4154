//! Naming a group's connections and requests, and queueing the connections that have work.

use heapless::Deque;

use super::MOST_CONNECTIONS;
use super::buffers::RequestIndex;

/// A connection's place among those of its poll group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ConnectionIndex(pub(super) u8);

impl ConnectionIndex {
    #[inline]
    pub(super) fn get(self) -> usize {
        self.0.into()
    }

    /// The id of one of its requests, for the card and for the disk.
    #[inline]
    pub(super) fn id_of(self, request: RequestIndex) -> u64 {
        u64::from(self.0) << u16::BITS | u64::from(request.0)
    }

    /// The reverse of [`Self::id_of`].
    #[inline]
    pub(super) fn split(id: u64) -> (Self, RequestIndex) {
        (Self((id >> u16::BITS) as u8), RequestIndex(id as u16))
    }
}

/// Connections in the order that they were added, each at most once.
pub(super) struct ConnectionQueue {
    order: Deque<ConnectionIndex, { MOST_CONNECTIONS as usize }>,
    is_queued: [bool; MOST_CONNECTIONS as usize],
}

impl ConnectionQueue {
    pub(super) const fn new() -> Self {
        Self {
            order: Deque::new(),
            is_queued: [false; _],
        }
    }

    #[inline]
    pub(super) fn push(&mut self, index: ConnectionIndex) {
        if !core::mem::replace(&mut self.is_queued[index.get()], true) {
            // It has room for every connection.
            let _ = self.order.push_back(index);
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<ConnectionIndex> {
        let index = self.order.pop_front()?;
        self.is_queued[index.get()] = false;
        Some(index)
    }

    #[inline]
    pub(super) fn first(&self) -> Option<ConnectionIndex> {
        self.order.front().copied()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.order.len()
    }
}
