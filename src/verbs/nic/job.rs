//! What the control call under way has taken, and how far it has got with giving it back.

use core::mem;
use core::task::Poll;
use core::time::Duration;

use super::cq::Resize;
use super::numbers::NewPair;
use super::object::Object;
use crate::dma::Lent;
use crate::task::poll_with;
use crate::verbs::backend::{DoorbellPage, Driver, Fallible};
use crate::verbs::queue::CqRing;
use crate::verbs::types::Error;

/// The fields from `resize` to `object` are dismantled in that order.
pub(super) struct Job<D: Driver> {
    pub(super) resize: Option<Resize>,
    pub(super) pair: Option<NewPair>,
    pub(super) pages: NewPages,
    pub(super) doorbells: Option<DoorbellPage>,
    pub(super) object: Option<Object<D>>,
    pub(super) progress: Progress,
    /// The card may have a key whose number we never learnt. This outlasts the job.
    pub(super) may_have_lost_key: bool,
}

impl<D: Driver> Job<D> {
    pub(super) fn new() -> Self {
        Self {
            resize: None,
            pair: None,
            pages: NewPages::default(),
            doorbells: None,
            object: None,
            progress: Progress::default(),
            may_have_lost_key: false,
        }
    }

    /// Whatever the card may still have stays taken until it is reset.
    pub(super) fn clear(&mut self) {
        (self.resize, self.pair, self.doorbells) = (None, None, None);
        (self.pages, self.progress) = Default::default();
        self.object = None;
    }
}

/// The pages of a queue that is being created.
#[derive(Default)]
pub(super) struct NewPages {
    pub(super) cq_ring: Option<CqRing>,
    /// A CQ's doorbell record, or all of another queue.
    pub(super) rest: Option<Lent>,
}

impl NewPages {
    /// Takes the outcome of one of the queue's commands. If the card's state is then unknown, the
    /// pages are dropped, and so stay out of use until it is reset.
    pub(super) fn settle<T>(&mut self, created: Result<T, Error>) -> Result<T, Error> {
        if matches!(&created, Err(error) if !error.left_card_unchanged()) {
            *self = Self::default();
        }
        created
    }

    pub(super) fn take(&mut self) -> impl Iterator<Item = Lent> + use<> {
        let Self { cq_ring, rest } = mem::take(self);
        cq_ring.map(|ring| ring.pages).into_iter().chain(rest)
    }
}

/// What lets a dismantling be dropped at any point, and started again.
#[derive(Default)]
pub(super) struct Progress {
    is_awaiting_answer: bool,
    answer: Option<Result<(), Error>>,
    /// When the wait for a pair's last shared receive began.
    pub(super) waiting_since: Option<Duration>,
    /// The card has put the job's pair in the reset state.
    pub(super) has_stopped: bool,
}

impl Progress {
    /// Runs one step. If that was dropped the last time, this gives its answer and sends nothing.
    ///
    /// So the caller must record each step's success before its next `await`: started again, it
    /// then comes first to the step that was dropped.
    pub(super) fn step(&mut self, command: impl Fallible) -> impl Fallible {
        poll_with(command, |command, context| {
            let answer = (self.answer.take()).map_or_else(|| command.poll(context), Poll::Ready);
            self.is_awaiting_answer = answer.is_pending();
            answer
        })
    }

    /// Takes the answer to the last future that was dropped, which matters only if it was a step.
    pub(super) fn hear(&mut self, answer: Result<(), Error>) {
        if mem::take(&mut self.is_awaiting_answer) {
            self.answer = Some(answer);
        }
    }
}
