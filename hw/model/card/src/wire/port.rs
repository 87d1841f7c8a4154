//! The Ethernet port: link state and training, MTU, loopback and loss.

use std::collections::VecDeque;
use std::net::Ipv6Addr;
use std::time::Duration;

use super::statistics::{FCS_LEN, Statistics};
use super::tap::Tap;
use super::{PortId, Route, Version};
use crate::violation::{Violation, require};

/// Frames that may wait for a paced wire before senders are held up.
const BACKLOG: usize = 32;

impl Route {
    /// That of a queue pair whose packets turn round inside the card. It has no addresses.
    pub(crate) const FORCED_LOOPBACK: Self = Self {
        version: Version::V2,
        source_mac: [0; 6],
        dest_mac: [0; 6],
        vlan: None,
        priority: 0,
        source_gid: Ipv6Addr::UNSPECIFIED,
        dest_gid: Ipv6Addr::UNSPECIFIED,
        traffic_class: 0,
        flow_label: 0,
        hop_limit: 0,
        source_port: 0,
    };
}

/// Whether a frame has the Ethernet addresses of [`Route::FORCED_LOOPBACK`].
pub(crate) fn is_forced_back(frame: &[u8]) -> bool {
    frame.starts_with(&[0; 12])
}

/// The flow control that a driver has asked for. The model sends no pause frames, and only counts
/// those that come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FlowControl {
    /// Whether the port may pause its whole link.
    pub pause_tx: bool,
    /// Whether it heeds such a pause.
    pub pause_rx: bool,
    /// A bit for each priority that the port may pause.
    pub pfc_tx: u8,
    /// A bit for each priority whose pauses it heeds.
    pub pfc_rx: u8,
}

pub(crate) struct Port {
    flow_control: FlowControl,
    pub(crate) mac: [u8; 6],
    /// Whether the far end is there.
    pub(crate) cable: bool,
    /// Whether the driver wants the link up.
    pub(crate) enabled: bool,
    /// How long the link takes to come up, and how much of that is left.
    training: Duration,
    training_left: Duration,
    /// Whether an embedded switch lets frames pass between the function and the wire.
    pub(crate) uplink: bool,
    /// The longest frame, with its FCS.
    pub(crate) mtu: u16,
    pub(crate) incoming: VecDeque<Vec<u8>>,
    pub(crate) outgoing: Vec<Vec<u8>>,
    /// Whether `outgoing` drains at the speed of a real peer.
    pub(crate) paced: bool,
    pub(crate) tap: Tap,
    pub(crate) statistics: Statistics,
    loss: Option<(f64, fastrand::Rng)>,
    to_drop: u32,
}

impl Port {
    /// 1500 bytes with an Ethernet header, a VLAN tag and the FCS.
    pub(crate) const DEFAULT_MTU: u16 = 1522;

    pub(crate) fn new(id: PortId) -> Self {
        Self {
            mac: [0x02, 0, 0, 0, id as u8, 0x02],
            flow_control: FlowControl::default(),
            cable: true,
            enabled: true,
            training: Duration::ZERO,
            training_left: Duration::ZERO,
            uplink: true,
            mtu: Self::DEFAULT_MTU,
            incoming: VecDeque::new(),
            outgoing: Vec::new(),
            paced: false,
            tap: Tap::default(),
            statistics: Statistics::default(),
            loss: None,
            to_drop: 0,
        }
    }

    pub(crate) fn reset(&mut self) {
        self.enabled = true;
        self.training_left = self.training;
        self.mtu = Self::DEFAULT_MTU;
        self.flow_control = FlowControl::default();
        self.incoming.clear();
    }

    pub(crate) fn flow_control(&self) -> FlowControl {
        self.flow_control
    }

    /// The two ends negotiate it, so a change has the link train again.
    pub(crate) fn set_flow_control(&mut self, wanted: FlowControl) -> Result<(), Violation> {
        let both = (wanted.pause_tx || wanted.pause_rx) && wanted.pfc_tx | wanted.pfc_rx != 0;
        require!(
            !both,
            BadField,
            "pause and PFC cannot both be on: {wanted:?}"
        );
        if std::mem::replace(&mut self.flow_control, wanted) != wanted {
            self.training_left = self.training;
        }
        Ok(())
    }

