//! Waiting for all of several futures.

use core::pin::Pin;
use core::task::{Context, Poll};

use super::pinned::{both, each, poll_with};

/// Runs two futures side by side until both have ended. Each is dropped as it ends.
///
/// ```
/// use bluebell::{block_on, join};
///
/// assert_eq!(block_on(join(async { 1 }, async { "two" })), (1, "two"));
/// ```
pub fn join<A, B>(
    first: impl Future<Output = A>,
    second: impl Future<Output = B>,
) -> impl Future<Output = (A, B)> {
    let mut outputs = (None, None);
    poll_with((Some(first), Some(second)), move |futures, context| {
        let (first, second) = both(futures);
        advance(first, &mut outputs.0, context);
        advance(second, &mut outputs.1, context);
        match outputs {
            (Some(_), Some(_)) => Poll::Ready((take(&mut outputs.0), take(&mut outputs.1))),
            _ => Poll::Pending,
        }
    })
}

/// Like [`join`], for any number of futures of one type. The outputs are in the futures' order.
///
/// ```
/// use bluebell::{block_on, join_array};
///
/// let squares = [1, 2, 3].map(|number| async move { number * number });
/// assert_eq!(block_on(join_array(squares)), [1, 4, 9]);
/// ```
pub fn join_array<T, const N: usize>(
    futures: [impl Future<Output = T>; N],
) -> impl Future<Output = [T; N]> {
    let mut outputs = [const { None }; N];
    poll_with(futures.map(Some), move |futures, context| {
        for (future, output) in each(futures).zip(&mut outputs) {
            advance(future, output, context);
        }
        match outputs.iter().all(Option::is_some) {
            true => Poll::Ready(outputs.each_mut().map(take)),
            false => Poll::Pending,
        }
    })
}

/// Polls a future that is still running. One that ends is dropped, and leaves its output.
fn advance<F: Future>(
    mut future: Pin<&mut Option<F>>,
    output: &mut Option<F::Output>,
    context: &mut Context<'_>,
) {
    if let Some(running) = future.as_mut().as_pin_mut()
        && let Poll::Ready(ended) = running.poll(context)
    {
        *output = Some(ended);
        future.set(None);
    }
}

fn take<T>(output: &mut Option<T>) -> T {
    output.take().expect("every future has ended")
}
