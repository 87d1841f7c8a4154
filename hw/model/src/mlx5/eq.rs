//! Event queues.

use super::buffer::Buffer;
use super::command::{CONTEXT, Outcome, PAGE_LIST};
use super::layout::{create_eq, eqc, eqe, hca_cap, object};
use super::{Mlx5, Resources};
use crate::Violation;
use crate::machine::Machine;
use crate::transport::Alarm;
use crate::violation::require;

pub(crate) const MSIX_VECTORS: u32 = 64;
pub(super) const FIRST_EQN: u32 = 0x10;
/// Producer and consumer counters of event and completion queues have 24 bits.
pub(super) const COUNTER_MASK: u32 = 0xff_ffff;

const ENTRY_LEN: u64 = 64;
const PORT_DOWN: u8 = 1;
const PORT_ACTIVE: u8 = 4;

#[derive(Clone, Copy)]
pub(super) enum Event {
    Completion { cqn: u32 },
    SrqLimit { srqn: u32 },
    CqError { cqn: u32, syndrome: u8 },
    QpError { qpn: u32, alarm: Alarm },
    PortChange { up: bool },
    Command { slot: usize },
    PageRequest { count: i32 },
}

impl Event {
    fn kind(self) -> u8 {
        match self {
            Self::Completion { .. } => 0x00,
            Self::SrqLimit { .. } => 0x14,
            Self::CqError { .. } => 0x04,
            Self::QpError { alarm, .. } => alarm as u8,
            Self::PortChange { .. } => 0x09,
            Self::Command { .. } => 0x0a,
            Self::PageRequest { .. } => 0x0b,
        }
    }

    fn entry(self) -> [u8; 64] {
        let mut entry = [0; _];
        eqe::TYPE.set(&mut entry, self.kind());
        match self {
            Self::CqError { cqn, syndrome } => {
                eqe::CQN.set(&mut entry, cqn);
                eqe::SYNDROME.set(&mut entry, syndrome);
            }
            Self::QpError { qpn: number, .. }
            | Self::Completion { cqn: number }
            | Self::SrqLimit { srqn: number } => eqe::QPN.set(&mut entry, number),
            Self::PortChange { up } => {
                eqe::SUB_TYPE.set(&mut entry, if up { PORT_ACTIVE } else { PORT_DOWN });
                eqe::PORT.set(&mut entry, 1u8);
            }
            Self::Command { slot } => eqe::VECTOR.set(&mut entry, 1u32 << slot),
            Self::PageRequest { count } => eqe::NUM_PAGES.set(&mut entry, count.cast_unsigned()),
        }
        entry
    }
}

pub(super) struct Eq {
    pub(super) uar: u32,
    ring: Buffer,
    log_size: u32,
    events: u64,
    produced: u32,
    consumed: u32,
    vector: u32,
    /// Whether the next event interrupts.
    armed: bool,
}

impl Eq {
    fn listens(&self, event: Event) -> bool {
        self.events >> event.kind() & 1 == 1
    }

    fn unread(&self) -> u32 {
        self.produced.wrapping_sub(self.consumed) & COUNTER_MASK
    }

    fn push(&mut self, machine: &mut Machine, event: Event) -> Result<(), Violation> {
        let size = 1 << self.log_size;
        require!(self.unread() < size, EqOverrun, "{size} events are unread");
        let mut entry = event.entry();
        eqe::OWNER.set(&mut entry, self.produced >> self.log_size);
        let offset = u64::from(self.produced % size) * ENTRY_LEN;
        self.produced = self.produced.wrapping_add(1);
        machine.publish(self.ring.address(offset), &entry)?;
        self.interrupt(machine);
        Ok(())
    }

    fn interrupt(&mut self, machine: &mut Machine) {
        if self.unread() > 0 && std::mem::take(&mut self.armed) {
            machine.interrupts.insert(self.vector);
        }
    }

    pub(super) fn arm(&mut self, machine: &mut Machine) {
        self.armed = true;
        self.interrupt(machine);
    }

    pub(super) fn consume(&mut self, counter: u32) -> Result<(), Violation> {
        require!(
            counter.wrapping_sub(self.consumed) & COUNTER_MASK <= self.unread(),
            BadDoorbell,
            "consumer counter {counter} is outside {}..={}",
            self.consumed,
            self.produced & COUNTER_MASK
        );
        self.consumed = counter;
        Ok(())
    }
}

impl Resources {
    pub(super) fn listens(&self, event: Event) -> bool {
        self.eqs.iter().any(|(_, eq)| eq.listens(event))
    }

    /// A completion event goes to the CQ's own event queue, whatever that listens to.
    pub(super) fn notify(&mut self, machine: &mut Machine, cqn: u32) {
        let eq = self.cqs.get(cqn).and_then(|cq| self.eqs.get_mut(cq.eqn()));
        let pushed = eq.and_then(|eq| eq.push(machine, Event::Completion { cqn }));
        machine.note(pushed);
    }

    pub(super) fn raise(&mut self, machine: &mut Machine, event: Event) {
        for eq in self.eqs.values_mut().filter(|eq| eq.listens(event)) {
            let pushed = eq.push(machine, event);
            machine.note(pushed);
        }
    }
}

pub(super) fn create(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let (resources, context) = (&mut card.resources, &input[CONTEXT..]);
    let uar = eqc::UAR_PAGE.get(context);
    resources.uars.get(uar)?;
    let log_size = eqc::LOG_EQ_SIZE.at_most(context, resources.caps.get(hca_cap::LOG_MAX_EQ_SZ))?;
    let paging = (context, eqc::LOG_PAGE_SIZE, eqc::PAGE_OFFSET);
    let (list, len) = (&input[PAGE_LIST..], ENTRY_LEN << log_size);
    let eq = Eq {
        uar,
        ring: Buffer::ring(&mut card.machine, &card.pages, paging, list, len)?,
        log_size,
        events: create_eq::EVENT_BITMASK.get64(input),
        produced: 0,
        consumed: 0,
        vector: eqc::INTR.at_most(context, MSIX_VECTORS - 1)?,
        armed: false,
    };
    let limit = resources.caps.count(hca_cap::LOG_MAX_EQ) - FIRST_EQN;
    object::NUMBER.set(output, resources.eqs.insert(limit, |_| eq)?);
    Ok(())
}

pub(super) fn destroy(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let eqn = object::NUMBER.get(input);
    let user = card.resources.cqs.user(|cq| cq.eqn() == eqn);
    Ok(card.resources.eqs.remove(eqn, user)?)
}
