//! Control calls take turns, and each first clears up after those that were dropped.
//!
//! A call keeps what it has taken in the card's one [`Job`], and not in its own future. It takes the
//! finished object out at its end. So whatever is in the job when a turn starts was left by a dropped
//! future, and is [dismantled](Nic::dismantle), just as after a failure.

use core::pin::pin;
use core::task::Poll;

use super::Nic;
use super::job::Job;
use crate::dma::Guard;
use crate::log::log;
use crate::task::{poll_once, until};
use crate::verbs::backend::{Driver, Fallible};
use crate::verbs::types::Error;

impl<D: Driver> Nic<D> {
    /// Waits for the right to give the card commands. The job is empty at first.
    pub(super) fn turn(&self) -> impl Fallible<Guard<'_, Job<D>>> {
        until(self, move |waited| match self.job.try_lock() {
            Some(mut job) => self.clear_up(&mut job).then_some(Ok(job)),
            // The call ahead has deadlines of its own, if its future is polled.
            None => (waited > 2 * self.driver.command_timeout())
                .then_some(Err(Error::Busy("the call ahead is no longer being polled"))),
        })
    }

    /// Runs `make` in a turn. If it fails, what it has left in the job is given back.
    pub(super) async fn create<T>(
        &self,
        make: impl AsyncFnOnce(&mut Job<D>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut job = self.turn().await?;
        let error = match make(&mut job).await {
            Ok(made) => return Ok(made),
            Err(error) => error,
        };
        let dismantled = self.dismantle(&mut job).await;
        job.clear();
        dismantled.and(Err(error))
    }

    /// Does what the card has asked for, and clears up unless a call has the turn. It never waits.
    pub(super) fn serve(&self) {
        self.driver.serve();
        if let Some(mut job) = self.job.try_lock() {
            self.clear_up(&mut job);
        }
    }

    /// Goes as far as it can without waiting, and returns whether nothing is left.
    ///
    /// There is nowhere to keep a future between two calls, so each starts a new one. That goes on
    /// where the last stopped, since the job records every step.
    #[inline(never)]
    fn clear_up(&self, job: &mut Job<D>) -> bool {
        loop {
            match poll_once(pin!(self.resume(job))) {
                Poll::Pending => return false,
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(error)) => log!(
                    warn,
                    "what a dropped call had stays taken until the card is closed: {}",
                    error
                ),
            }
            job.clear();
            if !self.discarded.move_oldest_to(&mut job.object) {
                return true;
            }
        }
    }

    async fn resume(&self, job: &mut Job<D>) -> Result<(), Error> {
        let finished = self.driver.finish_abandoned().await;
        job.may_have_lost_key |= finished.is_err();
        job.progress.hear(finished?);
        self.dismantle(job).await
    }
}
