//! The responder's side of a test of SENDs.

use bluebell::{Driver, Recv, Status};

use crate::pairs::Pairs;
use crate::requester::{Beside, POLL_BATCH};
use crate::{Failure, Operation, Test};

/// Receives that are posted again together.
const REPOST_BATCH: usize = 16;

/// How far one pair has got.
#[derive(Clone, Copy)]
struct Lane {
    posted: usize,
    /// The receives that it lacks.
    room: usize,
}

/// Keeps every pair's receives posted, and counts the messages.
pub(crate) struct Receiver<'a, D: Driver> {
    pub(crate) pairs: &'a mut Pairs<D>,
    pub(crate) messages: u64,
    lanes: Vec<Lane>,
    size: usize,
}

impl<'a, D: Driver> Receiver<'a, D> {
    /// Posts the first receives. A test of WRITEs or READs has none.
    pub(crate) fn new(pairs: &'a mut Pairs<D>, test: &Test) -> Result<Self, Failure> {
        let room = match test.operation {
            Operation::Send => test.receive_depth() as usize,
            Operation::Write | Operation::Read => 0,
        };
        let mut receiver = Self {
            lanes: vec![Lane { posted: 0, room }; pairs.all.len()],
            pairs,
            messages: 0,
            size: test.size as usize,
        };
        receiver.post()?;
        Ok(receiver)
    }

    /// Returns whether a message came.
    #[inline(always)]
    pub(crate) fn poll(&mut self) -> Result<bool, Failure> {
        let mut wrong = None;
        let count = self.pairs.cq.poll_at_most(POLL_BATCH, |done| {
            // A receive that failed has no bytes.
            if done.bytes() != self.size {
                wrong.get_or_insert((done.status(), done.bytes()));
            }
            self.lanes[done.context() as usize].room += 1;
        })?;
        match wrong {
            None if count == 0 => return Ok(false),
            None => self.messages += count as u64,
            Some((status, bytes)) => return Err(self.failure(status, bytes)),
        }
        self.post()?;
        Ok(true)
    }

    #[inline(always)]
    fn post(&mut self) -> Result<(), Failure> {
        for ((pair, payload), lane) in self.pairs.all.iter_mut().zip(&mut self.lanes) {
            if lane.room >= REPOST_BATCH {
                let (payload, end) = (*payload, lane.posted + lane.room);
                pair.post_recv((lane.posted..end).map(|nth| Recv::new(payload.data(nth))))?;
                (lane.posted, lane.room) = (end, 0);
            }
        }
        Ok(())
    }

    #[cold]
    fn failure(&self, status: Status, bytes: usize) -> Failure {
        match status {
            Status::Success => Failure::differs("size", self.size, bytes),
            Status::LocalLength => Failure::differs("size", self.size, "larger"),
            // The card flushes a pair's receives when it refuses the peer's WRITE or READ.
            status => Failure::RefusedPeer(status),
        }
    }
}

impl<D: Driver> Beside for Receiver<'_, D> {
    #[inline(always)]
    fn each_poll(&mut self) -> Result<(), Failure> {
        self.poll().map(drop)
    }
}
