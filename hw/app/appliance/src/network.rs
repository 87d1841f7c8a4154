//! The network's own work while the appliance serves: its link, its lease and its log.

use core::future::pending;
use core::mem;
use core::net::SocketAddr;
use core::time::Duration;

use bluebell::net::{Interface, Subnet};
use bluebell::{Counters, Driver, Error, Event, LogBacklog, cm, net, timeout, yield_now};

use crate::failure::During;
use crate::{Failure, Ipv4, Network};

/// How often the card is asked about its link, and the counters are logged if they have moved.
const ROUND: Duration = Duration::from_secs(2);
/// The log says that no DHCP server has answered after this long, and then ever more seldom.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);
const MOST_PATIENCE: Duration = Duration::from_secs(300);

const KEEP_GOING: &str = "keep the card going";

pub(crate) fn log_addresses(network: &Network) {
    match network.ipv4 {
        Ipv4::Off => {}
        Ipv4::Static(ipv4) => log!(info, "the address is {}", ipv4.subnet()),
        Ipv4::Dhcp => log!(info, "asking for an address by DHCP"),
    }
    if let Some(ipv6) = network.ipv6 {
        log!(info, "the IPv6 address is {}", ipv6.subnet());
    }
}

/// Starts the log line that is repeated until the appliance has a lease.
pub const AWAITING_LEASE: &str = "waiting for a DHCP server";

/// Waits for a DHCP server for as long as it takes. With no DHCP it ends at once.
pub(crate) async fn get_lease<D: Driver>(interface: &Interface<'_, D>) -> Result<(), Failure> {
    let mut patience = FIRST_PATIENCE;
    loop {
        match interface.wait_for_address(patience).await {
            // Printed at every log level, since a silent appliance is taken for a hung one.
            Err(Error::Timeout { .. }) => log!(
                println,
                "{} to give {} an address",
                AWAITING_LEASE,
                interface.source().mac()
            ),
            outcome => break outcome.during("get an address by DHCP")?,
        }
        patience = MOST_PATIENCE.min(2 * patience);
    }
    if let Some(lease) = interface.lease() {
        let own = Subnet::new(lease.address.into(), lease.prefix);
        log!(info, "the address is {}, leased from {}", own, lease.server);
    }
    Ok(())
}

/// It never ends: a log that cannot be sent is no reason to leave the hosts without their disks.
pub(crate) async fn send_log<D: Driver>(
    interface: &Interface<'_, D>,
    host: Option<SocketAddr>,
    backlog: Option<&dyn LogBacklog>,
) -> Result<(), Failure> {
    if let Some((host, backlog)) = host.zip(backlog) {
        log!(info, "the log is sent to {}", host);
        let error = net::send_log(interface, host, backlog).await;
        log!(warn, "the log cannot be sent to {}: {}", host, error);
    }
    pending().await
}

/// Asks whether the link is up, and logs it if that is news.
pub(crate) async fn check_link<D: Driver>(
    interface: &Interface<'_, D>,
    was_up: Option<bool>,
) -> Result<bool, Failure> {
    let is_up = interface.is_up().await.during(KEEP_GOING)?;
    if was_up != Some(is_up) {
        match is_up {
            true => log!(info, "the link is up"),
            false => log!(warn, "the link is down"),
        }
        interface.announce();
    }
    Ok(is_up)
}

/// Keeps the network going, and logs what the card reports, until either fails.
pub(crate) async fn watch<D: Driver>(
    interface: &Interface<'_, D>,
    manager: &cm::Manager<'_, D>,
    mut is_up: bool,
) -> Result<(), Failure> {
    let (nic, mut logged) = (manager.nic(), Counters::default());
    loop {
        let counters = nic.counters();
        if mem::replace(&mut logged, counters) != counters {
            log!(info, "{:?}", counters);
        }
        (timeout(nic, ROUND, poll_until_link_event(manager)).await).unwrap_or(Ok(()))?;
        // The command also finds out a ConnectX-3 that has stalled, which has no heartbeat.
        is_up = check_link(interface, Some(is_up)).await?;
    }
}

async fn poll_until_link_event<D: Driver>(manager: &cm::Manager<'_, D>) -> Result<(), Failure> {
    let nic = manager.nic();
    loop {
        yield_now().await;
        nic.health().during(KEEP_GOING)?;
        manager.poll().during("poll the network")?;
        match nic.poll_event() {
            Some(Event::Link { .. }) => return Ok(()),
            None | Some(Event::CardFailed) => {}
            Some(event) => log!(warn, "the card reports {:?}", event),
        }
    }
}
