//! A link that serves the library's own messages from one pool, and keeps its receives posted.

use super::public::{Driver, Error, Kind, Link, Nic, Pair, PairType, Recv, Status, Work};
use crate::{Buffer, Pool};

/// Where messages are sent from. One that finds no room is dropped, as the wire might drop it.
pub(crate) struct Outbox<'a, D: Driver, T: PairType, const N: usize> {
    pair: &'a mut Pair<D, T, N>,
    pool: &'a mut Pool<Buffer<N>>,
}

impl<D: Driver, T: PairType, const N: usize> Outbox<'_, D, T, N> {
    pub(crate) fn buffer(&mut self) -> Option<Buffer<N>> {
        self.pool.get()
    }

    pub(crate) fn recycle(&mut self, buffer: Option<Buffer<N>>) {
        let is_ours = self.pool.put(buffer).is_ok();
        debug_assert!(is_ours);
    }

    /// Returns whether it was posted.
    pub(crate) fn send(&mut self, message: Work<'_, T, N>) -> bool {
        self.pair.post([message]).is_ok()
    }
}

pub(crate) struct Mailroom<D: Driver, T: PairType, const N: usize> {
    link: Link<D, T, N>,
    pool: Pool<Buffer<N>>,
    /// What stopped the pair. Every poll from then on reports it.
    failure: Option<Status>,
    /// The receives that should be posted, and are not.
    missing: u32,
}

impl<D: Driver, T: PairType, const N: usize> Mailroom<D, T, N> {
    /// The first poll posts `receives` of the pool's buffers.
    pub(crate) fn new(link: Link<D, T, N>, pool: Pool<Buffer<N>>, receives: u32) -> Self {
        Self {
            missing: receives.min(link.pair.grant().reserved.recv),
            link,
            pool,
            failure: None,
        }
    }

    pub(crate) fn outbox(&mut self) -> Outbox<'_, D, T, N> {
        Outbox {
            pair: &mut self.link.pair,
            pool: &mut self.pool,
        }
    }

    /// Gives `each` every message that has come, with its length. It returns the buffer, unless it
    /// has sent it on.
    pub(crate) fn poll(
        &mut self,
        mut each: impl FnMut(&mut Outbox<'_, D, T, N>, Buffer<N>, usize) -> Option<Buffer<N>>,
    ) -> Result<(), Error> {
        let Self {
            link: Link { pair, cq },
            pool,
            failure,
            missing,
        } = self;
        let mut outbox = Outbox { pair, pool };
        cq.poll_slowly(|done| {
            let (is_receive, len) = (done.kind() != Kind::Send, done.bytes());
            *missing += u32::from(is_receive);
            *failure = failure.or((!done.is_ok()).then(|| done.status()));
            let spare = match done.into_buffer() {
                Some(buffer) if is_receive && failure.is_none() => each(&mut outbox, buffer, len),
                other => other,
            };
            outbox.recycle(spare);
        })?;
        failure.map_or(Ok(()), |status| Err(Error::Failed(status)))?;

        while *missing > 0
            && let Some(buffer) = outbox.buffer()
        {
            outbox.pair.post_recv([Recv::new(buffer)])?;
            *missing -= 1;
        }
        Ok(())
    }

    /// If the card refuses, the memory stays taken until it is closed.
    pub(crate) async fn close(self, nic: &Nic<D>) -> Result<(), Error> {
        Ok(nic.destroy_link(self.link, drop).await?)
    }
}
