//! A CQ, for one pair or for several, and the shared receive queue that it may have.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use bluebell::sizing::CqRequest;
use bluebell::{Completion, Cq, CqError, Error, Srq, block_on};
use fastrand::Rng;

use crate::BUFFER;
use crate::host::{Card, Open, insist};
use crate::ledger::Ledger;
use crate::pair::give_up;
use crate::stock::{MOST_PARTS, Stock};
use crate::traffic::Traffic;

/// The pairs that a shared CQ has room for, with those that are destroyed and not yet drained.
pub(crate) const MOST_PAIRS: usize = 7;
const ENTRIES: u32 = 4096;

pub(crate) struct Hub<D: Card> {
    /// Absent once it has been dropped.
    pub(crate) cq: Option<Cq<D, BUFFER>>,
    pub(crate) srq: Option<Srq<D, BUFFER>>,
    /// It came with its one pair.
    pub(crate) is_private: bool,
    /// It takes no more pairs, and goes when those that it has are gone.
    pub(crate) is_retiring: bool,
    /// A pair or the shared queue was dropped, so the card keeps the CQ until it is closed.
    pub(crate) is_pinned: bool,
    /// Its CQ has been given a fault. No other may report one.
    pub(crate) may_fail: bool,
    pub(crate) has_failed: bool,
    srq_depth: u32,
    receives_posted: u32,
    receives_out: BTreeSet<u32>,
}

/// What one side's completions are judged by.
pub(crate) struct Judge<'a> {
    pub(crate) side: usize,
    pub(crate) stock: &'a mut Stock,
    pub(crate) ledger: &'a mut Ledger,
}

impl<D: Card> Hub<D> {
    pub(crate) fn private(cq: Cq<D, BUFFER>) -> Self {
        Self {
            cq: Some(cq),
            srq: None,
            is_private: true,
            is_retiring: true,
            is_pinned: false,
            may_fail: false,
            has_failed: false,
            srq_depth: 0,
            receives_posted: 0,
            receives_out: BTreeSet::new(),
        }
    }

    pub(crate) fn shared(open: &Open<D>) -> Result<Self, Error> {
        let request = CqRequest::new(ENTRIES).pairs(MOST_PAIRS as u16 + 1);
        Ok(Self {
            is_private: false,
            is_retiring: false,
            ..Self::private(block_on(open.nic.create_cq(request))?)
        })
    }

    pub(crate) fn share_receives(&mut self, open: &Open<D>, rng: &mut Rng) -> Result<(), Error> {
        if let Some(cq) = &self.cq {
            self.srq_depth = rng.u32(1..=64);
            let create = (open.nic).create_srq(&open.domain, cq, self.srq_depth, MOST_PARTS.into());
            self.srq = Some(block_on(create)?);
        }
        Ok(())
    }

    pub(crate) fn replenish(&mut self, mut traffic: Traffic<'_>) -> Result<()> {
        if let Some(srq) = &mut self.srq {
            let (first, room) = (
                self.receives_posted,
                self.srq_depth as usize - self.receives_out.len(),
            );
            let post = |batch| srq.post_recv(batch).map_err(give_up);
            self.receives_posted += traffic.receives((first, room), (MOST_PARTS, true), post)?;
            self.receives_out.extend(first..self.receives_posted);
        }
        Ok(())
    }

    /// Runs `action` on the CQ, and judges each completion that it gives its callback.
    pub(crate) fn judging<T>(
        &mut self,
        judge: &mut Judge<'_>,
        action: impl FnOnce(&mut Option<Cq<D, BUFFER>>, &mut dyn FnMut(Completion<BUFFER>)) -> T,
    ) -> Result<T> {
        let mut verdict = Ok(());
        let outcome = action(&mut self.cq, &mut |done| {
            if verdict.is_ok() {
                let books = (&mut *judge.stock, &mut self.receives_out);
                verdict = judge.ledger.judge(judge.side, books, done);
            }
        });
        verdict.map(|()| outcome)
    }

    /// Returns whether it found the CQ empty.
    pub(crate) fn poll(&mut self, judge: &mut Judge<'_>, most: usize) -> Result<bool> {
        let polled = self.judging(judge, |cq, each| {
            cq.as_mut().map(|cq| cq.poll_at_most(most, each))
        })?;
        match polled {
            Some(Err(CqError::Overrun | CqError::Access)) if self.may_fail => {
                self.has_failed = true
            }
            Some(Err(error)) => bail!("a sound CQ failed: {error}"),
            _ => {}
        }
        Ok(most > 0 && polled == Some(Ok(0)))
    }

    /// Destroys the shared queue and the CQ, whose pairs are gone. What the card refuses is left.
    pub(crate) fn destroy(
        &mut self,
        open: &Open<D>,
        judge: &mut Judge<'_>,
    ) -> Result<Result<(), Error>> {
        if let Some(srq) = self.srq.take()
            && let Err(refused) = insist(srq, |srq| block_on(open.nic.destroy_srq(srq)))
        {
            self.srq = Some(refused.value);
            return Ok(Err(refused.error));
        }
        let destroyed = self.judging(judge, |place, each| {
            let Some(cq) = place.take() else {
                return Ok(());
            };
            insist(cq, |cq| block_on(open.nic.destroy_cq(cq, &mut *each))).map_err(|refused| {
                *place = Some(refused.value);
                refused.error
            })
        })?;
        ensure!(
            destroyed.is_err() || self.receives_out.is_empty(),
            "shared receives {:?} never came back",
            self.receives_out
        );
        Ok(destroyed)
    }
}
