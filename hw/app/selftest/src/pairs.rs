//! Two queue pairs of one card that are connected to each other, and the checks run between them.

use core::time::Duration;

use bluebell::platform::Platform;
use bluebell::{
    Connection, Destination, Domain, Driver, Grant, Link, Nic, Route, Source, Status, yield_now,
};

use crate::checks::{Check, FLUSH, FLUSHED_MESSAGE};
use crate::failure::{During, Failure, Problem, ensure, same};
use crate::message::Messages;
use crate::observer::Observer;
use crate::pair_type::{QKEY, TestedType};
use crate::test_memory::{BUFFER_BYTES as N, Capacity, Payloads, TestMemory};
use crate::traffic::{TIMEOUT, Traffic, check_events};

pub(crate) struct Pairs<'a, D: Driver, T: TestedType> {
    nic: &'a Nic<D>,
    /// The pair under test and its peer, each with a CQ of its own.
    links: [Link<D, T, N>; 2],
    source: Source,
    /// From the port's address to itself.
    route: Route,
    memory: TestMemory,
    payloads: Payloads,
}

impl<'a, D: Driver, T: TestedType> Pairs<'a, D, T> {
    /// Connects `links` through `source`. `adjust` may change each end's connection.
    pub(crate) async fn connect(
        nic: &'a Nic<D>,
        domain: &Domain,
        mut links: [Link<D, T, N>; 2],
        source: Source,
        capacity: Capacity,
        adjust: impl Fn(Connection) -> Connection,
    ) -> Result<Self, Failure> {
        let route = (source.route(source.gid(), source.mac())).during("connecting")?;
        let peers = [&links[1], &links[0]].map(|peer| peer.pair.endpoint());
        for (link, peer) in links.iter_mut().zip(peers) {
            let connection = adjust(Connection::new(route, peer));
            (T::start(nic, &mut link.pair, connection).await).during("connecting")?;
        }
        let memory = TestMemory::new(nic, domain, T::ACCESS, capacity).await;
        Ok(Self {
            nic,
            links,
            source,
            route,
            memory: memory.during("set-up")?,
            payloads: Payloads::new(nic).during("set-up")?,
        })
    }

    pub(crate) fn links(&self) -> &[Link<D, T, N>; 2] {
        &self.links
    }

    /// What the pair under test was granted.
    pub(crate) fn grant(&self) -> Grant {
        self.links[0].pair.grant()
    }

    /// The bytes of payload in a full packet.
    pub(crate) fn mtu(&self) -> u32 {
        self.links[0].pair.endpoint().mtu.bytes()
    }

    /// Runs each check in turn, and returns the number of operations that they verified. It fails
    /// if that is none, or if a check goes for `timeout` without a completion.
    pub(crate) async fn run(
        &mut self,
        checks: impl Iterator<Item = Check>,
        timeout: Duration,
        observer: &mut dyn Observer,
    ) -> Result<u64, Failure> {
        let mut verified = 0;
        for check in checks {
            let mut links = self.links.each_mut();
            if check.inbound {
                links.reverse();
            }
            let messages = Messages {
                check: &check,
                memory: &mut self.memory,
                payloads: &self.payloads,
                to: &Destination::new(self.route, links[1].pair.number(), QKEY),
                sender: links[0].pair.number(),
            };
            let traffic = Traffic::new(self.nic, links, messages, timeout);
            let operations = traffic.run(observer).await.during(check.name)?;
            observer.passed(check.name, operations);
            verified += u64::from(operations);
        }
        ensure(verified > 0, "no operation was verified").during("choosing the checks")?;
        Ok(verified)
    }

    /// Makes the last check, which needs no link: each pair must give its requests back once it is
    /// in the error state. Then destroys everything, and returns the operations that it verified.
    pub(crate) async fn flush_and_destroy(
        mut self,
        observer: &mut dyn Observer,
    ) -> Result<u64, Failure> {
        let (nic, mut operations) = (self.nic, 0);
        for link in &mut self.links {
            let messages = Messages {
                check: &FLUSH,
                memory: &mut self.memory,
                payloads: &self.payloads,
                to: &Destination::new(self.route, link.pair.number(), QKEY),
                sender: link.pair.number(),
            };
            operations += flush(nic, link, &messages).await.during(FLUSH.name)?;
        }
        observer.passed(FLUSH.name, operations);

        self.memory.close(nic).await.during("teardown")?;
        for link in self.links {
            let mut left = 0u32;
            (nic.destroy_link(link, |_| left += 1).await).during("teardown")?;
            same("the number of requests still in flight", left, 0).during("teardown")?;
        }
        nic.remove_address(self.source).await.during("teardown")?;
        Ok(operations.into())
    }
}

/// The card must hear the doorbell, and write a completion for each request. Returns their number.
async fn flush<D: Driver, T: TestedType>(
    nic: &Nic<D>,
    link: &mut Link<D, T, N>,
    messages: &Messages<'_>,
) -> Result<u32, Problem> {
    // Only a send has a doorbell, so the receive must be there for the flush to find.
    let has_receives = link.pair.grant().reserved.recv > 0;
    if has_receives {
        link.pair
            .post_recv([messages.recv::<T>(FLUSHED_MESSAGE)?])?;
    }
    nic.flush(&mut link.pair).await?;
    link.pair.post([messages.work(FLUSHED_MESSAGE)?])?;

    let (posted, mut flushed) = (1 + u32::from(has_receives), 0);
    let deadline = nic.platform().now() + TIMEOUT;
    loop {
        let is_late = nic.platform().now() >= deadline;
        // What an unanswered check left in flight comes back first, and is not counted.
        let polled = link.cq.poll(|done| {
            let is_ours = done.id() == u64::from(FLUSHED_MESSAGE);
            flushed += u32::from(is_ours && done.status() == Status::Flushed);
        })?;
        if flushed == posted {
            return Ok(posted);
        }
        check_events(nic)?;
        ensure(polled > 0 || !is_late, "a flushed pair kept its requests")?;
        yield_now().await;
    }
}
