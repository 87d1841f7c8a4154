//! Has our driver do all that it can, on a card in this process.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result, anyhow, ensure};
use bluebell::cm::{Failure, Manager, Offer};
use bluebell::net::{self, Interface};
use bluebell::platform::Platform;
use bluebell::sizing::{Ops, Transport};
use bluebell::{
    Access, Address, Connection, CqRequest, Driver, EntrySize, Error, FlowControl, MIB, Mlx4, Mlx5,
    Nic, Rc, Request, RoceVersion, Uc, Ud, block_on,
};
use bluebell_model::{Family, Fault, Profile, Usage};
use bluebell_selftest::Observer;
use bluebell_selftest::settings::{Settings, TEST_MEMORY};
use bluebell_sim::{Board, Sim};

const MEMORY: usize = 80 * MIB;
const ADDRESS: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2);
const IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
const IPV6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 6);
const BUFFER: usize = 256;
const SETTINGS: Settings = Settings {
    depth: 64,
    send_sge: 4,
    recv_sge: 4,
    memory: Some(MEMORY as u64),
    vlan: Some(291),
    priority: 5,
    traffic_class: 104,
    ..Settings::DEFAULT
};

pub(super) fn usage(profile: &Profile) -> Result<Usage> {
    match profile.family() {
        Family::Mlx4 => usage_of::<Mlx4<Board>>(profile, [896, 912, 884]),
        _ => {
            let mut usage = usage_of::<Mlx5<Board>>(profile, [972, 972, 940])?;
            // Linux's rows on a BlueField run with this card's.
            if *profile == Profile::load(Profile::DEFAULT)? {
                for is_manager in ["0", "1"] {
                    usage.merge(&arm_side(is_manager)?);
                }
            }
            Ok(usage)
        }
    }
}

/// Only opening and closing differ on a BlueField's Arm side.
fn arm_side(is_manager: &str) -> Result<Usage> {
    let mut profile = Profile::load("bluefield3")?;
    profile.set("ecpf_eswitch_manager", is_manager)?;
    profile.set("host_pages", "100")?;
    let (sim, board) = Sim::new(&profile)?;
    let nic = block_on(Mlx5::open(board, bluebell_sim::memory(MEMORY)?)).map_err(Error::from)?;
    block_on(nic.close()).map_err(Error::from)?;
    let card = sim.card();
    ensure!(card.violations().is_empty(), "{:?}", card.violations());
    Ok(card.usage())
}

/// `longest` is the inline data in the largest descriptor of RC, UC and UD.
fn usage_of<D: Driver<Platform = Board>>(profile: &Profile, longest: [u32; 3]) -> Result<Usage> {
    let mut usage = Usage::default();
    let mut on_a_card = |drive: &dyn Fn(&Sim, Board) -> Result<()>| {
        let (sim, board) = Sim::new(profile)?;
        drive(&sim, board)?;
        let card = sim.card();
        ensure!(card.violations().is_empty(), "{:?}", card.violations());
        usage.merge(&card.usage());
        Ok(())
    };
    for (transport, ops, inline) in [
        (Transport::Rc, Ops::Atomic, 64),
        (Transport::Rc, Ops::Rdma, longest[0]),
        (Transport::Uc, Ops::Rdma, longest[1]),
        (Transport::Ud, Ops::Send, longest[2]),
    ] {
        // On mlx4, signalling every request makes the ring a shrinking one.
        for signal_all in [false, true] {
            let settings = Settings {
                transport,
                ops,
                inline,
                signal_all,
                ..SETTINGS
            };
            on_a_card(&|_, board| self_test::<D>(board, &settings))?;
        }
    }
    on_a_card(&|sim, board| block_on(the_rest::<D>(sim, board)))?;
    Ok(usage)
}

fn self_test<D: Driver<Platform = Board>>(board: Board, settings: &Settings) -> Result<()> {
    let memory = bluebell_sim::memory(MEMORY + TEST_MEMORY)?;
    let family = bluebell::Family::of(board.device_id()).context("the card is no ConnectX")?;
    let open = async |memory| {
        let nic = Nic::<D>::open(board, memory).await?;
        // The test's own address then has index 1, where 0 would not count as setting the field.
        nic.add_address(Address::new(ADDRESS)).await?;
        Ok(nic)
    };
    let outcome = block_on(bluebell_selftest::run(
        open,
        family,
        memory,
        settings,
        &mut Silent,
    ));
    outcome.map(drop).map_err(|failure| anyhow!("{failure}"))
}

/// What the self-test leaves out.
async fn the_rest<D: Driver<Platform = Board>>(sim: &Sim, board: Board) -> Result<()> {
    let nic = Nic::<D>::open(board, bluebell_sim::memory(MEMORY)?)
        .await
        .map_err(Error::from)?;
    nic.set_link_mtu(1, 9000).await?;
    nic.port(1).await?;
    // On mlx5, pages are given, taken back, and refused.
    for pages in [8, -8, 1 << 20] {
        sim.card()
            .inject(format!("page-request={pages}").parse::<Fault>()?);
        for _ in 0..4 {
            nic.poll_event();
        }
    }
    pairs_and_queues(&nic, Address::new(ADDRESS)).await?;
    if nic.limits().family() == bluebell::Family::Mlx4 {
        pairs_and_queues(&nic, Address::new(ADDRESS).version(RoceVersion::V1)).await?;
    }
    // As in the self-test, the interface's address must not be the first.
    nic.add_address(Address::new(ADDRESS)).await?;
    let plain = net::Settings::new(IP, 24);
    network(&nic, plain.flow_control(FlowControl::Pause), IP.into()).await?;
    let tagged = plain.vlan(291).priority(5).traffic_class(104);
    let tagged = tagged.flow_control(FlowControl::Priorities(1 << 5));
    network(&nic, tagged, IP.into()).await?;
    network(&nic, tagged.ipv6(IPV6, 64), IPV6.into()).await?;
    Ok(nic.close().await.map(drop).map_err(Error::from)?)
}

