//! A link that serves the library's own messages from one pool, and keeps its receives posted.

use crate::verbs::Discard;
use crate::{Buffer, Driver, Error, Kind, Link, Nic, Pair, PairType, Pool, Recv, Status, Work};

/// A second link, which sends in place of the first.
struct Sender<D: Driver, T: PairType, const N: usize> {
    link: Link<D, T, N>,
    failure: Option<Error>,
}

impl<D: Driver, T: PairType, const N: usize> Sender<D, T, N> {
    /// Takes back the buffers of what has been sent.
    fn reap(&mut self, pool: &mut Pool<Buffer<N>>) {
        let failure = &mut self.failure;
        let polled = self.link.cq.poll(|done| {
            *failure = failure.or((!done.is_ok()).then(|| Error::Failed(done.status())));
            recycle(pool, done.into_buffer());
        });
        *failure = failure.or(polled.err().map(Error::from));
    }
}

/// A socket's buffer is refused, and being dropped goes back to the socket's own pool.
fn recycle<const N: usize>(pool: &mut Pool<Buffer<N>>, buffer: Option<Buffer<N>>) {
    drop(pool.put(buffer));
}

/// Where messages are sent from. One that finds no room is dropped, as the wire might drop it.
pub(crate) struct Outbox<'a, D: Driver, T: PairType, const N: usize> {
    pair: &'a mut Pair<D, T, N>,
    sender: Option<&'a mut Sender<D, T, N>>,
    pool: &'a mut Pool<Buffer<N>>,
}

impl<D: Driver, T: PairType, const N: usize> Outbox<'_, D, T, N> {
    pub(crate) fn buffer(&mut self) -> Option<Buffer<N>> {
        self.pool.get()
    }

    /// Returns whether it was posted.
    pub(crate) fn send(&mut self, message: Work<'_, T, N>) -> bool {
        let pair = match &mut self.sender {
            // It is shallow, and one poll of the first link may answer hundreds of messages.
            Some(sender) => {
                sender.reap(self.pool);
                &mut sender.link.pair
            }
            None => &mut *self.pair,
        };
        pair.post([message]).is_ok()
    }
}

pub(crate) struct MessageQueue<D: Driver, T: PairType, const N: usize> {
    link: Link<D, T, N>,
    sender: Option<Sender<D, T, N>>,
    pool: Pool<Buffer<N>>,
    /// What stopped the pair. Every poll from then on reports it.
    failure: Option<Status>,
    /// The receives that should be posted, and are not.
    missing: u32,
}

impl<D: Driver, T: PairType, const N: usize> MessageQueue<D, T, N> {
    /// The first poll posts `receives` of the pool's buffers.
    pub(crate) fn new(link: Link<D, T, N>, pool: Pool<Buffer<N>>, receives: u32) -> Self {
        Self {
            missing: receives.min(link.pair.grant().reserved.recv),
            link,
            sender: None,
            pool,
            failure: None,
        }
    }

    /// Sends through `link` from now on.
    pub(crate) fn send_through(&mut self, link: Link<D, T, N>) {
        self.sender = Some(Sender {
            link,
            failure: None,
        });
    }

    pub(crate) fn outbox(&mut self) -> Outbox<'_, D, T, N> {
        Outbox {
            pair: &mut self.link.pair,
            sender: self.sender.as_mut(),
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
            sender,
            pool,
            failure,
            missing,
        } = self;
        if let Some(sender) = sender {
            sender.reap(pool);
            sender.failure.map_or(Ok(()), Err)?;
        }
        let sender = sender.as_mut();
        let mut outbox = Outbox { pair, sender, pool };
        cq.poll(|done| {
            let (is_receive, len) = (done.kind() != Kind::Send, done.bytes());
            *missing += u32::from(is_receive);
            *failure = failure.or((!done.is_ok()).then(|| done.status()));
            let spare = match done.into_buffer() {
                Some(buffer) if is_receive && failure.is_none() => each(&mut outbox, buffer, len),
                other => other,
            };
            recycle(outbox.pool, spare);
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

    /// For a queue that has no second link.
    pub(super) fn into_link(self) -> Link<D, T, N> {
        debug_assert!(self.sender.is_none());
        self.link
    }

    pub(crate) fn into_links(self) -> Links<D, T, N> {
        Links([self.sender.map(|sender| sender.link), Some(self.link)])
    }
}

/// What a queue that is being closed still has on the card.
pub(crate) struct Links<D: Driver, T: PairType, const N: usize>([Option<Link<D, T, N>>; 2]);

impl<D: Driver, T: PairType, const N: usize> Links<D, T, N> {
    /// If the card refuses, that link's memory stays taken until it is closed.
    pub(crate) async fn destroy(&mut self, nic: &Nic<D>) -> Result<(), Error> {
        for link in self.0.iter_mut().filter_map(Option::take) {
            nic.destroy_link(link, drop).await?;
        }
        Ok(())
    }
}

impl<D: Driver, T: PairType, const N: usize> Discard<D> for Links<D, T, N> {
    fn discard(self, nic: &Nic<D>) {
        (self.0.into_iter().flatten()).for_each(|link| link.discard(nic));
    }
}
