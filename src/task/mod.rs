//! Driving the control path's futures without an executor.

use core::future::poll_fn;
use core::pin::{Pin, pin};
use core::task::{Context, Poll, Waker};
use core::time::Duration;

use crate::platform::Platform;

/// Runs a future to its end, spinning meanwhile. It suits boot and simple programs.
pub fn block_on<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    loop {
        match poll_once(future.as_mut()) {
            Poll::Ready(output) => return output,
            Poll::Pending => core::hint::spin_loop(),
        }
    }
}

/// Lets a future make progress without waiting, so that a loop can go on polling its CQs.
pub fn poll_once<F: Future + ?Sized>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// Gives way once, so that the loop that polls this future can do its other work.
pub fn yield_now() -> impl Future<Output = ()> {
    let mut has_given_way = false;
    poll_fn(move |context| {
        if core::mem::replace(&mut has_given_way, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
}

/// Runs two futures side by side until either ends, and then drops the other.
pub async fn race<T>(first: impl Future<Output = T>, second: impl Future<Output = T>) -> T {
    let (mut first, mut second) = (pin!(first), pin!(second));
    poll_fn(|context| match first.as_mut().poll(context) {
        Poll::Pending => second.as_mut().poll(context),
        ended => ended,
    })
    .await
}

/// Calls `check`, with the time waited so far, until it answers. It gives way between calls, and
/// asks to be woken at once, since nothing else would wake it under an executor.
pub(crate) fn until<T>(
    platform: &impl Platform,
    mut check: impl FnMut(Duration) -> Option<T>,
) -> impl Future<Output = T> {
    let start = platform.now();
    poll_fn(
        move |context| match check(platform.now().saturating_sub(start)) {
            Some(answer) => Poll::Ready(answer),
            None => {
                context.waker().wake_by_ref();
                Poll::Pending
            }
        },
    )
}
