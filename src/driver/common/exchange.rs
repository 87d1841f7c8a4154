//! One command's use of the slot that callers share, as a single future.
//!
//! It is written by hand so that all of the waiting is compiled once, and each command adds only
//! the closure that writes its input.

use core::future::poll_fn;
use core::ops::Deref;
use core::pin::Pin;
use core::task::{Context, Poll};
use core::time::Duration;

use crate::Error;
use crate::dma::{Guard, Host, Lock};
use crate::platform::Platform;
use crate::verbs::backend::Attempt;

/// Writes a command's input, once it is the command's turn.
pub(crate) trait Fill<S>: FnMut(&mut S) + Unpin {}

impl<S, F: FnMut(&mut S) + Unpin> Fill<S> for F {}

pub(crate) trait Slot {
    /// A caller is done with the slot, which the card may still have.
    fn vacate(&mut self) {}
}

/// A family's way to run commands.
pub(crate) trait Carrier<P: Platform> {
    type Slot: Slot;
    type Command: Copy + Unpin;

    fn slot(&self) -> &Lock<Self::Slot>;

    /// How long a command may take.
    fn timeout(&self) -> Duration;

    /// Gives the card a command, whose input is zero but for what `fill` writes.
    fn send(
        &self,
        slot: &mut Self::Slot,
        command: Self::Command,
        fill: &mut dyn FnMut(&mut Self::Slot),
    ) -> Result<(), Error>;

    /// One look at the slot's command: its outcome, or an error if the card will never give one.
    fn look(
        &self,
        host: &Host<P>,
        slot: &mut Self::Slot,
        after: Duration,
    ) -> Option<Result<Result<(), Error>, Error>>;

    /// Takes note of how a command went, unless it was abandoned.
    fn settle(&self, _: Self::Command, _: &Result<(), Error>) {}
}

/// The slot, for as long as one caller has it.
pub(crate) struct Held<'a, S: Slot>(Guard<'a, S>);

impl<S: Slot> Deref for Held<'_, S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.0
    }
}

impl<S: Slot> Drop for Held<'_, S> {
    fn drop(&mut self) {
        self.0.vacate();
    }
}

/// Awaiting it runs the command, and ignores any output.
pub(crate) struct Exchange<'a, P: Platform, C: Carrier<P>, F> {
    turn: Turn<'a, P, C>,
    fill: F,
}

impl<'a, P: Platform, C: Carrier<P>, F: Fill<C::Slot>> Exchange<'a, P, C, F> {
    pub(crate) fn new(host: &'a Host<P>, carrier: &'a C, command: C::Command, fill: F) -> Self {
        let turn = Turn {
            host,
            carrier,
            command,
            slot: None,
            is_sent: false,
            since: None,
        };
        Self { turn, fill }
    }

    /// Runs the command, and keeps the slot so that its output can be read.
    pub(crate) fn reply(mut self) -> impl Attempt<Held<'a, C::Slot>> {
        poll_fn(move |context| self.turn.poll_reply(context, &mut self.fill))
    }

    /// Runs the command, and picks something from its output.
    pub(crate) fn read<T>(mut self, pick: impl Fn(&C::Slot) -> T) -> impl Attempt<T> {
        poll_fn(move |context| {
            let reply = self.turn.poll_reply(context, &mut self.fill);
            reply.map_ok(|output| pick(&output))
        })
    }
}

impl<P: Platform, C: Carrier<P>, F: Fill<C::Slot>> Future for Exchange<'_, P, C, F> {
    type Output = Result<(), Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { turn, fill } = self.get_mut();
        turn.poll_done(context, fill)
    }
}

/// In this order, so that making one is a few whole words.
#[repr(C)]
struct Turn<'a, P: Platform, C: Carrier<P>> {
    host: &'a Host<P>,
    carrier: &'a C,
    command: C::Command,
    slot: Option<Held<'a, C::Slot>>,
    is_sent: bool,
    /// When the present wait began: for the slot, for its last command, or for ours.
    since: Option<Duration>,
}

impl<'a, P: Platform, C: Carrier<P>> Turn<'a, P, C> {
    #[inline(never)]
    fn poll_done(
        &mut self,
        context: &mut Context<'_>,
        fill: &mut dyn FnMut(&mut C::Slot),
    ) -> Poll<Result<(), Error>> {
        self.poll_reply(context, fill).map_ok(drop)
    }

    #[inline(never)]
    fn poll_reply(
        &mut self,
        context: &mut Context<'_>,
        fill: &mut dyn FnMut(&mut C::Slot),
    ) -> Poll<Result<Held<'a, C::Slot>, Error>> {
        let Some(outcome) = self.advance(fill) else {
            // Nothing else would wake it under an executor.
            context.waker().wake_by_ref();
            return Poll::Pending;
        };
        let slot = self.slot.take();
        Poll::Ready(outcome.map(|()| slot.expect("the command ran in it")))
    }

    /// Goes as far as it can without waiting.
    fn advance(&mut self, fill: &mut dyn FnMut(&mut C::Slot)) -> Option<Result<(), Error>> {
        loop {
            let now = self.host.platform().now();
            let after = now.saturating_sub(*self.since.get_or_insert(now));
            let Some(Held(slot)) = &mut self.slot else {
                let Some(slot) = self.carrier.slot().try_lock() else {
                    // The command ahead has a deadline of its own, if its future is polled.
                    let busy = Error::Busy("the command ahead is no longer being polled");
                    return (after > 2 * self.carrier.timeout()).then_some(Err(busy));
                };
                (self.slot, self.since) = (Some(Held(slot)), None);
                continue;
            };
            match self.carrier.look(self.host, slot, after)? {
                Err(lost) => return Some(Err(lost)),
                Ok(outcome) if self.is_sent => {
                    self.carrier.settle(self.command, &outcome);
                    return Some(outcome);
                }
                // A dropped future may have left its command with the card.
                Ok(_abandoned) => {}
            }
            if let Err(error) = self.carrier.send(slot, self.command, fill) {
                return Some(Err(error));
            }
            (self.is_sent, self.since) = (true, None);
        }
    }
}
