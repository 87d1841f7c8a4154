//! Waiting by a clock.

use core::fmt;
use core::future::poll_fn;
use core::task::Poll;
use core::time::Duration;

use super::select::first_of;
use crate::platform::Platform;

/// What tells the time for [`sleep`] and [`timeout`]: any [`Platform`], or a [`Nic`](crate::Nic).
pub trait Clock {
    /// The time since some fixed moment. It never goes back.
    fn time(&self) -> Duration;
}

impl<P: Platform> Clock for P {
    fn time(&self) -> Duration {
        self.now()
    }
}

/// The time that [`timeout`] gave a future has run out. `?` makes it an
/// [`Error::Timeout`](crate::Error::Timeout).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Elapsed {
    /// How long the future was given.
    pub after: Duration,
}

impl fmt::Display for Elapsed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "timed out after {} ms", self.after.as_millis() as u64)
    }
}

/// Gives way until `duration` has passed since this call.
///
/// ```
/// use bluebell::{Driver, Error, Nic, sleep};
/// use core::time::Duration;
///
/// /// Ends only when the card has failed.
/// async fn watch<D: Driver>(nic: &Nic<D>) -> Result<(), Error> {
///     loop {
///         nic.health()?;
///         sleep(nic, Duration::from_secs(1)).await;
///     }
/// }
/// ```
pub fn sleep(clock: &impl Clock, duration: Duration) -> impl Future<Output = ()> {
    until(clock, move |waited| (waited >= duration).then_some(()))
}

/// Runs a future, and drops it if it has not ended when `duration` has passed since this call. The
/// future is polled before the clock is read, so one that is ready is never too late.
///
/// ```
/// use bluebell::{Domain, Driver, Error, Nic, timeout};
/// use core::time::Duration;
///
/// async fn domain_in_time<D: Driver>(nic: &Nic<D>) -> Result<Domain, Error> {
///     timeout(nic, Duration::from_millis(50), nic.create_domain()).await?
/// }
/// ```
pub fn timeout<T>(
    clock: &impl Clock,
    duration: Duration,
    future: impl Future<Output = T>,
) -> impl Future<Output = Result<T, Elapsed>> {
    let elapsed = until(clock, move |waited| {
        (waited >= duration).then_some(Elapsed { after: duration })
    });
    first_of((future, elapsed), Ok, Err)
}

/// Calls `check`, with the time waited so far, until it answers. It gives way between calls, and
/// asks to be woken at once, since nothing else would wake it under an executor.
pub(crate) fn until<T>(
    clock: &impl Clock,
    mut check: impl FnMut(Duration) -> Option<T>,
) -> impl Future<Output = T> {
    let start = clock.time();
    poll_fn(
        move |context| match check(clock.time().saturating_sub(start)) {
            Some(answer) => Poll::Ready(answer),
            None => {
                context.waker().wake_by_ref();
                Poll::Pending
            }
        },
    )
}
