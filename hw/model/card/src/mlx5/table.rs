//! Objects that the card numbers.

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};

use super::command::{Refusal, Status};
use crate::common::objects::Objects;
use crate::violation::Violation;

/// Numbers are reused at once, lowest first, and never start at zero, so that a driver which
/// assumes either is found out.
pub(super) struct Numbers {
    first: u32,
    /// None from this on has been taken yet.
    fresh: u32,
    freed: BTreeSet<u32>,
}

impl Numbers {
    pub(super) fn starting_at(first: u32) -> Self {
        Self {
            first,
            fresh: first,
            freed: BTreeSet::new(),
        }
    }

    /// It is refused if the first `limit` are all taken.
    pub(super) fn take(&mut self, limit: u32) -> Result<u32, Refusal> {
        let lowest = self.freed.first().copied().unwrap_or(self.fresh);
        if lowest - self.first >= limit {
            return Err(Refusal::status(Status::LimitsExceeded));
        }
        if !self.freed.remove(&lowest) {
            self.fresh += 1;
        }
        Ok(lowest)
    }

    pub(super) fn free(&mut self, number: u32) {
        self.freed.insert(number);
    }
}

pub(super) struct Table<T> {
    numbers: Numbers,
    objects: Objects<T>,
}

impl<T> Table<T> {
    pub(super) fn new(name: &'static str, first: u32) -> Self {
        Self {
            numbers: Numbers::starting_at(first),
            objects: Objects::new(name),
        }
    }

    /// Adds the object that `build` makes for its number, unless `limit` exist already.
    pub(super) fn insert(
        &mut self,
        limit: u32,
        build: impl FnOnce(u32) -> T,
    ) -> Result<u32, Refusal> {
        let number = self.numbers.take(limit)?;
        self.objects.insert(number, build(number))?;
        Ok(number)
    }

    /// As [`Objects::remove`].
    pub(super) fn remove(&mut self, number: u32, user: Option<String>) -> Result<(), Violation> {
        self.objects.remove(number, user)?;
        self.numbers.free(number);
        Ok(())
    }
}

impl<T> Deref for Table<T> {
    type Target = Objects<T>;

    fn deref(&self) -> &Objects<T> {
        &self.objects
    }
}

impl<T> DerefMut for Table<T> {
    fn deref_mut(&mut self) -> &mut Objects<T> {
        &mut self.objects
    }
}
