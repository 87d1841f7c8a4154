//! A test's own port on the switch.

use std::cell::RefCell;
use std::rc::Rc;

use super::{Frame, Mac};

#[derive(Default)]
pub(super) struct Queues {
    pub(super) sent: RefCell<Vec<Frame>>,
    pub(super) received: RefCell<Vec<Frame>>,
}

/// A port of a [`Lan`](super::Lan) where a test sends and receives Ethernet frames, without their FCS.
pub struct Tap {
    pub(super) mac: Mac,
    pub(super) queues: Rc<Queues>,
}

impl Tap {
    /// An address that nothing else on the LAN has. The tap may send from any other too.
    pub fn mac(&self) -> [u8; 6] {
        self.mac
    }

    /// Sends a frame, at the LAN's next step.
    pub fn send(&self, frame: impl Into<Vec<u8>>) {
        self.queues.sent.borrow_mut().push(frame.into());
    }

    /// The frames that have arrived since the last call.
    pub fn take(&self) -> Vec<Vec<u8>> {
        self.queues.received.take()
    }
}
