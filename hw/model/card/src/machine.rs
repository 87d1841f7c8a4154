//! What surrounds a card of any family: host memory, the ports, the clock, faults and violations.

use std::collections::BTreeSet;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use crate::fault::{Fault, Faults};
use crate::usage::Recorder;
use crate::violation::{Violation, violation};
use crate::wire::{PerPort, Port, PortId, Route, is_multicast};

/// A driver that loops on a mistake must not exhaust memory.
const MAX_VIOLATIONS: usize = 1000;
const POISON: u8 = 0xa5;

/// The memory that a card reaches by DMA, by bus address.
///
/// The card also reads rings while other threads post to them, as silicon does.
pub trait HostMemory: Send {
    /// Fills `bytes` from `address`.
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Unmapped>;

    /// Writes `bytes` at `address`.
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Unmapped>;
}

/// Some of the range was never handed to the card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the address is not mapped for DMA")]
pub struct Unmapped;

/// A memory barrier that the driver executes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Barrier {
    /// Earlier memory writes before later memory writes: a descriptor, then its doorbell record.
    Write,
    /// Earlier memory writes before a later register write.
    Doorbell,
    /// An ownership read before later reads and writes.
    Read,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Health {
    Good,
    /// The firmware stopped at this time.
    Stopped {
        syndrome: u8,
        at: Duration,
    },
    Dead,
}

impl Health {
    /// What is left of it once any fault that stops the firmware has struck.
    pub(crate) fn struck(self, machine: &mut Machine) -> Self {
        let at = machine.now;
        let failure = machine.faults.take(|fault| match *fault {
            Fault::HealthSyndrome(syndrome) => Some(Self::Stopped { syndrome, at }),
            Fault::Stall => Some(Self::Stopped { syndrome: 0, at }),
            Fault::Dead => Some(Self::Dead),
            _ => None,
        });
        failure.unwrap_or(self)
    }
}

pub(crate) struct Machine {
    memory: Box<dyn HostMemory>,
    /// Writes that a weakly ordered CPU has not seen yet.
    in_flight: Vec<(u64, Vec<u8>)>,
    pub(crate) violations: Vec<Violation>,
    pub(crate) faults: Faults,
    pub(crate) usage: Recorder,
    /// The MSI-X vectors that were raised and not yet taken.
    pub(crate) interrupts: BTreeSet<u32>,
    pub(crate) ports: PerPort<Port>,
    pub(crate) now: Duration,
    pub(crate) weak_ordering: bool,
    /// Whether barriers and register writes arrive in step with the driver's memory writes.
    pub(crate) sees_barriers: bool,
    pub(crate) bus_master: bool,
    pub(crate) commands: u64,
    pub(crate) doorbells: u64,
    pub(crate) cqes: u64,
}

impl Machine {
    pub(crate) fn new(memory: Box<dyn HostMemory>) -> Self {
        Self {
            memory,
            in_flight: Vec::new(),
            violations: Vec::new(),
            faults: Faults::default(),
            usage: Recorder::default(),
            interrupts: BTreeSet::new(),
            ports: PerPort([PortId::First, PortId::Second].map(Port::new)),
            now: Duration::ZERO,
            weak_ordering: false,
            sees_barriers: true,
            bus_master: true,
            commands: 0,
            doorbells: 0,
            cqes: 0,
        }
    }

    pub(crate) fn report(&mut self, violation: Violation) {
        if self.violations.len() < MAX_VIOLATIONS {
            self.violations.push(violation);
        }
    }

    /// Reports a failure, and hands on a success.
    pub(crate) fn note<T>(&mut self, result: Result<T, Violation>) -> Option<T> {
        result.map_err(|violation| self.report(violation)).ok()
    }

    /// Sends RoCE. The card's own members of a group hear it too.
    pub(crate) fn transmit(&mut self, port: PortId, route: &Route, frame: Vec<u8>) {
        let port = &mut self.ports[port];
        if is_multicast(route.dest_gid) && port.is_up() {
            port.incoming.push_back(frame.clone());
        }
        port.transmit(self.now, route, frame);
    }

    pub(crate) fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Violation> {
        if self.bus_master && self.memory.read(address, bytes).is_ok() {
            return Ok(());
        }
        Err(self.bad_dma("read", address, bytes.len()))
    }

    pub(crate) fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Violation> {
        if self.bus_master && self.memory.write(address, bytes).is_ok() {
            return Ok(());
        }
        Err(self.bad_dma("write", address, bytes.len()))
    }

    fn bad_dma(&self, verb: &str, address: u64, len: usize) -> Violation {
        let why = match self.bus_master {
            true => "which is not mapped",
            false => "with bus mastering off",
        };
        violation!(BadDma, "{verb} of {len} bytes at {address:#x}, {why}")
    }

    /// Reads a big-endian doorbell record that last held `last`. Host memory need not read
    /// atomically, so a change counts only once two reads agree.
    pub(crate) fn read_record(&mut self, address: u64, mut last: u32) -> Result<u32, Violation> {
        loop {
            let mut bytes = [0; 4];
            self.read(address, &mut bytes)?;
            let value = u32::from_be_bytes(bytes);
            if value == last {
                fence(Ordering::Acquire);
                return Ok(value);
            }
            last = value;
        }
    }

    /// Writes bytes that the driver may read only after an ownership test and a read barrier.
    pub(crate) fn write_guarded(&mut self, address: u64, bytes: &[u8]) -> Result<(), Violation> {
        if !self.weak_ordering {
            return self.write(address, bytes);
        }
        self.write(address, &vec![POISON; bytes.len()])?;
        self.in_flight.push((address, bytes.to_vec()));
        Ok(())
    }

    /// Hands the driver what was written before.
    pub(crate) fn write_owner(&mut self, address: u64, owner: u8) -> Result<(), Violation> {
        fence(Ordering::Release);
        self.write(address, &[owner])
    }

    pub(crate) fn land_guarded_writes(&mut self) {
        for (address, bytes) in std::mem::take(&mut self.in_flight) {
            let landed = self.write(address, &bytes);
            self.note(landed);
        }
    }
}
