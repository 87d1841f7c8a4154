//! The card as its users see it. This is the only module that names both families.

mod fault_names;
mod port;

use std::path::Path;
use std::time::Duration;

pub use fault_names::ParseFaultError;
pub use port::CardPort;

use crate::common::pci::PciLayout;
use crate::error::ModelError;
use crate::fault::{Fault, Faults};
use crate::machine::{Barrier, HostMemory, Machine};
use crate::mlx4::{self, Mlx4};
use crate::mlx5::{self, Mlx5};
use crate::profile::{Family, Profile};
use crate::state::{Counts, HostState};
use crate::usage::Usage;
use crate::violation::{Violation, violation};
use crate::wire::{FlowControl, Port, PortId};

enum Device {
    Mlx4(Box<Mlx4>),
    Mlx5(Box<Mlx5>),
}

/// Does the same with a card of either family.
macro_rules! each {
    ($device:expr, $card:ident => $action:expr) => {
        match $device {
            Device::Mlx4($card) => $action,
            Device::Mlx5($card) => $action,
        }
    };
}

pub(crate) fn pci_layout(family: Family) -> PciLayout {
    match family {
        Family::Mlx4 => mlx4::PCI,
        Family::Mlx5 => mlx5::PCI,
    }
}

/// A software ConnectX. It does all its work inside the calls that it is given.
///
/// Its own methods for the wire mean port 1. [`Card::port`] reaches either port.
pub struct Card {
    device: Device,
    port_count: u8,
}

impl Card {
    /// Builds a card that has just been powered on.
    pub fn new(profile: &Profile, memory: impl HostMemory + 'static) -> Result<Self, ModelError> {
        let machine = Machine::new(Box::new(memory));
        let device = match profile.family() {
            Family::Mlx4 => Device::Mlx4(Box::new(Mlx4::new(profile, machine))),
            Family::Mlx5 => Device::Mlx5(Box::new(Mlx5::new(profile, machine))),
        };
        let port_count = profile.port_count();
        Ok(Self { device, port_count })
    }

    /// Runs the queues that a congested wire held up.
    fn resume(&mut self) {
        each!(&mut self.device, card => card.resume());
        self.settle();
    }

    fn family(&self) -> Family {
        match self.device {
            Device::Mlx4(_) => Family::Mlx4,
            Device::Mlx5(_) => Family::Mlx5,
        }
    }

    fn machine(&self) -> &Machine {
        each!(&self.device, card => &card.machine)
    }

