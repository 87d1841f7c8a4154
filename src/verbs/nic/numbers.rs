//! Giving a new pair a number under which no earlier pair can still be heard of.

use super::Nic;
use crate::dma::Pages;
use crate::sizing::Transport;
use crate::verbs::backend::{Collector, PairSpec};
use crate::{Array, Driver, Error, PairNumber};

impl<D: Driver> Nic<D> {
    /// Creates a pair on the card, in the reset state.
    ///
    /// The card may hand out the number of a destroyed pair whose CQ has not been polled since. A
    /// pair with such a number is left standing until another number has come, and then destroyed.
    /// The outer error says that this failed, so that the card still knows of `rings`.
    pub(super) async fn create_unmistakable(
        &self,
        spec: &PairSpec,
        rings: &Pages,
    ) -> Result<Result<PairNumber, Error>, Error> {
        // These have no choice of number, and their completions never reach a user.
        let is_special = matches!(spec.transport, Transport::Management | Transport::Ethernet);
        let is_taken = |number| !is_special && self.registry.has_pair(number);

        let mut created = self.driver.create_pair(spec, rings).await;
        let mut standing = None;
        while let Ok(number) = created
            && is_taken(number)
        {
            let noted = self.note(&mut standing, number);
            created = match noted {
                Ok(()) => self.driver.create_pair(spec, rings).await,
                Err(error) => self
                    .driver
                    .destroy_pair(spec, number)
                    .await
                    .map(|()| Err(error))?,
            };
        }
        if let Some((numbers, count)) = standing {
            for &number in &numbers[..count] {
                self.driver.destroy_pair(spec, number).await?;
            }
        }

        if let (Ok(number), false) = (created, is_special) {
            self.driver.collector().collect();
            self.driver.inbox().forget_pair(number);
        }
        Ok(created)
    }

    /// Adds a number to those that are left standing, whose memory is taken only for the first.
    fn note(
        &self,
        standing: &mut Option<(Array<PairNumber>, usize)>,
        number: PairNumber,
    ) -> Result<(), Error> {
        let (numbers, count) = match standing {
            Some(standing) => standing,
            None => {
                let most = self.registry.pair_count().max(1);
                standing.insert((self.memory().array(most, |_| number)?, 0))
            }
        };
        *numbers.get_mut(*count).ok_or(Error::Busy(
            "the card keeps giving out the numbers of destroyed pairs: poll their CQs",
        ))? = number;
        *count += 1;
        Ok(())
    }
}
