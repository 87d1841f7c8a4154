use core::cell::Cell;
use core::future::pending;
use core::pin::pin;
use core::task::{Context, Poll, Waker};
use core::time::Duration;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::Wake;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

struct Dial(Cell<Duration>);

impl Dial {
    fn new() -> Self {
        Self(Cell::new(100 * SECOND))
    }

    fn advance(&self, by: Duration) {
        self.0.set(self.0.get() + by);
    }
}

impl Clock for Dial {
    fn time(&self) -> Duration {
        self.0.get()
    }
}

async fn after<T>(turns: u32, output: T) -> T {
    for _ in 0..turns {
        yield_now().await;
    }
    output
}

#[test]
fn a_sleep_counts_from_its_call() {
    let clock = Dial::new();
    let mut nap = pin!(sleep(&clock, 2 * SECOND));
    clock.advance(SECOND);
    assert!(poll_once(nap.as_mut()).is_pending());
    clock.advance(SECOND);
    assert!(poll_once(nap).is_ready());
    assert!(poll_once(pin!(sleep(&clock, Duration::MAX))).is_pending());
}

#[test]
fn a_timeout_drops_its_future_when_the_time_is_up() {
    let (clock, held) = (Dial::new(), Rc::new(()));
    let mut limited = pin!(timeout(&clock, SECOND, after(9, held.clone())));
    assert!(poll_once(limited.as_mut()).is_pending());
    clock.advance(SECOND);
    let elapsed = Elapsed { after: SECOND };
    assert_eq!(poll_once(limited.as_mut()), Poll::Ready(Err(elapsed)));
    assert_eq!(Rc::strong_count(&held), 1);
}

#[test]
fn a_ready_future_is_never_too_late() {
    let clock = Dial::new();
    assert_eq!(
        block_on(timeout(&clock, Duration::ZERO, after(0, 7))),
        Ok(7)
    );
}

#[test]
fn the_sooner_future_wins_and_the_first_wins_a_tie() {
    let winner = |first, second| block_on(select(after(first, 1), after(second, "two")));
    assert_eq!(winner(1, 2), Either::First(1));
    assert_eq!(winner(2, 1), Either::Second("two"));
    assert_eq!(winner(2, 2), Either::First(1));
    assert_eq!(block_on(race(pending(), after(3, 'b'))), 'b');
}

#[test]
fn joined_futures_run_side_by_side() {
    let mut two = pin!(join(after(2, 1), after(1, "two")));
    let mut three = pin!(join_array([after(2, 'a'), after(0, 'b'), after(1, 'c')]));
    for _ in 0..2 {
        assert!(poll_once(two.as_mut()).is_pending());
        assert!(poll_once(three.as_mut()).is_pending());
    }
    assert_eq!(poll_once(two), Poll::Ready((1, "two")));
    assert_eq!(poll_once(three), Poll::Ready(['a', 'b', 'c']));
    assert!(block_on(join_array([(); 0].map(|()| pending::<u8>()))).is_empty());
}

#[test]
fn a_joined_future_lets_go_as_soon_as_it_ends() {
    let held = Rc::new(());
    let copy = held.clone();
    let holder = core::future::poll_fn(move |_| Poll::Ready(Rc::strong_count(&copy)));
    let mut joined = pin!(join(holder, pending::<()>()));
    assert!(poll_once(joined.as_mut()).is_pending());
    assert_eq!(Rc::strong_count(&held), 1);
}

#[test]
fn a_wait_asks_an_executor_to_poll_it_again() {
    struct Wakes(AtomicU32);
    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }
    let (clock, wakes) = (Dial::new(), Arc::new(Wakes(AtomicU32::new(0))));
    let waker = Waker::from(wakes.clone());
    let limited = pin!(timeout(&clock, SECOND, pending::<()>()));
    assert!(limited.poll(&mut Context::from_waker(&waker)).is_pending());
    assert_eq!(wakes.0.load(Relaxed), 1);
}

#[test]
fn no_combinator_holds_a_future_twice() {
    let big = || async {
        let bytes = [1u8; 4096];
        yield_now().await;
        core::hint::black_box(&bytes);
    };
    let (clock, one) = (Dial::new(), size_of_val(&big()));
    for (futures, bytes) in [
        (1, size_of_val(&timeout(&clock, SECOND, big()))),
        (2, size_of_val(&select(big(), big()))),
        (2, size_of_val(&join(big(), big()))),
        (3, size_of_val(&race(race(big(), big()), big()))),
        (3, size_of_val(&join_array([big(), big(), big()]))),
    ] {
        assert!(bytes <= futures * one + 128, "{bytes} for {futures}");
    }
}
