//! The mlx4 front end: ConnectX-3 and ConnectX-3 Pro.

mod caps;
mod command;
mod counters;
mod cq;
mod datapath;
mod descriptor;
mod doorbell;
mod eq;
mod hcr;
mod layout;
mod mad;
mod memory;
mod mpt;
mod mtt;
mod ordering;
mod port;
mod qp;
mod qp_state;
mod raw;
mod registers;
mod send_ring;
mod srq;
mod tables;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(crate) use command::opcodes;

use crate::common::cq::Cq;
use crate::common::eq::Eq;
use crate::common::field::Field;
use crate::common::objects::Objects;
use crate::common::pairs::QpTable;
use crate::common::pci::PciLayout;
use crate::common::srq::Srq;
use crate::common::strike_queue_errors;
use crate::machine::{Health, Machine};
use crate::profile::{Figure, Profile};
use crate::state::Counts;
use crate::transport::State;
use crate::wire::{PerPort, PortId};
use layout::{cqc, qpc};

pub(crate) const PCI: PciLayout = PciLayout {
    bars: registers::BARS,
    msix_vectors: eq::MSIX_VECTORS,
    msix_table: 0x7c000,
};

/// How far a driver has brought the card up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// Only the boot code runs.
    Booted,
    /// After RUN_FW.
    Running,
    /// After INIT_HCA.
    Initialized,
}

/// Everything that a driver sets up, apart from queue pairs, which work on these.
struct Resources {
    profile: Profile,
    caps: caps::Caps,
    memory: memory::Memory,
    tables: tables::Tables,
    mpts: Objects<mpt::Mpt>,
    /// The key of each entry that HW2SW_MPT has left in ICM, by its index.
    released_keys: BTreeMap<u32, u32>,
    eqs: Objects<Eq>,
    cqs: Objects<Cq>,
    srqs: Objects<Srq>,
    addresses: PerPort<port::Addresses>,
    steering: raw::steering::Steering,
    diagnostics: PerPort<counters::Diagnostics>,
    /// The first of the special queue pairs.
    special_qpn: Option<u32>,
}

impl Resources {
    fn new(profile: &Profile, memory: memory::Memory) -> Self {
        Self {
            profile: profile.clone(),
            caps: caps::Caps::new(profile),
            memory,
            tables: tables::Tables::default(),
            mpts: Objects::new("MPT"),
            released_keys: BTreeMap::new(),
            eqs: Objects::new("EQ"),
            cqs: Objects::new("CQ"),
            srqs: Objects::new("SRQ"),
            addresses: PerPort::default(),
            steering: raw::steering::Steering::default(),
            diagnostics: PerPort::default(),
            special_qpn: None,
        }
    }

    fn figure(&self, figure: Figure) -> u32 {
        self.profile.get(figure).unwrap_or(0)
    }
}

pub(crate) struct Mlx4 {
    pub(crate) machine: Machine,
    health: Health,
    stage: Stage,
    chip: registers::Chip,
    hcr: hcr::Hcr,
    resources: Resources,
    qps: QpTable<qp::Qp>,
    /// Writes to BAR 2 that are not whole yet, by the address of their register.
    partial_writes: BTreeMap<u64, Vec<u8>>,
}

impl Mlx4 {
    pub(crate) fn new(profile: &Profile, machine: Machine) -> Self {
        let mut card = Self {
            machine,
            health: Health::Good,
            stage: Stage::Booted,
            chip: registers::Chip::default(),
            hcr: hcr::Hcr::default(),
            resources: Resources::new(profile, memory::Memory::default()),
            qps: QpTable::new(),
            partial_writes: BTreeMap::new(),
        };
        card.reset();
        card
    }

    pub(crate) fn reset(&mut self) {
        (self.health, self.stage) = (Health::Good, Stage::Booted);
        self.chip = registers::Chip::default();
        self.hcr = hcr::Hcr::default();
        self.resources.memory = memory::Memory::default();
        self.drop_objects();
    }

    fn drop_objects(&mut self) {
        let memory = std::mem::take(&mut self.resources.memory);
        self.resources = Resources::new(&self.resources.profile, memory);
        self.qps = QpTable::new();
        self.partial_writes.clear();
        for port in &mut self.machine.ports.0 {
            port.reset();
            port.enabled = false;
            port.statistics = Default::default();
        }
    }

