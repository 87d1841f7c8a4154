//! The measuring loop.
//!
//! It allocates nothing. It reads the clock once for each doorbell, and once for each poll that
//! found something. A request's id is the time of its post.

use std::time::Duration;

use bluebell::{Data, Driver, Rc, Remote, RemoteKey, Work, yield_now};
use hdrhistogram::Histogram;

use crate::host::Host;
use crate::pairs::{PAGE, Pairs};
use crate::{Amount, Failure, Latency, Measurement, Operation, Path, Test};

/// The most completions between two readings of the clock.
pub(crate) const POLL_BATCH: usize = 64;
/// Empty polls between two readings of the clock.
const IDLE_POLLS: u32 = 32;
/// Nanoseconds between two looks at the card's events, the network and the signals. That is seldom
/// enough to stay out of the 99.9th percentile, for messages of up to 10 µs.
const TURN: u64 = 10_000_000;
const LONGEST_LATENCY: u64 = Duration::from_secs(3600).as_nanos() as u64;

/// The place of a pair that only SENDs.
pub(crate) const NOWHERE: Remote = Remote {
    address: 0,
    key: RemoteKey(0),
};

/// What else has to run while the requester does.
pub(crate) trait Beside {
    /// It is called at each poll of the CQ.
    fn each_poll(&mut self) -> Result<(), Failure> {
        Ok(())
    }

    /// It is called about every 10 ms.
    fn each_turn(&mut self) -> Result<(), Failure> {
        Ok(())
    }
}

/// How far one pair has got.
struct Lane {
    remote: Remote,
    posted: usize,
    unposted: usize,
    /// The requests that it may still put in flight.
    room: usize,
}

struct Requester<'a, D: Driver> {
    host: Host<'a, D>,
    test: Test,
    pairs: &'a mut Pairs<D>,
    lanes: Vec<Lane>,
    in_flight: usize,
    /// One poll's completions: a time of posting, and how many in a row had it.
    completed: Vec<(u64, u64)>,
    latencies: Histogram<u64>,
    stop_posting_at: u64,
    last_completion_at: u64,
}

/// Runs a test on connected pairs. `remotes` has each pair's place in the peer's memory.
pub(crate) async fn measure<D: Driver>(
    host: Host<'_, D>,
    (test, path): (Test, Path),
    pairs: &mut Pairs<D>,
    remotes: &[Remote],
    beside: &mut impl Beside,
) -> Result<Measurement, Failure> {
    let lane = |index| Lane {
        remote: remotes.get(index).copied().unwrap_or(NOWHERE),
        posted: 0,
        unposted: match test.amount {
            Amount::Iterations(each) => each as usize,
            Amount::Seconds(_) => usize::MAX,
        },
        room: test.depth as usize,
    };
    let mut requester = Requester {
        host,
        test,
        lanes: Vec::from_iter((0..pairs.all.len()).map(lane)),
        pairs,
        in_flight: 0,
        completed: Vec::with_capacity(POLL_BATCH),
        latencies: Histogram::new_with_max(LONGEST_LATENCY, 3).expect("its bounds are in order"),
        stop_posting_at: u64::MAX,
        last_completion_at: 0,
    };
    // Each has a loop of its own, so that its post is compiled for one operation.
    let elapsed = match test.operation {
        Operation::Write => requester.run(Work::write, beside).await,
        Operation::Read => requester.run(Work::read, beside).await,
        Operation::Send => requester.run(|data, _| Work::send(data), beside).await,
    }?;
    Ok(Measurement {
        test,
        path,
        messages: requester.latencies.len(),
        elapsed,
        latency: Some(Latency::of(&requester.latencies)),
    })
}

