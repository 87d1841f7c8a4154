//! One end of a test: its queue pairs, their CQ, and the bytes that their work requests name.
//!
//! Many requests name the same bytes at once. A region could do that safely, but its requests
//! complete through the poll's slow path, so they name the bytes directly.

#![expect(
    unsafe_code,
    reason = "the CPU never touches the bytes, and frees them only once the pairs are destroyed"
)]

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use bluebell::sizing::{self, Limits, Transport};
use bluebell::{Block, Cq, CqRequest, Data, Driver, Error, Pair, Rc, Request};

use crate::host::Host;
use crate::{Failure, Operation, Test};

/// Small messages take turns at the cache lines of this many bytes, as perftest's do, so that they
/// do not queue for one line. A receive of just this length completes through the poll's fast path.
pub(crate) const PAGE: usize = 4096;
pub(crate) const CACHE_LINE: usize = 64;

/// The queues and the bytes that each pair of one end needs.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pairs: u32,
    pub(crate) request: Request,
    /// The bytes that each request names.
    len: usize,
    /// From one message's bytes to the next one's, inside a page.
    stride: usize,
}

impl Shape {
    pub(crate) fn requester(test: &Test) -> Self {
        let len = test.size as usize;
        Self {
            pairs: test.pairs,
            request: Request::new().depth(test.depth).recv_depth(0).exact(),
            len,
            stride: len.next_power_of_two().max(CACHE_LINE),
        }
    }

    pub(crate) fn responder(test: &Test) -> Self {
        let requester = Self::requester(test);
        let (receives, len) = match test.operation {
            Operation::Send => (test.receive_depth(), requester.len.max(PAGE)),
            Operation::Write | Operation::Read => (0, 0),
        };
        Self {
            request: requester.request.depth(1).recv_depth(receives),
            len,
            ..requester
        }
    }

    /// Each pair reserves all that its rings were rounded up to.
    pub(crate) fn cq(&self, limits: Limits) -> Result<CqRequest, Error> {
        let grant = sizing::attempt(limits, Transport::Rc, self.request, None);
        let grant = grant.map_err(Error::Sizing)?;
        let each = grant.send.usable_depth + grant.recv.usable_depth;
        Ok(CqRequest::new(self.pairs * each))
    }

    /// A request starts anywhere in its pair's first page.
    fn bytes_of_pair(&self) -> usize {
        PAGE + self.len.next_multiple_of(PAGE)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.pairs as usize * self.bytes_of_pair()
    }
}

/// The bytes of one pair's requests. Post them only on the [`Pairs`] that they came from.
#[derive(Clone, Copy)]
pub(crate) struct Payload {
    start: NonNull<u8>,
    len: usize,
    stride: usize,
}

impl Payload {
    /// Where a pair's `nth` message starts, in our bytes and in the peer's. A message that fits a
    /// page stays inside it, and a longer one starts at 0.
    #[inline(always)]
    pub(crate) fn offset(self, nth: usize) -> usize {
        nth.wrapping_mul(self.stride) % PAGE
    }

    #[inline(always)]
    pub(crate) fn data(self, nth: usize) -> Data<'static, PAGE> {
        // SAFETY: the pair's bytes have a page to spare for the offset. They are part of the block,
        // which outlives the pairs, and only the card reads or writes them.
        unsafe {
            let start = self.start.add(self.offset(nth));
            Data::raw(NonNull::slice_from_raw_parts(start, self.len))
        }
    }
}

pub(crate) struct Pairs<D: Driver> {
    pub(crate) cq: Cq<D, PAGE>,
    /// Each one's context is its index.
    pub(crate) all: Vec<(Pair<D, Rc, PAGE>, Payload)>,
    /// It is leaked unless the card has let go of it.
    block: ManuallyDrop<Block>,
}

impl<D: Driver> Pairs<D> {
    /// Creates the pairs, lends them to `work`, and destroys them whatever it returns.
    pub(crate) async fn with<T>(
        host: Host<'_, D>,
        shape: Shape,
        work: impl AsyncFnOnce(&mut Self) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let block = host.nic.memory().block(shape.bytes())?;
        let mut pairs = Self {
            cq: host.nic.create_cq(shape.cq(host.nic.limits())?).await?,
            all: Vec::new(),
            block: ManuallyDrop::new(block),
        };
        let outcome = match pairs.create(host, shape).await {
            Ok(()) => work(&mut pairs).await,
            Err(failure) => Err(failure),
        };
        let destroyed = pairs.destroy(host).await;
        outcome.and_then(|value| destroyed.map(|()| value))
    }

    async fn create(&mut self, host: Host<'_, D>, shape: Shape) -> Result<(), Failure> {
        for (index, bytes) in (0..).zip(self.block.chunks_exact_mut(shape.bytes_of_pair())) {
            let request = shape.request.context(index);
            let creating = host.nic.create_pair(Rc, host.domain, &self.cq, request);
            let payload = Payload {
                start: NonNull::from(bytes).cast(),
                len: shape.len,
                stride: shape.stride,
            };
            self.all.push((creating.await?.0, payload));
        }
        Ok(())
    }

    async fn destroy(self, host: Host<'_, D>) -> Result<(), Failure> {
        for (pair, _) in self.all {
            host.nic.destroy_pair(pair).await?;
        }
        drop(ManuallyDrop::into_inner(self.block));
        Ok(host.nic.destroy_cq(self.cq, drop).await?)
    }
}
