//! What all of a target's queues share, on whichever cores they are.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Settings;
use super::controllers::Controllers;
use super::namespace::Namespaces;
use super::nqn::{self, Nqn};
use super::survey::Findings;
use crate::dma::{Lock, Shared};
use crate::{Array, Error, Memory};

pub(super) struct Subsystem {
    pub(super) nqn: Nqn,
    pub(super) port: u16,
    pub(super) queue_depth: u32,
    pub(super) io_queues: u16,
    pub(super) namespaces: Namespaces,
    /// With none, any host whose address is allowed.
    hosts: Option<Array<Nqn>>,
    /// No read or write takes either lock, and nothing holds both.
    pub(super) controllers: Lock<Controllers>,
    pub(super) findings: Lock<Findings>,
    /// A queue has left work for the control core, which would otherwise find it in its next round.
    is_urgent: AtomicBool,
}

impl Subsystem {
    /// Its own page, two for the hosts' names, and three for the findings.
    pub(super) const PAGES: u64 = 6;

    /// `settings` have been checked. `entropy` picks the first controller's id.
    pub(super) fn new(
        memory: Memory,
        settings: &Settings<'_>,
        nqn: Nqn,
        namespaces: Namespaces,
        entropy: u64,
    ) -> Result<Shared<Self>, Error> {
        let copy = |names: &[&str]| memory.array(names.len(), |at| nqn::copy_of(names[at]));
        let connections = settings.policy().connections;
        let subsystem = Self {
            nqn,
            port: settings.port,
            queue_depth: settings.queue_depth,
            io_queues: settings.most_io_queues() as u16,
            namespaces,
            hosts: settings.hosts.map(copy).transpose()?,
            controllers: Lock::new(Controllers::new(memory, connections, entropy as u16)?),
            findings: Lock::new(Findings::new(memory)?),
            is_urgent: AtomicBool::new(false),
        };
        Ok(Shared::new(memory, subsystem)?)
    }

    pub(super) fn admits(&self, host: &Nqn) -> bool {
        self.hosts.as_ref().is_none_or(|hosts| hosts.contains(host))
    }

    pub(super) fn call_control_core(&self) {
        self.is_urgent.store(true, Release);
    }

    pub(super) fn take_call(&self) -> bool {
        self.is_urgent.load(Relaxed) && self.is_urgent.swap(false, Acquire)
    }
}
