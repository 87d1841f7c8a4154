//! Protection domains.

use core::fmt;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::dma::{Epoch, Shared};
use crate::verbs::types::{DomainNumber, Error, LocalKey};

/// A protection domain. A peer reaches a region only through a pair of the same domain.
#[doc(alias("ibv_pd", "PD"))]
pub struct Domain {
    pub(in crate::verbs) epoch: Epoch,
    pub(in crate::verbs) number: DomainNumber,
    /// Covers the static memory, at the CPU's own addresses and with no remote rights.
    pub(in crate::verbs) static_key: Option<LocalKey>,
    /// What the card may have in it. A handle that is only dropped still counts: on mlx4 nothing else
    /// keeps the domain's number, and so its peers, from passing to another domain.
    pub(in crate::verbs) members: Shared<AtomicU32>,
}

impl Domain {
    /// For a new pair, region or shared receive queue, which [leaves](Self::leave) when it is destroyed.
    pub(in crate::verbs) fn join(&self) -> Self {
        self.members.fetch_add(1, Relaxed);
        Self {
            members: self.members.clone(),
            ..*self
        }
    }

    pub(in crate::verbs) fn leave(&self) {
        self.members.fetch_sub(1, Release);
    }

    /// No other domain has the same while this one, or any member of it, exists. It is never 0.
    #[inline(always)]
    pub(super) fn identity(&self) -> usize {
        self.members.as_raw().addr().get()
    }

    pub(in crate::verbs) fn has_members(&self) -> bool {
        self.members.load(Acquire) != 0
    }

    pub(in crate::verbs) fn static_key(&self) -> Result<LocalKey, Error> {
        self.static_key
            .ok_or(Error::Invalid("the domain is half destroyed"))
    }
}

impl fmt::Debug for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Domain").field(&self.number.0).finish()
    }
}
