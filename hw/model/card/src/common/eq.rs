//! Events, and the queues that carry them.

use super::ring::{COUNTER_MASK, Ring};
use crate::machine::Machine;
use crate::transport::QpEvent;
use crate::violation::{Violation, require};
use crate::wire::PortId;

#[derive(Clone, Copy)]
pub(crate) enum Event {
    Completion {
        cqn: u32,
    },
    SrqLimit {
        srqn: u32,
    },
    SrqError {
        srqn: u32,
    },
    CqError {
        cqn: u32,
        syndrome: u8,
    },
    Qp {
        qpn: u32,
        event: QpEvent,
    },
    PortChange {
        port: PortId,
        up: bool,
    },
    /// mlx5: a command's slot has been handed back.
    Command {
        slot: usize,
    },
    /// mlx4: a command's result.
    Reply {
        token: u16,
        status: u8,
        out: u64,
    },
    PageRequest {
        function: u16,
        /// Whether the function is the embedded CPU's.
        embedded: bool,
        count: i32,
    },
}

impl Event {
    pub(crate) fn kind(self) -> u8 {
        match self {
            Self::Completion { .. } => 0x00,
            Self::SrqLimit { .. } => 0x14,
            Self::SrqError { .. } => 0x12,
            Self::CqError { .. } => 0x04,
            Self::Qp { event, .. } => event as u8,
            Self::PortChange { .. } => 0x09,
            Self::Command { .. } | Self::Reply { .. } => 0x0a,
            Self::PageRequest { .. } => 0x0b,
        }
    }

    pub(crate) fn subtype(self) -> u8 {
        match self {
            Self::PortChange { up: false, .. } => 1,
            Self::PortChange { up: true, .. } => 4,
            _ => 0,
        }
    }
}

pub(crate) struct Eq {
    pub(crate) uar: u32,
    /// A bit for each type of event that it takes.
    pub(crate) events: u64,
    ring: Ring,
    vector: u32,
    /// Whether the next event interrupts.
    armed: bool,
}

impl Eq {
    pub(crate) fn new(ring: Ring, uar: u32, vector: u32, events: u64) -> Self {
        Self {
            uar,
            events,
            ring,
            vector,
            armed: false,
        }
    }

    pub(crate) fn listens(&self, event: Event) -> bool {
        self.events >> event.kind() & 1 == 1
    }

    pub(crate) fn push(&mut self, machine: &mut Machine, entry: &[u8]) -> Result<(), Violation> {
        let size = self.ring.size();
        let has_room = self.ring.unread() < size;
        require!(has_room, EqOverrun, "{size} events are unread");
        self.ring.push(machine, entry)?;
        self.interrupt(machine);
        Ok(())
    }

    fn interrupt(&mut self, machine: &mut Machine) {
        if self.ring.unread() > 0 && std::mem::take(&mut self.armed) {
            machine.interrupts.insert(self.vector);
        }
    }

    pub(crate) fn arm(&mut self, machine: &mut Machine) {
        self.armed = true;
        self.interrupt(machine);
    }

    /// Takes the consumer counter from the low bits of a doorbell.
    pub(crate) fn consume(&mut self, doorbell: u32) -> Result<(), Violation> {
        let (ring, counter) = (&mut self.ring, doorbell & COUNTER_MASK);
        require!(
            counter.wrapping_sub(ring.consumed) & COUNTER_MASK <= ring.unread(),
            BadDoorbell,
            "consumer counter {counter} is outside {}..={}",
            ring.consumed,
            ring.produced & COUNTER_MASK
        );
        ring.consumed = counter;
        Ok(())
    }
}