trait MakeWork: Fn(Data<'static, PAGE>, Remote) -> Work<'static, Rc, PAGE> + Copy {}
impl<F: Fn(Data<'static, PAGE>, Remote) -> Work<'static, Rc, PAGE> + Copy> MakeWork for F {}

#[inline(always)]
fn nanoseconds(host: &Host<'_, impl Driver>) -> u64 {
    host.now().as_nanos() as u64
}

impl<D: Driver> Requester<'_, D> {
    /// Returns the time from the first post to the last completion.
    async fn run(
        &mut self,
        work: impl MakeWork,
        beside: &mut impl Beside,
    ) -> Result<Duration, Failure> {
        let start = nanoseconds(&self.host);
        if let Amount::Seconds(seconds) = self.test.amount {
            self.stop_posting_at = start + u64::from(seconds) * 1_000_000_000;
        }
        self.last_completion_at = start;
        self.post(work)?;
        loop {
            let now = self.turn(work, beside)?;
            if self.in_flight == 0 {
                return Ok(Duration::from_nanos(self.last_completion_at - start));
            }
            self.host.check()?;
            beside.each_turn()?;
            if Duration::from_nanos(now - self.last_completion_at) >= self.host.settings.timeout {
                return Err(self.stalled());
            }
            yield_now().await;
        }
    }

    /// Polls and posts until the test or the turn is over, and returns the time.
    fn turn(&mut self, work: impl MakeWork, beside: &mut impl Beside) -> Result<u64, Failure> {
        let (mut now, mut idle_polls) = (nanoseconds(&self.host), 0);
        let end = now + TURN;
        while now < end && self.in_flight > 0 {
            beside.each_poll()?;
            if self.poll()? {
                now = self.last_completion_at;
                if now < self.stop_posting_at {
                    self.post(work)?;
                }
            } else if idle_polls == IDLE_POLLS {
                (now, idle_polls) = (nanoseconds(&self.host), 0);
            } else {
                idle_polls += 1;
            }
        }
        Ok(now)
    }

    /// Fills every pair's queue.
    #[inline(always)]
    fn post(&mut self, work: impl MakeWork) -> Result<(), Failure> {
        let batch = self.test.batch as usize;
        for ((pair, payload), lane) in self.pairs.all.iter_mut().zip(&mut self.lanes) {
            let (payload, remote) = (*payload, lane.remote);
            while let count @ 1.. = lane.room.min(lane.unposted).min(batch) {
                let now = nanoseconds(&self.host);
                pair.post((lane.posted..lane.posted + count).map(|nth| {
                    work(payload.data(nth), remote.offset(payload.offset(nth) as u64)).id(now)
                }))?;
                lane.posted += count;
                lane.unposted -= count;
                lane.room -= count;
                self.in_flight += count;
            }
        }
        Ok(())
    }

    /// Returns whether anything completed.
    #[inline(always)]
    fn poll(&mut self) -> Result<bool, Failure> {
        let mut failed = None;
        let count = self.pairs.cq.poll_at_most(POLL_BATCH, |done| {
            if !done.is_ok() {
                failed.get_or_insert(done.status());
            }
            self.lanes[done.context() as usize].room += 1;
            match self.completed.last_mut() {
                Some((posted_at, count)) if *posted_at == done.id() => *count += 1,
                _ => self.completed.push((done.id(), 1)),
            }
        })?;
        if count == 0 {
            return Ok(false);
        }
        let now = nanoseconds(&self.host);
        if let Some(status) = failed {
            let operation = self.test.operation;
            return Err(Failure::Request { operation, status });
        }
        for (posted_at, count) in self.completed.drain(..) {
            self.latencies.saturating_record_n(now - posted_at, count);
        }
        self.in_flight -= count;
        self.last_completion_at = now;
        Ok(true)
    }

    fn stalled(&self) -> Failure {
        Failure::Stalled {
            completed: self.latencies.len(),
            after: self.host.settings.timeout,
            hint: match self.test.operation {
                Operation::Send => {
                    ": the peer has no receives posted, so it may run another operation, or a \
                     shorter test"
                }
                Operation::Write | Operation::Read => "",
            },
        }
    }
}
