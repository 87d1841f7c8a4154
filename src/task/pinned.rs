//! Polling futures where they lie.
//!
//! An `async fn` that pins its arguments keeps room for each twice, as given and as pinned, and that
//! doubles with every level of nesting. These projections let a combinator hold each future once.

#![expect(
    unsafe_code,
    reason = "a field of a pinned value is pinned too, and is never moved"
)]

use core::pin::Pin;
use core::task::{Context, Poll};

/// Like `poll_fn`, but it also owns `futures`, and lends them pinned to each call of `poll`. It drops
/// them as soon as `poll` is ready.
pub(crate) fn poll_with<F, T>(
    futures: F,
    poll: impl FnMut(Pin<&mut F>, &mut Context<'_>) -> Poll<T>,
) -> impl Future<Output = T> {
    PollWith {
        futures: Some(futures),
        poll,
    }
}

struct PollWith<F, P> {
    futures: Option<F>,
    poll: P,
}

impl<F, T, P: FnMut(Pin<&mut F>, &mut Context<'_>) -> Poll<T>> Future for PollWith<F, P> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        // SAFETY: `futures` is reached only through this pin. The type has no `Drop` that could move
        // it, and is `Unpin` only if `F` is.
        let (mut futures, poll) = unsafe {
            let Self { futures, poll } = self.get_unchecked_mut();
            (Pin::new_unchecked(futures), poll)
        };
        let running = futures.as_mut().as_pin_mut();
        let polled = poll(running.expect("it is not polled after its end"), context);
        if polled.is_ready() {
            futures.set(None);
        }
        polled
    }
}

pub(super) fn both<A, B>(pair: Pin<&mut (A, B)>) -> (Pin<&mut A>, Pin<&mut B>) {
    // SAFETY: a tuple drops its fields in place, and is `Unpin` only if they are.
    unsafe {
        let (first, second) = pair.get_unchecked_mut();
        (Pin::new_unchecked(first), Pin::new_unchecked(second))
    }
}

pub(super) fn each<F, const N: usize>(
    array: Pin<&mut [F; N]>,
) -> impl Iterator<Item = Pin<&mut F>> {
    // SAFETY: an array drops its elements in place, and is `Unpin` only if they are.
    unsafe { (array.get_unchecked_mut().iter_mut()).map(|one| Pin::new_unchecked(one)) }
}
