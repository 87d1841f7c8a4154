//! One namespace of a drive, as a disk.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};
use core::task::Poll;
use core::{fmt, mem};

use super::cache::{CacheRecord, Writer};
use super::identify::Format;
use super::operations::Geometry;
use super::settings::paged;
use super::staging::{CHUNK, Layout};
use super::tables::Tables;
use super::{NamespaceFault, Ssd, SsdError, SsdQueue};
use crate::block::{Disk, DiskCounters, DiskError, DiskInfo, DiskOperations, Health};
use crate::dma::Lock;
use crate::log::log;
use crate::platform::Platform;
use crate::sizing::footprint::PAGE;
use crate::task::until;
use crate::verbs::SharedRegion;
use crate::{Access, Array, Domain, Driver, Error, KIB, MIB, Memory, Nic, Region};

/// An operation's commands go before any later one's, so these bound what it holds up.
const MOST_ZEROED_BYTES: u32 = 16 * MIB as u32;
const MOST_DEALLOCATED_BYTES: u32 = 2048 * MIB as u32;

type QueueTables = Array<Option<Lock<Tables>>>;

/// The static memory of one namespace. A region has a page of its own.
pub(super) const fn namespace_bytes(layout: Layout) -> usize {
    layout.bytes()
        + PAGE
        + layout.queues * Tables::bytes(layout)
        + paged(layout.queues * size_of::<Option<Lock<Tables>>>())
        + paged(layout.queues * size_of::<Writer>())
}

/// A namespace's place among those of its drive, which gives it its queues.
struct Tenancy<'d, P: Platform> {
    drive: &'d Ssd<P>,
    /// Absent once it is to be kept for good.
    place: Option<usize>,
}

impl<P: Platform> Drop for Tenancy<'_, P> {
    fn drop(&mut self) {
        if let Some(place) = self.place {
            self.drive.state.control.lock().tenants.dismiss(place);
        }
    }
}

/// A namespace of an [`Ssd`], with the staging memory that both the card and the drive reach.
///
/// [`Self::close`] frees that memory. If the namespace is dropped, the card's next reset does.
pub struct Namespace<'d, P: Platform> {
    tenancy: Tenancy<'d, P>,
    /// Its first queue's number among those of the drive.
    first_queue: usize,
    info: DiskInfo,
    pub(super) geometry: Geometry,
    pub(super) layout: Layout,
    /// Present until the end.
    region: Option<SharedRegion>,
    /// Each is present, and is locked for as long as its queue is open.
    tables: QueueTables,
    pub(super) cache: CacheRecord,
    pub(super) errors: AtomicU32,
    has_refused_flush: AtomicBool,
}

