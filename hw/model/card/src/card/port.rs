//! The wire's side of one of a card's ports.

use super::Card;
use crate::fault::Fault;
use crate::wire::{FlowControl, Port, PortId};

/// One port of a [`Card`], with its own MAC address, link and cable.
pub struct CardPort<'a> {
    pub(super) card: &'a mut Card,
    pub(super) id: PortId,
}

impl CardPort<'_> {
    fn port(&self) -> &Port {
        &self.card.machine().ports[self.id]
    }

    fn port_mut(&mut self) -> &mut Port {
        &mut self.card.machine_mut().ports[self.id]
    }

    /// The port's flow control. All of it is off after a reset.
    pub fn flow_control(&self) -> FlowControl {
        self.port().flow_control()
    }

    /// The port's permanent MAC address.
    pub fn mac(&self) -> [u8; 6] {
        self.port().mac
    }

    /// Sets the port's permanent MAC address. Do so before a driver reads it.
    pub fn set_mac(&mut self, mac: [u8; 6]) {
        self.port_mut().mac = mac;
    }

    /// Takes an Ethernet frame from the wire, without its FCS.
    pub fn receive(&mut self, frame: &[u8]) {
        let now = self.card.now();
        self.port_mut().receive(now, frame);
        self.card.settle();
    }

    /// The frames sent to other MAC addresses since the last call.
    pub fn take_outgoing(&mut self) -> Vec<Vec<u8>> {
        let was_congested = self.port().is_congested();
        let frames = std::mem::take(&mut self.port_mut().outgoing);
        if was_congested {
            self.card.resume();
        }
        frames
    }

    /// Starts keeping a copy of every frame: sent, received or looped back.
    pub fn tap(&mut self) {
        self.port_mut().tap.keep();
    }

    /// The frames that [`tap`](Self::tap) has kept since the last call.
    pub fn take_tapped(&mut self) -> Vec<Vec<u8>> {
        self.port_mut().tap.take()
    }

    /// Injects a fault. Loss and link faults strike this port alone, and the others the whole card.
    pub fn inject(&mut self, fault: Fault) {
        let (card, id) = (&mut *self.card, self.id);
        match fault {
            Fault::Loss { percent, seed } => card.machine_mut().ports[id].lose(percent, seed),
            Fault::DropFrames(count) => card.machine_mut().ports[id].drop_next(count),
            Fault::LinkDown => card.change_port(id, |port| port.cable = false),
            Fault::LinkUp => card.change_port(id, |port| port.cable = true),
            Fault::LinkTraining(time) => card.change_port(id, |port| port.train_for(time)),
            fault => {
                if let Some(fault) = fault.for_family(card.family()) {
                    card.machine_mut().faults.arm(fault);
                }
            }
        }
        card.settle();
    }
}
