//! Protection domains, and the keys that name memory.

use core::fmt;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Nic;
use crate::dma::{Epoch, Shared};
use crate::platform::{BusAddress, Platform};
use crate::verbs::backend::{DomainNumber, KeySpec, LocalKey};
use crate::verbs::region::{Anchor, Standing};
use crate::{Access, Block, Driver, Error, Refused, Region};

/// A region's address equals its bus address in these low bits, so that the largest pages map it.
const KEPT_BITS: u64 = (1 << 30) - 1;
/// The top bits stay clear, so that no range of a region wraps.
const RANDOM_BITS: u64 = u64::MAX >> 2 & !KEPT_BITS;
/// Above every region, and in the gap between the two halves of the CPU's own addresses.
const UNCOVERED: u64 = 1 << 63;

/// A protection domain. A peer reaches a region only through a pair of the same domain.
pub struct Domain {
    pub(super) epoch: Epoch,
    pub(super) number: DomainNumber,
    /// Covers the static memory, at the CPU's own addresses and with no remote rights.
    static_key: Option<LocalKey>,
    /// What the card may have in it. A handle that is only dropped still counts: on mlx4 nothing else
    /// keeps the domain's number, and so its peers, from passing to another domain.
    members: Shared<AtomicU32>,
}

impl Domain {
    /// For a new pair, region or shared receive queue, which [leaves](Self::leave) when it is destroyed.
    pub(super) fn join(&self) -> Self {
        self.members.fetch_add(1, Relaxed);
        Self {
            members: self.members.clone(),
            ..*self
        }
    }

    pub(super) fn leave(&self) {
        self.members.fetch_sub(1, Release);
    }

    pub(super) fn static_key(&self) -> Result<LocalKey, Error> {
        self.static_key
            .ok_or(Error::Invalid("the domain is half destroyed"))
    }
}

impl fmt::Debug for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Domain").field(&self.number.0).finish()
    }
}

impl<D: Driver> Nic<D> {
    /// Creates a protection domain.
    pub async fn create_domain(&self) -> Result<Domain, Error> {
        let members = Shared::new(self.memory(), AtomicU32::new(0))?;
        let number = self.driver.create_domain().await?;
        let spec = {
            let extent = self.memory().extent();
            KeySpec {
                domain: number,
                access: Access::LOCAL,
                address: extent.addr().get() as u64,
                bus: self.driver.host().mapping.bus(extent.cast()),
                len: extent.len() as u64,
            }
        };
        match self.driver.create_key(&spec).await {
            Ok(key) => Ok(Domain {
                epoch: self.epoch(),
                number,
                static_key: Some(key),
                members,
            }),
            Err(error) => self.driver.destroy_domain(number).await.and(Err(error)),
        }
    }

    /// Destroys a domain whose pairs, regions and shared receive queues have all been destroyed. One
    /// that was dropped instead keeps the domain until the card is closed.
    pub async fn destroy_domain(&self, mut domain: Domain) -> Result<(), Refused<Domain>> {
        let destroyed = async {
            if !self.is_current(domain.epoch)? {
                return Ok(());
            }
            if domain.members.load(Acquire) != 0 {
                return Err(Error::Busy("the domain still has queue pairs or regions"));
            }
            if let Some(key) = domain.static_key {
                self.driver.destroy_key(key).await?;
                domain.static_key = None;
            }
            self.driver.destroy_domain(domain.number).await
        };
        destroyed.await.map_err(|error| Refused::new(error, domain))
    }

    /// Makes a block a region of `domain`, under a key of its own, and gives peers `access` to it.
    ///
    /// The block comes back with the error, unless the card failed in a way that leaves in doubt
    /// whether it has it.
    pub async fn register(
        &self,
        domain: &Domain,
        block: Block,
        access: Access,
    ) -> Result<Region, Refused<Option<Block>>> {
        let mut region = match self.prepare(domain, &block) {
            Ok((anchor, mapped_at)) => Region {
                block: block.lend(),
                anchor,
                domain: domain.join(),
                access,
                key: LocalKey(0),
                standing: Standing::Keyless,
                address: 0,
                mapped_at,
            },
            Err(error) => return Err(Refused::new(error, Some(block))),
        };
        match self.give_key(&mut region).await {
            Ok(()) => Ok(region),
            Err(error) => {
                let is_keyless = region.standing == Standing::Keyless;
                // SAFETY: the card refused the command, or never saw it.
                let block = is_keyless.then(|| unsafe { self.unregister(region) });
                Err(Refused::new(error, block))
            }
        }
    }

