//! Keeping a queue from being destroyed under a control operation that does not borrow it.

use core::ops::Deref;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::dma::Shared;

/// How many things rely on a queue.
#[derive(Default)]
pub(in crate::verbs) struct Users(AtomicU32);

impl Users {
    pub(in crate::verbs) fn add(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub(in crate::verbs) fn remove(&self) {
        self.0.fetch_sub(1, Release);
    }

    pub(in crate::verbs) fn any(&self) -> bool {
        self.0.load(Acquire) != 0
    }
}

/// A reference to a queue's state, which counts among its [`Users`] until it is dropped.
pub(in crate::verbs) struct InUse<T: AsRef<Users>>(Shared<T>);

impl<T: AsRef<Users>> InUse<T> {
    pub(in crate::verbs) fn new(state: &Shared<T>) -> Self {
        state.as_ref().add();
        Self(state.clone())
    }
}

impl<T: AsRef<Users>> Deref for InUse<T> {
    type Target = Shared<T>;

    fn deref(&self) -> &Shared<T> {
        &self.0
    }
}

impl<T: AsRef<Users>> Drop for InUse<T> {
    fn drop(&mut self) {
        self.0.as_ref().remove();
    }
}
