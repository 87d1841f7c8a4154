//! The self-test from start to finish.

use core::fmt::Display;
use core::net::Ipv4Addr;

use bluebell::sizing::{self, Transport, Tried};
use bluebell::{
    Block, Connection, Destination, Domain, Driver, Error, Family, Grant, Link, Memory, Nic,
    PairState, Rc, Request, Source, Uc, Ud,
};

use crate::checks;
use crate::failure::{During, Failure, Problem, ensure, same};
use crate::flavour::{Flavour, QKEY};
use crate::loopback::Loopback;
use crate::message::Messages;
use crate::report::{Granted, Json, Refused, Verified, WithoutLink};
use crate::settings::{STATIC_MEMORY, Settings};
use crate::store::{BUFFER_BYTES as N, Payloads, Store};
use crate::traffic::Traffic;

/// Set aside for documentation. Frames to the port's own MAC never leave the card.
const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
const PEER_DEPTH: u32 = 128;

/// Is told how the self-test is getting on.
pub trait Observer {
    /// More of the report, as a JSON object.
    fn report(&mut self, json: &dyn Display);
    /// The requested pair exists, and the checks are about to start.
    fn sized(&mut self, grant: &Grant);
    /// A long check is still making progress. It says so about once a second.
    fn progress(&mut self, check: &'static str, done: u32, count: u32);
    /// A check has passed, with so many operations.
    fn passed(&mut self, check: &'static str, operations: u32);
}

/// A self-test that passed.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    /// The operations whose outcome was checked.
    pub verified: u64,
    /// The way that their packets took.
    pub loopback: Loopback,
    /// The bytes that destroying everything did not free, though closing the card did. That is a
    /// leak, unless the card's firmware asked for more pages on the way.
    pub held_until_closed: usize,
}

/// Opens a card of `family` with `open`, sizes the requested pair, checks it, and closes the card.
///
/// `memory` is all free. Whatever it has beyond the settings' budget is held back until the pair is sized.
pub async fn run<D: Driver>(
    open: impl AsyncFnOnce(Memory) -> Result<Nic<D>, Error>,
    family: Family,
    memory: Memory,
    settings: &Settings,
    observer: &mut dyn Observer,
) -> Result<Summary, Failure> {
    let free_at_first = memory.free_bytes();
    // The card's table of the whole memory is larger than one of the budget would be.
    let table = |usable| sizing::translation_memory(family, usable);
    let budget = sizing::usable_memory(settings.memory.unwrap_or(STATIC_MEMORY as u64));
    let budget = budget - table(budget) + table(free_at_first as u64);
    let excess = free_at_first.saturating_sub(budget as usize);
    let ballast = (excess > 0)
        .then(|| memory.block(excess))
        .transpose()
        .during("set-up")?;

    let nic = open(memory).await;
    let nic = nic.inspect_err(|error| report_refusal(observer, None, error));
    let nic = nic.during("opening the card")?;
    let free_when_open = memory.free_bytes() + excess;
    let domain = nic.create_domain().await;
    let domain = domain.inspect_err(|error| report_refusal(observer, None, error));
    let domain = domain.during("creating a domain")?;

    let mut test = Test {
        nic: &nic,
        domain: &domain,
        settings,
        observer,
    };
    let (verified, loopback) = match settings.transport {
        Transport::Uc => test.on(Uc, ballast).await,
        Transport::Ud => test.on(Ud, ballast).await,
        _ => test.on(Rc, ballast).await,
    }?;

    nic.destroy_domain(domain).await.during("teardown")?;
    let held_until_closed = free_when_open.saturating_sub(memory.free_bytes());
    nic.close().await.during("closing the card")?;
    same(
        "the free memory",
        memory.free_bytes() as u64,
        free_at_first as u64,
    )
    .during("no leak")?;
    observer.report(&Json(Verified(verified)));
    if let Some(caveat) = loopback.caveat() {
        observer.report(&Json(WithoutLink(verified, caveat)));
    }
    Ok(Summary {
        verified,
        loopback,
        held_until_closed,
    })
}

fn report_refusal(observer: &mut dyn Observer, tried: Option<Tried>, error: &Error) {
    if let Some(cause) = error.sizing_cause() {
        observer.report(&Json(Refused {
            tried,
            cause,
            error,
        }));
    }
}

struct Test<'a, D: Driver> {
    nic: &'a Nic<D>,
    domain: &'a Domain,
    settings: &'a Settings,
    observer: &'a mut dyn Observer,
}