impl<'d, P: Platform> Namespace<'d, P> {
    /// Looks up namespace `id` of a started drive, and registers its staging memory in `domain`.
    /// That is halved until it fits. The card and the drive must be open on the same memory.
    pub async fn new<D: Driver>(
        drive: &'d Ssd<P>,
        id: u32,
        nic: &Nic<D>,
        domain: &Domain,
    ) -> Result<Self, SsdError> {
        let (started, mapping) = (drive.started()?, drive.attachment.mapping);
        if !mapping.memory.is_same_as(nic.memory()) {
            return Err(Error::Invalid("the card and the drive are on different memories").into());
        }
        // The id of all ones means every namespace.
        if id == 0 || id == u32::MAX || id > drive.state.controller.last_namespace {
            let fault = NamespaceFault::Absent;
            return Err(SsdError::Namespace { id, fault });
        }
        let place = drive.state.control.lock().tenants.admit(id)?;
        let tenancy = Tenancy {
            drive,
            place: Some(place),
        };
        let format = until(drive.platform(), |_| {
            drive.poll();
            drive.state.control.try_lock()?.format(place)
        })
        .await?;

        let mut layout = Layout::of(&started.settings);
        let cache = CacheRecord::new(mapping.memory, layout.queues)?;
        let (tables, staging, region) = loop {
            let staged = stage(drive, layout, nic, domain).await;
            match (staged, layout.halved()) {
                (Err(Error::Memory(_)), Some(halved)) => layout = halved,
                (staged, _) => break staged?,
            }
        };

        let (abilities, shift) = (drive.state.controller.abilities, format.block_shift);
        // A drive that states no limit for Write Zeroes may hold it to that of a write.
        let most_zeroed = (started.limits.most_zeroed_bytes).unwrap_or(abilities.most_bytes);
        let info = describe(drive, id, &format, started.limits.most_deallocated_blocks);
        log!(
            info,
            "ssd {}: namespace {} has {} blocks of {} bytes{}; each queue stages {} KiB",
            drive.identity().serial(),
            id,
            info.block_count,
            info.block_size,
            if format.is_write_protected {
                ", write-protected"
            } else {
                ""
            },
            layout.list() / layout.queues / KIB
        );
        Ok(Self {
            tenancy,
            first_queue: place * layout.queues,
            info,
            geometry: Geometry {
                namespace: id,
                block_shift: shift,
                most_blocks: abilities.most_bytes >> shift,
                most_zeroed_blocks: abilities.can_write_zeroes.then_some(most_zeroed >> shift),
                zeroes_may_deallocate: format.zeroes_may_deallocate,
                writes_through: abilities.has_volatile_cache && !started.settings.write_back,
                staging,
                list: staging + layout.list() as u64,
                zeros: started.zeros_address,
            },
            layout,
            region: Some(SharedRegion::new(region)),
            tables,
            cache,
            errors: AtomicU32::new(0),
            has_refused_flush: AtomicBool::new(false),
        })
    }

    /// Readies the disk for a card that has been closed and opened again. The drive hears nothing
    /// of it. See [`Nic::renew`].
    pub async fn renew<D: Driver>(&mut self, nic: &Nic<D>, domain: &Domain) -> Result<(), Error> {
        let region = self.region.as_mut().expect("it is taken only at the end");
        nic.renew(region.get_mut(), domain).await?;
        for tables in self.tables.iter_mut().flatten() {
            tables.get_mut().is_tainted = false;
        }
        Ok(())
    }

    /// Frees the staging memory. If that fails, the card's next reset frees it.
    ///
    /// After a card has been closed, `nic` is the one that was opened next on the same memory.
    pub async fn close<D: Driver>(mut self, nic: &Nic<D>) -> Result<(), Error> {
        if let Some(region) = self.take_region() {
            nic.revoke(region).await?;
        }
        Ok(())
    }

    /// The drive that it is on.
    pub fn drive(&self) -> &'d Ssd<P> {
        self.tenancy.drive
    }

    /// Its id on that drive.
    pub fn id(&self) -> u32 {
        self.geometry.namespace
    }

    pub(super) fn region(&self) -> &SharedRegion {
        self.region.as_ref().expect("it is taken only at the end")
    }

    /// The region, unless the drive may still write to it. Then it stays out of use for good.
    fn take_region(&mut self) -> Option<Region> {
        let region = self.region.take()?.into_inner();
        // A queue that was forgotten, and not dropped, still holds its lock.
        let has_forgotten_queue = (self.tables.iter().flatten()).any(|it| it.try_lock().is_none());
        if has_forgotten_queue {
            self.tenancy.place = None;
        }
        if has_forgotten_queue || self.drive().state.control.lock().recovery.is_unreset {
            mem::forget(region);
            return None;
        }
        Some(region)
    }

    #[cold]
    pub(super) fn refuse_flush(&self) -> DiskError {
        self.errors.fetch_add(1, Relaxed);
        if !self.has_refused_flush.swap(true, Relaxed) {
            log!(
                error,
                "ssd {}: namespace {}: unflushed writes may have been lost, so every flush now fails",
                self.drive().identity().serial(),
                self.id()
            );
        }
        DiskError::Hardware
    }
}

