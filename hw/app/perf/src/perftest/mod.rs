//! The protocol of perftest's `ib_write_bw -R`, `ib_read_bw -R` and `ib_send_bw -R`.
//!
//! Each test is one run of such a tool. The client makes a *control connection* through the RDMA
//! CM, on which it SENDs a message and the server answers with one of the same kind. A *handshake*
//! is such an exchange of [`wire::Destination`]s, and most of them serve only to keep the ends in step.
//!
//! | Step | WRITE and READ | SEND |
//! |---|---|---|
//! | Greeting | Version, page size, cache line, MTU | The same |
//! | Connecting | A handshake, a connection to the same port for each pair, a handshake | The same |
//! | Addresses | Twice a handshake for each pair, and then one more | Twice: a handshake for each pair, and one more |
//! | Traffic | The client posts | The same |
//! | Ending | A handshake, the client's [`wire::Report`], a handshake | A handshake |
//!
//! The server then disconnects the pairs.
//!
//! Nothing in that says which test an end runs, so we add two things. The control connection's
//! private data, which perftest ignores, is a [`wire::Hello`]. And an end that fails sends a
//! [farewell](wire::farewell), since perftest would otherwise wait for ever.

mod client;
mod command;
mod control;
mod server;
pub mod wire;

use std::net::{IpAddr, Ipv4Addr};

use bluebell::{Driver, cm, net};
pub use command::peer_command;

use crate::host::Host;
use crate::pairs::{CACHE_LINE, PAGE, Pairs};
use crate::{Failure, Operation, Path, Progress, Role, Test};
use control::Control;
use wire::{Destination, Hello};

/// The version that the supported release of perftest gives on the wire, and for `--version`.
pub const VERSION: &str = "6.24";
/// That release.
pub const RELEASE: &str = "25.01.0";
/// The RDMA CM port that perftest uses by default.
pub const PORT: u16 = 18515;

/// perftest's small messages take turns at a page of whichever end has the larger pages.
pub(crate) const LARGEST_PAGE: usize = 64 * 1024;

pub(crate) async fn run<D: Driver>(host: Host<'_, D>) -> Result<(), Failure> {
    let settings = host.settings.network.interface();
    let interface = net::Interface::open(host.nic, host.domain, settings).await?;
    let sweep = async {
        host.wait_for_link().await?;
        interface.announce();
        let manager = cm::Manager::open(&interface, host.domain).await?;
        let outcome = sweep(host, &manager).await;
        outcome.and(manager.close().await.map_err(Failure::from))
    };
    let outcome = sweep.await;
    outcome.and(interface.close().await.map_err(Failure::from))
}

async fn sweep<'a, D: Driver>(
    host: Host<'a, D>,
    manager: &'a cm::Manager<'a, D>,
) -> Result<(), Failure> {
    let tests = host.settings.sweep.tests();
    let report = |measurement| (host.progress)(Progress::Measured(measurement));
    if let Role::Client(server) = host.settings.role {
        (host.progress)(Progress::WaitingForPeer);
        for test in tests {
            report(client::run(host, manager, server, test).await?);
        }
    } else {
        // It listens throughout, so that the client's next run is never turned away.
        let listener = manager.listen(host.settings.cm_port)?;
        (host.progress)(Progress::WaitingForPeer);
        for test in tests {
            report(server::run(host, manager, &listener, test).await?);
        }
    }
    Ok(())
}

/// Who is at `ip`, by the private data of its control connection. Another Bluebell must have our test.
fn identify(ip: IpAddr, private_data: &[u8], test: &Test) -> Result<Path, Failure> {
    let ip = match ip {
        IpAddr::V4(ip) => ip,
        IpAddr::V6(ip) => ip.to_ipv4().unwrap_or(Ipv4Addr::UNSPECIFIED),
    };
    match Hello::parse(private_data)? {
        Some(theirs) => Hello::of(test).compare(theirs).map(|()| Path::Bluebell(ip)),
        None => Ok(Path::Perftest(ip)),
    }
}

/// Exchanges the greeting, and returns the bytes that the client's small messages take turns at.
async fn greet<D: Driver>(control: &mut Control<'_, D>) -> Result<usize, Failure> {
    let step = ("give its version", "it may not be perftest");
    wire::check_version(&control.exchange(&wire::version(VERSION), step).await?)?;

    let step = ("finish its greeting", "it may have stopped");
    let page = control.exchange(&(PAGE as u32).to_be_bytes(), step).await?;
    let page = wire::page_size(page)?;
    let cache_line = (CACHE_LINE as u32).to_be_bytes();
    control.exchange(&cache_line, step).await?;
    // The connection manager agrees the MTU that counts.
    let host = control.host;
    let mtu = host.nic.port(host.settings.network.port).await?.mtu;
    control.exchange(&wire::mtu(mtu), step).await?;
    Ok(page.max(PAGE))
}

/// Of perftest's tools for bandwidth, only that of READs lets a connection have any outstanding.
fn check_tool(path: Path, test: &Test, read_depth: u8) -> Result<(), Failure> {
    let ours = test.operation;
    match (path, ours == Operation::Read, read_depth > 0) {
        (Path::Perftest(_), true, false) => Err(Failure::differs("operation", ours, "another")),
        (Path::Perftest(_), false, true) => Err(Failure::differs("operation", ours, "read")),
        _ => Ok(()),
    }
}

/// The handshakes between connecting and the traffic. Returns the peer's end of each pair.
async fn exchange_addresses<D: Driver>(
    control: &mut Control<'_, D>,
    test: &Test,
    ours: &[Destination],
) -> Result<Vec<Destination>, Failure> {
    let step = ("give its addresses", "it may run another operation");
    let mut theirs = Vec::new();
    for is_last_round in [false, true] {
        theirs.clear();
        for destination in ours {
            let answer = control.exchange(&destination.emit(), step).await?;
            theirs.push(Destination::parse(&answer));
        }
        if is_last_round || test.operation == Operation::Send {
            control.exchange(&ours[0].emit(), step).await?;
        }
    }
    Ok(theirs)
}

/// Our end of each pair, with its place in the memory that we expose, if it has one.
fn destinations<D: Driver>(
    host: Host<'_, D>,
    pairs: &Pairs<D>,
    remotes: &[bluebell::Remote],
) -> Vec<Destination> {
    let destination = |(index, (pair, _)): (usize, &(bluebell::Pair<D, _, PAGE>, _))| Destination {
        read_depth: pair.endpoint().read_depth.into(),
        pair: pair.number().get(),
        psn: pair.endpoint().psn.get(),
        remote: (remotes.get(index).copied()).unwrap_or(Destination::NONE.remote),
        gid: host.settings.network.ip.to_ipv6_mapped().octets(),
    };
    Vec::from_iter(pairs.all.iter().enumerate().map(destination))
}
