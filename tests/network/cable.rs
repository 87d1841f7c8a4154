//! An interface whose cable ends at the test.

use std::time::Duration;

use bluebell::net::{Interface, Settings};

use crate::foreign::{Frame, read};
use crate::lan::{Card, Host};

pub struct Cable<'a, D: Card> {
    pub host: &'a Host<D>,
    pub interface: Interface<'a, D>,
}

impl<'a, D: Card> Cable<'a, D> {
    pub fn new(host: &'a Host<D>, settings: Settings) -> Self {
        let interface = host.interface(settings);
        Self { host, interface }
    }

    /// One that has finished announcing itself.
    pub fn quiet(host: &'a Host<D>, settings: Settings) -> Self {
        let cable = Self::new(host, settings);
        cable.after(Duration::from_secs(2));
        cable
    }

    /// The frames since the last call, all of which must be sound.
    pub fn sent(&self) -> Vec<Frame> {
        let frames = self.host.sim.card().take_outgoing();
        let sound = |frame: Vec<u8>| read(&frame).unwrap_or_else(|| panic!("{frame:02x?}"));
        frames.into_iter().map(sound).collect()
    }

    pub fn answers(&self, frame: &[u8]) -> Vec<Frame> {
        self.host.sim.card().receive(frame);
        self.after(Duration::ZERO)
    }

    pub fn after(&self, time: Duration) -> Vec<Frame> {
        self.host.sim.advance(time);
        self.interface.poll().unwrap();
        self.sent()
    }

    pub fn now(&self) -> Duration {
        self.host.sim.card().now()
    }
}

#[track_caller]
pub fn only(frames: Vec<Frame>) -> Frame {
    let [frame] = frames.try_into().expect("one frame");
    frame
}
