//! One command's use of the buffer that callers share, as a single future.
//!
//! It is written by hand so that all of the waiting is compiled once, and each command adds only
//! the closure that writes its input.

use core::future::poll_fn;
use core::ops::Deref;
use core::pin::Pin;
use core::task::{Context, Poll};
use core::time::Duration;

use crate::dma::{Attachment, Guard, Lock};
use crate::platform::Platform;
use crate::verbs::backend::Fallible;
use crate::verbs::types::Error;

/// Writes a command's input, once it is the command's turn.
pub(crate) trait Fill<S>: FnMut(&mut S) + Unpin {}

impl<S, F: FnMut(&mut S) + Unpin> Fill<S> for F {}

/// Where a command's input is written and its output read. Callers take turns at it.
pub(crate) trait CommandBuffer {
    /// A caller is done with the buffer, which the card may still have.
    fn vacate(&mut self) {}
}

/// A family's way to run commands.
pub(crate) trait CommandInterface<P: Platform> {
    type Buffer: CommandBuffer;
    type Command: Copy + Unpin;

    fn buffer(&self) -> &Lock<Self::Buffer>;

    /// How long a command may take.
    fn timeout(&self) -> Duration;

    /// Gives the card a command, whose input is zero but for what `fill` writes.
    fn send(
        &self,
        buffer: &mut Self::Buffer,
        command: Self::Command,
        fill: &mut dyn FnMut(&mut Self::Buffer),
    ) -> Result<(), Error>;

    /// One look at the buffer's command: its outcome, or an error if the card will never give one.
    fn look(
        &self,
        attachment: &Attachment<P>,
        buffer: &mut Self::Buffer,
        after: Duration,
    ) -> Option<Result<Result<(), Error>, Error>>;

    /// Takes note of how a command went, unless it was abandoned.
    fn settle(&self, _: Self::Command, _: &Result<(), Error>) {}
}

/// The buffer, for as long as one caller has it.
pub(crate) struct CommandGuard<'a, S: CommandBuffer>(Guard<'a, S>);

impl<S: CommandBuffer> Deref for CommandGuard<'_, S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.0
    }
}

impl<S: CommandBuffer> Drop for CommandGuard<'_, S> {
    fn drop(&mut self) {
        self.0.vacate();
    }
}

/// Awaiting it runs the command, and ignores any output.
pub(crate) struct CommandFuture<'a, P: Platform, C: CommandInterface<P>, F> {
    turn: Turn<'a, P, C>,
    fill: F,
}

impl<'a, P: Platform, C: CommandInterface<P>, F: Fill<C::Buffer>> CommandFuture<'a, P, C, F> {
    pub(crate) fn new(
        attachment: &'a Attachment<P>,
        interface: &'a C,
        command: C::Command,
        fill: F,
    ) -> Self {
        let turn = Turn {
            attachment,
            interface,
            command,
            buffer: None,
            is_sent: false,
            since: None,
        };
        Self { turn, fill }
    }

    /// Runs the command, and keeps the buffer so that its output can be read.
    pub(crate) fn reply(mut self) -> impl Fallible<CommandGuard<'a, C::Buffer>> {
        poll_fn(move |context| self.turn.poll_reply(context, &mut self.fill))
    }

    /// Runs the command, and picks something from its output.
    pub(crate) fn read<T>(mut self, pick: impl Fn(&C::Buffer) -> T) -> impl Fallible<T> {
        poll_fn(move |context| {
            let reply = self.turn.poll_reply(context, &mut self.fill);
            reply.map_ok(|output| pick(&output))
        })
    }
}

impl<P: Platform, C: CommandInterface<P>, F: Fill<C::Buffer>> Future
    for CommandFuture<'_, P, C, F>
{
    type Output = Result<(), Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { turn, fill } = self.get_mut();
        turn.poll_done(context, fill)
    }
}

/// All of a command but the closure that writes its input.
struct Turn<'a, P: Platform, C: CommandInterface<P>> {
    attachment: &'a Attachment<P>,
    interface: &'a C,
    command: C::Command,
    buffer: Option<CommandGuard<'a, C::Buffer>>,
    is_sent: bool,
    /// When the present wait began: for the buffer, for its last command, or for ours.
    since: Option<Duration>,
}

impl<'a, P: Platform, C: CommandInterface<P>> Turn<'a, P, C> {
    #[inline(never)]
    fn poll_done(
        &mut self,
        context: &mut Context<'_>,
        fill: &mut dyn FnMut(&mut C::Buffer),
    ) -> Poll<Result<(), Error>> {
        self.poll_reply(context, fill).map_ok(drop)
    }

    #[inline(never)]
    fn poll_reply(
        &mut self,
        context: &mut Context<'_>,
        fill: &mut dyn FnMut(&mut C::Buffer),
    ) -> Poll<Result<CommandGuard<'a, C::Buffer>, Error>> {
        let Some(outcome) = self.advance(fill) else {
            // Nothing else would wake it under an executor.
            context.waker().wake_by_ref();
            return Poll::Pending;
        };
        let buffer = self.buffer.take();
        Poll::Ready(outcome.map(|()| buffer.expect("the command ran in it")))
    }

    /// Goes as far as it can without waiting.
    fn advance(&mut self, fill: &mut dyn FnMut(&mut C::Buffer)) -> Option<Result<(), Error>> {
        loop {
            let now = self.attachment.platform().now();
            let after = now.saturating_sub(*self.since.get_or_insert(now));
            let Some(CommandGuard(buffer)) = &mut self.buffer else {
                let Some(buffer) = self.interface.buffer().try_lock() else {
                    // The command ahead has a deadline of its own, if its future is polled.
                    let busy = Error::Busy("the command ahead is no longer being polled");
                    return (after > 2 * self.interface.timeout()).then_some(Err(busy));
                };
                (self.buffer, self.since) = (Some(CommandGuard(buffer)), None);
                continue;
            };
            match self.interface.look(self.attachment, buffer, after)? {
                Err(lost) => return Some(Err(lost)),
                Ok(outcome) if self.is_sent => {
                    self.interface.settle(self.command, &outcome);
                    return Some(outcome);
                }
                // A dropped future may have left its command with the card.
                Ok(_abandoned) => {}
            }
            if let Err(error) = self.interface.send(buffer, self.command, fill) {
                return Some(Err(error));
            }
            (self.is_sent, self.since) = (true, None);
        }
    }
}