    /// Registers a region again, with its bytes and its rights, after its card has been closed and
    /// opened again. It gets a new [`Region::remote`].
    ///
    /// The bytes are kept whatever happens. If the card refuses, call this again; if it fails, or
    /// the future is dropped midway, call it after the next opening.
    pub async fn renew(&self, region: &mut Region, domain: &Domain) -> Result<(), Error> {
        self.check(domain.epoch)?;
        if self.is_current(region.domain.epoch)? && region.standing != Standing::Keyless {
            return Err(Error::Busy("the card has the region already"));
        }

        if let Some(old) = region.mapped_at {
            // The board may be another one, which the old address means nothing to.
            // SAFETY: the region owns its bytes until `unregister`, and no card has a key to them.
            unsafe {
                let new = self.platform().map(region.block.bytes())?;
                region.mapped_at = Some(new);
                if new != old {
                    self.platform().unmap(region.block.bytes(), old);
                }
            }
        }
        region.block.lend_again();
        region.domain.leave();
        region.domain = domain.join();
        self.give_key(region).await
    }

    async fn give_key(&self, region: &mut Region) -> Result<(), Error> {
        let in_static_memory = || self.driver.host().mapping.bus(region.block.bytes().cast());
        let bus = region.mapped_at.unwrap_or_else(in_static_memory);
        let spec = KeySpec {
            domain: region.domain.number,
            access: region.access,
            address: self.platform().entropy() & RANDOM_BITS | bus.0 & KEPT_BITS,
            bus,
            len: region.len() as u64,
        };
        // Until the key is known, a post names an address that no key covers.
        (region.standing, region.address) = (Standing::InDoubt, UNCOVERED);
        match self.driver.create_key(&spec).await {
            Ok(key) => {
                (region.standing, region.key, region.address) = (Standing::Keyed, key, spec.address)
            }
            Err(error) => {
                if error.left_card_unchanged() {
                    region.standing = Standing::Keyless;
                }
                return Err(error);
            }
        }
        Ok(())
    }

    /// Returns the block's bus address too, if the board had to map it.
    fn prepare(
        &self,
        domain: &Domain,
        block: &Block,
    ) -> Result<(Shared<Anchor>, Option<BusAddress>), Error> {
        self.check(domain.epoch)?;
        if block.is_empty() {
            return Err(Error::Invalid("a region cannot be empty"));
        }
        let anchor = Shared::new(self.memory(), Anchor { len: block.len() })?;
        if let Some(memory) = block.memory() {
            // Another card's reset would free the pages, while this card still had them.
            self.is_current(memory.epoch())?;
            return Ok((anchor, None));
        }
        // SAFETY: the block owns its bytes, and stays out of use until `unregister`.
        let bus = unsafe { self.platform().map(block.bytes()) }?;
        Ok((anchor, Some(bus)))
    }

    /// # Safety
    ///
    /// The card has no key to the region.
    unsafe fn unregister(&self, region: Region) -> Block {
        region.domain.leave();
        // SAFETY: the caller's promise. The block is mapped there, if perhaps by another board.
        unsafe {
            if let Some(bus) = region.mapped_at {
                self.platform().unmap(region.block.bytes(), bus);
            }
            region.block.reclaim()
        }
    }

    /// Destroys a region's key, so that no peer reaches it any more, and gives the block back.
    ///
    /// While a request or a list still names the region, this is refused as [`Error::Busy`]. If
    /// peers had rights to it the key is destroyed all the same, so a request that has yet to use it
    /// fails. Call this again for the block once they have come back.
    pub async fn revoke(&self, mut region: Region) -> Result<Block, Refused<Region>> {
        match self.take_key(&mut region).await {
            // SAFETY: it never had a key, or that is gone, by our command or with a reset.
            Ok(()) => Ok(unsafe { self.unregister(region) }),
            Err(error) => Err(Refused::new(error, region)),
        }
    }

    async fn take_key(&self, region: &mut Region) -> Result<(), Error> {
        if !self.is_current(region.domain.epoch)? {
            return Ok(());
        }
        let is_named = !region.anchor.is_unique();
        match region.standing {
            Standing::InDoubt => {
                return Err(Error::Busy(
                    "the region's renewal never ended: close the card first",
                ));
            }
            Standing::Keyed if !is_named || region.access != Access::LOCAL => {
                self.driver.destroy_key(region.key).await?;
                (region.standing, region.address) = (Standing::Keyless, UNCOVERED);
            }
            Standing::Keyed | Standing::Keyless => {}
        }
        match is_named {
            true => Err(Error::Busy(
                "no peer reaches the region now, but a request or a list still names it",
            )),
            false => Ok(()),
        }
    }
}
