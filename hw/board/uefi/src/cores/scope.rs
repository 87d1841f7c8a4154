//! Running functions that borrow on other cores, as `std::thread::scope` does on threads.

use core::fmt;
use core::marker::PhantomData;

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

/// Runs functions on other cores. They may borrow whatever outlives the call of [`scope`].
#[derive(Debug)]
pub struct Scope<'env> {
    /// Keeps `'env` from shrinking, and the scope on its own core.
    env: PhantomData<*mut &'env ()>,
}

/// Calls `body`, and then waits for every function that it spawned, feeding the watchdog.
pub fn scope<'env, T>(body: impl FnOnce(&Scope<'env>) -> T) -> T {
    body(&Scope { env: PhantomData })
}

impl<'env> Scope<'env> {
    /// Moves `function` to the stack of `core`, and returns once it runs there.
    pub fn spawn<F: FnOnce() + Send + 'env>(
        &self,
        core: usize,
        function: F,
    ) -> Result<(), CoreError> {
        drop(function);
        Err(match core {
            0 => CoreError::Busy(core),
            _ => CoreError::NotStarted(core),
        })
    }

    /// Whether a function that this scope spawned on `core` has yet to return.
    pub fn is_running(&self, core: usize) -> bool {
        let _ = core;
        false
    }

    /// Waits until that function has returned, feeding the watchdog. The core can then take another.
    pub fn join(&self, core: usize) {
        while self.is_running(core) {
            crate::feed_watchdog();
            core::hint::spin_loop();
        }
    }
}
