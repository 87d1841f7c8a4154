//! Creating a drive's I/O queues, each at the first depth that fits.

use core::sync::atomic::Ordering::Relaxed;
use core::{fmt, mem};

use super::admin::Admin;
use super::command::AdminCommand;
use super::control::power_counts;
use super::identify::CommandSetLimits;
use super::ring::{Ring, ring_bytes};
use super::settings::{LEAST_DEPTH, paged};
use super::signals::IoRing;
use super::staging::CHUNK;
use super::tenants::Tenant;
use super::{MOST_QUEUES, Settings, Ssd, SsdError};
use crate::dma::{Attachment, Lent};
use crate::log::log;
use crate::platform::Platform;
use crate::sizing::Tried;
use crate::sizing::footprint::PAGE;
use crate::{Array, Error, MemoryError, Request};

/// Room for the record of one ring, whatever the board's windows of registers are like.
const RING_RECORD_BYTES: usize = 640;

const STARTED_ALREADY: Error = Error::Busy("the drive has been started already");

/// The static memory of a started drive, but for its rings: the zeros and their list, and the
/// tables of rings and of namespaces.
pub(super) const fn table_bytes(settings: &Settings) -> usize {
    2 * PAGE
        + paged(settings.all_queues() * RING_RECORD_BYTES)
        + paged(settings.namespaces as usize * size_of::<Option<Tenant>>())
}

pub(super) struct Started<R> {
    pub(super) settings: Settings,
    pub(super) limits: CommandSetLimits,
    /// Each is present. Queue `n` of the drive uses ring `n` modulo their number.
    pub(super) rings: Array<Option<IoRing<R>>>,
    /// A page of zeros, and then a PRP list that names it over and over.
    _zeros: Lent,
    pub(super) zeros_address: u64,
}

/// The pairs of rings in the result of Set Features (Number of Queues).
pub(super) fn granted_queues(result: u32) -> u32 {
    (result & 0xffff).min(result >> 16) + 1
}

impl<P: Platform> Ssd<P> {
    /// How many queues the drive can have with none shared, up to [`MOST_QUEUES`]. Ask before
    /// [`Self::start`].
    pub async fn most_queues(&mut self) -> Result<u32, SsdError> {
        let state = self.state.get_mut().expect("it is never cloned");
        let control = state.control.get_mut();
        if control.tenants.places.is_some() {
            return Err(STARTED_ALREADY.into());
        }
        // The drive keeps this allotment until it is reset, whatever it is asked for later.
        let command = AdminCommand::SetQueueCount(MOST_QUEUES as u16);
        let reply = (control.admin.execute(self.attachment.platform(), command)).await?;
        Ok(granted_queues(reply.result()?).min(MOST_QUEUES))
    }

