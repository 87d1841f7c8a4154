//! Who gets a channel, and that all it took comes back.

use std::net::Ipv4Addr;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bluebell::srp::{self, Subnet};
use bluebell::{Error, Request, poll_once};

use crate::devices::write_block;
use crate::iu::{self, CHANNEL_LIMIT, NO_RESOURCES, Response, UNABLE, word};
use crate::program::Layout;
use crate::world::{Disk, Family, HOST, HOST_IP, SETTINGS, World, on_any_cores, on_both, pattern};

fn refusal(world: &World, guid: u64) -> Option<u32> {
    world.try_login(&iu::login(guid, true)).err()
}

#[test]
fn a_bad_login_is_rejected_with_its_reason_and_ends_no_other() {
    on_both(Disk::Ram, SETTINGS.connections(2), |world| {
        let mut first = world.login(1);
        assert!(word(&first.acceptance, 16) >= 8260);
        let holdings = world.holdings();
        for (at, byte, reason) in [
            (11, 0x02, UNABLE),
            (13, 0x01, 0x1_0002),
            (39, 0x02, 0x1_0003),
            (47, 0x02, 0x1_0003),
            (9, 0x08, 0x1_0004),
        ] {
            let mut request = iu::login(1, false);
            request[at] = byte;
            assert_eq!(world.try_login(&request).err(), Some(reason));
        }
        assert_eq!(world.holdings(), holdings);

        let second = world.login(2);
        assert_eq!(refusal(world, 3), Some(CHANNEL_LIMIT));
        first.assert_ready();
        drop(second);
        world.login(3).assert_ready();
        first.assert_ready();
    });
}

#[test]
fn the_allow_list_is_enforced() {
    const NEIGHBOUR: Subnet = Subnet::new(std::net::IpAddr::V4(Ipv4Addr::new(192, 0, 2, 4)), 30);
    for (list, expected) in [
        (&[NEIGHBOUR][..], Some(UNABLE)),
        (&[], Some(UNABLE)),
        (&[NEIGHBOUR, HOST], None),
    ] {
        on_both(Disk::Ram, SETTINGS.allow(list), |world| {
            assert_eq!(refusal(world, 1), expected);
        });
    }
}

#[test]
fn bad_settings_are_named() {
    let too_long = [Subnet::new(HOST_IP.into(), 33)];
    for (settings, message) in [
        (
            SETTINGS.queue_depth(0),
            "the queue depth must be from 1 to 512, not 0",
        ),
        (
            SETTINGS.connections(257),
            "the connection limit must be from 1 to 256, not 257",
        ),
        (
            SETTINGS.connections_per_host(0),
            "the connections per host must be from 1 to 256, not 0",
        ),
        (
            SETTINGS.allow(&too_long),
            "a subnet's prefix must be from 0 to 32, not 33",
        ),
    ] {
        assert_eq!(settings.check().unwrap_err().to_string(), message);
    }
    let world = World::new(Family::Mlx5, Disk::Ram, SETTINGS.port(0));
    let failure = world.until(|| world.panel.failure.get());
    assert!(matches!(failure, Error::OutOfRange { value: 0, .. }));
}

const DEEP: srp::Settings = SETTINGS.request(Request::new().depth(8192).send_sge(4));

#[test]
fn a_target_takes_what_channel_memory_says() {
    for connections in [1, 3] {
        let settings = DEEP.connections(connections);
        on_both(Disk::Ram, settings, |world| {
            let figures = srp::channel_memory(world.panel.limits.get().unwrap(), &settings);
            let (each, holdings) = (figures.unwrap().requested as usize, world.holdings());
            let channels = Vec::from_iter((0..connections).map(|guid| world.login(guid.into())));
            let taken = world.panel.free_at_start.get() - world.memory.free_bytes();
            // A connection's entry in its group's table is smaller with some drivers.
            let spare = (each * channels.len()).checked_sub(taken).unwrap();
            assert!(spare < 2 * 4096, "{spare}");
            drop(channels);
            world.until_it_holds(holdings);
        });
    }
}

