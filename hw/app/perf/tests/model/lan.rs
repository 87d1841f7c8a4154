//! Modelled cards, alone or on a cable.

use std::cell::RefCell;
use std::net::Ipv4Addr;
use std::time::Duration;

use bluebell::sizing::{Limits, Mlx4Limits, Mlx5Limits};
use bluebell::{ConnectX, Family, Nic, block_on, join};
use bluebell_perf::{
    Amount, Failure, Measurement, Network, Operation, Progress, Role, Settings, Sweep, perftest,
};
use bluebell_sim::{Board, Lan, Profile, Sim};

pub const FAMILIES: [&str; 2] = ["connectx5", "connectx3-pro"];
pub const OPERATIONS: [Operation; 3] = [Operation::Write, Operation::Read, Operation::Send];
pub const SERVER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const CLIENT: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

pub type Outcome = Result<Vec<Measurement>, Failure>;

/// One test of 20 messages of 100 bytes, with 8 in flight.
pub fn settings(role: Role, operation: Operation) -> Settings {
    Settings {
        sweep: Sweep {
            operation,
            sizes: vec![100],
            depths: vec![8],
            pairs: vec![1],
            batch: None,
            amount: Amount::Iterations(20),
        },
        role,
        network: Network::new(if role == Role::Server { SERVER } else { CLIENT }, 24),
        cm_port: perftest::PORT,
        link_wait: Duration::from_secs(2),
        peer_wait: Duration::from_secs(3),
        timeout: Duration::from_secs(1),
    }
}

/// The client's settings and the server's.
pub fn both_ends(operation: Operation) -> [Settings; 2] {
    [Role::Client(SERVER), Role::Server].map(|role| settings(role, operation))
}

pub struct Host {
    pub sim: Sim,
    pub nic: Nic<ConnectX<Board>>,
    pub settings: Settings,
}

impl Host {
    /// Opens a card on just the memory that the settings are said to need.
    pub fn new(profile: &str, settings: Settings) -> Self {
        let profile = Profile::load(profile).unwrap();
        let (sim, board) = Sim::new(&profile).unwrap();
        sim.card()
            .set_mac([2, 0, 0, 0, 0, settings.network.ip.octets()[3]]);
        let limits = match Family::of(profile.pci_id().device).unwrap() {
            Family::Mlx4 => Limits::Mlx4(Mlx4Limits::CONNECTX3),
            _ => Limits::Mlx5(Mlx5Limits::CONNECTX4),
        };
        let bytes = bluebell_perf::static_memory(limits, &settings).unwrap();
        let memory = bluebell_sim::memory(bytes as usize).unwrap();
        let nic = block_on(Nic::open(board, memory)).unwrap();
        // An mlx5 card asks for its later pages at the first domain.
        block_on(async { nic.destroy_domain(nic.create_domain().await.unwrap()).await }).unwrap();
        Self { sim, nic, settings }
    }

    pub async fn run(&self) -> Outcome {
        self.run_until(|| false).await
    }

    /// However it ends, the run must leave nothing behind, and break none of the card's rules.
    pub async fn run_until(&self, should_stop: impl Fn() -> bool) -> Outcome {
        let (free, measured) = (self.nic.memory().free_bytes(), RefCell::new(Vec::new()));
        let progress = |progress| {
            if let Progress::Measured(measurement) = progress {
                measured.borrow_mut().push(measurement);
            }
        };
        let outcome = bluebell_perf::run(&self.nic, &self.settings, &should_stop, &progress).await;
        assert_eq!(self.nic.memory().free_bytes(), free, "after {outcome:?}");
        assert_eq!(self.sim.card().violations(), []);
        outcome.map(|()| measured.into_inner())
    }

    pub fn now(&self) -> Duration {
        self.sim.card().now()
    }
}

/// Runs two futures to their ends, with a cable between two hosts' cards and one time on both.
pub fn cabled<A, B>(
    hosts: [&Host; 2],
    first: impl Future<Output = A>,
    second: impl Future<Output = B>,
) -> (A, B) {
    let lan = Lan::new();
    hosts.iter().for_each(|host| lan.attach(&host.sim));
    lan.run(join(first, second))
}

/// The outcomes of a Bluebell client and a Bluebell server.
pub fn between(profiles: [&str; 2], [client, server]: [Settings; 2]) -> (Outcome, Outcome) {
    let [client, server] = [
        Host::new(profiles[0], client),
        Host::new(profiles[1], server),
    ];
    cabled([&client, &server], client.run(), server.run())
}

#[track_caller]
pub fn assert_fails(outcome: Outcome, words: &str) {
    let message = outcome.expect_err(words).to_string();
    assert!(message.contains(words), "{message}");
}
