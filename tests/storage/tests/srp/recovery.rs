//! A failed pair, a vanished initiator and a failed card each cost only what they must.

use bluebell::{Error, Remote, RemoteKey};

use crate::devices::{read_block, write_block};
use crate::initiator::Channel;
use crate::iu::{self, Buffer, Response};
use crate::world::{Disk, SETTINGS, on_any_cores, on_both, pattern};

#[test]
fn a_key_that_the_initiator_refuses_ends_that_channel_and_stores_nothing() {
    on_any_cores(Disk::Staged, SETTINGS, |world| {
        let mut bystander = world.login(1);
        let holdings = world.holdings();
        let wrong = Remote {
            key: RemoteKey(world.at(0).key.0 ^ 1),
            ..world.at(0)
        };
        let mut channel = world.login(2);
        channel.send(&iu::data_out(
            1,
            iu::write(0, 512),
            Buffer::direct(wrong, 512),
        ));
        channel.until_closed();
        world.until_it_holds(holdings);
        assert_eq!(world.medium().finished, []);
        assert_eq!(world.medium().reserved(), 0);
        bystander.assert_ready();
    });
}

#[test]
fn an_initiator_that_vanishes_loses_its_channel() {
    on_any_cores(Disk::Staged, SETTINGS.connections(1), |world| {
        let holdings = world.holdings();
        let mut busy = world.login(1);
        world.medium().stalled.insert(1);
        busy.send(&read_block(world, 1));
        world.settle();
        busy.vanish();
        world.medium().stalled.clear();
        world.until_it_holds(holdings);
        assert_eq!(world.medium().reserved(), 0);

        // An idle one is found out when its place is wanted, and one that is there keeps it.
        let mut idle = world.login(2);
        assert!(world.try_login(&iu::login(3, false)).is_err());
        world.settle();
        idle.assert_ready();
        world.settle();
        idle.vanish();
        assert!(world.try_login(&iu::login(3, false)).is_err());
        world.until_it_holds(holdings);
        world.login(3).assert_ready();
    });
}

#[test]
fn a_refused_destroy_is_tried_again() {
    on_any_cores(Disk::Ram, SETTINGS, |world| {
        let holdings = world.holdings();
        let mut channel = world.login(1);
        channel.assert_ready();
        world.inject("fail-command=any:0x01");
        drop(channel);
        world.until_it_holds(holdings);
        assert_eq!(world.panel.failure.get(), None);
    });
}

#[test]
fn the_disk_survives_its_cards_death_and_the_channels_memory_comes_back() {
    on_any_cores(Disk::Ram, SETTINGS, |world| {
        let reset = || {
            world.reset_card();
            world.memory.free_bytes()
        };
        let fresh = world.memory.free_bytes();
        assert_eq!(reset(), fresh);
        let data = pattern(1, 4096);
        let mut channels = [1, 2].map(|guid| world.login(guid));
        channels[0].write(8, &data);
        channels[1].send(&read_block(world, 100));
        world.turn();
        world.poll_target();
        world.inject("dead");
        let failure = world.until(|| world.panel.failure.get());
        assert!(matches!(failure, Error::CardFailed { .. }), "{failure}");

        assert_eq!(reset(), fresh);
        assert_eq!(world.login(1).read(8, 4096), data);
    });
}

#[test]
fn a_card_that_dies_under_a_stalled_write_is_reset_and_serves_again() {
    on_any_cores(Disk::Staged, SETTINGS, |world| {
        let fresh = world.memory.free_bytes();
        let mut channels = [1, 2].map(|guid| world.login(guid));
        world.medium().stalled.insert(5);
        channels[1].send(&write_block(5, 0x11));
        world.settle();
        channels[0].send(&iu::management(100, iu::LUN_RESET, 0));
        channels[0].assert_silent();
        world.inject("dead");
        world.until(|| world.panel.failure.get());

        world.medium().stalled.clear();
        world.reset_card();
        assert_eq!(world.memory.free_bytes(), fresh);
        let mut channel = world.login(2);
        assert_eq!(channel.ask(&write_block(5, 0x22)), Response::good(5));
        assert_eq!(channel.read(5, 512), [0x22; 512]);
    });
}

#[test]
fn a_failed_cq_stops_the_target_which_gives_back_all_that_it_took() {
    on_both(Disk::Staged, SETTINGS, |world| {
        let mut channels = [1, 2].map(|guid| world.login(guid));
        world.medium().stalled.insert(5);
        channels[0].send(&write_block(5, 0x11));
        world.settle();
        world.inject(&format!("cq-overrun={}", world.controls.group_cq.get()));
        channels.iter().for_each(Channel::until_closed);
        // The disk still has the write.
        world.settle();
        assert_eq!(world.panel.failure.get(), None);

        world.medium().stalled.clear();
        let failure = world.until(|| world.panel.failure.get());
        assert!(failure.to_string().contains("overran"), "{failure}");
        assert_eq!(world.memory.free_bytes(), world.panel.free_at_start.get());
        assert_eq!(world.medium().reserved(), 0);
    });
}
