//! The control path: an open card, which creates and destroys everything else.

mod address;
mod cq;
mod discard;
mod dismantle;
mod domain;
mod job;
mod numbers;
mod object;
mod pair;
mod port;
mod reclaim;
mod region;
mod special;
mod srq;
mod states;
mod turn;

use core::fmt;
use core::ops::Deref;
use core::time::Duration;

use bitvec::BitArr;

use self::discard::Discarded;
use self::job::Job;
use crate::counters::Counters;
use crate::dma::{Attachment, Epoch, Lock, Mapping, Memory, RESET, Shared};
use crate::log::log;
use crate::platform::{Platform, PlatformError};
use crate::sizing::{Family, FirmwareVersion, Limits};
use crate::task::Clock;
use crate::verbs::backend::{Driver, SharedEvents};
use crate::verbs::queue::{MOST_ADDRESSES, Registry};
use crate::verbs::types::{Error, Event, MOST_PORTS, Refused};

pub(crate) use discard::Discard;

/// An open card.
///
/// Any core may call its methods, several at once: they take turns. None of their futures borrows a
/// CQ, or any pair but the one that it changes, so I/O goes on while they wait.
///
/// A future may be dropped at any point, as [`timeout`](crate::timeout) does. What it was creating is
/// given back, and what it was destroying is still destroyed, unless that would have been refused. The
/// next call does that before its own work, and so do [`Self::poll_event`] and [`Self::health`],
/// without waiting.
///
/// Dropping a `Nic` resets the card.
#[doc(alias("ibv_context", "HCA"))]
pub struct Nic<D: Driver> {
    driver: D,
    events: SharedEvents,
    /// After the driver, whose attachment has a last try at a reset as it is dropped.
    registry: OwnedRegistry,
    addresses: Lock<BitArr!(for MOST_ADDRESSES)>,
    ports: Lock<[port::PortUse; MOST_PORTS]>,
    job: Lock<Job<D>>,
    discarded: Discarded<D>,
}

impl<D: Driver> Nic<D> {
    /// Resets the card and brings it up, with its ports enabled. The card takes the pages that it
    /// demands from `memory`: about 17 MiB on a ConnectX-3, and 63 MiB on a ConnectX-4, where
    /// 13 MiB more are set aside for what it asks for later.
    ///
    /// [`ConnectX`](crate::ConnectX) takes any card, and [`Family::of`] says which other `D` does.
    /// Other cards may be open on the same memory.
    #[doc(alias = "ibv_open_device")]
    pub async fn open(platform: D::Platform, memory: Memory) -> Result<Self, Refused<D::Platform>> {
        let id = platform.device_id();
        let family = match family_for(id, D::ONLY) {
            Ok(family) => family,
            Err(error) => return Err(Refused::new(error, platform)),
        };
        log!(info, "bring-up: {} 15b3:{:04x}", RESET, id);
        let attachment = Attachment::new(platform, memory, D::resetter(family))
            .map_err(|(board, error): (_, Error)| Refused::new(error, board).at(RESET))?;
        match D::bring_up(attachment, family).await {
            Ok(driver) => Self::around(driver),
            Err((error, mut attachment)) => Err(give_up(error, &mut attachment)),
        }
    }

    /// Out of line, so that its frame is not on the stack beneath those of bring-up.
    #[inline(never)]
    fn around(mut driver: D) -> Result<Self, Refused<D::Platform>> {
        // The registry comes last. An earlier epoch's may still be held, and must not cut short the
        // long run of pages that an mlx4 card takes again.
        let registry = Registry::new(driver.attachment().mapping)
            .map_err(|error| give_up(error.into(), driver.attachment_mut()))?;
        let events = driver.events();
        events.listen(registry.clone().into_dyn(|pointer| pointer));
        log!(
            info,
            "the card is up, with firmware {}: {:?}",
            driver.attributes().firmware,
            driver.limits()
        );
        Ok(Self {
            driver,
            events,
            registry: OwnedRegistry(registry),
            addresses: Lock::new(Default::default()),
            ports: Lock::new(Default::default()),
            job: Lock::new(Job::new()),
            discarded: Discarded::new(),
        })
    }

    /// The limits that the card reported.
    #[doc(alias = "ibv_query_device")]
    pub fn limits(&self) -> Limits {
        self.driver.limits()
    }

    /// The version of the card's own firmware.
    pub fn firmware(&self) -> FirmwareVersion {
        self.driver.attributes().firmware
    }

    /// The static memory that the card was opened with. Its pairs take buffers from this alone.
    pub fn memory(&self) -> Memory {
        self.mapping().memory
    }

    /// The board.
    pub fn platform(&self) -> &D::Platform {
        self.driver.attachment().platform()
    }

    /// Returns the next event, watches the card's health, gives it the pages that it has asked for,
    /// and clears up after dropped calls. It never waits. Call it now and then, from any core.
    #[doc(alias = "ibv_get_async_event")]
    pub fn poll_event(&self) -> Option<Event> {
        self.serve();
        self.events.next_event()
    }

    /// Why the card has failed, if it has. It does the work of [`Self::poll_event`] but takes no
    /// event, so each of several services can call it.
    pub fn health(&self) -> Result<(), Error> {
        self.serve();
        self.driver.health()
    }

