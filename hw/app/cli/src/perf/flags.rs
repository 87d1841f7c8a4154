//! The flags of `bluebell perf`. Those of the test have perftest's letters.

use std::net::Ipv4Addr;
use std::time::Duration;

use bluebell::RoceVersion;
use bluebell_perf::{Amount, Network, Operation, Role, Settings, Sweep, perftest};
use bluebell_plan::flags::size;
use clap::{ArgGroup, Args, ValueEnum, value_parser};

use crate::card::CardAddress;

/// Packets from a port to itself never reach the wire, so an address for documentation serves.
const LOOPBACK: (Ipv4Addr, u8) = (Ipv4Addr::new(192, 0, 2, 1), 24);
const DAY: u64 = 86_400;

const EXAMPLES: &str = "Examples:
  bluebell perf 3b:00.0 write
  bluebell perf 3b:00.0 read --size 64,4K,1M --depth 1,128 --pairs 1,8
  bluebell perf 3b:00.0 send --ip 192.0.2.1/24 --listen
  bluebell perf 3b:00.0 send --ip 192.0.2.2/24 --connect 192.0.2.1

The peer is another Bluebell with the same test, or Debian 13's perftest with -R, whose command line
is printed. Latency is from a work request's post to its completion, so use --depth 1 for a round trip.";

#[derive(Clone, Copy, ValueEnum)]
enum OperationFlag {
    Write,
    Read,
    Send,
}

#[derive(Clone, Copy, ValueEnum)]
enum RoceFlag {
    V1,
    V2,
}

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    #[command(flatten)]
    pub(super) card: CardAddress,
    /// The kind of work request
    #[arg(ignore_case = true)]
    operation: OperationFlag,
    /// The static memory to lock [default: what the card and the largest test need, and 64M more]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub(super) memory: Option<u64>,
    #[command(flatten)]
    test: TestFlags,
    #[command(flatten)]
    peer: PeerFlags,
    #[command(flatten)]
    port: PortFlags,
}

#[derive(Args)]
#[command(about = None, next_help_heading = "The tests (one for each combination of the lists)")]
struct TestFlags {
    /// Bytes in a message, from 1 to 8M (K and M are powers of 1024)
    #[arg(long, short, value_name = "SIZE,...", value_delimiter = ',', default_value = "64K", value_parser = message_size)]
    size: Vec<u32>,
    /// Each power of two from 2 to 8M as the size
    #[arg(long, short, conflicts_with = "size")]
    all_sizes: bool,
    /// Work requests in flight on each pair, up to 8192
    #[arg(
        long,
        short = 't',
        value_name = "N,...",
        value_delimiter = ',',
        default_value = "128"
    )]
    depth: Vec<u32>,
    /// Queue pairs, up to 128
    #[arg(
        long,
        short = 'q',
        value_name = "N,...",
        value_delimiter = ',',
        default_value = "1"
    )]
    pairs: Vec<u32>,
    /// Messages on each pair, at least 5
    #[arg(long, short = 'n', value_name = "N", default_value_t = 5000)]
    iterations: u32,
    /// Run each test for so long instead
    #[arg(
        long,
        short = 'D',
        value_name = "SECONDS",
        conflicts_with = "iterations"
    )]
    duration: Option<u32>,
    /// Work requests under one doorbell [default: a quarter of the depth, up to 16; 1 for sizes over 8K]
    #[arg(long, value_name = "N")]
    batch: Option<u32>,
    /// Give up when nothing completes, or the peer does not answer, for so long
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = value_parser!(u64).range(1..=DAY))]
    timeout: u64,
}

