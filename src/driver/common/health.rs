//! Whether the card still works, and when to give up on a command.

use core::time::Duration;

use crate::counters::{Incident, Tally};
use crate::dma::{Attachment, Lock, Shared};
use crate::platform::Platform;
use crate::verbs::backend::{EventQueue, EventRing};
use crate::verbs::types::{Error, Event};

#[derive(Clone, Copy)]
pub(crate) struct Timeouts {
    pub(crate) command: Duration,
    /// How often the card's health is looked at.
    pub(crate) health_interval: Duration,
    /// How long the firmware may take to give pages back.
    pub(crate) reclaim: Duration,
}

impl Timeouts {
    /// What Linux allows a card that states none of its own.
    const DEFAULT: Self = Self {
        command: Duration::from_secs(60),
        health_interval: Duration::from_secs(2),
        reclaim: Duration::from_secs(5),
    };
}

/// Whether the card still works. Once a command is lost its state is unknown, and every later one
/// fails the same way.
pub(crate) struct Health<E> {
    failure: Lock<Option<Error>>,
    due: Lock<Duration>,
    pub(crate) timeouts: Timeouts,
    tally: &'static Tally,
    /// Present once the card has an event queue.
    pub(crate) events: Option<Shared<EventQueue<E>>>,
}

impl<E: EventRing> Health<E> {
    pub(crate) fn new(attachment: &Attachment<impl Platform>) -> Self {
        Self {
            failure: Lock::new(None),
            due: Lock::new(attachment.platform().now() + Timeouts::DEFAULT.health_interval),
            timeouts: Timeouts::DEFAULT,
            tally: attachment.epoch().tally(),
            events: None,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.failure.lock().map_or(Ok(()), Err)
    }

    /// Other commands' callers get this error too, so it must not say that the card is unchanged.
    pub(crate) fn fail(&self, error: Error) -> Error {
        debug_assert!(!error.left_card_unchanged());
        let mut failure = self.failure.lock();
        *failure.get_or_insert_with(|| {
            self.tally.count(Incident::CardFailure);
            if let Some(events) = &self.events {
                events.report(Event::CardFailed);
            }
            error
        })
    }

    /// Reads the events that wait, and asks the card how it is if that is due.
    pub(crate) fn watch(&self, now: Duration, ask: impl FnOnce() -> Result<(), Error>) {
        if let Some(mut due) = self.due.try_lock().filter(|due| now >= **due) {
            *due = now + self.timeouts.health_interval;
            if let Err(error) = ask() {
                self.fail(error);
            }
        }
        if let Some(events) = &self.events {
            events.collect();
        }
    }

    /// One look at a command that was sent `after` ago: its outcome, or why it will have none.
    pub(crate) fn poll_outcome<T>(
        &self,
        command: &'static str,
        after: Duration,
        outcome: impl FnOnce() -> Option<T>,
        syndrome: impl FnOnce() -> Result<(), Error>,
    ) -> Option<Result<T, Error>> {
        if let Err(error) = self.check() {
            return Some(Err(error));
        }
        let timeout = Error::Timeout {
            waiting_for: command,
            after,
        };
        let give_up = || Err(self.fail(syndrome().err().unwrap_or(timeout)));
        outcome()
            .map(Ok)
            .or_else(|| (after >= self.timeouts.command).then(give_up))
    }
}
