//! The mlx5 front end: ConnectX-4 and later.

mod caps;
mod command;
mod command_queue;
mod counters;
mod cq;
mod cx6;
mod datapath;
mod descriptor;
mod doorbell;
mod eq;
mod ethernet;
mod filter;
mod function;
mod health;
mod host;
mod layout;
mod lifecycle;
mod linux;
mod mailbox;
mod mkey;
mod pages;
mod port_counters;
mod port_registers;
mod qp;
mod qp_state;
mod registers;
mod srq;
mod switch;
mod table;
mod usage;
mod vport;
mod work_queue;

use std::time::Duration;

pub(crate) use command::opcodes;

use crate::common::pairs::QpTable;
use crate::common::pci::PciLayout;
use crate::common::srq::Srq;
use crate::common::strike_queue_errors;
use crate::machine::{Health, Machine};
use crate::profile::Profile;
use crate::state::{Counts, HostState};
use crate::wire::PortId;
use table::{Numbers, Table};
use work_queue::WorkQueue;

/// Each port of such a card is a PCI function of its own.
const PORT: PortId = PortId::First;

pub(crate) const PCI: PciLayout = PciLayout {
    bars: registers::BARS,
    msix_vectors: eq::MSIX_VECTORS,
    msix_table: 0x2000,
};

/// Everything that a driver creates, apart from queue pairs, which work on these.
struct Resources {
    caps: caps::Caps,
    vport: vport::Vport,
    filter: filter::ReceiveFilter,
    uars: Table<doorbell::Uar>,
    pds: Table<()>,
    mkeys: Table<mkey::Mkey>,
    eqs: Table<eq::Eq>,
    cqs: Table<cq::Cq>,
    srqs: Table<Srq>,
    groups: linux::multicast::Groups,
    umems: linux::umem::Umems,
    counters: counters::Counters,
    node_description: Vec<u8>,
    l2: switch::L2Table,
}

impl Resources {
    fn new(profile: &Profile) -> Self {
        Self {
            caps: caps::Caps::new(profile),
            vport: vport::Vport::behind(port_registers::first_mtu(profile)),
            filter: Default::default(),
            uars: Table::new("UAR", doorbell::FIRST_UAR),
            pds: Table::new("PD", 0x11),
            mkeys: Table::new("memory key", 0x15),
            eqs: Table::new("EQ", eq::FIRST_EQN),
            cqs: Table::new("CQ", 0x407),
            srqs: Table::new("RMP", 0x71),
            groups: Default::default(),
            umems: Default::default(),
            counters: Default::default(),
            node_description: Vec::new(),
            l2: Default::default(),
        }
    }
}

pub(crate) struct Mlx5 {
    pub(crate) machine: Machine,
    profile: Profile,
    mode: function::Mode,
    host: host::Host,
    health: Health,
    firmware: health::FirmwareState,
    /// A virtual function that was assigned no address has taken its driver's.
    has_drivers_mac: bool,
    boot: registers::Boot,
    stage: lifecycle::Stage,
    issi: u32,
    command_queue: command_queue::CommandQueue,
    pages: pages::Pages,
    resources: Resources,
    qps: QpTable<qp::Qp>,
    qpns: Numbers,
    ethernet: ethernet::Ethernet,
}

impl Mlx5 {
    pub(crate) fn new(profile: &Profile, machine: Machine) -> Self {
        let mut card = Self {
            mode: function::Mode::of(profile),
            host: host::Host::new(profile),
            health: Health::Good,
            firmware: health::FirmwareState::default(),
            has_drivers_mac: false,
            boot: registers::Boot::at(machine.now),
            stage: lifecycle::Stage::Disabled,
            issi: 0,
            command_queue: command_queue::CommandQueue::default(),
            pages: pages::Pages::new(profile),
            resources: Resources::new(profile),
            qps: QpTable::new(),
            qpns: Numbers::starting_at(qp::FIRST_QPN),
            ethernet: ethernet::Ethernet::default(),
            profile: profile.clone(),
            machine,
        };
        if card.mode == function::Mode::Virtual {
            card.machine.ports[PORT].mac = [0; 6];
        }
        card.reset_switch();
        card
    }

