//! Runs one check: keeps both queues busy until every message has been checked.

use core::ops::Range;
use core::time::Duration;

use bluebell::platform::Platform;
use bluebell::{
    Completion, Cq, Driver, Event, Link, Nic, PostError, Rejected, Returned, yield_now,
};
use heapless::Vec;

use crate::checks::{DataForm, LARGEST_BATCH, Op, Variant};
use crate::failure::{Problem, RequestProblem, ensure, same};
use crate::message::Messages;
use crate::observer::Observer;
use crate::pair_type::TestedType;
use crate::test_memory::{BUFFER_BYTES as N, SLOTS};

/// Far longer than every retransmission of a request takes.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(5);
const BETWEEN_PROGRESS_REPORTS: Duration = Duration::from_secs(1);

/// How far one queue has got.
#[derive(Clone, Copy, Default, PartialEq)]
struct Progress {
    posted: u32,
    done: u32,
}

impl Progress {
    /// The next batch that stays below `limit`. Sizes vary, so that batches start everywhere.
    fn next_batch(&mut self, limit: u32) -> Option<Range<u32>> {
        let start = self.posted;
        let end = limit.min(start + 1 + start * 7 % LARGEST_BATCH as u32);
        self.posted = start.max(end);
        Some(start..end).filter(|batch| !batch.is_empty())
    }

    /// Hands each completion to `check`, with the number that it should have.
    fn poll<D: Driver>(
        &mut self,
        cq: &mut Cq<D, N>,
        mut check: impl FnMut(u32, Completion<N>) -> Result<(), Problem>,
    ) -> Result<(), RequestProblem> {
        let mut outcome = Ok(());
        let polled = cq.poll(|done| {
            if outcome.is_ok() {
                outcome = check(self.done, done).map_err(|problem| problem.in_request(self.done));
                self.done += 1;
            }
        });
        outcome.and(polled.map(drop).map_err(RequestProblem::from))
    }
}

pub(crate) struct Traffic<'a, D: Driver, T: TestedType> {
    nic: &'a Nic<D>,
    sender: &'a mut Link<D, T, N>,
    receiver: &'a mut Link<D, T, N>,
    messages: Messages<'a>,
    /// How long the check may go without a completion.
    timeout: Duration,
    sends: Progress,
    receives: Progress,
}

