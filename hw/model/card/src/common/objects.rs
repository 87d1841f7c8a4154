//! Objects of one kind, by number.

use std::collections::BTreeMap;

use crate::violation::{Violation, require, violation};

pub(crate) struct Objects<T> {
    name: &'static str,
    live: BTreeMap<u32, T>,
}

impl<T> Objects<T> {
    pub(crate) fn new(name: &'static str) -> Self {
        let live = BTreeMap::new();
        Self { name, live }
    }

    pub(crate) fn insert(&mut self, number: u32, object: T) -> Result<(), Violation> {
        let (name, taken) = (self.name, self.live.contains_key(&number));
        require!(!taken, ObjectInUse, "{name} {number:#x} exists already");
        self.live.insert(number, object);
        Ok(())
    }

    pub(crate) fn get(&self, number: u32) -> Result<&T, Violation> {
        (self.live.get(&number)).ok_or_else(|| missing(self.name, number))
    }

    pub(crate) fn get_mut(&mut self, number: u32) -> Result<&mut T, Violation> {
        (self.live.get_mut(&number)).ok_or_else(|| missing(self.name, number))
    }

    /// Removes an object, unless `user` names something that still refers to it.
    pub(crate) fn remove(&mut self, number: u32, user: Option<String>) -> Result<(), Violation> {
        self.get(number)?;
        if let Some(user) = user {
            let name = self.name;
            return Err(violation!(ObjectInUse, "{user} uses {name} {number:#x}"));
        }
        self.live.remove(&number);
        Ok(())
    }

    /// Names the first object for which `uses` holds.
    pub(crate) fn user(&self, uses: impl Fn(&T) -> bool) -> Option<String> {
        let (number, _) = self.live.iter().find(|(_, object)| uses(object))?;
        Some(format!("{} {number:#x}", self.name))
    }

    pub(crate) fn numbers(&self) -> impl Iterator<Item = u32> {
        self.live.keys().copied()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.live.iter().map(|(&number, object)| (number, object))
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.live.values()
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.live.values_mut()
    }

    pub(crate) fn len(&self) -> usize {
        self.live.len()
    }
}

fn missing(name: &str, number: u32) -> Violation {
    violation!(NoSuchObject, "there is no {name} {number:#x}")
}
