//! A disk in memory.

use core::task::Poll;

use super::device::check_shape;
use super::{BlockDevice, BlockError, BlockRequest, Incarnation, Ticket};
use crate::{Access, Block, Domain, Driver, Error, Nic, Refused, Region};

/// A volatile disk, which the card reads and writes in place. Peers get no right to its memory.
///
/// To hosts each one is a new disk, whatever bytes it starts with.
#[derive(Debug)]
pub struct RamDisk {
    region: Region,
    block_size: u32,
    incarnation: Incarnation,
}

impl RamDisk {
    /// Makes a disk of `block`, with the bytes that it has, which are a multiple of `block_size`.
    ///
    /// The block comes back with the error as it does from [`Nic::register`].
    pub async fn new<D: Driver>(
        nic: &Nic<D>,
        domain: &Domain,
        block: Block,
        block_size: u32,
    ) -> Result<Self, Refused<Option<Block>>> {
        if let Err(error) = check_shape(block_size, block.len() as u64) {
            return Err(Refused::new(error, Some(block)));
        }
        if !block.len().is_multiple_of(block_size as usize) {
            let error = Error::Invalid("the disk's size must be a multiple of its block size");
            return Err(Refused::new(error, Some(block)));
        }
        let region = nic.register(domain, block, Access::LOCAL).await?;
        Ok(Self {
            region,
            block_size,
            incarnation: Incarnation::new(),
        })
    }

    /// Readies the disk, with its contents, for a card that has been closed and opened again. Its
    /// hosts carry on with it, and it keeps its owner. See [`Nic::renew`].
    pub async fn renew<D: Driver>(&mut self, nic: &Nic<D>, domain: &Domain) -> Result<(), Error> {
        nic.renew(&mut self.region, domain).await
    }

    /// Gives the block back, with the disk's contents.
    ///
    /// After a card has been closed, `nic` is the one that was opened next on the same memory.
    pub async fn into_block<D: Driver>(self, nic: &Nic<D>) -> Result<Block, Refused<Self>> {
        nic.revoke(self.region).await.map_err(|refused| {
            let region = refused.value;
            Refused::new(refused.error, Self { region, ..self })
        })
    }
}

impl BlockDevice for RamDisk {
    fn block_size(&self) -> u32 {
        self.block_size
    }

    fn block_count(&self) -> u64 {
        self.region.len() as u64 / u64::from(self.block_size)
    }

    fn incarnation(&mut self) -> Option<&mut Incarnation> {
        Some(&mut self.incarnation)
    }

    fn reserve(&mut self, request: BlockRequest) -> Option<Ticket> {
        Some(Ticket(match request {
            BlockRequest::Read { first, .. } | BlockRequest::Write { first, .. } => first,
            BlockRequest::Flush => 0,
        }))
    }

    fn memory(&mut self, Ticket(first): Ticket) -> (&mut Region, usize) {
        let offset = (first as usize).saturating_mul(self.block_size as usize);
        (&mut self.region, offset)
    }

    fn execute(&mut self, _: Ticket) -> Poll<Result<(), BlockError>> {
        Poll::Ready(Ok(()))
    }

    fn release(&mut self, _: Ticket) {}
}
