//! Measures bandwidth, message rate and latency, on any board.
//!
//! [`run`] takes an open card through a [`Sweep`] of [`Test`]s. The other end of each test is the
//! card's own port, or a peer that speaks [`perftest`]'s protocol, which another Bluebell does too.

#![deny(unsafe_code)]

mod budget;
mod exposed;
mod failure;
mod host;
mod loopback;
mod measurement;
mod pairs;
pub mod perftest;
mod receiver;
mod requester;
mod settings;
mod sweep;

use bluebell::{Driver, Nic};

pub use budget::static_memory;
pub use failure::Failure;
use host::Host;
pub use measurement::{Latency, Measurement, Path};
pub use settings::{Network, Role, Settings};
pub use sweep::{Amount, Operation, Sweep, Test};

/// What a run says as it goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    /// The link has been down for a second, and is still waited for.
    WaitingForLink,
    /// Our end is up, so the peer can start.
    WaitingForPeer,
    /// A test has ended.
    Measured(Measurement),
}

/// Runs each test of the sweep in turn, until one fails or `should_stop` says so.
///
/// Unless the card fails, it gives back all that it took, whatever the outcome.
pub async fn run<D: Driver>(
    nic: &Nic<D>,
    settings: &Settings,
    should_stop: &dyn Fn() -> bool,
    progress: &dyn Fn(Progress),
) -> Result<(), Failure> {
    settings.check()?;
    let domain = nic.create_domain().await?;
    let host = Host {
        nic,
        domain: &domain,
        settings,
        should_stop,
        progress,
    };
    let outcome = match settings.role {
        Role::Loopback => loopback::run(host).await,
        Role::Client(_) | Role::Server => perftest::run(host).await,
    };
    let destroyed = nic.destroy_domain(domain).await;
    outcome.and(destroyed.map_err(Failure::from))
}
