//! Freeing a queue's pages, once the card has let go of them.
//!
//! Each function stands beside the command, or the refusal, that shows that it has. Pages that are
//! dropped anywhere else stay out of use until the card is reset. A region looks after its own.

#![expect(
    unsafe_code,
    reason = "pages are freed only once the card has let go of them"
)]

use super::Nic;
use super::job::{Job, Progress};
use crate::dma::Lent;
use crate::verbs::backend::Driver;
use crate::verbs::queue::{UntypedCq, UntypedPair, UntypedSrq};
use crate::verbs::types::Error;

/// # Safety
///
/// The card has let go of the pages, or never heard of them.
unsafe fn free(pages: impl IntoIterator<Item = Lent>) {
    // SAFETY: the caller's promise.
    (pages.into_iter()).for_each(|pages| drop(unsafe { pages.reclaim() }));
}

/// Frees the new pages that only a failed command named, unless the card may have kept them.
pub(super) fn free_if_refused(error: Error, named: impl IntoIterator<Item = Lent>) {
    if error.left_card_unchanged() {
        // SAFETY: the card refused the command, or never saw it.
        unsafe { free(named) };
    }
}

/// Frees the pages of a CQ that the card no longer has.
pub(super) fn free_cq<D: Driver>(cq: UntypedCq<D>) {
    assert!(cq.is_destroyed || cq.state.epoch.is_over());
    // SAFETY: just checked.
    unsafe { free(cq.into_pages()) };
}

impl<D: Driver> Nic<D> {
    /// Gives back what there is of a queue whose creation has failed or was dropped.
    pub(super) async fn remove_new_queue(&self, job: &mut Job<D>) -> Result<(), Error> {
        if let Some(pair) = &mut job.pair {
            self.remove_new_pair(pair, &mut job.progress).await?;
            job.pair = None;
        }
        // SAFETY: a pair has just been destroyed, and any other queue takes its pages out of the job
        // as soon as it exists. The back end has undone a command that was dropped, and one that
        // failed has left its pages here only if the card refused it.
        unsafe { free(job.pages.take()) };
        Ok(())
    }

    /// Destroys a pair that is in the reset state, and frees its rings.
    pub(super) async fn destroy_pair_and_rings(
        &self,
        pair: &mut UntypedPair<D>,
        progress: &mut Progress,
    ) -> Result<(), Error> {
        (progress.step(self.driver.destroy_pair(&pair.spec, pair.number()))).await?;
        // SAFETY: the card has just destroyed the pair, and its state refuses every post.
        unsafe { free(pair.rings.take()) };
        Ok(())
    }

    /// Destroys a shared receive queue whose handle is about to be dropped, and frees its ring.
    pub(super) async fn destroy_srq_and_ring(
        &self,
        srq: &mut UntypedSrq<D>,
        progress: &mut Progress,
    ) -> Result<(), Error> {
        progress.step(self.driver.destroy_srq(srq.number)).await?;
        // SAFETY: the card has just destroyed the queue.
        unsafe { free(srq.pages.take()) };
        Ok(())
    }
}
