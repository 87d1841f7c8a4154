//! Giving a new pair a number that no earlier pair's completion can still carry.

use super::Nic;
use crate::dma::{Array, Lent};
use crate::sizing::Transport;
use crate::verbs::backend::{Driver, PairSpec};
use crate::verbs::types::{Error, Event, PairNumber};

impl<D: Driver> Nic<D> {
    /// Creates a pair on the card, in the reset state.
    ///
    /// The card may hand out the number of a destroyed pair whose CQ has not been polled since. A
    /// pair with such a number is kept until another number has come, so that the card cannot
    /// offer it again, and is then destroyed.
    /// The outer error says that this failed, so that the card still knows of `rings`.
    pub(super) async fn create_with_unused_number(
        &self,
        spec: &PairSpec,
        rings: &Lent,
    ) -> Result<Result<PairNumber, Error>, Error> {
        // These have no choice of number, and their completions never reach a user.
        let is_special = matches!(spec.transport, Transport::Management | Transport::Ethernet);
        let is_taken = |number| !is_special && self.registry.has_pair(number);

        let mut created = self.driver.create_pair(spec, rings).await;
        let mut held = None;
        while let Ok(number) = created
            && is_taken(number)
        {
            let noted = self.hold_number(&mut held, number);
            created = match noted {
                Ok(()) => self.driver.create_pair(spec, rings).await,
                Err(error) => self
                    .driver
                    .destroy_pair(spec, number)
                    .await
                    .map(|()| Err(error))?,
            };
        }
        if let Some((numbers, count)) = held {
            for &number in &numbers[..count] {
                self.driver.destroy_pair(spec, number).await?;
            }
        }

        if let (Ok(number), false) = (created, is_special) {
            let is_outdated =
                |event: &Event| matches!(*event, Event::PairFailed { pair, .. } if pair == number);
            self.events.catch_up(is_outdated);
        }
        Ok(created)
    }

    /// Adds a number to those that are held. Their memory is taken only when the first is.
    fn hold_number(
        &self,
        held: &mut Option<(Array<PairNumber>, usize)>,
        number: PairNumber,
    ) -> Result<(), Error> {
        let (numbers, count) = match held {
            Some(held) => held,
            None => {
                let most = self.registry.pair_count().max(1);
                held.insert((self.memory().array(most, |_| number)?, 0))
            }
        };
        *numbers.get_mut(*count).ok_or(Error::Busy(
            "the card keeps giving out the numbers of destroyed pairs: poll their CQs",
        ))? = number;
        *count += 1;
        Ok(())
    }
}
