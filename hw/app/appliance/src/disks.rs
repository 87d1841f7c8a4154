//! The disks that are served, which keep their contents through a reset of the card.

use bluebell::block::ssd::Namespace;
use bluebell::block::{MOST_DISKS, Mixed, RamDisk};
use bluebell::platform::Platform;
use bluebell::{Array, Block, Domain, Driver, Memory, Nic};
use heapless::Vec;

use crate::drives::Drives;
use crate::failure::During;
use crate::{Failure, Problem, Reach, Settings};

pub(crate) const NOTHING_TO_SERVE: Failure = Failure {
    step: "serve any disk",
    problem: Problem::Other("none of the SSDs that the settings name can be used"),
};

pub(crate) type AnyDisk<'a, 'd, P> = Mixed<&'a Namespace<'d, P>, &'a RamDisk>;

/// What a target is given. An SSD that cannot be served leaves its place empty.
pub(crate) type DiskList<'a, 'd, P> = Vec<Option<AnyDisk<'a, 'd, P>>, MOST_DISKS>;

pub(crate) struct Disks<'d, P: Platform> {
    drives: &'d Drives<'d, P>,
    /// One for each `[[ssd]]`.
    ssds: Array<Option<Namespace<'d, P>>>,
    /// How many of them have been tried, which each is once.
    tried: usize,
    /// The RAM disk's bytes, until they are first registered.
    block: Option<Block>,
    ram_disk: Option<RamDisk>,
}

/// The RAM disk's bytes. They are taken first, while the memory is in one piece.
pub(crate) fn set_aside(memory: Memory, settings: &Settings) -> Result<Option<Block>, Failure> {
    let block = (settings.disk).map(|disk| memory.block(disk.bytes as usize));
    block.transpose().during("set the disk aside")
}

impl<'d, P: Platform> Disks<'d, P> {
    pub(crate) fn new(
        drives: &'d Drives<'d, P>,
        block: Option<Block>,
        memory: Memory,
        settings: &Settings,
    ) -> Result<Self, Failure> {
        let ssds = memory.array(settings.ssds.len(), |_| None);
        Ok(Self {
            drives,
            ssds: ssds.during("set the list of disks aside")?,
            tried: 0,
            block,
            ram_disk: None,
        })
    }

    /// Lets a card that has just been opened reach each disk's memory.
    pub(crate) async fn register<D: Driver>(
        &mut self,
        nic: &Nic<D>,
        domain: &Domain,
        settings: &Settings,
    ) -> Result<(), Failure> {
        const STEP: &str = "register the disk";
        if let Some(disk) = &mut self.ram_disk {
            disk.renew(nic, domain).await.during(STEP)?;
        }
        if let Some((block, disk)) = self.block.take().zip(settings.disk) {
            let disk = RamDisk::new(nic, domain, block, disk.block_size).await;
            self.ram_disk = Some(disk.during(STEP)?);
        }
        for disk in self.ssds.iter_mut().flatten() {
            (disk.renew(nic, domain).await).during("register an SSD's buffers")?;
        }
        for ssd in &settings.ssds[self.tried..] {
            let serial = ssd.serial.as_str();
            let drive = (self.drives.iter()).find(|drive| drive.identity().serial() == serial);
            let disk = match drive {
                Some(drive) => (Namespace::new(drive, ssd.namespace, nic, domain).await)
                    .inspect_err(|error| log!(error, "ssd {}: not served: {}", serial, error))
                    .ok(),
                None => None,
            };
            self.ssds[self.tried] = disk;
            self.tried += 1;
        }
        match self.ram_disk.is_some() || self.ssds.iter().any(Option::is_some) {
            true => Ok(()),
            false => Err(NOTHING_TO_SERVE),
        }
    }

    /// The RAM disk comes last, since an SSD's place is its address.
    pub(crate) fn list(&self, reach: Reach) -> DiskList<'_, 'd, P> {
        let ssds = self.ssds.iter().filter(|_| reach == Reach::Everything);
        let ssds = ssds.map(|disk| disk.as_ref().map(Mixed::First));
        let ram_disk = self.ram_disk.iter().map(|disk| Some(Mixed::Second(disk)));
        ssds.chain(ram_disk).collect()
    }

    /// Whether each `[[ssd]]` in turn is served.
    pub(crate) fn served(&self) -> impl Iterator<Item = bool> {
        self.ssds.iter().map(Option::is_some)
    }
}