/// Sends frames on a raw pair, and a request to `own` and its rejection through QP1.
async fn network(nic: &Nic<impl Driver>, settings: net::Settings, own: IpAddr) -> Result<()> {
    let domain = nic.create_domain().await?;
    let interface = Interface::open(nic, &domain, settings).await?;
    let manager = Manager::open(&interface, &domain).await?;
    let (mut link, _) = nic
        .create_link::<_, BUFFER>(Rc, &domain, Request::new())
        .await?;
    let nobody = SocketAddr::new(own, 7000);
    let call = manager
        .connect(&mut link.pair, nobody, Offer::new(&[]))
        .await;
    ensure!(
        matches!(call.map(drop), Err(Failure::Rejected(_))),
        "a call to nobody was not rejected"
    );
    nic.destroy_link(link, drop).await.map_err(Error::from)?;
    nic.port_counters(1).await?;
    manager.close().await?;
    interface.close().await?;
    Ok(nic.destroy_domain(domain).await.map_err(Error::from)?)
}

async fn pairs_and_queues(nic: &Nic<impl Driver>, address: Address) -> Result<(), Error> {
    let domain = nic.create_domain().await?;
    let source = nic.add_address(address).await?;
    let route = source.route(source.gid(), source.mac())?;
    for access in [Access::LOCAL, Access::ALL] {
        let region = nic
            .register(&domain, nic.memory().block(MIB)?, access)
            .await?;
        nic.revoke(region).await?;
    }

    for entry_size in [EntrySize::Bytes64, EntrySize::Bytes128] {
        let request = CqRequest::new(256).entry_size(entry_size);
        let cq = nic.create_cq::<BUFFER>(request).await?;
        nic.resize_cq(&cq, 1024).await?;
        let request = Request::new().depth(16).recv_depth(0);
        // Each type has its own type of pair, and its own way to start.
        macro_rules! cycle {
            ($kind:expr, |$pair:ident| $start:expr) => {
                let (mut $pair, _) = nic.create_pair($kind, &domain, &cq, request).await?;
                $start.await?;
                nic.flush(&mut $pair).await?;
                nic.reset(&mut $pair).await?;
                nic.destroy_pair($pair).await?;
            };
        }
        // A CQ's first pair has index 0, which would not count as setting the field.
        for _ in 0..2 {
            cycle!(Rc, |pair| {
                let connection = Connection::new(route, pair.endpoint());
                nic.connect(&mut pair, connection)
            });
            cycle!(Rc, |pair| {
                let connection = Connection::new(route, pair.endpoint());
                nic.connect(
                    &mut pair,
                    connection.forced_loopback(nic.has_forced_loopback()),
                )
            });
            cycle!(Uc, |pair| {
                let connection = Connection::new(route, pair.endpoint());
                nic.connect(&mut pair, connection)
            });
            cycle!(Ud, |pair| nic.activate(&mut pair, 1, bluebell::QKey(1)));
        }
        let srq = nic.create_srq(&domain, &cq, 16, 1).await?;
        let (mut pair, _) = nic.create_pair_on(Rc, &domain, &srq, request).await?;
        let connection = Connection::new(route, pair.endpoint());
        nic.connect(&mut pair, connection).await?;
        nic.destroy_pair(pair).await?;
        nic.destroy_srq(srq).await?;
        nic.destroy_cq(cq, drop).await?;
    }
    nic.remove_address(source).await?;
    Ok(nic.destroy_domain(domain).await?)
}

struct Silent;

impl Observer for Silent {}

#[cfg(test)]
mod tests {
    use super::*;

    /// The audit is blind to whatever these workloads leave out.
    #[test]
    fn every_command_that_the_driver_knows_is_used() {
        let tables = [
            include_str!("../../../src/driver/mlx5/opcodes.rs"),
            include_str!("../../../src/driver/mlx4/opcodes.rs"),
        ];
        for (device, table) in crate::audit::DEVICES.into_iter().zip(tables) {
            let usage = usage(&Profile::load(device).unwrap()).unwrap();
            let commands = table
                .lines()
                .filter(|line| line.contains(" = 0x") && !line.contains("const "));
            let names = Vec::from_iter(commands.filter_map(|line| line.split_whitespace().next()));
            assert!(names.contains(&"RST2INIT_QP"));
            // The library's `QP_2ERR` is the model's `2ERR_QP`.
            let is_unused = |name: &&str| {
                let name = format!("command {}", name.trim_start_matches("QP_"));
                !usage.iter().any(|(subject, _)| subject.starts_with(&name))
            };
            // Only a card that reports `num_sys_eqs` is sent this, and the model does not.
            let unreached: &[&str] = if device == Profile::DEFAULT {
                &[]
            } else {
                &["QUERY_FUNC"]
            };
            assert_eq!(
                Vec::from_iter(names.into_iter().filter(is_unused)),
                unreached
            );
        }
    }
}
