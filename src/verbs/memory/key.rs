//! A key to a block of memory, in one domain and with one set of rights. A region has one, and so
//! has each view of it.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicUsize};

use super::{Data, Domain, RegionHandle};
use crate::dma::{Memory, MemoryError, Shared};
use crate::verbs::types::{Access, LocalKey, Remote, RemoteKey};

/// Each request that names a key holds a reference to this, so the key knows when it is idle.
/// The alignment leaves room for [`Held`](super::Held)'s tags.
#[repr(align(64))]
pub(super) struct KeyUse {
    /// The identity of the domain in which the card has the key, or 0.
    valid_in: AtomicUsize,
    /// A list may outlive that domain, whose identity must not pass to another meanwhile.
    _domain: Shared<AtomicU32>,
    /// A region's views. One that is only dropped still counts, since the card still has its key.
    pub(super) views: AtomicU32,
}

impl KeyUse {
    #[inline(always)]
    pub(super) fn is_valid_in(&self, domain: &Domain) -> bool {
        self.valid_in.load(Relaxed) == domain.identity()
    }
}

/// Whether the card has a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::verbs) enum KeyState {
    Keyless,
    /// It may have one whose number we never learnt. Only a reset is sure to end that.
    InDoubt,
    /// The block starts at `address` for the card. That is random, so it tells a peer nothing.
    Keyed {
        key: LocalKey,
        address: u64,
    },
}

pub(in crate::verbs) struct Key {
    pub(super) uses: Shared<KeyUse>,
    pub(in crate::verbs) domain: Domain,
    pub(in crate::verbs) access: Access,
    /// The block's length.
    pub(in crate::verbs) len: usize,
    state: KeyState,
}

impl Key {
    /// One that the card does not have yet. It is a member of `domain` until it leaves.
    pub(super) fn new(
        memory: Memory,
        domain: &Domain,
        access: Access,
        len: usize,
    ) -> Result<Self, MemoryError> {
        let uses = KeyUse {
            valid_in: AtomicUsize::new(0),
            _domain: domain.members.clone(),
            views: AtomicU32::new(0),
        };
        Ok(Self {
            uses: Shared::new(memory, uses)?,
            domain: domain.join(),
            access,
            len,
            state: KeyState::Keyless,
        })
    }

    pub(in crate::verbs) fn state(&self) -> KeyState {
        self.state
    }

    pub(in crate::verbs) fn enter(&mut self, state: KeyState) {
        self.state = state;
        let domain = match state {
            KeyState::Keyed { .. } => self.domain.identity(),
            KeyState::Keyless | KeyState::InDoubt => 0,
        };
        self.uses.valid_in.store(domain, Relaxed);
    }

    pub(in crate::verbs) fn may_be_on_card(&self) -> bool {
        self.state != KeyState::Keyless && !self.domain.epoch.is_over()
    }

    /// Whether a request, a list or a view names it.
    pub(in crate::verbs) fn is_in_use(&self) -> bool {
        !self.uses.is_unique()
    }

    #[inline]
    pub(super) fn handle(&self) -> RegionHandle {
        let len = self.len;
        match self.state {
            KeyState::Keyed { key, address } => RegionHandle { address, len, key },
            KeyState::Keyless | KeyState::InDoubt => RegionHandle {
                len,
                ..RegionHandle::EMPTY
            },
        }
    }

    pub(super) fn remote(&self) -> Remote {
        let RegionHandle { address, key, .. } = self.handle();
        Remote {
            address,
            key: RemoteKey(key.0),
        }
    }

    #[inline]
    pub(super) fn part<const N: usize>(&self, range: Range<usize>) -> Data<'_, N> {
        self.handle().part(range).counted_in(&self.uses)
    }
}
