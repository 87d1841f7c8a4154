//! Running commands, one at a time, while the card's page requests are served beside them.

#![expect(
    unsafe_code,
    reason = "the command ring is kept for as long as its entries"
)]

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use super::command_entry::CommandEntry;
use super::event::Events;
use super::heartbeat::Heartbeat;
use super::layout::header;
use super::opcodes::{Command, Effect};
use super::pages::Pager;
use super::segment::InitSegment;
use crate::dma::{Attachment, Lent, Lock};
use crate::driver::common::command::{CommandFuture, CommandInterface, Fill};
use crate::driver::common::field::Field;
use crate::driver::common::health::{Health, Timeouts};
use crate::platform::Platform;
use crate::sizing::footprint::PAGE;
use crate::verbs::backend::Fallible;
use crate::verbs::types::Error;

/// What runs commands, apart from the board.
pub(super) struct Channel<R> {
    pub(super) segment: InitSegment<R>,
    command_entry: Lock<CommandEntry>,
    pub(super) pager: Lock<Pager>,
    pub(super) health: Health<Events<R>>,
    heartbeat: Heartbeat<R>,
    /// The objects that the card has, or may have.
    objects: AtomicU32,
    /// The states that the port has yet to be put in, to take up its new flow control.
    pub(super) port_states: Lock<&'static [u32]>,
    _ring: Lent,
}

impl<R: crate::platform::Registers> Channel<R> {
    pub(super) fn new<P>(attachment: &Attachment<P>, segment: InitSegment<R>) -> Result<Self, Error>
    where
        P: Platform<Registers = R>,
    {
        let (entries, stride) = segment.command_ring()?;
        let heartbeat = Heartbeat::new(attachment.platform())?;
        let ring = attachment.mapping.lend(PAGE)?;
        // SAFETY: these two entries differ, and the ring is kept beside them.
        let command_entry = |index| unsafe {
            CommandEntry::new(
                attachment.mapping,
                index,
                ring.at(index as usize * stride, stride),
            )
        };
        // Pages go through the last entry, as in the vendor's drivers.
        let (command_entry, pager) = (
            Lock::new(command_entry(0)?),
            Lock::new(Pager::new(command_entry(entries - 1)?)),
        );
        segment.set_command_ring(attachment.mapping.bus(ring.start()));
        Ok(Self {
            segment,
            command_entry,
            pager,
            health: Health::new(attachment),
            heartbeat,
            objects: AtomicU32::new(0),
            port_states: Lock::new(&[]),
            _ring: ring,
        })
    }

    pub(super) fn on<'a, P>(&'a self, attachment: &'a Attachment<P>) -> Commands<'a, P>
    where
        P: Platform<Registers = R>,
    {
        Commands {
            attachment,
            channel: self,
        }
    }

    /// One look, once in each interval.
    pub(super) fn check_health(&self) -> Result<(), Error> {
        self.segment.check_fatal_signs()?;
        let beating = self.heartbeat.check(self.health.timeouts.health_interval);
        // A syndrome alone is no failure, but it explains one.
        beating.or_else(|stall| self.segment.check_syndrome().and(Err(stall)))
    }

    pub(super) fn objects(&self) -> u32 {
        self.objects.load(Relaxed)
    }
}

impl<P: Platform> CommandInterface<P> for Channel<P::Registers> {
    type Buffer = CommandEntry;
    type Command = Command;

    fn buffer(&self) -> &Lock<CommandEntry> {
        &self.command_entry
    }

    fn send(
        &self,
        command_entry: &mut CommandEntry,
        command: Command,
        fill: &mut dyn FnMut(&mut CommandEntry),
    ) -> Result<(), Error> {
        command_entry.prepare(command)?;
        fill(command_entry);
        // Counted before it is sent, in case it is never answered.
        self.objects.fetch_add(command.creates().into(), Relaxed);
        self.segment.submit(command_entry);
        Ok(())
    }

    fn look(
        &self,
        attachment: &Attachment<P>,
        command_entry: &mut CommandEntry,
        after: Duration,
    ) -> Option<Result<Result<(), Error>, Error>> {
        // The card may hold a command back until it has been given pages.
        self.on(attachment).serve();
        let (outcome, syndrome) = (
            || self.segment.reap(command_entry),
            || self.segment.check_syndrome(),
        );
        self.health
            .poll_outcome(command_entry.command.name, after, outcome, syndrome)
    }

    fn settle(&self, command_entry: &CommandEntry, outcome: &Result<(), Error>) {
        let command = command_entry.command;
        let gone = match outcome {
            Ok(()) => command.effect == Effect::Destroys,
            Err(error) => command.creates() && error.left_card_unchanged(),
        };
        self.objects.fetch_sub(gone.into(), Relaxed);
    }
}

pub(super) type Call<'a, P, F> = CommandFuture<'a, P, Channel<<P as Platform>::Registers>, F>;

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
    pub(super) fn timeouts(self) -> Timeouts {
        self.channel.health.timeouts
    }

    /// A command whose input is what `fill` writes.
    pub(super) fn run<F>(self, command: Command, fill: F) -> Call<'a, P, F>
    where
        F: FnMut(&mut CommandEntry) + Unpin,
    {
        CommandFuture::new(self.attachment, self.channel, command, fill)
    }

    /// A command whose input is just `fields`.
    pub(super) fn order(
        self,
        command: Command,
        fields: &[(Field, u32)],
    ) -> Call<'a, P, impl Fill<CommandEntry>> {
        self.run(command, |input| input.set(fields))
    }

    /// A command that takes nothing but the number of its object.
    pub(super) fn order_on(
        self,
        command: Command,
        object: u32,
    ) -> Call<'a, P, impl Fill<CommandEntry>> {
        self.run(command, move |input| input.set(&[(header::object, object)]))
    }
}

impl<P: Platform, F: Fill<CommandEntry>> Call<'_, P, F> {
    /// Runs a command that creates an object, and returns its number as `wrap` makes it.
    pub(super) fn create<T>(self, wrap: impl Fn(u32) -> T) -> impl Fallible<T> {
        self.read(move |output| wrap(output.get(header::object)))
    }

    /// Runs a command, and returns one field of its output.
    pub(super) fn get(self, field: Field) -> impl Fallible<u32> {
        self.read(move |output| output.get(field))
    }
}
