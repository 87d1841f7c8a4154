//! The machine's cores. They are numbered from 0, which is the one that runs `main`.

mod area;
mod lock;
mod scope;
mod start;

use core::cell::UnsafeCell;
use core::iter;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use defmt::Encoder;

pub(crate) use self::area::Area;
pub(crate) use self::lock::Lock;
pub use self::scope::{CoreError, Scope, scope};
pub(crate) use self::start::arrive;
pub use self::start::start_cores;
use crate::machine;

/// What the board keeps for each core, in cache lines that no other core often writes.
#[repr(align(128))]
pub(crate) struct Core {
    /// For any but the first core, it is zero until the core has started, and for good if it has not.
    number: AtomicUsize,
    arrival: start::Arrival,
    job: scope::Job,
    /// The [`crate::clock::nanos`] when it last fed the watchdog, or [`PARKED`].
    pub(crate) fed_at: AtomicU64,
    /// Whether the core has yet to forget translations that another has changed.
    #[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "Arm broadcasts"))]
    pub(crate) must_flush: AtomicBool,
    /// The state of its log frame.
    pub(crate) encoder: UnsafeCell<Encoder>,
}

// SAFETY: only the core itself touches its encoder.
unsafe impl Sync for Core {}

/// A core with no function to run is never late.
pub(crate) const PARKED: u64 = u64::MAX;

static FIRST: Core = Core::new(0);

impl Core {
    const fn new(fed_at: u64) -> Self {
        Self {
            number: AtomicUsize::new(0),
            arrival: start::Arrival::new(),
            job: scope::Job::new(),
            fed_at: AtomicU64::new(fed_at),
            must_flush: AtomicBool::new(false),
            encoder: UnsafeCell::new(Encoder::new()),
        }
    }

    pub(crate) fn number(&self) -> usize {
        self.number.load(Relaxed)
    }

    /// Its processor's id, as ACPI has it.
    pub(crate) fn id(&self) -> u64 {
        Area::around(&raw const *self as usize)
            .map_or(machine::get().processors.first(), Area::processor)
    }
}

/// The core that calls this.
pub(crate) fn current() -> &'static Core {
    Area::current().map_or(&FIRST, Area::core)
}

/// A word that stands for the calling core even before it has a number, and is never zero.
pub(crate) fn me() -> usize {
    &raw const *current() as usize
}

/// Every core that runs, in order.
pub(crate) fn running() -> impl Iterator<Item = &'static Core> {
    let others = Area::prepared().map(Area::core);
    iter::once(&FIRST).chain(others.filter(|core| core.number.load(Acquire) != 0))
}

/// How many cores run, which is 1 until [`start_cores`] is called.
pub fn core_count() -> usize {
    running().count()
}

/// The number of the core that calls this.
pub fn this_core() -> usize {
    current().number()
}