impl<'a, D: Driver, T: TestedType> Traffic<'a, D, T> {
    pub(crate) fn new(
        nic: &'a Nic<D>,
        [sender, receiver]: [&'a mut Link<D, T, N>; 2],
        messages: Messages<'a>,
        timeout: Duration,
    ) -> Self {
        let (sends, receives) = Default::default();
        Self {
            nic,
            sender,
            receiver,
            messages,
            timeout,
            sends,
            receives,
        }
    }

    /// Returns the number of completions that it checked.
    pub(crate) async fn run(mut self, observer: &mut dyn Observer) -> Result<u32, RequestProblem> {
        let (check, board) = (self.messages.check, self.nic.platform());
        if check.variant == Variant::TooWide {
            self.post_too_wide()?;
            return Ok(1);
        }
        let (mut last_progress, mut last_report) = (board.now(), board.now());
        while self.finished() < check.count {
            let before = (self.sends, self.receives);
            if check.is_received() {
                self.post_receives()?;
            }
            self.post_sends()?;
            // Read before the poll, so that a pause of this core is not taken for the card's.
            let now = board.now();
            self.poll()?;
            if (self.sends, self.receives) == before {
                check_events(self.nic)?;
                if now - last_progress > self.timeout {
                    return Err(Problem::Stalled(self.timeout).in_request(self.finished()));
                }
            } else {
                last_progress = now;
                if now - last_report > BETWEEN_PROGRESS_REPORTS {
                    let done = self.sends.done.max(self.receives.done);
                    observer.progress(check.name, done, check.count);
                    last_report = now;
                }
            }
            yield_now().await;
        }
        Ok(self.sends.done + self.receives.done)
    }

    /// The messages that have been checked at both ends.
    fn finished(&self) -> u32 {
        match self.messages.check.is_received() {
            true => self.sends.done.min(self.receives.done),
            false => self.sends.done,
        }
    }

    fn post_receives(&mut self) -> Result<(), Problem> {
        let (check, depth) = (
            self.messages.check,
            self.receiver.pair.grant().reserved.recv,
        );
        let window = if check.receive == DataForm::Buffer {
            depth
        } else {
            depth.min(SLOTS)
        };
        let limit = check.count.min(self.receives.done + window);
        while let Some(numbers) = self.receives.next_batch(limit) {
            numbers
                .clone()
                .try_for_each(|number| self.messages.prepare_recv::<T>(number))?;
            let batch = collect(numbers, |number| self.messages.recv::<T>(number))?;
            self.receiver.pair.post_recv(batch)?;
            if check.variant == Variant::FillReceives && self.receives.posted == depth {
                let posted = self
                    .receiver
                    .pair
                    .post_recv([self.messages.recv::<T>(depth)?]);
                let extra = refused_as_full(posted, depth)?;
                self.recycle(extra.map(|recv| recv.into_memory()))?;
            }
        }
        Ok(())
    }

    fn post_sends(&mut self) -> Result<(), Problem> {
        let (check, depth) = (self.messages.check, self.sender.pair.grant().reserved.send);
        let mut limit = check.count.min(self.sends.done + depth);
        if check.is_received() {
            // UC and UD drop a message that finds no receive.
            limit = limit.min(self.receives.posted);
        }
        if check.op != Op::Send || matches!(check.local, DataForm::Parts(_)) {
            // One fewer, since a fenced WRITE still needs the slot before its own.
            limit = limit.min(self.finished() + SLOTS - 1);
        }
        while let Some(numbers) = self.sends.next_batch(limit) {
            numbers
                .clone()
                .try_for_each(|number| self.messages.prepare_send(number))?;
            let batch = collect(numbers, |number| self.messages.work(number))?;
            match check.variant == Variant::Selective && self.sends.posted < limit {
                true => self.sender.pair.post_unsignalled(batch)?,
                false => self.sender.pair.post(batch)?,
            }
            if check.variant == Variant::FillSends && self.sends.posted == depth {
                let posted = self.sender.pair.post([self.messages.work(depth)?]);
                let extra = refused_as_full(posted, depth)?;
                self.recycle(extra.map(|work| work.into_memory()))?;
            }
        }
        Ok(())
    }

    fn post_too_wide(&mut self) -> Result<(), Problem> {
        let posted = self.sender.pair.post([self.messages.work(0)?]);
        let rejected = posted.err().ok_or(Problem::Other("the queue took it"))?;
        match rejected.cause() {
            PostError::TooManyParts { parts, most, .. } => same("the most parts", most, parts - 1)?,
            other => return Err(other.into()),
        }
        self.recycle(rejected.map(|work| work.into_memory()))
    }

    fn recycle(&self, mut refused: impl Iterator<Item = Returned<N>>) -> Result<(), Problem> {
        refused.try_for_each(|returned| self.messages.memory.recycle(returned))
    }

    fn poll(&mut self) -> Result<(), RequestProblem> {
        let (messages, board) = (&mut self.messages, self.nic.platform());
        (self.receives).poll(&mut self.receiver.cq, |number, done| {
            messages.received::<T>(number, done)
        })?;
        if messages.check.variant == Variant::FillSends && self.sends.posted < messages.check.count
        {
            return Ok(());
        }
        let deadline = board.now() + self.timeout;
        self.sends.poll(&mut self.sender.cq, |number, done| {
            messages.sent::<T>(number, done, || board.now() < deadline)
        })
    }
}

fn collect<R>(
    numbers: Range<u32>,
    mut request: impl FnMut(u32) -> Result<R, Problem>,
) -> Result<Vec<R, LARGEST_BATCH>, Problem> {
    let mut batch = Vec::new();
    for number in numbers {
        ensure(
            batch.push(request(number)?).is_ok(),
            "the batch is too long",
        )?;
    }
    Ok(batch)
}

/// Checks the post of one request more than a queue holds, and returns that request.
fn refused_as_full<I: Iterator>(
    posted: Result<(), Rejected<I>>,
    granted: u32,
) -> Result<Rejected<I>, Problem> {
    let rejected = posted
        .err()
        .ok_or(Problem::Other("a full queue took another request"))?;
    match rejected.cause() {
        PostError::Full { depth, .. } => same("the full queue's depth", depth, granted)?,
        other => return Err(other.into()),
    }
    Ok(rejected)
}

/// Fails if the card reports something that stops traffic.
pub(crate) fn check_events(nic: &Nic<impl Driver>) -> Result<(), Problem> {
    match nic.poll_event() {
        // Neither has to stop traffic that never leaves the card.
        None | Some(Event::Link { .. } | Event::PagesRefused { .. }) => Ok(()),
        Some(Event::CqFailed { error, .. }) => Err(error.into()),
        Some(event) => {
            // A card that has failed can say how.
            nic.health()?;
            Err(Problem::Event(event))
        }
    }
}
