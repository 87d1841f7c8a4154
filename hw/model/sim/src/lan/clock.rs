//! The one clock of a LAN's cards, and running a test by it.

use std::task::Poll;
use std::thread;
use std::time::Duration;

use bluebell::{Clock, poll_once};

use super::Lan;

/// The time of a step in which something happens.
const BUSY_STEP: Duration = Duration::from_micros(50);
const IDLE_STEP: Duration = Duration::from_millis(10);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);
/// A driver that reads the clock more often than this between two steps is waiting by itself.
const READINGS_IN_A_STEP: u64 = 2000;

/// The next step of a LAN that has been idle for so long. A wait ends late by at most that much.
fn stride(idle: Duration) -> Duration {
    (idle / 4).clamp(BUSY_STEP, IDLE_STEP).max(idle / 100)
}

impl Clock for Lan {
    fn time(&self) -> Duration {
        self.now()
    }
}

impl Lan {
    /// The time. A card's clock runs ahead while its driver works, as each machine has its own CPU,
    /// and every step brings all cards to the latest.
    pub fn now(&self) -> Duration {
        let cards = self.cards.borrow();
        let times = cards.iter().map(|sim| sim.card().now());
        times.fold(self.time.get(), Duration::max)
    }

    /// Runs a future to its end, with a [step](Self::step) after each poll.
    ///
    /// # Panics
    ///
    /// If it outlasts the LAN's [patience](Self::set_patience).
    #[track_caller]
    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        let (mut future, start) = (Box::pin(future), self.now());
        self.idle.take();
        loop {
            self.step();
            if let Poll::Ready(output) = poll_once(future.as_mut()) {
                self.advance(Duration::ZERO);
                return output;
            }
            let patience = self.patience.get();
            assert!(
                self.now() - start < patience,
                "the future has not ended after {patience:?} on the LAN's clock. Does it poll every \
                 manager and CQ? A longer test needs `set_patience`, and one with threads `set_real_time`"
            );
        }
    }

    /// Carries the frames that wait, and lets a little time pass: more, the longer that no frame has
    /// been sent and no register written. It is for a test that has a loop of its own.
    pub fn step(&self) {
        let mut is_busy = self.switch.borrow_mut().carry();
        let is_real = self.is_real_time.get();
        let fine_ticks = if is_real {
            u64::MAX
        } else {
            READINGS_IN_A_STEP
        };
        for sim in self.cards.borrow().iter() {
            is_busy |= sim.pace.take_work();
            sim.pace.allow_fine_ticks(fine_ticks);
        }
        if is_busy {
            self.idle.take();
        }
        let mut step = stride(self.idle.get());
        if is_real {
            step = step.min(LONGEST_SLEEP);
            thread::sleep(step);
        }
        if let Some(due) = self.next_timer() {
            step = step.min(due.saturating_sub(self.now()).max(BUSY_STEP));
        }
        self.idle.set(self.idle.get() + step);
        self.advance(step);
    }

    /// Lets exactly so much time pass. The cards' timers run and their frames are carried, but no
    /// future is polled.
    pub fn advance(&self, by: Duration) {
        let end = self.now() + by;
        self.carry();
        // Stopping at each timer lets a retransmission be answered before the next is due.
        while let Some(due) = self.next_timer().filter(|&due| due < end) {
            self.move_to(due);
        }
        self.move_to(end);
    }

    /// Sets how long, on the LAN's clock, one [`run`](Self::run) may take. At first it is 5 minutes.
    pub fn set_patience(&self, patience: Duration) {
        self.patience.set(patience);
    }

    /// In real time, a step sleeps for as long as it moves the clock. Turn it on while another thread
    /// polls a card: the LAN cannot see that thread's work, and would skip past its deadlines.
    pub fn set_real_time(&self, is_real: bool) {
        self.is_real_time.set(is_real);
    }

    fn next_timer(&self) -> Option<Duration> {
        let cards = self.cards.borrow();
        cards.iter().filter_map(|sim| sim.card().next_timer()).min()
    }

    fn move_to(&self, time: Duration) {
        self.time.set(self.time.get().max(time));
        for sim in self.cards.borrow().iter() {
            let mut card = sim.card();
            let behind = time.saturating_sub(card.now());
            card.advance(behind);
        }
        self.carry();
    }

    fn carry(&self) {
        if self.switch.borrow_mut().carry() {
            self.idle.take();
        }
    }
}
