//! Naming a group's connections and requests, and queueing the connections that have work.

use bitvec::BitArr;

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
}

/// The ids of one connection's requests, for the card and for the disks.
#[derive(Clone, Copy)]
pub(super) struct RequestIds(u64);

impl RequestIds {
    pub(super) fn of(connection: ConnectionIndex) -> Self {
        Self(connection.0.into())
    }

    #[inline]
    pub(super) fn index(self) -> ConnectionIndex {
        ConnectionIndex(self.0 as u8)
    }

    #[inline]
    pub(super) fn id_of(self, request: RequestIndex) -> u64 {
        self.0 | u64::from(request.0) << u16::BITS
    }

    /// The reverse of [`Self::id_of`].
    #[inline]
    pub(super) fn split(id: u64) -> (ConnectionIndex, RequestIndex) {
        (
            ConnectionIndex(id as u8),
            RequestIndex((id >> u16::BITS) as u16),
        )
    }
}

const INDICES: usize = u8::MAX as usize + 1;

const _: () = assert!(MOST_CONNECTIONS as usize <= INDICES);

/// The indices that some connections have.
pub(super) struct IndexSet(BitArr!(for INDICES));

impl FromIterator<u8> for IndexSet {
    fn from_iter<I: IntoIterator<Item = u8>>(indices: I) -> Self {
        let mut set = Self(Default::default());
        (indices.into_iter()).for_each(|index| set.0.set(index.into(), true));
        set
    }
}

impl IndexSet {
    pub(super) fn len(&self) -> u32 {
        self.0.count_ones() as u32
    }

    pub(super) fn first_absent(&self) -> Option<u8> {
        self.0.first_zero().map(|index| index as u8)
    }
}

/// Connections in the order that they were added, each at most once.
pub(super) struct ConnectionQueue {
    /// A ring with a place for every index, so it is never full and a byte wraps around it.
    order: [ConnectionIndex; INDICES],
    is_queued: [bool; INDICES],
    first: u8,
    len: u16,
}

impl ConnectionQueue {
    pub(super) const fn new() -> Self {
        Self {
            order: [ConnectionIndex(0); _],
            is_queued: [false; _],
            first: 0,
            len: 0,
        }
    }

    #[inline]
    pub(super) fn push(&mut self, index: ConnectionIndex) {
        if !self.is_queued[index.get()] {
            self.is_queued[index.get()] = true;
            self.order[usize::from(self.first.wrapping_add(self.len as u8))] = index;
            self.len += 1;
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<ConnectionIndex> {
        let index = self.first()?;
        self.is_queued[index.get()] = false;
        (self.first, self.len) = (self.first.wrapping_add(1), self.len - 1);
        Some(index)
    }

    #[inline]
    pub(super) fn first(&self) -> Option<ConnectionIndex> {
        (!self.is_empty()).then_some(self.order[usize::from(self.first)])
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_holds_every_connection_once_and_in_order_wherever_it_starts() {
        let (mut queue, all) = (ConnectionQueue::new(), (0..=u8::MAX).rev());
        for _ in 0..3 {
            queue.push(ConnectionIndex(7));
            queue.pop();
            (all.clone().chain(all.clone())).for_each(|index| queue.push(ConnectionIndex(index)));
            assert_eq!(queue.len(), INDICES);
            assert!(core::iter::from_fn(|| queue.pop()).eq(all.clone().map(ConnectionIndex)));
        }
    }

    #[test]
    fn the_last_index_can_be_given_out_and_then_there_is_none() {
        assert_eq!(
            IndexSet::from_iter(0..u8::MAX).first_absent(),
            Some(u8::MAX)
        );
        assert_eq!(IndexSet::from_iter(0..=u8::MAX).first_absent(), None);
    }
}
