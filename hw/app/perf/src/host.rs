//! What every step of a run has at hand.

use std::time::Duration;

use bluebell::platform::Platform;
use bluebell::{Domain, Driver, Error, Event, Nic};

use crate::{Failure, Progress, Settings};

pub(crate) struct Host<'a, D: Driver> {
    pub(crate) nic: &'a Nic<D>,
    pub(crate) domain: &'a Domain,
    pub(crate) settings: &'a Settings,
    pub(crate) should_stop: &'a dyn Fn() -> bool,
    pub(crate) progress: &'a dyn Fn(Progress),
}

impl<D: Driver> Clone for Host<'_, D> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<D: Driver> Copy for Host<'_, D> {}

impl<'a, D: Driver> Host<'a, D> {
    pub(crate) fn now(&self) -> Duration {
        self.nic.platform().now()
    }

    /// A function that says whether `patience` has run out since this call.
    pub(crate) fn timer(self, patience: Duration) -> impl Fn() -> bool + use<'a, D> {
        let start = self.now();
        move || self.now() - start >= patience
    }

    /// Serves the card's events, and fails if the run cannot or should not go on.
    pub(crate) fn check(&self) -> Result<(), Failure> {
        while let Some(event) = self.nic.poll_event() {
            match event {
                Event::PairFailed { cause, .. } => return Err(Failure::RefusedPeer(cause)),
                Event::CardFailed => self.nic.health()?,
                _ => {}
            }
        }
        match (self.should_stop)() {
            true => Err(Failure::Interrupted),
            false => Ok(()),
        }
    }

    pub(crate) async fn wait_for_link(&self) -> Result<(), Failure> {
        let (port, after) = (self.settings.network.port, self.settings.link_wait);
        let (is_late, step) = (self.timer(after), after.min(Duration::from_secs(1)));
        let mut notice = Some(Progress::WaitingForLink);
        loop {
            match self.nic.wait_for_link(port, step).await {
                Err(Error::NoLink { .. }) if is_late() => {
                    return Err(Failure::NoLink { port, after });
                }
                Err(Error::NoLink { .. }) => self.check()?,
                outcome => return Ok(outcome?),
            }
            notice.take().map(self.progress);
        }
    }
}
