//! Queues of one connection's requests, linked through the requests themselves.

use super::request::IoRequest;
use crate::target::buffers::RequestIndex;

/// A request's place in a [`RequestList`]. It is in at most one.
#[derive(Clone, Copy)]
pub(super) struct ListLink {
    next: RequestIndex,
}

impl ListLink {
    /// No connection has as many requests.
    pub(super) const UNLISTED: Self = Self::before(RequestIndex(RequestIndex::NONE.0 - 1));

    #[inline(always)]
    fn is_listed(self) -> bool {
        self.next != Self::UNLISTED.next
    }

    #[inline(always)]
    const fn before(next: RequestIndex) -> Self {
        Self { next }
    }
}

/// First in, first out.
pub(super) struct RequestList {
    first: RequestIndex,
    /// It means nothing while the list is empty.
    last: RequestIndex,
}

impl RequestList {
    pub(super) const EMPTY: Self = Self {
        first: RequestIndex::NONE,
        last: RequestIndex::NONE,
    };

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.first == RequestIndex::NONE
    }

    #[inline(always)]
    pub(super) fn first(&self) -> Option<RequestIndex> {
        (!self.is_empty()).then_some(self.first)
    }

    /// It walks the whole list.
    pub(super) fn count<C>(&self, requests: &[IoRequest<C>]) -> u32 {
        let next = |index: &RequestIndex| {
            Some(requests[index.get()].link.next).filter(|&next| next != RequestIndex::NONE)
        };
        core::iter::successors(self.first(), next).count() as u32
    }

    #[inline(always)]
    pub(super) fn push<C>(&mut self, requests: &mut [IoRequest<C>], index: RequestIndex) {
        debug_assert!(!requests[index.get()].link.is_listed());
        requests[index.get()].link = ListLink::before(RequestIndex::NONE);
        let lone = Self {
            first: index,
            last: index,
        };
        self.join(requests, lone);
    }

    /// A request that is in a list already is looked at when its turn there comes.
    #[inline(always)]
    pub(super) fn push_unless_listed<C>(
        &mut self,
        requests: &mut [IoRequest<C>],
        index: RequestIndex,
    ) {
        if !requests[index.get()].link.is_listed() {
            self.push(requests, index);
        }
    }

    /// Gives a request that was just popped its place back.
    pub(super) fn push_front<C>(&mut self, requests: &mut [IoRequest<C>], index: RequestIndex) {
        if self.is_empty() {
            self.last = index;
        }
        requests[index.get()].link = ListLink::before(self.first);
        self.first = index;
    }

    #[inline(always)]
    pub(super) fn pop<C>(&mut self, requests: &mut [IoRequest<C>]) -> Option<RequestIndex> {
        let index = self.first()?;
        self.remove_first(&mut requests[index.get()].link);
        Some(index)
    }

    /// `link` is the first request's.
    #[inline(always)]
    pub(super) fn remove_first(&mut self, link: &mut ListLink) {
        self.first = core::mem::replace(link, ListLink::UNLISTED).next;
    }

    /// Moves all of `other` to the end.
    #[inline(always)]
    pub(super) fn append<C>(&mut self, requests: &mut [IoRequest<C>], other: &mut Self) {
        if !other.is_empty() {
            self.join(requests, core::mem::replace(other, Self::EMPTY));
        }
    }

    #[inline(always)]
    fn join<C>(&mut self, requests: &mut [IoRequest<C>], rest: Self) {
        match self.is_empty() {
            true => self.first = rest.first,
            false => requests[self.last.get()].link.next = rest.first,
        }
        self.last = rest.last;
    }
}