/// The queues' tables, and the staging memory with the address at which the drive sees it.
async fn stage<P: Platform, D: Driver>(
    drive: &Ssd<P>,
    layout: Layout,
    nic: &Nic<D>,
    domain: &Domain,
) -> Result<(QueueTables, u64, Region), Error> {
    let mapping = drive.attachment.mapping;
    let mut block = mapping.memory.block(layout.bytes())?;
    let tables = queue_tables(mapping.memory, layout)?;
    let address = mapping.bus(NonNull::from(&*block).cast()).0;
    layout.write_list(&mut block, address);
    let region = nic.register(domain, block, Access::LOCAL).await?;
    Ok((tables, address, region))
}

fn queue_tables(memory: Memory, layout: Layout) -> Result<QueueTables, Error> {
    let mut all = memory.array(layout.queues, |_| None)?;
    for tables in all.iter_mut() {
        *tables = Some(Lock::new(Tables::new(memory, layout)?));
    }
    Ok(all)
}

fn describe<P: Platform>(
    drive: &Ssd<P>,
    id: u32,
    format: &Format,
    most_deallocated: Option<u32>,
) -> DiskInfo {
    let (shift, identifiers) = (format.block_shift, &format.identifiers);
    let mut operations = DiskOperations::READ.and(DiskOperations::FLUSH);
    if !format.is_write_protected {
        operations = (operations.and(DiskOperations::WRITE)).and(DiskOperations::WRITE_ZEROES);
        if drive.state.controller.abilities.can_deallocate {
            operations = operations.and(DiskOperations::DEALLOCATE);
        }
    }
    DiskInfo {
        most_blocks: CHUNK as u32 >> shift,
        most_deallocated_blocks: (MOST_DEALLOCATED_BYTES >> shift)
            .min(most_deallocated.unwrap_or(u32::MAX)),
        most_zeroed_blocks: MOST_ZEROED_BYTES >> shift,
        operations,
        serial_number: Some(drive.identity().digest(id, identifiers)),
        nguid: Some(identifiers.nguid).filter(|&it| it != 0),
        eui64: Some(identifiers.eui64).filter(|&it| it != 0),
        ..DiskInfo::new(1 << shift, format.block_count)
    }
}

impl<P: Platform> Disk for Namespace<'_, P> {
    type Queue<'a>
        = SsdQueue<'a, P>
    where
        Self: 'a;

    fn info(&self) -> DiskInfo {
        self.info
    }

    fn poll_health(&self) -> Poll<Result<Health, DiskError>> {
        self.drive().poll_health()
    }

    fn counters(&self) -> DiskCounters {
        self.drive().counters(self.errors.load(Relaxed))
    }

    fn open_queue(&self) -> Result<SsdQueue<'_, P>, Error> {
        let rings = &self.drive().started()?.rings;
        let mut refusal = Error::exhausted("the open queues of a namespace", self.tables.len());
        for (index, tables) in self.tables.iter().flatten().enumerate() {
            match tables.try_lock() {
                Some(tables) if tables.is_tainted => {
                    refusal = Error::Busy(
                        "a queue was dropped with its leases out: close the card, and renew the disk",
                    );
                }
                Some(tables) => {
                    let number = self.first_queue + index;
                    let ring = rings[number % rings.len()]
                        .as_ref()
                        .expect("each is present");
                    let user = (number / rings.len()) as u16;
                    return Ok(SsdQueue::new(self, (index, tables), (user, ring)));
                }
                None => {}
            }
        }
        Err(refusal)
    }
}

impl<P: Platform> Drop for Namespace<'_, P> {
    fn drop(&mut self) {
        self.take_region();
    }
}

impl<P: Platform> fmt::Debug for Namespace<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Namespace").field(&self.info).finish()
    }
}
