//! Giving memory regions their keys, and taking them away.

use core::convert::identity;

use super::Nic;
use super::job::Progress;
use super::object::Kind;
use crate::dma::Block;
use crate::platform::{BusAddress, Platform};
use crate::verbs::backend::{Driver, KeySpec};
use crate::verbs::memory::{Domain, Key, KeyState, Region, View};
use crate::verbs::types::{Access, Error, Refused};

/// A region's address equals its bus address in these low bits, so that the largest pages map it.
const KEPT_BITS: u64 = (1 << 30) - 1;
/// The top bits stay clear, so that no range of a region wraps.
const RANDOM_BITS: u64 = u64::MAX >> 2 & !KEPT_BITS;

const STILL_NAMED: Error =
    Error::Busy("no peer reaches the region now, but a request or a list still names it");
const STILL_SHARED: Error = Error::Busy("the region still has views: unshare them first");

impl<D: Driver> Nic<D> {
    /// Makes a block a region of `domain`, under a key of its own, and gives peers `access` to it.
    ///
    /// The block comes back with the error, unless the card failed in a way that leaves in doubt
    /// whether it has it. If the future is dropped, so is the block, once the card has let go of it.
    #[doc(alias = "ibv_reg_mr")]
    pub async fn register(
        &self,
        domain: &Domain,
        block: Block,
        access: Access,
    ) -> Result<Region, Refused<Option<Block>>> {
        if let Err(error) = self.check_block(domain, &block) {
            return Err(Refused::new(error, Some(block)));
        }
        let mut turn = match self.turn().await {
            Ok(turn) => turn,
            Err(error) => return Err(Refused::new(error, Some(block))),
        };
        let job = &mut *turn;
        let region = Region::new(block, self.driver.attachment(), domain, access)
            .map_err(|(error, block)| Refused::new(error, Some(block)))?
            .put(&mut job.object);
        let is_lost = &mut job.may_have_lost_key;
        let keyed = self.give_key(region.bus(), &mut region.key, is_lost).await;
        let region = Region::take(&mut job.object);
        match keyed {
            Ok(()) => Ok(region),
            Err(error) => {
                let block = (!region.may_have_key()).then(|| region.into_block(self.platform()));
                Err(Refused::new(error, block))
            }
        }
    }

    fn check_block(&self, domain: &Domain, block: &Block) -> Result<(), Error> {
        self.check(domain.epoch)?;
        if block.is_empty() {
            return Err(Error::Invalid("a region cannot be empty"));
        }
        // The card has no mapping of another static memory.
        match block.memory() {
            Some(memory) if !memory.is_same_as(self.memory()) => Err(Error::OtherCard),
            _ => Ok(()),
        }
    }

    /// Registers a region again, with its bytes and its rights, after its card has been closed and
    /// opened again. It gets a new [`Region::remote`]. Its [views](Self::share) ended with the card.
    ///
    /// The bytes are kept whatever happens. If the card refuses, or the future is dropped midway,
    /// call this again. If the card fails, call it after the next opening.
    pub async fn renew(&self, region: &mut Region, domain: &Domain) -> Result<(), Error> {
        self.check(domain.epoch)?;
        let mut job = self.turn().await?;
        if self.is_current(region.key.domain.epoch)? {
            end_doubt(&mut region.key, job.may_have_lost_key);
            if region.may_have_key() {
                return Err(Error::Busy("the card has the region already"));
            }
        }
        region.move_to(self.driver.attachment(), domain)?;
        let is_lost = &mut job.may_have_lost_key;
        self.give_key(region.bus(), &mut region.key, is_lost).await
    }

