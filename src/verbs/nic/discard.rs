//! Objects that a dropped future owned while it did not have the turn.

use core::ops::{Deref, DerefMut};

use super::Nic;
use super::object::Object;
use crate::dma::{Array, Lock, Memory};
use crate::log::log;
use crate::verbs::backend::Driver;

/// The objects that wait to be destroyed, the oldest first. Each waits in a page of its own.
pub(super) struct Discarded<D: Driver>(Lock<Option<Array<Waiting<D>>>>);

struct Waiting<D: Driver> {
    object: Option<Object<D>>,
    next: Option<Array<Self>>,
}

impl<D: Driver> Discarded<D> {
    pub(super) fn new() -> Self {
        Self(Lock::new(None))
    }

    #[inline(never)]
    pub(super) fn push(&self, memory: Memory, object: Object<D>) {
        let mut object = Some(object);
        let waiting = memory.array(1, |_| Waiting {
            object: object.take(),
            next: None,
        });
        let Ok(waiting) = waiting else {
            return log!(
                warn,
                "no page is free to note what a dropped call had, so it stays taken"
            );
        };
        let mut first = self.0.lock();
        let mut place = &mut *first;
        while let Some(earlier) = place {
            place = &mut earlier[0].next;
        }
        *place = Some(waiting);
    }

    /// Returns whether there was one.
    pub(super) fn move_oldest_to(&self, place: &mut Option<Object<D>>) -> bool {
        let mut first = self.0.lock();
        let Some(mut oldest) = first.take() else {
            return false;
        };
        (*first, *place) = (oldest[0].next.take(), oldest[0].object.take());
        true
    }
}

impl<D: Driver> Drop for Discarded<D> {
    /// One by one, since a long list would recurse off the stack.
    fn drop(&mut self) {
        while self.move_oldest_to(&mut None) {}
    }
}

/// What owns objects on the card.
pub(crate) trait Discard<D: Driver> {
    /// Has them destroyed by the next control call, or poll for events.
    fn discard(self, nic: &Nic<D>);
}

/// A value that is [discarded](Discard::discard) if this is dropped.
pub(crate) struct Guarded<'a, D: Driver, T: Discard<D>> {
    nic: &'a Nic<D>,
    /// Present until [`Self::keep`].
    handle: Option<T>,
}

impl<D: Driver> Nic<D> {
    /// For a future that owns a finished object across an `await`.
    pub(crate) fn guard<T: Discard<D>>(&self, handle: T) -> Guarded<'_, D, T> {
        Guarded {
            nic: self,
            handle: Some(handle),
        }
    }
}

impl<D: Driver, T: Discard<D>> Guarded<'_, D, T> {
    pub(crate) fn keep(mut self) -> T {
        self.handle.take().expect("it is taken only here")
    }
}

impl<D: Driver, T: Discard<D>> Deref for Guarded<'_, D, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.handle.as_ref().expect("it is taken only at the end")
    }
}

impl<D: Driver, T: Discard<D>> DerefMut for Guarded<'_, D, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.handle.as_mut().expect("it is taken only at the end")
    }
}

impl<D: Driver, T: Discard<D>> Drop for Guarded<'_, D, T> {
    fn drop(&mut self) {
        if let Some(handle) = self.handle.take() {
            handle.discard(self.nic);
        }
    }
}
