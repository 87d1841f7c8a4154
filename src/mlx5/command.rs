//! Running commands, one at a time, while the card's page requests are served beside them.

use core::ops::{Deref, DerefMut};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use super::event::Events;
use super::layout::{Field, header};
use super::opcodes::{Command, Effect};
use super::pages::Pager;
use super::segment::Segment;
use super::slot::Slot;
use crate::dma::{Guard, Host, Lent, Lock, Shared};
use crate::platform::Platform;
use crate::sizing::footprint::PAGE;
use crate::verbs::event::Inbox;
use crate::verbs::wait::until;
use crate::{Error, Event};

/// As long as Linux allows a command.
pub(super) const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
/// How often the card's health is looked at, as in Linux.
const HEALTH_INTERVAL: Duration = Duration::from_secs(2);

/// What runs commands, apart from the board.
pub(super) struct CommandRing<R> {
    pub(super) segment: Segment<R>,
    slot: Lock<Slot>,
    pub(super) pager: Lock<Pager>,
    /// Once a command is lost, the card's state is unknown, and every later one fails the same way.
    failure: Lock<Option<Error>>,
    health_due: Lock<Duration>,
    /// The objects that the card has, or may have.
    objects: AtomicU32,
    /// Present once the card has an event queue.
    pub(super) inbox: Option<Shared<Inbox<Events<R>>>>,
    _ring: Lent,
}

impl<R: crate::platform::Registers> CommandRing<R> {
    pub(super) fn new<P>(host: &Host<P>, segment: Segment<R>) -> Result<Self, Error>
    where
        P: Platform<Registers = R>,
    {
        let (entries, stride) = segment.command_ring()?;
        let ring = Lent::new(host.mapping.memory, PAGE)?;
        // SAFETY: the entries fit the page, these two differ, and the ring is kept beside them.
        let slot = |index| unsafe {
            Slot::new(
                host.mapping,
                index,
                ring.start().add(index as usize * stride),
            )
        };
        // Pages go through the last entry, as in the vendor's drivers.
        let (slot, pager) = (
            Lock::new(slot(0)?),
            Lock::new(Pager::new(slot(entries - 1)?)),
        );
        // SAFETY: the page is lent.
        unsafe { segment.set_command_ring(host.mapping.bus(ring.start())) };
        let (failure, objects) = (Lock::new(None), AtomicU32::new(0));
        Ok(Self {
            segment,
            slot,
            pager,
            failure,
            health_due: Lock::new(host.platform().now() + HEALTH_INTERVAL),
            objects,
            inbox: None,
            _ring: ring,
        })
    }

    pub(super) fn objects(&self) -> u32 {
        self.objects.load(Relaxed)
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        self.failure.lock().map_or(Ok(()), Err)
    }

    /// Other commands' callers get this error too, so it must not say that the card is unchanged.
    pub(super) fn fail(&self, error: Error) -> Error {
        debug_assert!(!error.left_card_unchanged());
        let mut failure = self.failure.lock();
        if let (None, Some(inbox)) = (*failure, &self.inbox) {
            inbox.report(Event::CardFailed);
        }
        *failure.get_or_insert(error)
    }

    /// Looks at the card's health, if that is due.
    pub(super) fn watch(&self, now: Duration) {
        let Some(mut due) = self.health_due.try_lock().filter(|due| now >= **due) else {
            return;
        };
        *due = now + HEALTH_INTERVAL;
        if let Err(error) = self.segment.check_health() {
            self.fail(error);
        }
    }
}

pub(super) struct Commands<'a, P: Platform> {
    pub(super) host: &'a Host<P>,
    pub(super) ring: &'a CommandRing<P::Registers>,
}

impl<P: Platform> Clone for Commands<'_, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P: Platform> Copy for Commands<'_, P> {}