    /// Exposes a region's bytes in `domain` too, under a key of their own, and gives that domain's
    /// peers `access` to them. So clients that each have a domain can read the same data, and none
    /// can use another's keys.
    ///
    /// The region keeps its block until each view has been [unshared](Self::unshare).
    #[doc(alias("ibv_alloc_mw", "ibv_bind_mw"))]
    pub async fn share(
        &self,
        region: &Region,
        domain: &Domain,
        access: Access,
    ) -> Result<View, Error> {
        self.check(domain.epoch)?;
        self.check(region.key.domain.epoch)?;
        let mut turn = self.turn().await?;
        let job = &mut *turn;
        let view = View::new(self.memory(), region, domain, access)?.put(&mut job.object);
        let is_lost = &mut job.may_have_lost_key;
        let keyed = self.give_key(region.bus(), &mut view.key, is_lost).await;
        let view = View::take(&mut job.object);
        match keyed {
            Ok(()) => Ok(view),
            Err(error) => {
                if !view.key.may_be_on_card() {
                    view.end();
                }
                Err(error)
            }
        }
    }

    /// Destroys a view's key, as [`Self::revoke`] does a region's. The region and its other views
    /// are left alone.
    #[doc(alias = "ibv_dealloc_mw")]
    pub fn unshare(&self, view: View) -> impl Future<Output = Result<(), Refused<View>>> {
        self.destroy(view, |_| {}, View::end, identity)
    }

    async fn give_key(
        &self,
        bus: BusAddress,
        key: &mut Key,
        is_lost: &mut bool,
    ) -> Result<(), Error> {
        let address = self.platform().entropy() & RANDOM_BITS | bus.0 & KEPT_BITS;
        let spec = KeySpec {
            domain: key.domain.number,
            access: key.access,
            address,
            bus,
            len: key.len as u64,
        };
        key.enter(KeyState::InDoubt);
        let created = self.driver.create_key(&spec).await;
        key.enter(match created {
            Ok(key) => KeyState::Keyed { key, address },
            Err(error) if error.left_card_unchanged() => KeyState::Keyless,
            Err(_) => KeyState::InDoubt,
        });
        *is_lost |= key.state() == KeyState::InDoubt;
        created.map(drop)
    }

    /// Destroys a region's key, so that no peer reaches it any more, and gives the block back.
    ///
    /// While a request, a list or a [view](Self::share) still names the region, this is refused as
    /// [`Error::Busy`]. If peers had rights to it the key is destroyed all the same, so a request
    /// that has yet to use it fails. Call this again for the block once they have come back.
    #[doc(alias = "ibv_dereg_mr")]
    pub fn revoke(&self, region: Region) -> impl Future<Output = Result<Block, Refused<Region>>> {
        let into_block = |region: Region| region.into_block(self.platform());
        self.destroy(region, |_| {}, into_block, identity)
    }

    pub(super) async fn remove_region(
        &self,
        region: &mut Region,
        is_lost: bool,
        progress: &mut Progress,
    ) -> Result<(), Error> {
        match self.take_key(&mut region.key, is_lost, progress).await {
            Ok(()) | Err(STILL_NAMED) if region.has_views() => Err(STILL_SHARED),
            taken => taken,
        }
    }

    pub(super) async fn take_key(
        &self,
        key: &mut Key,
        is_lost: bool,
        progress: &mut Progress,
    ) -> Result<(), Error> {
        if !self.is_current(key.domain.epoch)? {
            return Ok(());
        }
        end_doubt(key, is_lost);
        let is_named = key.is_in_use();
        match key.state() {
            KeyState::InDoubt => {
                return Err(Error::Busy(
                    "the region's renewal never ended: close the card first",
                ));
            }
            KeyState::Keyed { key: number, .. } if !is_named || key.access != Access::LOCAL => {
                progress.step(self.driver.destroy_key(number)).await?;
                key.enter(KeyState::Keyless);
            }
            KeyState::Keyed { .. } | KeyState::Keyless => {}
        }
        match is_named {
            true => Err(STILL_NAMED),
            false => Ok(()),
        }
    }
}

/// By the next turn, the back end has undone a key whose creation was dropped. So a key is in doubt
/// for longer only if some key [`is_lost`](super::job::Job::may_have_lost_key).
fn end_doubt(key: &mut Key, is_lost: bool) {
    if key.state() == KeyState::InDoubt && !is_lost {
        key.enter(KeyState::Keyless);
    }
}
