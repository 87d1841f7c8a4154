//! Driving one future.

#![expect(
    unsafe_code,
    reason = "a future that is pinned where it was passed is never moved"
)]

use core::future::poll_fn;
use core::pin::Pin;
use core::task::{Context, Poll, Waker};

/// Runs a future to its end, spinning meanwhile. It suits boot and simple programs.
pub fn block_on<F: Future>(mut future: F) -> F::Output {
    // SAFETY: the argument is shadowed, so it stays where it is until it is dropped. `pin!` would
    // put a second copy on the stack.
    let mut future = unsafe { Pin::new_unchecked(&mut future) };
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