#[test]
fn a_card_whose_cqs_are_too_small_for_all_the_channels_serves_them_through_several() {
    let settings = SETTINGS.request(Request::new().depth(256)).connections(7);
    for family in [Family::Mlx5, Family::Mlx4] {
        let target = (Disk::Ram, Layout::OneCore, settings);
        let world = World::with_limits(1, family, &[("log_max_cq_sz", "10")], target);
        let figures = srp::channel_memory(world.panel.limits.get().unwrap(), &settings).unwrap();
        let mut channels = Vec::from_iter((0..7).map(|guid| world.login(guid)));
        channels.iter_mut().for_each(|it| it.assert_ready());
        assert_eq!(refusal(&world, 7), Some(CHANNEL_LIMIT));
        let taken = world.panel.free_at_start.get() - world.memory.free_bytes();
        let spare = (7 * figures.requested as usize).checked_sub(taken).unwrap();
        assert!(spare < 8 * 4096, "{spare}");
    }
}

#[test]
fn a_login_halves_to_the_memory_that_is_left() {
    let settings = DEEP.connections(1);
    on_both(Disk::Ram, settings, |world| {
        let figures = srp::channel_memory(world.panel.limits.get().unwrap(), &settings).unwrap();
        assert!(figures.least * 2 < figures.requested);
        let holdings = world.holdings();
        let mut hoard = Vec::from_iter(std::iter::from_fn(|| world.memory.block(4096).ok()));
        // The target's own eleven pages or more have been taken already.
        hoard.truncate(hoard.len() - (figures.least as usize / 4096 - 14));
        let mut refusals = 0;
        let mut channel = loop {
            let short = world.holdings();
            match world.try_login(&iu::login(1, true)) {
                Ok(channel) => break channel,
                Err(reason) => assert_eq!((reason, world.holdings()), (NO_RESOURCES, short)),
            }
            refusals += 1;
            hoard.pop();
        };
        assert!((1..=3).contains(&refusals), "{refusals}");
        assert_eq!(world.memory.free_bytes(), 0);
        channel.assert_ready();
        drop((channel, hoard));
        world.until_it_holds(holdings);
    });
}

#[test]
fn where_memory_is_short_the_first_logins_leave_room_for_the_last() {
    let settings = DEEP.request(Request::new().depth(16384).send_sge(4));
    on_both(Disk::Ram, settings, |world| {
        let figures = srp::channel_memory(world.panel.limits.get().unwrap(), &settings).unwrap();
        assert!(16 * figures.requested as usize > world.panel.free_at_start.get());
        let mut channels = Vec::from_iter((0..16).map(|guid| {
            let before = world.memory.free_bytes();
            (world.login(guid), before - world.memory.free_bytes())
        }));
        let first = channels[0].1;
        assert!(first > figures.least as usize);
        for (channel, taken) in &mut channels {
            assert_eq!(*taken, first);
            channel.assert_ready();
        }
    });
}

#[test]
fn a_card_that_refuses_gets_a_smaller_pair_or_a_rejected_login() {
    let settings = SETTINGS.request(Request::new().depth(4096));
    on_any_cores(Disk::Ram, settings, |world| {
        let holdings = world.holdings();
        for fault in ["refuse-over=8", "max-qps=1", "fail-command=any:0x01"] {
            world.inject(fault);
            assert_eq!(refusal(world, 1), Some(NO_RESOURCES), "{fault}");
            assert_eq!(world.holdings(), holdings);
            world.sim.card().clear_faults();
        }
        world.inject("fail-command=RTR2RTS_QP:0x03");
        let request = iu::login(1, true);
        assert!(world.run(world.connecting(&world.host, &request)).is_err());
        world.until_it_holds(holdings);

        world.inject("refuse-over=64");
        world.login(1).assert_ready();
    });
}

