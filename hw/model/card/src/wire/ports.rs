//! Telling a card's ports apart. Only a ConnectX-3 has two on one PCI function.

use std::ops::{Index, IndexMut};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PortId {
    First,
    Second,
}

impl PortId {
    /// The ports of a card that has `count` of them.
    pub(crate) fn all(count: u8) -> impl Iterator<Item = Self> {
        [Self::First, Self::Second].into_iter().take(count.into())
    }

    /// Its number in commands and events, which counts from 1.
    pub(crate) fn number(self) -> u8 {
        self as u8 + 1
    }
}

/// One `T` for each port. A card with one port leaves the second unused.
#[derive(Default)]
pub(crate) struct PerPort<T>(pub(crate) [T; 2]);

impl<T> Index<PortId> for PerPort<T> {
    type Output = T;

    fn index(&self, port: PortId) -> &T {
        &self.0[port as usize]
    }
}

impl<T> IndexMut<PortId> for PerPort<T> {
    fn index_mut(&mut self, port: PortId) -> &mut T {
        &mut self.0[port as usize]
    }
}