impl<D: Driver> Test<'_, D> {
    async fn on<T: Flavour>(
        &mut self,
        flavour: T,
        ballast: Option<Block>,
    ) -> Result<(u64, Loopback), Failure> {
        let Self { nic, domain, .. } = *self;
        let (mut link, grant) = (nic
            .create_link(flavour, domain, self.settings.request())
            .await)
            .inspect_err(|failure| {
                report_refusal(self.observer, Some(failure.tried), &failure.error)
            })
            .during("sizing the pair")?;
        self.observer.report(&Json(Granted(grant, nic.limits())));
        self.observer.sized(&grant);
        drop(ballast);

        let request = peer_request(&grant).ops(self.settings.ops);
        let (mut peer, _) =
            (nic.create_link(flavour, domain, request).await).during("creating the peer")?;
        let source = nic
            .add_address(self.settings.address(ADDRESS))
            .await
            .during("adding an address")?;
        let loopback = Loopback::find(nic, T::TRANSPORT, self.observer)
            .await
            .during("waiting for the link")?;
        let verified = self
            .exercise(&mut link, &mut peer, &source, loopback)
            .await?;

        for link in [link, peer] {
            let mut left = 0u32;
            nic.destroy_link(link, |_| left += 1)
                .await
                .during("teardown")?;
            same("the number of requests still in flight", left, 0).during("teardown")?;
        }
        nic.remove_address(source).await.during("teardown")?;
        Ok((verified, loopback))
    }

    async fn exercise<T: Flavour>(
        &mut self,
        link: &mut Link<D, T, N>,
        peer: &mut Link<D, T, N>,
        source: &Source,
        loopback: Loopback,
    ) -> Result<u64, Failure> {
        let (nic, grant, ends) = (
            self.nic,
            link.pair.grant(),
            [&link, &peer].map(|end| end.pair.endpoint()),
        );
        let route = source
            .route(source.gid(), source.mac())
            .during("connecting")?;
        for (end, other) in [(&mut *link, ends[1]), (&mut *peer, ends[0])] {
            let connection =
                Connection::new(route, other).forced_loopback(loopback == Loopback::Forced);
            T::start(nic, &mut end.pair, connection)
                .await
                .during("connecting")?;
            agrees_with_its_grant(nic, end)
                .await
                .during("querying the pair")?;
        }

        // Either queue may be full, with one more to be refused, while the peer's is too.
        let buffers = grant.reserved.send.max(grant.reserved.recv) + 1 + 2 * PEER_DEPTH;
        let mut store = Store::new(nic, self.domain, T::ACCESS, buffers)
            .await
            .during("set-up")?;
        let payloads = Payloads::new(nic).during("set-up")?;
        let mut verified = 0;
        for check in checks::all(T::TRANSPORT, self.settings.ops, &grant, ends[0].mtu.bytes()) {
            let mut links = [&mut *link, &mut *peer];
            if check.inbound {
                links.reverse();
            }
            let messages = Messages {
                check: &check,
                store: &mut store,
                payloads: &payloads,
                to: &Destination::new(route, links[1].pair.number(), QKEY),
                sender: links[0].pair.number(),
            };
            let operations = Traffic::new(nic, links, messages)
                .run(self.observer)
                .during(check.name)?;
            self.observer.passed(check.name, operations);
            verified += u64::from(operations);
        }
        store.close(nic).await.during("teardown")?;
        Ok(verified)
    }
}

/// A small pair, no deeper than one that this card has just granted, and on no larger a CQ.
fn peer_request(grant: &Grant) -> Request {
    let most = (grant.cq.capacity / 2).clamp(1, PEER_DEPTH);
    Request::new()
        .depth(most.min(grant.tried.last()))
        .recv_depth(most.min(grant.send.ring_entries))
}

async fn agrees_with_its_grant<D: Driver, T: Flavour>(
    nic: &Nic<D>,
    link: &Link<D, T, N>,
) -> Result<(), Problem> {
    let (status, grant) = (nic.query(&link.pair).await?, link.pair.grant());
    ensure(
        status.state == PairState::ReadyToSend,
        "it is not ready to send",
    )?;
    same(
        "the send ring's size",
        status.send_ring_entries,
        grant.send.ring_entries,
    )?;
    same(
        "the receive ring's size",
        status.recv_ring_entries,
        grant.recv.ring_entries,
    )
}