#[derive(Args)]
#[command(about = None, next_help_heading = "The peer (without one, the card's own port)")]
#[command(group = ArgGroup::new("role").requires("ip"))]
struct PeerFlags {
    /// Be the client of this server, and post the work requests
    #[arg(long, value_name = "IP", group = "role")]
    connect: Option<Ipv4Addr>,
    /// Be the server
    #[arg(long, group = "role")]
    listen: bool,
    /// The server's RDMA CM port
    #[arg(long, short, value_name = "N", default_value_t = perftest::PORT, requires = "role", value_parser = value_parser!(u16).range(1..))]
    port: u16,
    /// How long the peer may take to turn up
    #[arg(long, value_name = "SECONDS", default_value_t = 60, requires = "role", value_parser = value_parser!(u64).range(1..=DAY))]
    wait: u64,
}

#[derive(Args)]
#[command(about = None, next_help_heading = "Our end")]
struct PortFlags {
    /// Our IPv4 address, which no other host or interface may have
    #[arg(long, value_name = "IP/PREFIX", value_parser = ip_and_prefix)]
    ip: Option<(Ipv4Addr, u8)>,
    /// The router for a peer outside the subnet
    #[arg(long, value_name = "IP", requires = "role")]
    gateway: Option<Ipv4Addr>,
    /// The card's port; only a ConnectX-3 has two on one PCI function
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=2))]
    card_port: u8,
    /// Bytes in an IP packet; 4200 carries RDMA's largest payload, of 4096
    #[arg(long, value_name = "BYTES", default_value_t = 1500)]
    mtu: u32,
    /// The VLAN id [default: untagged]
    #[arg(long, value_name = "ID")]
    vlan: Option<u16>,
    /// The Ethernet priority
    #[arg(long, value_name = "N", default_value_t = 0)]
    priority: u8,
    /// The IP traffic class: four times the DSCP, plus the ECN bits
    #[arg(long, value_name = "N", default_value_t = 0)]
    traffic_class: u8,
    /// The RoCE version [default: the newest that the card has]
    #[arg(long, value_name = "VERSION", ignore_case = true)]
    roce: Option<RoceFlag>,
    /// How long the link may take to come up
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = value_parser!(u64).range(..=DAY))]
    link_wait: u64,
}

impl Flags {
    pub(super) fn settings(&self) -> Settings {
        let Self {
            test, peer, port, ..
        } = self;
        let (ip, prefix) = port.ip.unwrap_or(LOOPBACK);
        Settings {
            sweep: Sweep {
                operation: match self.operation {
                    OperationFlag::Write => Operation::Write,
                    OperationFlag::Read => Operation::Read,
                    OperationFlag::Send => Operation::Send,
                },
                sizes: match test.all_sizes {
                    true => Vec::from_iter((1..=23).map(|power| 1 << power)),
                    false => test.size.clone(),
                },
                depths: test.depth.clone(),
                pairs: test.pairs.clone(),
                batch: test.batch,
                amount: (test.duration)
                    .map_or(Amount::Iterations(test.iterations), Amount::Seconds),
            },
            role: match (peer.connect, peer.listen) {
                (Some(server), _) => Role::Client(server),
                (None, true) => Role::Server,
                (None, false) => Role::Loopback,
            },
            network: Network {
                ip,
                prefix,
                gateway: port.gateway,
                port: port.card_port,
                vlan: port.vlan,
                priority: port.priority,
                traffic_class: port.traffic_class,
                mtu: port.mtu,
                version: port.roce.map(|flag| match flag {
                    RoceFlag::V1 => RoceVersion::V1,
                    RoceFlag::V2 => RoceVersion::V2,
                }),
            },
            cm_port: peer.port,
            link_wait: Duration::from_secs(port.link_wait),
            peer_wait: Duration::from_secs(peer.wait),
            timeout: Duration::from_secs(test.timeout),
        }
    }
}

fn message_size(text: &str) -> Result<u32, String> {
    u32::try_from(size(text)?).map_err(|_| "a message has at most 8M".to_owned())
}

fn ip_and_prefix(text: &str) -> Result<(Ipv4Addr, u8), &'static str> {
    let parts = text.split_once('/');
    (parts.and_then(|(ip, prefix)| ip.parse().ok().zip(prefix.parse().ok())))
        .ok_or("expected an IPv4 address and its prefix length, such as 192.0.2.2/24")
}
