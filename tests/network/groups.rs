//! The multicast that neighbour discovery needs reaches the raw queue of each kind of function.

use std::net::{IpAddr, Ipv6Addr};

use bluebell::net::{Interface, Settings};
use bluebell::{ConnectX, Either, MIB, Nic, block_on, select};
use bluebell_sim::{Board, Lan, Profile};

fn ip(host: u16) -> Ipv6Addr {
    Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0xaa, host)
}

#[test]
fn a_neighbour_is_found_by_both_its_addresses_with_or_without_a_tag() {
    // A virtual function gets only the groups that it has listed.
    for device in ["connectx3", "connectx3-pro", "connectx5", "connectx5-vf"] {
        let (lan, profile) = (Lan::new(), Profile::load(device).unwrap());
        let cards = [(); 2].map(|()| {
            let (board, memory) = (lan.add(&profile).1, bluebell_sim::memory(80 * MIB).unwrap());
            let nic = block_on(Nic::<ConnectX<Board>>::open(board, memory)).unwrap();
            let domain = block_on(nic.create_domain()).unwrap();
            (nic, domain)
        });
        // The second round has other addresses, and so other groups.
        for (first, vlan) in [(1, None), (3, Some(7))] {
            let [near, far] = [0, 1].map(|nth| {
                let (nic, domain) = &cards[usize::from(nth)];
                let settings = Settings::ipv6_only(ip(first + nth), 64);
                let settings = vlan.map_or(settings, |id| settings.vlan(id));
                block_on(Interface::open(nic, domain, settings)).unwrap()
            });
            // What they announce would spare them the question.
            lan.lose_if(|_| true);
            lan.step();
            lan.stop_losing();
            let link_local: IpAddr = "fe80::ff:fe00:2".parse().unwrap();
            for peer in [ip(first + 1).into(), link_local] {
                let answering = std::future::poll_fn(|_| {
                    far.poll().unwrap();
                    std::task::Poll::<()>::Pending
                });
                let found = lan.run(select(near.resolve(peer), answering));
                assert!(
                    matches!(found, Either::First(Ok(_))),
                    "{device}: {peer}, {vlan:?}"
                );
            }
            for interface in [near, far] {
                block_on(interface.close()).unwrap();
            }
        }
        assert!(lan.violations().is_empty(), "{:?}", lan.violations());
    }
}
