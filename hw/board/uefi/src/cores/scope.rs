//! Running functions that borrow on other cores, as `std::thread::scope` does on threads.

use core::fmt;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64};

use super::{Core, PARKED, current, running};
use crate::arch::startup;
use crate::{clock, feed_watchdog};

/// Why a function was not run on a core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
pub enum CoreError {
    /// No core of this number has been started.
    NotStarted(usize),
    /// The core is running another function. Core 0 always is.
    Busy(usize),
}

impl fmt::Display for CoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotStarted(core) => write!(f, "core {core} has not been started"),
            Self::Busy(core) => write!(f, "core {core} is already running a function"),
        }
    }
}

impl core::error::Error for CoreError {}

/// What a core is to run.
pub(super) struct Job {
    /// The id of the scope that has the core, or [`NO_SCOPE`].
    scope: AtomicU64,
    /// On the stack of the core that spawns it, which waits until this is null again.
    offer: AtomicPtr<Offer>,
}

const NO_SCOPE: u64 = 0;

impl Job {
    pub(super) const fn new() -> Self {
        Self {
            scope: AtomicU64::new(NO_SCOPE),
            offer: AtomicPtr::new(ptr::null_mut()),
        }
    }
}

/// A closure, and the [`take_and_run`] of its type.
#[derive(Clone, Copy)]
struct Offer {
    function: *const (),
    run: unsafe fn(*const (), &Job),
}

/// Runs functions on other cores. They may borrow whatever outlives the call of [`scope`].
#[derive(Debug)]
pub struct Scope<'env> {
    id: u64,
    /// Keeps `'env` from shrinking, and the scope on its own core.
    env: PhantomData<*mut &'env ()>,
}

/// Calls `body`, and then waits for every function that it spawned, feeding the watchdog.
pub fn scope<'env, T>(body: impl FnOnce(&Scope<'env>) -> T) -> T {
    static NEXT_ID: AtomicU64 = AtomicU64::new(NO_SCOPE + 1);
    let scope = Scope {
        id: NEXT_ID.fetch_add(1, Relaxed),
        env: PhantomData,
    };
    // Nothing unwinds: a panic ends the firmware, with every stack as it is.
    let result = body(&scope);
    running().for_each(|core| wait_while(|| scope.has(core)));
    result
}

impl<'env> Scope<'env> {
    /// Moves `function` to the stack of `core`, and returns once it runs there.
    pub fn spawn<F: FnOnce() + Send + 'env>(
        &self,
        core: usize,
        function: F,
    ) -> Result<(), CoreError> {
        let target = running().nth(core).ok_or(CoreError::NotStarted(core))?;
        let job = &target.job;
        let reserve = || (job.scope).compare_exchange(NO_SCOPE, self.id, Acquire, Relaxed);
        if core == 0 || reserve().is_err() {
            return Err(CoreError::Busy(core));
        }
        let function = ManuallyDrop::new(function);
        let mut offer = Offer {
            function: (&raw const function).cast(),
            run: take_and_run::<F>,
        };
        // From now, so that a core which never wakes is noticed too.
        target.fed_at.store(clock::nanos(), Relaxed);
        job.offer.store(&raw mut offer, Release);
        startup::wake(target.id());
        wait_while(|| !job.offer.load(Acquire).is_null() && self.has(target));
        Ok(())
    }

    /// Whether a function that this scope spawned on `core` has yet to return.
    pub fn is_running(&self, core: usize) -> bool {
        running().nth(core).is_some_and(|core| self.has(core))
    }

    /// Waits until that function has returned, feeding the watchdog. The core can then take another.
    pub fn join(&self, core: usize) {
        wait_while(|| self.is_running(core));
    }

    fn has(&self, core: &Core) -> bool {
        core.job.scope.load(Acquire) == self.id
    }
}

fn wait_while(is_waiting: impl Fn() -> bool) {
    while is_waiting() {
        feed_watchdog();
        core::hint::spin_loop();
    }
}

/// # Safety
///
/// `function` is the `F` that `job` offers, and its owner does not use it again.
unsafe fn take_and_run<F: FnOnce()>(function: *const (), job: &Job) {
    // SAFETY: the caller's promise.
    let function = unsafe { function.cast::<F>().read() };
    job.offer.store(ptr::null_mut(), Release);
    function();
}

/// The life of each core but the first: it runs what it is offered, and sleeps in between.
pub(super) fn serve() -> ! {
    let Core { job, fed_at, .. } = current();
    loop {
        let Some(offer) = NonNull::new(job.offer.load(Acquire)) else {
            startup::sleep();
            continue;
        };
        // SAFETY: `spawn` keeps the offer until it is taken. The function may be sent here, and
        // what it borrows outlives its scope, which waits for the store below.
        unsafe {
            let Offer { function, run } = offer.read();
            run(function, job);
        }
        fed_at.store(PARKED, Relaxed);
        job.scope.store(NO_SCOPE, Release);
    }
}
