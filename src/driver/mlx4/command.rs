//! Running commands, one at a time, and watching the card's error buffer meanwhile.

use core::time::Duration;

use super::event::Events;
use super::hcr::Hcr;
use super::opcodes::Command;
use crate::dma::{Attachment, Lock};
use crate::driver::common::command::{CommandFuture, CommandInterface, Fill};
use crate::driver::common::health::Health;
use crate::driver::common::registers::RegisterPage;
use crate::platform::{Bar, Platform, Registers};
use crate::sizing::footprint::PAGE;
use crate::task::until;
use crate::verbs::types::Error;

/// What runs commands, apart from the board.
pub(super) struct Channel<R> {
    hcr: Lock<Hcr<R>>,
    pub(super) health: Health<Events<R>>,
    /// The page of the error buffer, and its offset there, once the firmware has said where it is.
    error_buffer: Option<(RegisterPage<R>, usize)>,
}

impl<R: Registers> Channel<R> {
    /// Waits until the firmware takes commands.
    pub(super) async fn new<P: Platform<Registers = R>>(
        attachment: &Attachment<P>,
    ) -> Result<Self, Error> {
        let (hcr, health) = (Hcr::new(attachment)?, Health::new(attachment));
        until(attachment.platform(), |after| {
            let is_ready = || hcr.is_ready().then_some(());
            health.poll_outcome("the card's firmware to start", after, is_ready, || Ok(()))
        })
        .await?;
        Ok(Self {
            hcr: Lock::new(hcr),
            health,
            error_buffer: None,
        })
    }

    pub(super) fn watch_errors<P>(&mut self, platform: &P, bar: Bar, at: usize) -> Result<(), Error>
    where
        P: Platform<Registers = R>,
    {
        if !at.is_multiple_of(size_of::<u32>()) || at > u32::MAX as usize {
            return Err(Error::BadReply("the place of its error buffer"));
        }
        self.error_buffer = Some((RegisterPage::map(platform, bar, at / PAGE)?, at % PAGE));
        Ok(())
    }

    fn check_syndrome(&self) -> Result<(), Error> {
        let read = |(page, offset): &(RegisterPage<R>, usize)| page.read(*offset);
        match self.error_buffer.as_ref().map_or(0, read) {
            0 => Ok(()),
            // A card that has left the bus reads as all ones.
            u32::MAX => Err(Error::CardFailed { syndrome: None }),
            word => Err(Error::CardFailed {
                syndrome: Some((word >> 24) as u8),
            }),
        }
    }
}

impl<P: Platform> CommandInterface<P> for Channel<P::Registers> {
    type Buffer = Mailbox<P>;
    /// With its input modifier.
    type Command = (Command, u32);

    fn buffer(&self) -> &Lock<Mailbox<P>> {
        &self.hcr
    }

    fn send(
        &self,
        hcr: &mut Mailbox<P>,
        (command, modifier): Self::Command,
        fill: &mut dyn FnMut(&mut Mailbox<P>),
    ) -> Result<(), Error> {
        hcr.prepare(command, modifier);
        fill(hcr);
        hcr.submit();
        Ok(())
    }

    fn look(
        &self,
        attachment: &Attachment<P>,
        hcr: &mut Mailbox<P>,
        after: Duration,
    ) -> Option<Result<Result<(), Error>, Error>> {
        Commands {
            attachment,
            channel: self,
        }
        .serve();
        let name = hcr.command.name;
        self.health
            .poll_outcome(name, after, || hcr.reap(), || self.check_syndrome())
    }
}

/// Where a command's input is written, and its output read.
pub(super) type Mailbox<P> = Hcr<<P as Platform>::Registers>;
type Call<'a, P, F> = CommandFuture<'a, P, Channel<<P as Platform>::Registers>, F>;

pub(super) struct Commands<'a, P: Platform> {
    pub(super) attachment: &'a Attachment<P>,
    pub(super) channel: &'a Channel<P::Registers>,
}

impl<P: Platform> Clone for Commands<'_, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P: Platform> Copy for Commands<'_, P> {}

impl<'a, P: Platform> Commands<'a, P> {
    /// A command whose input is its modifier, and what `fill` writes.
    pub(super) fn run<F>(self, command: Command, modifier: u32, fill: F) -> Call<'a, P, F>
    where
        F: FnMut(&mut Mailbox<P>) + Unpin,
    {
        CommandFuture::new(self.attachment, self.channel, (command, modifier), fill)
    }

    /// A command that takes at most the number of its object.
    pub(super) fn order(self, command: Command, object: u32) -> Call<'a, P, impl Fill<Mailbox<P>>> {
        self.run(command, object, |_| {})
    }

    /// A command whose input fits the register.
    pub(super) fn order_with(
        self,
        command: Command,
        modifier: u32,
        immediate: u64,
    ) -> Call<'a, P, impl Fill<Mailbox<P>>> {
        self.run(command, modifier, move |input| input.in_param = immediate)
    }

    pub(super) fn serve(self) {
        let now = self.attachment.platform().now();
        self.channel
            .health
            .watch(now, || self.channel.check_syndrome());
    }
}
