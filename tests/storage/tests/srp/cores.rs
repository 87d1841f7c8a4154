//! Poll groups on other cores, and one disk behind two targets.
//!
//! The tests of teardown, task management and recovery also run with their I/O on other threads.

use crate::devices::{read_block, write_block};
use crate::iu::{self, CHANNEL_LIMIT, Response, UNABLE};
use crate::program::{Layout, SECOND_PORT};
use crate::staged_disk::STAGES;
use crate::world::{Disk, NO_ALLOW_LIST, SETTINGS, on_layouts, pattern};

#[test]
fn each_channel_goes_to_the_emptiest_group_and_uses_that_groups_queue() {
    on_layouts(&[Layout::IoThreads(2)], Disk::Staged, SETTINGS, |world| {
        let mut channels = Vec::from_iter((1..=4).map(|guid| world.login(guid)));
        let refused = world.try_login(&iu::login(5, true));
        assert_eq!(refused.err(), Some(CHANNEL_LIMIT));
        // Its place, in the second group, is then the only one.
        channels.remove(1);
        channels.push(world.login(5));

        for (block, channel) in (0..).zip(&mut channels) {
            channel.write(block, &pattern(block, 512));
        }
        assert_eq!(world.medium().queues_used, [0, 0, 1, 1]);
        for (block, channel) in (0..).zip(channels.iter_mut().rev()) {
            assert_eq!(channel.read(block, 512), pattern(block, 512));
        }
    });
}

#[test]
fn a_command_that_waits_for_room_gets_what_another_core_releases() {
    on_layouts(&[Layout::IoThreads(8)], Disk::Staged, SETTINGS, |world| {
        let [mut greedy, mut other] = [1, 2].map(|guid| world.login(guid));
        let blocks = 0..STAGES as u64;
        world.medium().stalled.extend(blocks.clone());
        blocks.for_each(|block| greedy.send(&read_block(world, block)));
        world.settle();
        other.send(&write_block(9, 0x99));
        other.assert_silent();
        world.medium().stalled.remove(&0);
        assert_eq!(other.response(), Response::good(9));
    });
}

#[test]
fn two_cores_copy_immediate_data_into_one_ram_disk() {
    on_layouts(&[Layout::IoThreads(8)], Disk::Ram, SETTINGS, |world| {
        let mut channels = [1, 2].map(|guid| world.login(guid));
        channels[0].scan();
        for block in 0..64 {
            channels[block as usize % 2].send(&write_block(block, block as u8));
        }
        for block in 0..64 {
            let response = channels[block as usize % 2].response();
            assert_eq!(response, Response::good(block));
        }
        let expected = Vec::from_iter((0..64).flat_map(|byte| [byte; 512]));
        assert!(channels[1].read(0, expected.len()) == expected);
    });
}

#[test]
fn a_target_whose_group_is_dropped_stops_and_says_so() {
    on_layouts(&[Layout::IoThreads(8)], Disk::Ram, SETTINGS, |world| {
        let fresh = world.memory.free_bytes();
        let pairs = world.sim.card().counts().qps;
        let channels = [1, 2].map(|guid| world.login(guid));
        world.controls.loses_a_group.set(true);
        let failure = world.until(|| world.panel.failure.get());
        assert!(failure.to_string().contains("poll group"), "{failure}");
        channels.iter().for_each(|channel| channel.until_closed());
        // Only the dropped group's pair is left for the reset.
        assert_eq!(world.sim.card().counts().qps, pairs + 1);
        world.reset_card();
        assert_eq!(world.memory.free_bytes(), fresh);
    });
}

#[test]
fn what_is_written_through_one_target_is_read_through_the_other() {
    for disk in [Disk::Ram, Disk::Staged] {
        on_layouts(&[Layout::TwoTargets], disk, SETTINGS, |world| {
            let mut first = world.login(1);
            world.port.set(SECOND_PORT);
            let mut second = world.login(1);
            // Neither target knows of the initiator's channel to the other.
            assert_eq!(second.acceptance[26], 0x80);

            first.write(5, &pattern(1, 4096));
            assert_eq!(second.read(5, 4096), pattern(1, 4096));
            assert_eq!(second.ask(&write_block(6, 0x66)), Response::good(6));
            assert_eq!(first.read(6, 512), [0x66; 512]);
        });
    }
}

#[test]
fn a_ram_disk_has_one_name_and_one_owner_through_both_targets() {
    on_layouts(&[Layout::TwoTargets], Disk::Ram, NO_ALLOW_LIST, |world| {
        let name = || {
            let mut channel = world.login(1);
            let lun = channel.scan();
            (lun, channel.query(lun, &[0x12, 1, 0x83, 0, 255]).unwrap())
        };
        let first = name();
        world.port.set(SECOND_PORT);
        let stranger = world.try_login_from(world.neighbour(), &iu::login(2, false));
        assert_eq!(stranger.err(), Some(UNABLE));
        assert_eq!(name(), first);
    });
}
