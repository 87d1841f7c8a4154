//! One command's use of the buffer that callers share, as a single future.
//!
//! It is written by hand so that all of the waiting is compiled once, and each command adds only
//! the closure that writes its input.
//!
//! The first poll sends the command or fails, so a future that was dropped while pending has left
//! its command with the card. No other is sent until [`abandoned`] has taken that one's answer.

use core::future::poll_fn;
use core::ops::Deref;
use core::pin::Pin;
use core::task::{Context, Poll};
use core::time::Duration;

use crate::dma::{Attachment, Guard, Lock};
use crate::platform::Platform;
use crate::task::until;
use crate::verbs::backend::Fallible;
use crate::verbs::types::Error;

/// The control path lets one call at a time give commands, so it never meets this.
const IN_USE: Error = Error::Busy("the card has another command");

/// Writes a command's input.
pub(crate) trait Fill<S>: FnMut(&mut S) + Unpin {}

impl<S, F: FnMut(&mut S) + Unpin> Fill<S> for F {}

/// Where a command's input is written and its output read.
pub(crate) trait CommandBuffer {
    /// When its command was sent, until somebody has taken the answer.
    fn sent(&mut self) -> &mut Option<Duration>;

    /// A caller is done with the buffer, which the card may still have.
    fn vacate(&mut self) {}
}

/// A family's way to run commands.
pub(crate) trait CommandInterface<P: Platform> {
    type Buffer: CommandBuffer;
    type Command: Copy + Unpin;

    fn buffer(&self) -> &Lock<Self::Buffer>;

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

    /// Takes note of how the buffer's command went.
    fn settle(&self, _: &Self::Buffer, _: &Result<(), Error>) {}
}

/// Like [`CommandInterface::look`], for a command that has been sent. It gives each answer once.
fn take_answer<P: Platform, C: CommandInterface<P>>(
    attachment: &Attachment<P>,
    interface: &C,
    buffer: &mut C::Buffer,
) -> Option<Result<Result<(), Error>, Error>> {
    let now = attachment.platform().now();
    let after = now.saturating_sub(buffer.sent().unwrap_or(now));
    let answer = interface.look(attachment, buffer, after)?;
    *buffer.sent() = None;
    Some(answer.inspect(|outcome| interface.settle(buffer, outcome)))
}

/// Waits for the command of a future that was dropped, if there is one. Gives what `pick` takes
/// from its buffer, and whether the card refused it. It fails if nobody can tell what the card did.
pub(crate) fn abandoned<P: Platform, C: CommandInterface<P>, T>(
    attachment: &Attachment<P>,
    interface: &C,
    pick: impl Fn(&C::Buffer) -> T,
) -> impl Fallible<Option<(T, Result<(), Error>)>> {
    until(attachment.platform(), move |_| {
        let mut guard = CommandGuard(interface.buffer().try_lock()?);
        if guard.0.sent().is_none() {
            return Some(Ok(None));
        }
        Some(match take_answer(attachment, interface, &mut guard.0)? {
            Ok(Err(error)) if !error.left_card_unchanged() => Err(error),
            answer => answer.map(|outcome| Some((pick(&guard), outcome))),
        })
    })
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
    exchange: Exchange<'a, P, C>,
    fill: F,
}

impl<'a, P: Platform, C: CommandInterface<P>, F: Fill<C::Buffer>> CommandFuture<'a, P, C, F> {
    pub(crate) fn new(
        attachment: &'a Attachment<P>,
        interface: &'a C,
        command: C::Command,
        fill: F,
    ) -> Self {
        let exchange = Exchange {
            attachment,
            interface,
            command,
            buffer: None,
        };
        Self { exchange, fill }
    }

    /// Runs the command, and keeps the buffer so that its output can be read.
    pub(crate) fn reply(mut self) -> impl Fallible<CommandGuard<'a, C::Buffer>> {
        poll_fn(move |context| self.exchange.poll_reply(context, &mut self.fill))
    }

    /// Runs the command, and picks something from its output.
    pub(crate) fn read<T>(mut self, pick: impl Fn(&C::Buffer) -> T) -> impl Fallible<T> {
        poll_fn(move |context| {
            let reply = self.exchange.poll_reply(context, &mut self.fill);
            reply.map_ok(|output| pick(&output))
        })
    }
}

impl<P: Platform, C: CommandInterface<P>, F: Fill<C::Buffer>> Future
    for CommandFuture<'_, P, C, F>
{
    type Output = Result<(), Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { exchange, fill } = self.get_mut();
        exchange.poll_done(context, fill)
    }
}

/// All of a command but the closure that writes its input.
struct Exchange<'a, P: Platform, C: CommandInterface<P>> {
    attachment: &'a Attachment<P>,
    interface: &'a C,
    command: C::Command,
    /// Present once the command has been sent.
    buffer: Option<CommandGuard<'a, C::Buffer>>,
}

impl<'a, P: Platform, C: CommandInterface<P>> Exchange<'a, P, C> {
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
        let buffer = match &mut self.buffer {
            Some(buffer) => buffer,
            None => match self.send(fill) {
                Ok(buffer) => self.buffer.insert(buffer),
                Err(error) => return Some(Err(error)),
            },
        };
        take_answer(self.attachment, self.interface, &mut buffer.0).map(Result::flatten)
    }

    fn send(
        &self,
        fill: &mut dyn FnMut(&mut C::Buffer),
    ) -> Result<CommandGuard<'a, C::Buffer>, Error> {
        let mut guard = CommandGuard(self.interface.buffer().try_lock().ok_or(IN_USE)?);
        let buffer = &mut *guard.0;
        if buffer.sent().is_some() {
            return Err(IN_USE);
        }
        // A card that has failed is sent nothing more.
        let last = self.interface.look(self.attachment, buffer, Duration::ZERO);
        last.ok_or(IN_USE)?.map(drop)?;
        self.interface.send(buffer, self.command, fill)?;
        *buffer.sent() = Some(self.attachment.platform().now());
        Ok(guard)
    }
}
