//! What a program asks of a drive, and the static memory that it takes.

use core::time::Duration;

use super::namespace::namespace_bytes;
use super::ring::ring_bytes;
use super::staging::Layout;
use super::start::table_bytes;
use super::{admin, staging};
use crate::sizing::footprint::PAGE;
use crate::{Error, MIB};

/// The most queues that are open on one drive at once, over all its namespaces.
pub const MOST_QUEUES: u32 = 64;

/// A command's id has 12 bits for its place in the queue.
pub(super) const MOST_DEPTH: u32 = 4096;
/// Halving ends here, as it does for a card's queues.
pub(super) const LEAST_DEPTH: u32 = 16;
const MOST_STAGING_BYTES: usize = staging::MOST_CHUNKS * staging::CHUNK;

/// How a drive is to be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Settings {
    pub(super) queues: u32,
    pub(super) namespaces: u32,
    pub(super) depth: u32,
    pub(super) staging: usize,
    pub(super) timeout: Duration,
    pub(super) write_back: bool,
}

impl Settings {
    /// One namespace with one queue of depth 256, 4 MiB of staging memory, and 30 s for a command.
    /// Each write is durable when it ends.
    pub const fn new() -> Self {
        Self {
            queues: 1,
            namespaces: 1,
            depth: 256,
            staging: 4 * MIB,
            timeout: Duration::from_secs(30),
            write_back: false,
        }
    }

    /// The queues that are open at once on each namespace: one for each poll group of each target.
    pub const fn queues(self, queues: u32) -> Self {
        Self { queues, ..self }
    }

    /// The drive's namespaces that are in use at once.
    pub const fn namespaces(self, namespaces: u32) -> Self {
        Self { namespaces, ..self }
    }

    /// The entries in each queue, from 16 to 4096. It is halved until it fits.
    pub const fn depth(self, depth: u32) -> Self {
        Self { depth, ..self }
    }

    /// Each queue's memory for transfers of more than 4 KiB, from 2 to 32 MiB in whole MiB. It is
    /// halved until it fits. Smaller transfers have a page for each entry besides.
    pub const fn staging(self, bytes: usize) -> Self {
        Self {
            staging: bytes,
            ..self
        }
    }

    /// How long a command may take before the drive is reset, from 10 ms to an hour.
    pub const fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Lets a write without FUA end while it is still in the drive's volatile cache. That is faster
    /// on many drives. But if the whole machine loses power, a host that reconnects is not told
    /// that such writes are gone, and its next flush succeeds. So by default every write has FUA.
    pub const fn write_back(self, write_back: bool) -> Self {
        Self { write_back, ..self }
    }

    /// Holds each figure to its range. [`Ssd::start`](super::Ssd::start) does this too.
    pub fn check(&self) -> Result<(), Error> {
        let all = u64::from(self.queues) * u64::from(self.namespaces);
        Error::check_range("a drive's queues", all, 1, MOST_QUEUES.into())?;
        Error::check_range("a drive's queue depth", self.depth, LEAST_DEPTH, MOST_DEPTH)?;
        let least = staging::LEAST_CHUNKS * staging::CHUNK;
        let [bytes, least, most] = [self.staging, least, MOST_STAGING_BYTES].map(|it| it as u64);
        Error::check_range("a queue's staging bytes", bytes, least, most)?;
        if !self.staging.is_multiple_of(staging::CHUNK) {
            return Err(Error::Invalid("staging memory comes in whole MiB"));
        }
        let milliseconds = u64::try_from(self.timeout.as_millis()).unwrap_or(u64::MAX);
        Error::check_range("a drive's timeout in ms", milliseconds, 10, 3_600_000)
    }

    /// The queues of all namespaces.
    pub(super) const fn all_queues(&self) -> usize {
        self.queues as usize * self.namespaces as usize
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::new()
    }
}

/// The bytes of static memory with which a drive and its namespaces get all that `settings` ask for,
/// whatever the drive is.
pub const fn static_memory(settings: &Settings) -> u64 {
    memory_with(settings, Layout::of(settings))
}

/// Like [`static_memory`], once the staging memory has been halved as far as it goes.
pub const fn least_memory(settings: &Settings) -> u64 {
    let staging = staging::LEAST_CHUNKS * staging::CHUNK;
    let least = settings.depth(LEAST_DEPTH).staging(staging);
    memory_with(settings, Layout::of(&least))
}

/// The rings come first, so a shortage of staging memory does not halve them.
const fn memory_with(settings: &Settings, layout: Layout) -> u64 {
    let state = PAGE + admin::BYTES + table_bytes(settings);
    let rings = settings.all_queues() * ring_bytes(settings.depth);
    (state + rings + settings.namespaces as usize * namespace_bytes(layout)) as u64
}

/// `bytes` in whole pages.
pub(super) const fn paged(bytes: usize) -> usize {
    bytes.next_multiple_of(PAGE)
}