    /// Does the work that the last access left: faults that can now strike, and looped-back frames.
    pub(crate) fn settle(&mut self) {
        self.health = self.health.struck(&mut self.machine);
        if self.health != Health::Good {
            for port in &mut self.machine.ports.0 {
                port.incoming.clear();
            }
            return;
        }
        let (machine, resources) = (&mut self.machine, &mut self.resources);
        for event in strike_queue_errors(machine, &mut resources.cqs, &mut resources.srqs) {
            resources.raise(machine, event);
        }
        while let Some((port, frame)) = self.next_frame() {
            self.deliver(port, &frame);
        }
    }

    fn next_frame(&mut self) -> Option<(PortId, Vec<u8>)> {
        let ports = &mut self.machine.ports;
        (self.resources.ports()).find_map(|port| Some((port, ports[port].incoming.pop_front()?)))
    }

    pub(crate) fn next_deadline(&mut self) -> Option<Duration> {
        let transports = self.qps.next_deadline().into_iter();
        let deadline = transports.chain(self.hcr.next_deadline()).min();
        deadline.filter(|_| self.health == Health::Good)
    }

    pub(crate) fn run_timers(&mut self) {
        if self.health != Health::Good {
            return;
        }
        self.run_commands();
        let now = self.machine.now;
        self.qps.run_due(now, |qp| {
            let failed = qp.transport.state == State::Error;
            if failed || qp.transport.deadline().is_some_and(|due| due <= now) {
                qp.run(&mut self.machine, &mut self.resources);
            }
            if let Some(ring) = &mut qp.queues.send {
                ring.look_again(&mut self.machine);
            }
        });
    }

    /// Runs the queues that a congested wire held up.
    pub(crate) fn resume(&mut self) {
        if self.health == Health::Good {
            self.qps.resume(|qp| {
                match std::mem::take(&mut qp.held_up) {
                    true => qp.fetch_sends(&mut self.machine, &mut self.resources),
                    false => qp.run(&mut self.machine, &mut self.resources),
                }
                self.machine.ports[qp.queues.port()].is_congested()
            });
        }
    }

    pub(crate) fn write_barrier(&mut self) {
        self.barrier(false);
    }

    pub(crate) fn doorbell_barrier(&mut self) {
        self.hcr.fenced = true;
        self.barrier(true);
    }

    fn barrier(&mut self, before_doorbell: bool) {
        if self.health != Health::Good {
            return;
        }
        self.qps.show_watched(|qp| {
            if let Some(ring) = &mut qp.queues.receive {
                let checked = ring.write_barrier(&mut self.machine);
                self.machine.note(checked);
            }
            if let Some((ring, barrier_check)) =
                qp.queues.send.as_ref().zip(qp.barrier_check.as_mut())
            {
                let checked = barrier_check.barrier(&mut self.machine, ring, before_doorbell);
                self.machine.note(checked);
            }
        });
    }

    pub(crate) fn counts(&self) -> Counts {
        let resources = &self.resources;
        let of_qps = |field: Field| {
            (self.qps.values_uncounted()).map(move |qp| field.get(&qp.queues.context))
        };
        let pds = (of_qps(qpc::PD).chain(resources.mpts.values().map(mpt::Mpt::pd)))
            .chain(resources.srqs.values().map(Srq::pd));
        let cq_uars = (resources.cqs.values()).map(|cq| cqc::USR_PAGE.get(&cq.context));
        Counts {
            qps: self.qps.len(),
            cqs: resources.cqs.len(),
            eqs: resources.eqs.len(),
            mkeys: resources.mpts.len(),
            pds: BTreeSet::from_iter(pds).len(),
            uars: BTreeSet::from_iter(of_qps(qpc::USR_PAGE).chain(cq_uars)).len(),
            addresses: resources
                .addresses
                .0
                .iter()
                .map(port::Addresses::count)
                .sum(),
            firmware_pages: resources.memory.held.len(),
            host_pages: 0,
            commands: self.machine.commands,
            doorbells: self.machine.doorbells,
            cqes: self.machine.cqes,
            qp_visits: self.qps.visits(),
        }
    }
}