#[test]
fn a_slow_login_or_teardown_stalls_no_other_channel() {
    on_both(Disk::Ram, SETTINGS, |world| {
        let (create, destroy) = match world.family {
            Family::Mlx5 => ("CREATE_QP", "DESTROY_QP"),
            Family::Mlx4 => ("RST2INIT_QP", "2RST_QP"),
        };
        let (mut busy, data) = (world.login(1), pattern(1, 4096));
        let holdings = world.holdings();
        // Each round takes well under 10 ms, so 100 of them in a second leave no room for a stall.
        let mut rounds_until = |is_over: &mut dyn FnMut() -> bool| {
            let (start, mut rounds) = (world.sim.card().now(), 0);
            while !is_over() {
                busy.write(rounds % 1000, &data);
                rounds += 1;
            }
            assert!(world.sim.card().now() - start >= Duration::from_secs(1));
            assert!(rounds >= 100, "{rounds}");
        };

        world.inject(&format!("delay-command={create}:1s"));
        let (request, mut second) = (iu::login(2, true), None);
        let mut login = pin!(world.logging_in(&request));
        rounds_until(&mut || {
            if let Poll::Ready(channel) = poll_once(login.as_mut()) {
                second = Some(channel.unwrap());
            }
            second.is_some()
        });
        second.as_mut().unwrap().assert_ready();

        world.inject(&format!("delay-command={destroy}:1s"));
        drop(second);
        rounds_until(&mut || world.holdings() == holdings);
    });
}

#[test]
fn a_single_channel_login_ends_the_initiators_older_channels_alone() {
    on_any_cores(Disk::Ram, SETTINGS.connections(3), |world| {
        let mut channels = [1, 1, 2].map(|guid| world.login(guid));
        let flags = channels.each_ref().map(|channel| channel.acceptance[26]);
        assert_eq!(flags, [0x80, 0x82, 0x80]);
        channels[0].write(3, &pattern(1, 512));
        let holdings = world.holdings();

        let mut newest = world.try_login(&iu::login(1, false)).unwrap();
        assert_eq!(newest.acceptance[26], 0x81);
        for older in &mut channels[..2] {
            let logout = older.receive();
            assert_eq!((logout[0], word(&logout, 4)), (0x80, 4));
            older.until_closed();
        }
        assert_eq!(world.holdings()[1], holdings[1] - 1);
        assert_eq!(channels[2].read(3, 512), newest.read(3, 512));
        assert_eq!(newest.read(3, 512), pattern(1, 512));
    });
}

#[test]
fn a_reconnect_waits_for_the_write_that_the_device_still_has() {
    on_any_cores(Disk::Staged, SETTINGS, |world| {
        let mut old = world.login(1);
        world.medium().stalled.insert(5);
        old.send(&write_block(5, 0x11));
        world.settle();
        drop(old);
        world.login(2).assert_ready();

        let request = iu::login(1, false);
        let mut login = pin!(world.logging_in(&request));
        for _ in 0..20 {
            assert!(poll_once(login.as_mut()).is_pending());
            world.settle();
        }
        world.medium().stalled.clear();
        let mut new = world.run(login).unwrap();
        assert_eq!(new.ask(&write_block(5, 0x22)), Response::good(5));
        assert_eq!(new.read(5, 512), [0x22; 512]);
    });
}

#[test]
fn a_thousand_logins_leave_the_memory_where_it_was() {
    on_both(Disk::Staged, SETTINGS.queue_depth(4), |world| {
        let holdings = world.holdings();
        for round in 0..1000 {
            let mut channel = world.try_login(&iu::login(round % 3, false)).unwrap();
            let buffer = iu::Buffer::direct(world.at(0), 8192);
            channel.send(&iu::data_out(1, iu::write(round, 8192), buffer));
            // It leaves at each point of the write in turn.
            (0..round % 11).for_each(|_| world.turn());
            if round % 2 == 0 {
                channel.send(&iu::logout());
                channel.until_closed();
            }
        }
        world.until_it_holds(holdings);
        assert_eq!(world.medium().reserved(), 0);
    });
}