    pub(crate) fn reset(&mut self) {
        (self.health, self.firmware) = (Health::Good, health::FirmwareState::default());
        self.boot = registers::Boot::at(self.machine.now);
        self.command_queue = command_queue::CommandQueue::default();
        self.disable();
    }

    fn disable(&mut self) {
        self.stage = lifecycle::Stage::Disabled;
        self.issi = 0;
        self.pages = pages::Pages::new(&self.profile);
        self.host = host::Host::new(&self.profile);
        self.drop_objects();
    }

    fn drop_objects(&mut self) {
        self.resources = Resources::new(&self.profile);
        (self.qps, self.qpns) = (QpTable::new(), Numbers::starting_at(qp::FIRST_QPN));
        self.ethernet = ethernet::Ethernet::default();
        if std::mem::take(&mut self.has_drivers_mac) {
            self.machine.ports[PORT].mac = [0; 6];
        }
        self.machine.ports[PORT].reset();
        self.reset_switch();
    }

    /// Does the work that the last access left: faults that can now strike, and looped-back frames.
    pub(crate) fn settle(&mut self) {
        self.strike_health_faults();
        if self.health != Health::Good {
            self.machine.ports[PORT].incoming.clear();
            return;
        }
        self.strike_page_requests();
        let (machine, resources) = (&mut self.machine, &mut self.resources);
        for event in strike_queue_errors(machine, &mut resources.cqs, &mut resources.srqs) {
            resources.raise(machine, event);
        }
        while let Some(frame) = self.machine.ports[PORT].incoming.pop_front() {
            if crate::wire::is_forced_back(&frame) || self.admits(&frame) {
                self.deliver(&frame);
            }
        }
    }

    pub(crate) fn next_deadline(&mut self) -> Option<Duration> {
        let transports = self.qps.next_deadline().into_iter();
        let deadline = transports.chain(self.command_queue.next_deadline()).min();
        deadline.filter(|_| self.health == Health::Good)
    }

    pub(crate) fn run_timers(&mut self) {
        if self.health != Health::Good {
            return;
        }
        self.run_commands();
        let (machine, resources) = (&mut self.machine, &mut self.resources);
        self.qps
            .run_due(machine.now, |qp| qp.run(machine, resources));
    }

    /// Runs the queues that a congested wire held up.
    pub(crate) fn resume(&mut self) {
        if self.health == Health::Good {
            self.run_send_queues();
            self.qps.resume(|qp| {
                qp.run(&mut self.machine, &mut self.resources);
                self.machine.ports[PORT].is_congested()
            });
        }
    }

    pub(crate) fn write_barrier(&mut self) {
        if self.health == Health::Good {
            let mut show = |queue: &mut WorkQueue| {
                let checked = queue.write_barrier(&mut self.machine);
                self.machine.note(checked);
            };
            self.qps
                .show_watched(|qp| qp.work_queues().for_each(&mut show));
            self.ethernet.rings().for_each(show);
        }
    }

    pub(crate) fn doorbell_barrier(&mut self) {
        if self.health == Health::Good {
            self.command_queue.doorbell_barrier(&mut self.machine);
            let mut show = |queue: &mut WorkQueue| {
                let checked = queue.doorbell_barrier(&mut self.machine);
                self.machine.note(checked);
            };
            self.qps
                .show_watched(|qp| qp.queues.send.iter_mut().for_each(&mut show));
            self.ethernet.rings().for_each(show);
        }
    }

    pub(crate) fn host_state(&self) -> HostState {
        self.host.state()
    }

    pub(crate) fn counts(&self) -> Counts {
        let resources = &self.resources;
        Counts {
            qps: self.qps.len(),
            cqs: resources.cqs.len(),
            eqs: resources.eqs.len(),
            mkeys: resources.mkeys.len(),
            pds: resources.pds.len(),
            uars: resources.uars.len(),
            addresses: resources.vport.address_count(),
            firmware_pages: self.pages.held(),
            host_pages: self.host.pages(),
            commands: self.machine.commands,
            doorbells: self.machine.doorbells,
            cqes: self.machine.cqes,
            qp_visits: self.qps.visits(),
        }
    }
}
