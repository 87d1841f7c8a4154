//! Runs one check: keeps both queues busy until every message has been checked.

use core::ops::Range;
use core::time::Duration;

use bluebell::platform::Platform;
use bluebell::{Completion, Cq, Driver, Event, Link, Nic, PostError, Rejected, Returned};
use heapless::Vec;

use crate::checks::{Form, LARGEST_BATCH, Op, Twist};
use crate::failure::{Fault, Problem, ensure, same};
use crate::flavour::Flavour;
use crate::message::Messages;
use crate::run::Observer;
use crate::store::{BUFFER_BYTES as N, SLOTS};

/// Far longer than every retransmission of a request takes.
const PATIENCE: Duration = Duration::from_secs(5);
const BETWEEN_SIGNS_OF_LIFE: Duration = Duration::from_secs(1);

/// How far one queue has got.
#[derive(Clone, Copy, Default)]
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
    ) -> Result<usize, Fault> {
        let mut outcome = Ok(());
        let polled = cq.poll(|done| {
            if outcome.is_ok() {
                outcome = check(self.done, done).map_err(|problem| problem.in_request(self.done));
                self.done += 1;
            }
        });
        outcome.and(polled.map_err(Fault::from))
    }
}

pub(crate) struct Traffic<'a, D: Driver, T: Flavour> {
    nic: &'a Nic<D>,
    sender: &'a mut Link<D, T, N>,
    receiver: &'a mut Link<D, T, N>,
    messages: Messages<'a>,
    sends: Progress,
    receives: Progress,
}

impl<'a, D: Driver, T: Flavour> Traffic<'a, D, T> {
    pub(crate) fn new(
        nic: &'a Nic<D>,
        [sender, receiver]: [&'a mut Link<D, T, N>; 2],
        messages: Messages<'a>,
    ) -> Self {
        let (sends, receives) = Default::default();
        Self {
            nic,
            sender,
            receiver,
            messages,
            sends,
            receives,
        }
    }

    /// Returns the number of completions that it checked.
    pub(crate) fn run(mut self, observer: &mut dyn Observer) -> Result<u32, Fault> {
        let (check, board) = (self.messages.check, self.nic.platform());
        if check.twist == Twist::TooWide {
            self.post_too_wide()?;
            return Ok(1);
        }
        let (mut last_progress, mut last_sign) = (board.now(), board.now());
        while self.finished() < check.count {
            if check.is_received() {
                self.post_receives()?;
            }
            self.post_sends()?;
            let (polled, now) = (self.poll()?, board.now());
            if polled > 0 {
                last_progress = now;
                if now - last_sign > BETWEEN_SIGNS_OF_LIFE {
                    observer.progress(
                        check.name,
                        self.sends.done.max(self.receives.done),
                        check.count,
                    );
                    last_sign = now;
                }
                continue;
            }
            match self.nic.poll_event() {
                None if now - last_progress > PATIENCE => {
                    return Err(Problem::Stalled(PATIENCE).in_request(self.finished()));
                }
                // Neither has to stop traffic that never leaves the card.
                None | Some(Event::Link { .. } | Event::PagesRefused { .. }) => {}
                Some(event) => return Err(Problem::Event(event).into()),
            }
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
        let window = if check.receive == Form::Buffer {
            depth
        } else {
            depth.min(SLOTS)
        };
        let limit = check.count.min(self.receives.done + window);
        while let Some(numbers) = self.receives.next_batch(limit) {
            numbers
                .clone()
                .try_for_each(|number| self.messages.stage_recv::<T>(number))?;
            let batch = collect(numbers, |number| self.messages.recv::<T>(number))?;
            self.receiver.pair.post_recv(batch)?;
            if check.twist == Twist::FillReceives && self.receives.posted == depth {
                let posted = self
                    .receiver
                    .pair
                    .post_recv([self.messages.recv::<T>(depth)?]);
                let extra = refused_as_full(posted, depth)?;
                self.take_back(extra.map(|recv| recv.into_memory()))?;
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
        if check.op != Op::Send || matches!(check.local, Form::Parts(_)) {
            // One fewer, since a fenced WRITE still needs the slot before its own.
            limit = limit.min(self.finished() + SLOTS - 1);
        }
        while let Some(numbers) = self.sends.next_batch(limit) {
            numbers
                .clone()
                .try_for_each(|number| self.messages.stage_work(number))?;
            let batch = collect(numbers, |number| self.messages.work(number))?;
            match check.twist == Twist::Selective && self.sends.posted < limit {
                true => self.sender.pair.post_unsignalled(batch)?,
                false => self.sender.pair.post(batch)?,
            }
            if check.twist == Twist::FillSends && self.sends.posted == depth {
                let posted = self.sender.pair.post([self.messages.work(depth)?]);
                let extra = refused_as_full(posted, depth)?;
                self.take_back(extra.map(|work| work.into_memory()))?;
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
        self.take_back(rejected.map(|work| work.into_memory()))
    }

    fn take_back(&self, mut memory: impl Iterator<Item = Returned<N>>) -> Result<(), Problem> {
        memory.try_for_each(|returned| self.messages.store.take_back(returned))
    }

    fn poll(&mut self) -> Result<usize, Fault> {
        let (messages, board) = (&mut self.messages, self.nic.platform());
        let received = (self.receives).poll(&mut self.receiver.cq, |number, done| {
            messages.received::<T>(number, done)
        })?;
        if messages.check.twist == Twist::FillSends && self.sends.posted < messages.check.count {
            return Ok(received);
        }
        let deadline = board.now() + PATIENCE;
        let sent = self.sends.poll(&mut self.sender.cq, |number, done| {
            messages.sent::<T>(number, done, || board.now() < deadline)
        })?;
        Ok(received + sent)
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
