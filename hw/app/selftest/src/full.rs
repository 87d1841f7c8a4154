//! The full self-test, from opening the card to closing it.

use core::net::Ipv4Addr;

use bluebell::sizing::{self, Transport, Tried};
use bluebell::{
    Block, Connection, Domain, Driver, Error, Family, Grant, Link, Memory, Nic, PairState, Rc,
    Request, Uc, Ud,
};

use crate::checks;
use crate::failure::{During, Failure, Problem, ensure, same};
use crate::loopback::Loopback;
use crate::observer::Observer;
use crate::pair_type::TestedType;
use crate::pairs::Pairs;
use crate::report::{Granted, Json, Refused, Verified, WithoutLink};
use crate::settings::{STATIC_MEMORY, Settings};
use crate::test_memory::{BUFFER_BYTES as N, Capacity, SLOTS};
use crate::traffic::TIMEOUT;

/// Set aside for documentation. Frames to the port's own MAC never leave the card.
const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
const PEER_DEPTH: u32 = 128;
/// A link that negotiates its speed and its error correction can take tens of seconds.
const LINK_SECONDS: u32 = 30;
const NO_LOOPBACK: &str =
    "there is none, and the card has no forced loopback for this type of pair: plug in a cable";

/// A full self-test that passed.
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
    run_on_port(open, family, 1, memory, settings, observer).await
}

/// [`run`], through a port other than the first.
pub async fn run_on_port<D: Driver>(
    open: impl AsyncFnOnce(Memory) -> Result<Nic<D>, Error>,
    family: Family,
    port: u8,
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
    let held_back = (excess > 0)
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
        port,
        settings,
        observer,
    };
    let (verified, loopback) = match settings.transport {
        Transport::Uc => test.on(Uc, held_back).await,
        Transport::Ud => test.on(Ud, held_back).await,
        _ => test.on(Rc, held_back).await,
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
    port: u8,
    settings: &'a Settings,
    observer: &'a mut dyn Observer,
}

impl<D: Driver> Test<'_, D> {
    async fn on<T: TestedType>(
        &mut self,
        pair_type: T,
        held_back: Option<Block>,
    ) -> Result<(u64, Loopback), Failure> {
        let (nic, domain, port) = (self.nic, self.domain, self.port);
        let (link, grant) = (nic
            .create_link(pair_type, domain, self.settings.request())
            .await)
            .inspect_err(|failure| {
                report_refusal(self.observer, Some(failure.tried), &failure.error)
            })
            .during("sizing the pair")?;
        self.observer.report(&Json(Granted(grant, nic.limits())));
        self.observer.sized(&grant);
        drop(held_back);

        let request = peer_request(&grant).ops(self.settings.ops);
        let (peer, _) =
            (nic.create_link(pair_type, domain, request).await).during("creating the peer")?;
        let source = nic
            .add_address(self.settings.address(ADDRESS).port(port))
            .await
            .during("adding an address")?;
        let loopback = Loopback::find(nic, port, T::TRANSPORT, LINK_SECONDS, self.observer).await;
        let loopback = loopback
            .and_then(|found| found.ok_or(Problem::Other(NO_LOOPBACK)))
            .during("waiting for the link")?;

        let capacity = Capacity {
            slots: SLOTS,
            // Either queue may be full, with one more to be refused, while the peer's is too.
            buffers: grant.reserved.send.max(grant.reserved.recv) + 1 + 2 * PEER_DEPTH,
            list_parts: u8::MAX,
        };
        let path =
            |connection: Connection| connection.forced_loopback(loopback == Loopback::Forced);
        let mut pairs = Pairs::connect(nic, domain, [link, peer], source, capacity, path).await?;
        for link in pairs.links() {
            (agrees_with_its_grant(nic, link).await).during("querying the pair")?;
        }
        self.observer.connected(loopback);

        let checks = checks::all(T::TRANSPORT, self.settings.ops, &grant, pairs.mtu());
        let verified = pairs.run(checks, TIMEOUT, self.observer).await?;
        let flushed = pairs.flush_and_destroy(self.observer).await?;
        Ok((verified + flushed, loopback))
    }
}

/// A small pair, no deeper than one that this card has just granted, and on no larger a CQ.
fn peer_request(grant: &Grant) -> Request {
    let most = (grant.cq.capacity / 2).clamp(1, PEER_DEPTH);
    Request::new()
        .depth(most.min(grant.tried.last()))
        .recv_depth(most.min(grant.send.ring_entries))
}

async fn agrees_with_its_grant<D: Driver, T: TestedType>(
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
