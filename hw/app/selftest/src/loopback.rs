//! Waiting for the link, and what to do without one.

use core::time::Duration;

use bluebell::sizing::Transport;
use bluebell::{Driver, Error, Nic};

use crate::failure::Problem;
use crate::observer::Observer;

/// The way from one pair of the self-test to the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loopback {
    /// Through the port's own address, with the link up.
    Port,
    /// Inside the card, since there is no link.
    Forced,
}

impl Loopback {
    /// Waits for the link of `port`, for at most `seconds`. Returns `None` if the link stays down
    /// and the card cannot force loopback for this type of pair.
    pub(crate) async fn find(
        nic: &Nic<impl Driver>,
        port: u8,
        transport: Transport,
        seconds: u32,
        observer: &mut dyn Observer,
    ) -> Result<Option<Self>, Problem> {
        for waited in 1..=seconds {
            match nic.wait_for_link(port, Duration::from_secs(1)).await {
                Ok(()) => return Ok(Some(Self::Port)),
                Err(Error::NoLink { .. }) => observer.waiting_for_link(waited, seconds),
                Err(error) => return Err(error.into()),
            }
        }
        let can_force = nic.has_forced_loopback() && transport == Transport::Rc;
        Ok(can_force.then_some(Self::Forced))
    }

    /// What was left unchecked, and why.
    pub const fn caveat(self) -> Option<&'static str> {
        match self {
            Self::Port => None,
            Self::Forced => Some(
                "there is no link, so the data went by forced loopback, and the port and its \
                 addresses were not checked",
            ),
        }
    }
}
