//! A short check of the card, before the appliance serves.

use core::time::Duration;

use bluebell::{
    Access, Address, Connection, Driver, Error, Nic, Rc, Recv, Region, Request, Source, Status,
    Work, yield_now,
};
use heapless::Vec;

use crate::clock::timer;
use crate::link::{Link, next, post, post_recv};
use crate::{Network, Problem};

const REQUEST: Request = Request::new().depth(16).recv_depth(16);
/// More than one packet, at an MTU of 1500.
const BYTES: usize = 1500;
/// The message, and where a SEND, a WRITE and a READ each put it.
const PLACES: usize = 4;
const ACK_TIMEOUT: Duration = Duration::from_millis(16);
/// Only a failure takes this long.
const PATIENCE: Duration = Duration::from_secs(2);
const PATIENCE_WITH_NO_LINK: Duration = Duration::from_millis(50);
/// After so long it starts without a link, and serves whenever one comes.
const LINK_SECONDS: u32 = 15;

/// How much of the card a self-test that passed has checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checked {
    /// The queues, and data that went by SEND, WRITE and READ.
    Everything,
    /// The same, but by forced loopback, which leaves the port out: the link was down.
    Inside,
    /// The queues alone: the link was down, and the card has no forced loopback and looped nothing
    /// back.
    Queues,
}

/// Waits for the link, sends data from one pair to another through the port's own address, and then
/// checks that a flushed pair gives its requests back. The last part needs no link.
pub async fn run<D: Driver>(nic: &Nic<D>, network: &Network) -> Result<Checked, Problem> {
    let domain = nic.create_domain().await?;
    let address = Address::new(network.subnet.address).port(network.card_port);
    let address = network
        .roce_version
        .map_or(address, |version| address.version(version));
    let source = nic.add_address(address).await?;
    let block = nic.memory().block(PLACES * BYTES)?;
    let mut region = nic.register(&domain, block, Access::ALL).await?;
    let mut ends = Vec::<_, 2>::new();
    while !ends.is_full() {
        let (end, _) = nic.create_link(Rc, &domain, REQUEST).await?;
        assert!(ends.push(end).is_ok());
    }
    let [near, far] = &mut ends[..] else {
        unreachable!("both were just made");
    };
    let was_up = link_comes_up(nic, network.card_port).await?;
    let is_forced = !was_up && nic.has_forced_loopback();
    connect(nic, [near, far], &source, is_forced).await?;

    let patience = [PATIENCE_WITH_NO_LINK, PATIENCE][usize::from(was_up || is_forced)];
    let checked = match loops_back(nic, [near, far], &mut region, patience).await? {
        true if is_forced => Checked::Inside,
        true => Checked::Everything,
        false if is_forced => return Err(Problem::Other("forced loopback brings nothing back")),
        false if was_up && nic.port(network.card_port).await?.is_up => {
            return Err(Problem::Other("the link is up, but nothing loops back"));
        }
        false => Checked::Queues,
    };
    while let Some(mut end) = ends.pop() {
        flushes(nic, &mut end, &region).await?;
        nic.destroy_link(end, drop).await?;
    }
    nic.revoke(region).await?;
    nic.remove_address(source).await?;
    nic.destroy_domain(domain).await?;
    Ok(checked)
}

/// Says each second that it is waiting, at every log level.
async fn link_comes_up<D: Driver>(nic: &Nic<D>, port: u8) -> Result<bool, Error> {
    for waited in 1..=LINK_SECONDS {
        match nic.wait_for_link(port, Duration::from_secs(1)).await {
            Err(Error::NoLink { .. }) => {
                log!(
                    println,
                    "waiting for the link: {=u32} of {=u32} s",
                    waited,
                    LINK_SECONDS
                )
            }
            other => return other.map(|()| true),
        }
    }
    Ok(false)
}

async fn connect<D: Driver>(
    nic: &Nic<D>,
    ends: [&mut Link<D>; 2],
    source: &Source,
    is_forced: bool,
) -> Result<(), Error> {
    let route = source.route(source.gid(), source.mac())?;
    for (own, other) in [(0, 1), (1, 0)] {
        let connection =
            Connection::new(route, ends[other].pair.endpoint()).forced_loopback(is_forced);
        nic.connect(&mut ends[own].pair, connection.ack_timeout(ACK_TIMEOUT))
            .await?;
    }
    Ok(())
}

/// False if there is no answer. A wrong one is a problem.
async fn loops_back<D: Driver>(
    nic: &Nic<D>,
    [near, far]: [&mut Link<D>; 2],
    region: &mut Region,
    patience: Duration,
) -> Result<bool, Problem> {
    let message: [u8; BYTES] = core::array::from_fn(|at| (at % 251) as u8 + 1);
    region.write(0, &message)?;
    let place = |index: usize| region.part(index * BYTES..(index + 1) * BYTES);
    post_recv(far, Recv::new(place(1)))?;
    post(near, Work::send(place(0)))?;
    post(
        near,
        Work::write(place(0), region.remote().offset(2 * BYTES as u64)),
    )?;
    post(near, Work::read(place(3), region.remote()))?;

    let (is_late, mut left) = (timer(nic.platform(), patience), 4u32);
    while left > 0 {
        let (was_late, mut failure) = (is_late(), None);
        for end in [&mut *near, &mut *far] {
            while let Some(done) = next(end)? {
                match done.is_ok() {
                    true => left -= 1,
                    false => failure = failure.or(Some(done.status())),
                }
            }
        }
        match failure {
            Some(Status::RetriesExceeded) => return Ok(false),
            Some(status) => return Err(Error::Failed(status).into()),
            None if was_late && left > 0 => return Ok(false),
            None => yield_now().await,
        }
    }

    let complaints = [
        "a SEND's data arrived wrong",
        "a WRITE's data arrived wrong",
        "a READ's data arrived wrong",
    ];
    for (index, complaint) in (1..).zip(complaints) {
        let mut arrived = [0; BYTES];
        region.read(index * BYTES, &mut arrived)?;
        if arrived != message {
            return Err(Problem::Other(complaint));
        }
    }
    Ok(true)
}

/// The card must hear the doorbell, and write a completion for each request, with no wire.
async fn flushes<D: Driver>(
    nic: &Nic<D>,
    end: &mut Link<D>,
    region: &Region,
) -> Result<(), Problem> {
    const MARK: u64 = 1;
    // Only a send has a doorbell, so the receive must be there for the flush to find.
    post_recv(end, Recv::new(region.part(0..BYTES)).id(MARK))?;
    nic.flush(&mut end.pair).await?;
    post(end, Work::send(region.part(0..BYTES)).id(MARK))?;

    let (is_late, mut flushed) = (timer(nic.platform(), PATIENCE), 0);
    loop {
        let was_late = is_late();
        while let Some(done) = next(end)? {
            flushed += u32::from(done.id() == MARK && done.status() == Status::Flushed);
        }
        match flushed {
            2 => return Ok(()),
            _ if was_late => return Err(Problem::Other("a flushed pair kept its requests")),
            _ => yield_now().await,
        }
    }
}