    /// Creates the I/O queues. Each depth is halved until the drive and the free memory allow it.
    /// If the drive has fewer queues than are asked for, they are shared, under a lock.
    ///
    /// It can be called once. If it fails or is dropped midway, close the drive.
    pub async fn start(&mut self, settings: Settings) -> Result<(), SsdError> {
        const { assert!(size_of::<Option<IoRing<P::Registers>>>() <= RING_RECORD_BYTES) };
        settings.check()?;
        let (drive, platform) = (&self.attachment, self.attachment.platform());
        let state = self.state.get_mut().expect("it is never cloned");
        let (control, serial) = (state.control.get_mut(), state.controller.identity.serial());
        if control.tenants.places.is_some() {
            return Err(STARTED_ALREADY.into());
        }
        let memory = drive.mapping.memory;
        control.tenants.places = Some(memory.array(settings.namespaces as usize, |_| None)?);
        let admin = &mut control.admin;
        admin.timeout = settings.timeout;

        let mut limits = CommandSetLimits::default();
        if admin.limits.version >= (2, 0) || admin.limits.has_command_sets {
            let reply = (admin.execute(platform, AdminCommand::IdentifyCommandSet)).await?;
            if reply.status.is_success() {
                limits = admin.data().command_set();
            }
        }
        let reply = admin.execute(platform, AdminCommand::GetHealthLog).await?;
        if reply.status.is_success() {
            control.power_counts = Some(power_counts(&admin.data().health()));
        }

        let asked = settings.all_queues() as u16;
        let reply = (admin.execute(platform, AdminCommand::SetQueueCount(asked))).await?;
        let count = granted_queues(reply.result()?).min(asked.into()) as u16;
        if count < asked {
            log!(
                warn,
                "ssd {}: {} queues share the {} that it has",
                serial,
                asked,
                count
            );
        }

        let has_cache = state.controller.abilities.has_volatile_cache;
        let caching = match (has_cache, settings.write_back) {
            (false, _) => "it has no volatile cache",
            (true, false) => "write-through: every write goes past its volatile cache",
            (true, true) => "write-back: a loss of power may take writes that are not flushed",
        };
        log!(info, "ssd {}: {}", serial, caching);

        let zeros = drive.mapping.lend(2 * PAGE)?;
        let zeros_address = drive.mapping.bus(zeros.start()).0;
        for entry in &zeros.words()[PAGE / 8..][..CHUNK / PAGE] {
            entry.store(zeros_address.to_le(), Relaxed);
        }
        let mut rings = memory.array(count.into(), |_| None)?;
        for (index, place) in (0..count).zip(rings.iter_mut()) {
            let wanted = Wanted {
                id: index + 1,
                users: (asked - index).div_ceil(count),
                rings_left: count - index,
            };
            let first = match admin.limits.most_entries {
                few @ ..LEAST_DEPTH => few,
                _ => settings.depth,
            };
            let mut tried = Tried::first(&Request::new().depth(first));
            let created = create_by_halving(drive, admin, wanted, &mut tried).await;
            let (id, depths) = (wanted.id, Depths(tried));
            match &created {
                Ok(_) => log!(
                    info,
                    "ssd {}: queue {}: depths tried {}; granted {}",
                    serial,
                    id,
                    depths,
                    tried.last()
                ),
                Err(error) => {
                    log!(
                        warn,
                        "ssd {}: queue {}: depths tried {}; {}",
                        serial,
                        id,
                        depths,
                        error
                    );
                }
            }
            *place = Some(IoRing::new(created?, wanted.users));
        }
        state.started = Some(Started {
            settings,
            limits,
            rings,
            _zeros: zeros,
            zeros_address,
        });
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Wanted {
    id: u16,
    users: u16,
    /// With this one.
    rings_left: u16,
}

async fn create_by_halving<P: Platform>(
    drive: &Attachment<P>,
    admin: &mut Admin<P::Registers>,
    wanted: Wanted,
    tried: &mut Tried,
) -> Result<Ring<P::Registers>, SsdError> {
    loop {
        match (
            create(drive, admin, wanted, tried.last()).await?,
            tried.halved(),
        ) {
            (Ok(ring), _) => return Ok(ring),
            (Err(refusal), None) => return Err(refusal),
            (Err(_), Some(next)) => *tried = next,
        }
    }
}

/// The inner error is one that a smaller depth may cure.
async fn create<P: Platform>(
    drive: &Attachment<P>,
    admin: &mut Admin<P::Registers>,
    wanted: Wanted,
    depth: u32,
) -> Result<Result<Ring<P::Registers>, SsdError>, SsdError> {
    if depth <= wanted.users.into() {
        return Err(SsdError::Unsupported(
            "the drive's queues are too few and too short to be shared by so many",
        ));
    }
    let most = admin.limits.most_entries;
    if let Err(error) = Error::check_range("a drive's queue depth", depth, 2, most) {
        return Ok(Err(error.into()));
    }
    // The first rings must not take what the last ones need.
    let needed = usize::from(wanted.rings_left) * ring_bytes(depth);
    let longest = drive.mapping.memory.free_bytes();
    if needed > longest {
        return Ok(Err(MemoryError::Short { needed, longest }.into()));
    }
    let ring = match Ring::new(
        drive,
        &admin.limits,
        wanted.id,
        (depth as u16, wanted.users),
    ) {
        Err(short @ SsdError::Other(Error::Memory(_))) => return Ok(Err(short)),
        ring => ring?,
    };

    let platform = drive.platform();
    let command = AdminCommand::CreateCompletionQueue(ring.place);
    let mut created = admin.execute(platform, command).await?.result();
    if created.is_ok() {
        let command = AdminCommand::CreateSubmissionQueue(ring.place);
        created = admin.execute(platform, command).await?.result();
        if created.is_err() {
            let command = AdminCommand::DeleteCompletionQueue(wanted.id);
            admin.execute(platform, command).await?.result()?;
        }
    }
    Ok(match created {
        Ok(_) => Ok(ring),
        Err(refusal) => {
            ring.discard();
            Err(refusal)
        }
    })
}

/// The depths tried, for the log.
struct Depths(Tried);

impl fmt::Display for Depths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        (self.0.depths())
            .try_for_each(|depth| write!(f, "{}{depth}", mem::replace(&mut separator, ", ")))
    }
}

impl defmt::Format for Depths {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::Display2Format(self).format(f);
    }
}