    /// How often things have gone wrong, since the card was first opened on this memory. Events are counted when
    /// anything is polled, and failed requests when their CQ is.
    pub fn counters(&self) -> Counters {
        self.epoch().tally().read()
    }

    /// Shuts the card down and resets it. It works on a failed card too, which can then be opened
    /// again with the same memory.
    ///
    /// Handles that are left go stale. Their posts fail, their CQs give back every buffer, and
    /// dropping them frees their memory. A post that is under way on another core fails too, unless
    /// it is about to ring its doorbell, in which case this waits for it. If the reset fails, posts
    /// fail but nothing is freed.
    #[doc(alias = "ibv_close_device")]
    pub async fn close(mut self) -> Result<D::Platform, Refused<Self>> {
        let orderly = async {
            let _turn = self.turn().await?;
            self.driver.shut_down().await
        };
        if let Err(error) = orderly.await {
            log!(
                debug,
                "no orderly shutdown, so the reset must do: {}",
                error
            );
        }
        if let Err(error) = self.end_epoch() {
            return Err(Refused::new(error, self));
        }
        Ok(self.driver.attachment_mut().take_platform())
    }

    fn end_epoch(&mut self) -> Result<(), PlatformError> {
        self.registry.shut_gates();
        let after_reset = || self.registry.wait_for_doorbells();
        self.driver.attachment_mut().stop(after_reset)?;
        // A poll on another core may still be reading events, and so ringing their doorbell.
        self.events.catch_up(|_| false);
        Ok(())
    }

    fn mapping(&self) -> Mapping {
        self.driver.attachment().mapping
    }

    fn epoch(&self) -> Epoch {
        self.mapping().epoch
    }

    /// Accepts only a handle that the card knows.
    fn check(&self, handle: Epoch) -> Result<(), Error> {
        match self.is_current(handle)? {
            true => Ok(()),
            false => Err(Error::Stale),
        }
    }

    /// False for a stale handle of this memory, whose object went with its card's reset.
    fn is_current(&self, handle: Epoch) -> Result<bool, Error> {
        if handle == self.epoch() {
            Ok(true)
        } else if handle.is_over() && self.memory().has_served(handle) {
            Ok(false)
        } else {
            Err(Error::OtherCard)
        }
    }
}

/// The registry keeps the card's CQs, and they keep the registry. Dropping this ends that cycle.
struct OwnedRegistry(Shared<Registry>);

impl Deref for OwnedRegistry {
    type Target = Shared<Registry>;

    fn deref(&self) -> &Shared<Registry> {
        &self.0
    }
}

impl Drop for OwnedRegistry {
    fn drop(&mut self) {
        self.0.release_cqs();
    }
}

/// Resets a card whose bring-up has failed, and gives the board back with the error.
fn give_up<P: Platform>(error: Error, attachment: &mut Attachment<P>) -> Refused<P> {
    if let Err(also) = attachment.stop(|| ()) {
        log!(
            warn,
            "the card would not reset, so its memory stays taken: {}",
            also
        );
    }
    Refused::new(error, attachment.take_platform()).at(attachment.last_step())
}

/// A driver of `only` one family takes an unknown card for one of its own, as a newer model may be.
fn family_for(device_id: u16, only: Option<Family>) -> Result<Family, Error> {
    if Family::of_virtual(device_id) == Some(Family::Mlx4) {
        return Err(Error::Unsupported(
            "this is a virtual function of a ConnectX-3 or older: use its physical function",
        ));
    }
    match (Family::of(device_id), only) {
        (Some(found), Some(only)) if found != only => Err(Error::Unsupported(
            "the card is of the other family: see `Family::of`",
        )),
        (found, only) => found.or(only).ok_or(Error::Unsupported(
            "the card's PCI device id is unknown: open it as `Mlx4` or `Mlx5`",
        )),
    }
}

impl<D: Driver> Drop for Nic<D> {
    fn drop(&mut self) {
        if self.end_epoch().is_err() {
            // The attachment tries once more as it is dropped, and knows nothing of posts.
            self.registry.wait_for_doorbells();
        }
    }
}

impl<D: Driver> Clock for Nic<D> {
    fn time(&self) -> Duration {
        self.platform().now()
    }
}

impl<D: Driver> fmt::Debug for Nic<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Nic")
            .field("limits", &self.limits())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mlx5s_virtual_functions_are_driven() {
        assert_eq!(family_for(0x101e, None), Ok(Family::Mlx5));
        for only in [None, Some(Family::Mlx4)] {
            let refusal = family_for(0x1004, only);
            assert!(matches!(refusal, Err(Error::Unsupported(why)) if why.contains("virtual")));
        }
    }

    #[test]
    fn an_unknown_card_needs_a_driver_of_one_family() {
        const UNKNOWN: u16 = 0x10ff;
        assert_eq!(family_for(0x1007, None), Ok(Family::Mlx4));
        assert_eq!(family_for(0x1017, None), Ok(Family::Mlx5));
        assert_eq!(family_for(UNKNOWN, Some(Family::Mlx5)), Ok(Family::Mlx5));
        assert!(
            matches!(family_for(UNKNOWN, None), Err(Error::Unsupported(why)) if why.contains("unknown"))
        );
    }
}