impl<'a, P: Platform> Commands<'a, P> {
    /// Runs a command whose input is just `fields`.
    pub(super) async fn run(
        self,
        command: Command,
        fields: &[(Field, u32)],
    ) -> Result<Call<'a, P>, Error> {
        self.begin(command, fields).await?.run().await
    }

    /// Runs a command that returns nothing.
    pub(super) async fn order(
        self,
        command: Command,
        fields: &[(Field, u32)],
    ) -> Result<(), Error> {
        self.run(command, fields).await.map(drop)
    }

    /// Runs a command that takes nothing but the number of its object.
    pub(super) async fn order_on(self, command: Command, object: u32) -> Result<(), Error> {
        self.order(command, &[(header::object, object)]).await
    }

    /// Waits for its turn, and starts a command's input with `fields`.
    pub(super) async fn begin(
        self,
        command: Command,
        fields: &[(Field, u32)],
    ) -> Result<Call<'a, P>, Error> {
        let mut slot = until(self.host.platform(), |after| {
            match self.ring.slot.try_lock() {
                // The command ahead has a deadline of its own, unless its future is no longer polled.
                None if after > 2 * COMMAND_TIMEOUT => Some(Err(Error::Busy(
                    "the command ahead is no longer being polled",
                ))),
                slot => slot.map(Ok),
            }
        })
        .await?;
        // A dropped future may have left its command with the card.
        let _abandoned = self.wait(&mut slot).await?;
        slot.prepare(command)?;
        slot.set(fields);
        Ok(Call {
            commands: self,
            slot,
        })
    }

    /// The outcome of the slot's command, or an error if the card never gives the slot back.
    async fn wait(self, slot: &mut Slot) -> Result<Result<(), Error>, Error> {
        until(self.host.platform(), move |after| {
            // The card may hold a command back until it has been given pages.
            self.serve();
            if let Err(error) = self.ring.check() {
                return Some(Err(error));
            }
            if let Some(outcome) = self.ring.segment.reap(slot) {
                return Some(Ok(outcome));
            }
            let timeout = Error::Timeout {
                waiting_for: slot.command.name,
                after,
            };
            (after >= COMMAND_TIMEOUT).then(|| {
                let error = self.ring.segment.check_syndrome().err().unwrap_or(timeout);
                Err(self.ring.fail(error))
            })
        })
        .await
    }
}

/// The use of the slot for one command: first its input, then its output.
pub(super) struct Call<'a, P: Platform> {
    commands: Commands<'a, P>,
    slot: Guard<'a, Slot>,
}

impl<P: Platform> Call<'_, P> {
    pub(super) async fn run(mut self) -> Result<Self, Error> {
        let (ring, effect) = (self.commands.ring, self.slot.command.effect);
        // Counted before it is sent, in case this future is dropped.
        let creates = matches!(effect, Effect::Creates | Effect::CreatesQueue);
        ring.objects.fetch_add(creates.into(), Relaxed);
        ring.segment.submit(&mut self.slot);

        let outcome = self.commands.wait(&mut self.slot).await?;
        let gone = match outcome {
            Ok(()) => effect == Effect::Destroys,
            Err(error) => creates && error.left_card_unchanged(),
        };
        ring.objects.fetch_sub(gone.into(), Relaxed);
        outcome.map(|()| self)
    }

    /// Runs a command that creates an object, and returns its number.
    pub(super) async fn create(self) -> Result<u32, Error> {
        Ok(self.run().await?.get(header::object))
    }
}

impl<P: Platform> Deref for Call<'_, P> {
    type Target = Slot;

    fn deref(&self) -> &Slot {
        &self.slot
    }
}

impl<P: Platform> DerefMut for Call<'_, P> {
    fn deref_mut(&mut self) -> &mut Slot {
        &mut self.slot
    }
}

impl<P: Platform> Drop for Call<'_, P> {
    fn drop(&mut self) {
        if !self.slot.is_with_card() {
            self.slot.release();
        }
    }
}
