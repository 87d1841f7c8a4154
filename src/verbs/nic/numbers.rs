//! A pair that is being created, and giving it a number that no earlier pair's completion can carry.

use super::Nic;
use super::job::{Job, Progress};
use crate::dma::Array;
use crate::sizing::Transport;
use crate::verbs::backend::{Driver, PairSpec, Transition};
use crate::verbs::types::{Error, Event, PairNumber};

/// What the card has of a pair that has no handle yet. Its rings are the job's pages.
pub(super) struct NewPair {
    spec: PairSpec,
    number: Option<PairNumber>,
    /// It may have left the reset state.
    needs_reset: bool,
    /// The pairs that are kept only for their numbers, and how many.
    held: Option<(Array<PairNumber>, usize)>,
}

impl<D: Driver> Nic<D> {
    /// Creates a pair on the job's pages, in the init state.
    ///
    /// The card may hand out the number of a destroyed pair whose CQ has not been polled since. A
    /// pair with such a number is kept until another number has come, so that the card cannot
    /// offer it again, and is then destroyed.
    pub(super) async fn create_initialised(
        &self,
        job: &mut Job<D>,
        spec: &PairSpec,
    ) -> Result<PairNumber, Error> {
        const RINGS: &str = "the caller has put them in the job";
        // These have no choice of number, and their completions never reach a user.
        let is_special = matches!(spec.transport, Transport::Management | Transport::Ethernet);
        let pair = job.pair.insert(NewPair {
            spec: *spec,
            number: None,
            needs_reset: false,
            held: None,
        });
        let number = loop {
            let rings = job.pages.rest.as_ref().expect(RINGS);
            let created = self.driver.create_pair(spec, rings).await;
            let number = *pair.number.insert(job.pages.settle(created)?);
            if is_special || !self.registry.has_pair(number) {
                break number;
            }
            self.hold_number(pair, number)?;
        };
        self.release_numbers(pair, &mut job.progress).await?;
        if !is_special {
            let is_outdated =
                |event: &Event| matches!(*event, Event::PairFailed { pair, .. } if pair == number);
            self.events.catch_up(is_outdated);
        }

        pair.needs_reset = true;
        let init = Transition::Init(job.pages.rest.as_ref().expect(RINGS));
        let initialised = self.driver.modify_pair(spec, number, init).await;
        pair.needs_reset = initialised.is_ok();
        initialised.map(|()| number)
    }

    /// Moves the pair's number to those that are held. Their memory is taken only when the first is.
    fn hold_number(&self, pair: &mut NewPair, number: PairNumber) -> Result<(), Error> {
        let (numbers, count) = match &mut pair.held {
            Some(held) => held,
            none => {
                let most = self.registry.pair_count().max(1);
                none.insert((self.memory().array(most, |_| number)?, 0))
            }
        };
        *numbers.get_mut(*count).ok_or(Error::Busy(
            "the card keeps giving out the numbers of destroyed pairs: poll their CQs",
        ))? = number;
        (*count, pair.number) = (*count + 1, None);
        Ok(())
    }

    async fn release_numbers(
        &self,
        pair: &mut NewPair,
        progress: &mut Progress,
    ) -> Result<(), Error> {
        while let Some((numbers, count @ 1..)) = &mut pair.held {
            let last = numbers[*count - 1];
            (progress.step(self.driver.destroy_pair(&pair.spec, last))).await?;
            *count -= 1;
        }
        pair.held = None;
        Ok(())
    }

    /// Takes all of a new pair off the card.
    pub(super) async fn remove_new_pair(
        &self,
        pair: &mut NewPair,
        progress: &mut Progress,
    ) -> Result<(), Error> {
        self.release_numbers(pair, progress).await?;
        let Some(number) = pair.number else {
            return Ok(());
        };
        if pair.needs_reset {
            let reset = (self.driver).modify_pair(&pair.spec, number, Transition::Reset);
            progress.step(reset).await?;
            pair.needs_reset = false;
        }
        (progress.step(self.driver.destroy_pair(&pair.spec, number))).await
    }
}