    fn has_signal(&self) -> bool {
        self.cable && self.enabled
    }

    pub(crate) fn is_up(&self) -> bool {
        self.has_signal() && self.training_left.is_zero()
    }

    /// Sets the training time, and starts it.
    pub(crate) fn train_for(&mut self, time: Duration) {
        (self.training, self.training_left) = (time, time);
    }

    /// The time until the link comes up, if it is training.
    pub(crate) fn training_left(&self) -> Option<Duration> {
        (self.has_signal() && !self.is_up()).then_some(self.training_left)
    }

    pub(crate) fn pass_time(&mut self, time: Duration) {
        self.training_left = self.training_left.saturating_sub(time);
    }

    /// Returns whether the link is up, if `change` took it up or down.
    pub(crate) fn change(&mut self, change: impl FnOnce(&mut Self)) -> Option<bool> {
        let (was_up, had_signal) = (self.is_up(), self.has_signal());
        change(self);
        if !had_signal {
            self.training_left = self.training;
        }
        (self.is_up() != was_up).then_some(!was_up)
    }

    pub(crate) fn is_congested(&self) -> bool {
        self.paced && self.outgoing.len() >= BACKLOG
    }

    pub(crate) fn lose(&mut self, percent: f64, seed: u64) {
        self.loss = Some((percent / 100.0, fastrand::Rng::with_seed(seed)));
    }

    pub(crate) fn drop_next(&mut self, count: u32) {
        self.to_drop = self.to_drop.saturating_add(count);
    }

    pub(crate) fn stop_losing(&mut self) {
        (self.loss, self.to_drop) = (None, 0);
    }

    pub(crate) fn transmit(&mut self, now: Duration, route: &Route, frame: Vec<u8>) {
        if *route == Route::FORCED_LOOPBACK {
            return self.incoming.push_back(frame);
        }
        if route.dest_mac == self.mac || route.dest_mac == route.source_mac {
            self.loop_back(now, frame);
        } else {
            self.send(now, frame);
        }
    }

    /// Sends a frame that is not the card's own RoCE. Returns whether it was carried; looping it
    /// back is left to the caller.
    pub(crate) fn transmit_raw(&mut self, now: Duration, frame: &[u8]) -> bool {
        match frame.starts_with(&self.mac) {
            true => self.carries(now, frame),
            false => self.send(now, frame.to_vec()),
        }
    }

    /// Hands a frame straight back to the card.
    pub(crate) fn loop_back(&mut self, now: Duration, frame: Vec<u8>) {
        if self.carries(now, &frame) {
            self.incoming.push_back(frame);
        }
    }

    /// Returns whether the frame was carried.
    fn send(&mut self, now: Duration, frame: Vec<u8>) -> bool {
        if !self.is_up() {
            self.statistics.unsent_without_link += 1;
        } else if !self.fits(&frame) {
            self.statistics.unsent_too_long += 1;
        } else if self.uplink {
            self.statistics.sent.add(&frame);
        }
        let carried = self.carries(now, &frame);
        if carried && self.uplink {
            self.outgoing.push(frame);
        }
        carried
    }

    pub(crate) fn receive(&mut self, now: Duration, frame: &[u8]) {
        if !self.is_up() {
            return;
        }
        if !self.fits(frame) {
            self.statistics.received_too_long += 1;
        } else if !self.carries(now, frame) {
            self.statistics.damaged += 1;
        } else if !self.statistics.take_control(frame, self.flow_control) {
            self.statistics.received.add(frame);
            if self.uplink && !is_forced_back(frame) {
                self.incoming.push_back(frame.to_vec());
            }
        }
    }

    fn fits(&self, frame: &[u8]) -> bool {
        frame.len() + FCS_LEN <= self.mtu.into()
    }

    /// A frame that is lost was on the wire, so the tap sees it.
    fn carries(&mut self, now: Duration, frame: &[u8]) -> bool {
        if !self.is_up() || !self.fits(frame) {
            return false;
        }
        self.tap.record(now, frame);
        if self.to_drop > 0 {
            self.to_drop -= 1;
            return false;
        }
        (self.loss.as_mut()).is_none_or(|(share, random)| random.f64() >= *share)
    }
}
