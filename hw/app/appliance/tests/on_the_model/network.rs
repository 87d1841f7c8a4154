//! An address by DHCP, IPv6, and the log by UDP.

use std::cell::{Cell, RefCell};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use bluebell::net::Subnet;
use bluebell::{ConnectX, Driver, MIB, race};
use bluebell_appliance::{Ipv4, Nvme, READY, Settings, Static, rping};
use bluebell_sim::{Board, Fault, Profile, Sim};

use crate::initiator::{login, nvme_queue};
use crate::machine::{Log, Threads};
use crate::rig::*;

const IPV6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1);
const BY_THE_TARGET: u16 = 28;

on_both!(
    a_lease_is_awaited_kept_through_a_reset_and_replaced_when_lost,
    ipv6_alone_is_served,
    the_log_arrives_whole_from_the_boot_and_across_a_dead_link_and_card,
);

fn with(ipv4: Ipv4) -> Settings {
    let mut settings = with_rping();
    (settings.network.ipv4, settings.network.ipv6) = (ipv4, Some(Static::new(IPV6, 64)));
    settings.nvme = Some(Nvme::default());
    settings
}

fn a_lease_is_awaited_kept_through_a_reset_and_replaced_when_lost<D: Driver<Platform = Board>>(
    device: &str,
) {
    let settings = with(Ipv4::Dhcp);
    let failure = beside::<D>(device, &settings, async |client, served| {
        let ping = async |at| rping::ping(client.manager, at, &settings.rping).await;
        let (log, dhcp) = (&served.log, &served.dhcp);
        served.wait().await;
        assert!(log.last("waiting for a DHCP server").is_some() && log.last(READY).is_none());
        ping((IPV6, 7174).into()).await.unwrap().unwrap();
        let nqn = log.last("nvme: the subsystem is ").unwrap();

        dhcp.address.set(Some(APPLIANCE));
        served.wait().await;
        assert!(log.last(READY).is_some());
        client.transfer(&settings, true, [7; 512]).await;
        assert_eq!(dhcp.wishes.take(), [None].into());

        served.sim.card().inject(Fault::Dead);
        served.wait().await;
        assert_eq!(dhcp.wishes.take(), [Some(APPLIANCE)].into());

        let other = Ipv4Addr::new(192, 0, 2, 77);
        for address in [other, APPLIANCE] {
            dhcp.address.set(Some(address));
            // The server refuses the renewal, which is due after half of the lease.
            for _ in 0..5 {
                served.wait().await;
            }
            let leased = format!("{address}/24, leased from 192.0.2.254");
            assert_eq!(log.last("the address is "), Some(leased));
            ping((address, 7174).into()).await.unwrap().unwrap();
            assert_eq!(log.last("nvme: the subsystem is ").unwrap(), nqn);
        }
        assert_eq!(client.transfer(&settings, false, [0; 512]).await, [7; 512]);
    });
    assert!(failure.is_none(), "{failure:?}");
}

#[test]
fn a_stop_does_not_wait_for_a_dhcp_server() {
    let (sim, board) = Sim::new(&Profile::load("connectx5").unwrap()).unwrap();
    let (memory, mut settings) = (bluebell_sim::memory(128 * MIB).unwrap(), with_rping());
    settings.network.ipv4 = Ipv4::Dhcp;
    let (log, last_turn) = (Log::of_this_thread(), Cell::new(Duration::ZERO));
    let should_stop = || log.last("waiting for a DHCP server").is_some();
    let tend = || {
        sim.advance(Duration::from_millis(1));
        last_turn.set(sim.card().now());
    };
    let machine = Threads::new(1, &should_stop, &tend);
    bluebell_appliance::run::<ConnectX<_>>(board, None::<Board>, memory, &settings, &machine)
        .unwrap();
    // The machine was tended, as its watchdog needs, through the 5 s before that line.
    assert!((5..10).contains(&last_turn.get().as_secs()));
    assert_eq!(sim.card().violations(), []);
}

fn ipv6_alone_is_served<D: Driver<Platform = Board>>(device: &str) {
    let mut settings = with(Ipv4::Off);
    settings.srp.allow = [Subnet::new(CLIENT_IPV6.into(), 128)].into();
    let failure = beside::<D>(device, &settings, async |client, served| {
        let srp = client
            .connect((IPV6, 5555).into(), &login(&settings, 1))
            .await;
        let nvme = client.connect((IPV6, 4420).into(), &nvme_queue(0)).await;
        assert_eq!((srp.err(), nvme.err()), (None, None));
        let nqn = settings.nvme.as_ref().unwrap().subsystem(&settings.network);
        let logged = served.log.last("nvme: the subsystem is ");
        assert_eq!(logged.as_deref(), nqn.as_deref());
    });
    assert!(failure.is_none(), "{failure:?}");
}

#[test]
fn a_list_that_admits_all_of_ipv4_admits_nobody_by_ipv6() {
    let mut settings = with(Settings::default().network.ipv4);
    settings.srp.allow = [Subnet::ANY].into();
    let failure = beside::<ConnectX<_>>("connectx5", &settings, async |client, _| {
        let request = login(&settings, 1);
        let by_ipv6 = client.connect((IPV6, 5555).into(), &request).await;
        assert_eq!(by_ipv6.err(), Some(BY_THE_TARGET));
        client.connect(SRP, &request).await.unwrap();
    });
    assert!(failure.is_none(), "{failure:?}");
}

fn the_log_arrives_whole_from_the_boot_and_across_a_dead_link_and_card<
    D: Driver<Platform = Board>,
>(
    device: &str,
) {
    let mut settings = with(Ipv4::Dhcp);
    settings.log_host = Some((CLIENT, 5140).into());
    let failure = beside::<D>(device, &settings, async |client, served| {
        let (socket, heard) = (
            client.interface.bind(5140).unwrap(),
            RefCell::new(Vec::new()),
        );
        let listen = async {
            loop {
                let mut line = [0; 1500];
                let (len, _) = socket.recv(&mut line).await.unwrap();
                (heard.borrow_mut()).push(String::from_utf8(line[..len].to_vec()).unwrap());
            }
        };
        let upset = async {
            served.dhcp.address.set(Some(APPLIANCE));
            served.wait().await;
            for fault in [Fault::LinkDown, Fault::LinkUp, Fault::Dead] {
                served.sim.card().inject(fault);
                served.wait().await;
            }
        };
        race(listen, upset).await;
        // The client's own lines are in the same log. A line may be sent twice.
        let [mut heard, mut logged] = [heard.take(), served.log.lines()];
        heard.dedup();
        logged.dedup();
        assert_eq!(heard, logged);
        for words in ["the link is down", "starting the card again"] {
            assert!(heard.iter().any(|line| line.starts_with(words)), "{words}");
        }
    });
    assert!(failure.is_none(), "{failure:?}");
}
