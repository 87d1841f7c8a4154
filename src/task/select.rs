//! Waiting for the first of two futures.

use core::task::Poll;

use super::pinned::{both, poll_with};

/// The output of whichever future [`select`] saw end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
pub enum Either<A, B> {
    /// The first future's.
    First(A),
    /// The second future's.
    Second(B),
}

/// Runs two futures side by side until either ends, and then drops the other. The first wins a tie.
///
/// ```
/// use bluebell::{Either, block_on, select};
///
/// let request = core::future::pending::<u32>();
/// let order = async { "stop" };
/// assert_eq!(block_on(select(request, order)), Either::Second("stop"));
/// ```
pub fn select<A, B>(
    first: impl Future<Output = A>,
    second: impl Future<Output = B>,
) -> impl Future<Output = Either<A, B>> {
    first_of((first, second), Either::First, Either::Second)
}

/// Like [`select`], for two futures with the same output.
///
/// ```
/// use bluebell::{block_on, race, yield_now};
///
/// let slow = async {
///     yield_now().await;
///     "slow"
/// };
/// assert_eq!(block_on(race(slow, async { "quick" })), "quick");
/// ```
pub fn race<T>(
    first: impl Future<Output = T>,
    second: impl Future<Output = T>,
) -> impl Future<Output = T> {
    first_of((first, second), |output| output, |output| output)
}

pub(super) fn first_of<A: Future, B: Future, T>(
    futures: (A, B),
    from_first: impl Fn(A::Output) -> T,
    from_second: impl Fn(B::Output) -> T,
) -> impl Future<Output = T> {
    poll_with(futures, move |futures, context| {
        let (first, second) = both(futures);
        match first.poll(context) {
            Poll::Ready(output) => Poll::Ready(from_first(output)),
            Poll::Pending => second.poll(context).map(&from_second),
        }
    })
}