    fn first_port(&mut self) -> CardPort<'_> {
        CardPort {
            card: self,
            id: PortId::First,
        }
    }

    fn settle(&mut self) {
        each!(&mut self.device, card => card.settle());
    }

    fn change_port(&mut self, port: PortId, change: impl FnOnce(&mut Port)) {
        each!(&mut self.device, card => card.change_port(port, change));
    }

    /// Whether the driver has reset it through a register, and it is not back yet.
    pub(crate) fn is_restarting(&self) -> bool {
        matches!(&self.device, Device::Mlx4(card) if card.is_restarting())
    }

    pub(crate) fn machine_mut(&mut self) -> &mut Machine {
        each!(&mut self.device, card => &mut card.machine)
    }

    /// The size of a BAR in bytes, if the card has it.
    pub fn bar_size(&self, bar: u8) -> Option<u64> {
        let bars = pci_layout(self.family()).bars;
        let found = bars.iter().find(|known| known.0 == bar);
        found.map(|&(_, size)| size)
    }

    fn has_bar(&mut self, bar: u8) -> bool {
        let size = self.bar_size(bar);
        let found = size.ok_or_else(|| violation!(BadRegister, "there is no BAR {bar}"));
        self.machine_mut().note(found).is_some()
    }

    /// Reads 4 or 8 bytes of a BAR, in bus order.
    pub fn read_register(&mut self, bar: u8, offset: u64, bytes: &mut [u8]) {
        bytes.fill(0xff);
        if self.has_bar(bar) {
            each!(&mut self.device, card => card.read_register(bar, offset, bytes));
        }
    }

    /// Writes 4 or 8 bytes of a BAR, in bus order, and does the work that this starts.
    pub fn write_register(&mut self, bar: u8, offset: u64, bytes: &[u8]) {
        if self.has_bar(bar) {
            each!(&mut self.device, card => card.write_register(bar, offset, bytes));
            self.settle();
        }
    }

    /// A function-level reset. It revives a dead card; other faults and the violations stay.
    pub fn reset(&mut self) {
        self.machine_mut().land_guarded_writes();
        each!(&mut self.device, card => card.reset());
    }

    /// Tells the card that the driver executed a barrier.
    pub fn barrier(&mut self, barrier: Barrier) {
        match barrier {
            Barrier::Write => each!(&mut self.device, card => card.write_barrier()),
            Barrier::Doorbell => each!(&mut self.device, card => card.doorbell_barrier()),
            Barrier::Read => self.machine_mut().land_guarded_writes(),
        }
    }

    /// With weak ordering, a CQE, event or command reply first shows its ownership byte over a
    /// poisoned body. The body lands at the next [`Barrier::Read`].
    pub fn set_weak_ordering(&mut self, weak: bool) {
        self.machine_mut().land_guarded_writes();
        self.machine_mut().weak_ordering = weak;
    }

    /// Moves the card's clock, and runs each timer that falls due on the way.
    pub fn advance(&mut self, by: Duration) {
        let end = self.now().saturating_add(by);
        loop {
            let (now, due) = (self.now(), self.next_timer().filter(|&due| due < end));
            let step = due.unwrap_or(end).saturating_sub(now);
            self.machine_mut().now += step;
            for id in PortId::all(self.port_count) {
                self.change_port(id, |port| port.pass_time(step));
            }
            each!(&mut self.device, card => card.run_timers());
            self.settle();
            if due.is_none() {
                return;
            }
        }
    }

    /// When the card next acts by itself: to send again, finish a late command or bring a link up.
    pub fn next_timer(&mut self) -> Option<Duration> {
        let timer = each!(&mut self.device, card => card.next_deadline());
        let trained = PortId::all(self.port_count)
            .filter_map(|port| self.machine().ports[port].training_left())
            .map(|left| self.now().saturating_add(left));
        timer.into_iter().chain(trained).min()
    }

    /// The time that [`advance`](Self::advance) has added up.
    pub fn now(&self) -> Duration {
        self.machine().now
    }

    /// Injects a fault. One that does not [apply](Fault::applies_to) never strikes. Loss and link
    /// faults strike port 1.
    pub fn inject(&mut self, fault: Fault) {
        self.first_port().inject(fault);
    }

    /// Disarms every fault and brings each link back at once. What has already struck is not undone.
    pub fn clear_faults(&mut self) {
        self.machine_mut().faults = Faults::default();
        for id in PortId::all(self.port_count) {
            self.machine_mut().ports[id].stop_losing();
            let mut port = CardPort { card: self, id };
            port.inject(Fault::LinkTraining(Duration::ZERO));
            port.inject(Fault::LinkUp);
        }
    }

    /// The driver's mistakes, oldest first, up to the first thousand.
    pub fn violations(&self) -> &[Violation] {
        &self.machine().violations
    }

    /// Objects held and work done.
    pub fn counts(&self) -> Counts {
        each!(&self.device, card => card.counts())
    }

    /// The state of a BlueField's host.
    pub fn host_state(&self) -> HostState {
        match &self.device {
            Device::Mlx4(_) => HostState::Absent,
            Device::Mlx5(card) => card.host_state(),
        }
    }

    /// The commands, fields, descriptors and registers that drivers have used.
    pub fn usage(&self) -> Usage {
        self.machine().usage.usage()
    }

    /// The MSI-X vectors raised since the last call.
    pub fn take_interrupts(&mut self) -> Vec<u32> {
        Vec::from_iter(std::mem::take(&mut self.machine_mut().interrupts))
    }

    /// A port by its number, from 1. Only an mlx4 card with `dual_port` has a port 2.
    pub fn port(&mut self, number: u8) -> Option<CardPort<'_>> {
        let id = PortId::all(self.port_count).find(|id| id.number() == number)?;
        Some(CardPort { card: self, id })
    }

    /// [`CardPort::flow_control`], of port 1.
    pub fn flow_control(&self) -> FlowControl {
        self.machine().ports[PortId::First].flow_control()
    }

    /// [`CardPort::mac`], of port 1.
    pub fn mac(&self) -> [u8; 6] {
        self.machine().ports[PortId::First].mac
    }

    /// [`CardPort::set_mac`], on port 1.
    pub fn set_mac(&mut self, mac: [u8; 6]) {
        self.first_port().set_mac(mac);
    }

    /// [`CardPort::receive`], on port 1.
    pub fn receive(&mut self, frame: &[u8]) {
        self.first_port().receive(frame);
    }

    /// [`CardPort::take_outgoing`], on port 1.
    pub fn take_outgoing(&mut self) -> Vec<Vec<u8>> {
        self.first_port().take_outgoing()
    }

    /// [`CardPort::tap`], on port 1.
    pub fn tap(&mut self) {
        self.first_port().tap();
    }

    /// [`CardPort::take_tapped`], on port 1.
    pub fn take_tapped(&mut self) -> Vec<Vec<u8>> {
        self.first_port().take_tapped()
    }

    /// Starts writing every frame of port 1 to a pcap file.
    pub fn capture(&mut self, path: impl AsRef<Path>) -> Result<(), ModelError> {
        self.machine_mut().ports[PortId::First]
            .tap
            .capture(path.as_ref())
    }

    /// Closes the pcap file, and reports any failure to write it. Dropping the card closes it too.
    pub fn finish_capture(&mut self) -> Result<(), ModelError> {
        self.machine_mut().ports[PortId::First].tap.finish()
    }
}
