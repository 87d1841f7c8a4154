//! Waiting for the link, and what to do without one.

use core::time::Duration;

use bluebell::sizing::Transport;
use bluebell::{Driver, Error, Nic};

use crate::Observer;
use crate::failure::{Problem, ensure};

/// A link that negotiates its speed and its error correction can take tens of seconds.
const LINK_SECONDS: u32 = 30;

/// The way from one pair of the self-test to the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loopback {
    /// Through the port's own address, with the link up.
    Port,
    /// Inside the card, since there is no link.
    Forced,
}

impl Loopback {
    pub(crate) async fn find(
        nic: &Nic<impl Driver>,
        transport: Transport,
        observer: &mut dyn Observer,
    ) -> Result<Self, Problem> {
        for waited in 1..=LINK_SECONDS {
            match nic.wait_for_link(1, Duration::from_secs(1)).await {
                Err(Error::NoLink { .. }) => {
                    observer.progress("seconds waited for the link", waited, LINK_SECONDS)
                }
                other => return Ok(other.map(|()| Self::Port)?),
            }
        }
        ensure(
            nic.has_forced_loopback() && transport == Transport::Rc,
            "there is none, and the card has no forced loopback for this type of pair: plug in a cable",
        )?;
        Ok(Self::Forced)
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
