//! Whose the disk is, and how hosts share the connections.

use std::net::{IpAddr, Ipv4Addr};

use bluebell::srp::{Settings, Subnet};

use crate::initiator::Channel;
use crate::iu::{self, CHANNEL_LIMIT, NO_RESOURCES, UNABLE};
use crate::storage::station::ipv6_of;
use crate::world::{Disk, HOST, HOST_IP, NO_ALLOW_LIST, Station, TARGET_IP, World, on_both};

const OPEN: Settings = NO_ALLOW_LIST.allow(&[Subnet::ANY]);

fn refusal(world: &World, station: &Station, guid: u64) -> Option<u32> {
    world.try_login_from(station, &iu::login(guid, false)).err()
}

/// As Linux logs in or reconnects: one channel after another, until one is refused.
fn channels<'w>(
    world: &'w World,
    station: &'w Station,
    guid: u64,
    count: usize,
) -> Vec<Channel<'w>> {
    let open = |index| {
        let channel = world.try_login_from(station, &iu::login(guid, index > 0));
        channel
            .inspect_err(|&reason| assert_eq!(reason, CHANNEL_LIMIT))
            .ok()
    };
    (0..count).map_while(open).collect()
}

#[test]
fn with_no_allow_list_a_ram_disk_belongs_to_the_first_address_for_as_long_as_it_lasts() {
    on_both(Disk::Ram, NO_ALLOW_LIST, |world| {
        let (host, neighbour) = (&world.host, world.neighbour());
        let holdings = world.holdings();
        let mut owner = world.login(1);
        owner.write(0, &[7; 512]);
        // Neither does the owner's name get it in, nor does it end the owner's channel.
        assert_eq!(refusal(world, neighbour, 1), Some(UNABLE));
        owner.assert_ready();
        assert_eq!(refusal(world, host, 2), None);

        drop(owner);
        world.until_it_holds(holdings);
        assert_eq!(refusal(world, neighbour, 3), Some(UNABLE));
        world.reset_card();
        assert_eq!(refusal(world, neighbour, 3), Some(UNABLE));
        assert_eq!(world.login(1).read(0, 512), [7; 512]);

        world.cut_power();
        assert_eq!(refusal(world, neighbour, 3), None);
        assert_eq!(refusal(world, host, 1), Some(UNABLE));
    });
}

#[test]
fn an_ipv6_host_logs_in_only_by_an_ipv6_subnet() {
    const ALLOWED: &[Subnet] = &[Subnet::ANY, Subnet::new(IpAddr::V6(ipv6_of(HOST_IP)), 128)];
    on_both(Disk::Ram, OPEN.allow(ALLOWED), |world| {
        assert_eq!(refusal(world, world.neighbour(), 2), None);
        world.ip.set(ipv6_of(TARGET_IP).into());
        assert_eq!(refusal(world, world.neighbour(), 2), Some(UNABLE));
        let mut channel = world.login(1);
        channel.write(0, &[7; 4096]);
        assert_eq!(channel.read(0, 4096), [7; 4096]);
    });
}

#[test]
fn a_login_that_fails_claims_nothing() {
    on_both(Disk::Ram, NO_ALLOW_LIST, |world| {
        let neighbour = world.neighbour();
        let mut misnamed = iu::login(3, false);
        misnamed[39] ^= 1;
        assert!(world.try_login_from(neighbour, &misnamed).is_err());
        world.inject("refuse-over=8");
        assert_eq!(refusal(world, neighbour, 3), Some(NO_RESOURCES));
        world.sim.card().clear_faults();
        world.inject("fail-command=RTR2RTS_QP:0x03");
        let request = iu::login(3, false);
        assert!(world.run(world.connecting(neighbour, &request)).is_err());

        world.login(1).assert_ready();
        assert_eq!(refusal(world, neighbour, 3), Some(UNABLE));
    });
}

#[test]
fn with_no_allow_list_any_other_device_is_not_served() {
    on_both(Disk::Staged, NO_ALLOW_LIST, |world| {
        world.settle();
        let failure = world.panel.failure.get().expect("it is served");
        assert!(failure.to_string().contains("`srp::Settings::allow`"));
    });
}

#[test]
fn the_widest_subnet_opens_a_disk_to_all() {
    assert_eq!(Subnet::ANY, Subnet::new([0, 0, 0, 0].into(), 0));
    for disk in [Disk::Ram, Disk::Staged] {
        on_both(disk, OPEN, |world| {
            world.login(1).assert_ready();
            channels(world, world.neighbour(), 3, 1)[0].assert_ready();
        });
    }
}

#[test]
fn a_host_that_asks_for_every_connection_leaves_room_and_gets_its_own_back() {
    for (settings, share) in [(OPEN, 4), (OPEN.connections_per_host(8), 8)] {
        on_both(Disk::Ram, settings.queue_depth(4), |world| {
            let mut stale = channels(world, &world.host, 1, 16);
            assert_eq!(stale.len(), share);
            stale[0].assert_ready();
            assert_eq!(refusal(world, &world.host, 2), Some(CHANNEL_LIMIT));
            let mut others = channels(world, world.neighbour(), 3, 16);
            assert_eq!(others.len(), share);

            // The target still believes in the old channels when the host reconnects.
            world.settle();
            stale.iter_mut().for_each(Channel::vanish);
            let mut again = channels(world, &world.host, 1, share);
            assert_eq!(again.len(), share);
            again
                .iter_mut()
                .chain(&mut others)
                .for_each(Channel::assert_ready);
        });
    }
}

#[test]
fn a_hosts_dead_channels_under_another_name_are_found_out() {
    on_both(Disk::Ram, OPEN.connections_per_host(1), |world| {
        let holdings = world.holdings();
        let mut dead = world.login(1);
        dead.assert_ready();
        world.settle();
        dead.vanish();
        assert_eq!(refusal(world, &world.host, 2), Some(CHANNEL_LIMIT));
        world.until_it_holds(holdings);
        world.login(2).assert_ready();
    });
}

#[test]
fn the_default_share_follows_from_who_may_log_in() {
    let subnet = |last, prefix| Subnet::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, last)), prefix);
    assert_eq!(Settings::new().host_share(), 16);
    for (list, connections, share) in [
        (&[HOST][..], 16, 16),
        (&[HOST, HOST], 16, 16),
        (&[HOST, subnet(9, 32)], 16, 8),
        (&[HOST, subnet(8, 31)], 16, 5),
        (&[subnet(0, 24)], 16, 4),
        (&[Subnet::ANY, HOST], 128, 32),
        (&[Subnet::ANY], 2, 1),
    ] {
        let settings = Settings::new().allow(list).connections(connections);
        assert_eq!(settings.host_share(), share, "{list:?}");
    }
    assert_eq!(OPEN.connections_per_host(99).host_share(), 16);
}
