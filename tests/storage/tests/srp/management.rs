//! Task management answers only once what it aborted can do nothing more.

use crate::devices::{read_block, write_block};
use crate::initiator::Channel;
use crate::iu::{self, ABORT_TASK, ABORT_TASK_SET, CLEAR_TASK_SET, Ending, LUN_RESET, Response};
use crate::world::{Disk, SETTINGS, on_any_cores, on_both};

#[track_caller]
fn expect(channel: &mut Channel<'_>, tag: u64, ending: Ending) {
    let response = channel.response();
    assert_eq!((response.tag, response.ending), (tag, ending));
}

#[test]
fn an_aborted_command_sends_nothing_and_its_credit_comes_back() {
    on_any_cores(Disk::Staged, SETTINGS, |world| {
        let mut channel = world.login(1);
        world.put(512, &[0xaa; 512]);
        world.medium().stalled.extend(1..=4);
        (1..=4).for_each(|block| channel.send(&read_block(world, block)));
        channel.send(&write_block(5, 0x55));

        // It is still waiting for staging memory, so nothing holds the answer back.
        channel.send(&iu::management(100, ABORT_TASK, 5));
        expect(&mut channel, 100, Ending::Managed(0));
        channel.send(&iu::management(101, ABORT_TASK, 1));
        channel.assert_silent();
        world.medium().stalled.remove(&1);
        expect(&mut channel, 101, Ending::Managed(0));

        world.medium().stalled.clear();
        (2..=4).for_each(|tag| expect(&mut channel, tag, Ending::Good));
        channel.assert_silent();
        assert_eq!(world.get(512, 512), [0xaa; 512]);
        assert_eq!(world.medium().bytes[5 * 512], 0);
        assert_eq!((channel.credits, world.medium().reserved()), (65, 0));
    });
}

#[test]
fn a_transfer_that_is_aborted_midway_has_stopped_when_the_answer_comes() {
    let settings = SETTINGS.request(bluebell::Request::new().depth(16));
    on_any_cores(Disk::Ram, settings, |world| {
        let (mut channel, len) = (world.login(1), 2000 * 512);
        let pieces = (0..len).step_by(512);
        let table = Vec::from_iter(pieces.flat_map(|at| iu::descriptor(world.at(at), 512)));
        world.put(len, &table);
        world.put(0, &vec![0x55; len]);
        let buffer = iu::Buffer::indirect(world.at(len), &table, 100, len);
        channel.send(&iu::data_out(1, iu::write(0, len), buffer));
        (0..10).for_each(|_| world.turn());
        channel.send(&iu::management(2, ABORT_TASK, 1));
        expect(&mut channel, 2, Ending::Managed(0));

        world.put(0, &vec![0x66; len]);
        channel.assert_silent();
        let disk = channel.read(0, len);
        assert_eq!((disk[0], disk[len - 1]), (0x55, 0));
        assert!(!disk.contains(&0x66));
    });
}

#[test]
fn each_function_reaches_the_channels_that_it_should() {
    for (function, reaches_others) in [
        (ABORT_TASK_SET, false),
        (CLEAR_TASK_SET, true),
        (LUN_RESET, true),
    ] {
        on_any_cores(Disk::Staged, SETTINGS, |world| {
            let mut channels = [1, 1, 2].map(|guid| world.login(guid));
            world.medium().stalled.extend(1..=3);
            for (block, channel) in (1..).zip(&mut channels) {
                channel.send(&read_block(world, block));
            }
            world.settle();
            let [own, sibling, other] = &mut channels;
            own.send(&iu::management(100, function, 0));
            for block in 1..=2 + u64::from(reaches_others) {
                own.assert_silent();
                world.medium().stalled.remove(&block);
                if (function, block) == (LUN_RESET, 1) {
                    expect(own, 1, Ending::Aborted);
                }
            }
            expect(own, 100, Ending::Managed(0));
            assert_eq!(world.medium().reserved(), usize::from(!reaches_others));
            expect(sibling, 2, Ending::Aborted);
            world.medium().stalled.clear();
            let ending = [Ending::Good, Ending::Aborted][usize::from(reaches_others)];
            expect(other, 3, ending);

            for channel in &mut channels {
                if function == LUN_RESET {
                    channel.send(&iu::command(9, iu::TEST_UNIT_READY));
                    expect(channel, 9, Ending::Sense(6, 0x29, 3));
                }
                channel.assert_ready();
                assert_eq!(channel.credits, 65);
            }
        });
    }
}

#[test]
fn a_reset_reaches_another_channels_commands_that_are_not_yet_decoded() {
    on_both(Disk::Staged, SETTINGS, |world| {
        let [mut own, mut other] = [1, 2].map(|guid| world.login(guid));
        world.settle();
        // All of them are found in one turn, and the reset is served first.
        own.send(&iu::management(100, LUN_RESET, 0));
        (1..=3).for_each(|block| other.send(&write_block(block, 0x55)));
        (0..20).for_each(|_| world.carry_frames());

        expect(&mut own, 100, Ending::Managed(0));
        (1..=3).for_each(|tag| expect(&mut other, tag, Ending::Aborted));
        assert!(!world.medium().bytes[..4 * 512].contains(&0x55));
        other.send(&iu::command(9, iu::TEST_UNIT_READY));
        expect(&mut other, 9, Ending::Sense(6, 0x29, 3));
        assert_eq!(other.credits, 65);
    });
}

/// Linux ends no command itself when it resets a unit, and reuses a tag once it has aborted it.
#[test]
fn a_reset_first_answers_each_command_that_the_initiator_still_waits_for() {
    on_any_cores(Disk::Staged, SETTINGS, |world| {
        let mut channel = world.login(1);
        world.medium().stalled.extend(1..=4);
        (1..=4).for_each(|block| channel.send(&read_block(world, block)));
        channel.send(&write_block(5, 0x55));
        channel.send(&iu::management(100, ABORT_TASK, 2));
        channel.send(&iu::management(101, LUN_RESET, 0));
        expect(&mut channel, 5, Ending::Aborted);
        channel.assert_silent();

        world.medium().stalled.clear();
        for tag in [1, 3, 4] {
            expect(&mut channel, tag, Ending::Aborted);
        }
        for tag in [100, 101] {
            expect(&mut channel, tag, Ending::Managed(0));
        }
        channel.assert_silent();
        assert_eq!(world.medium().bytes[5 * 512], 0);
        assert_eq!((channel.credits, world.medium().reserved()), (65, 0));
    });
}

#[test]
fn what_cannot_be_done_is_said_and_what_comes_later_is_left_alone() {
    on_both(Disk::Ram, SETTINGS, |world| {
        let mut channel = world.login(1);
        let mut other_lun = iu::management(1, LUN_RESET, 0);
        other_lun[21] = 1;
        for (iu, code) in [
            (iu::management(1, ABORT_TASK, 12345), 0),
            (iu::management(1, 0x40, 0), 4),
            (other_lun, 5),
        ] {
            assert_eq!(channel.ask(&iu).ending, Ending::Managed(code));
        }
        channel.send(&iu::management(1, CLEAR_TASK_SET, 0));
        channel.send(&write_block(2, 2));
        expect(&mut channel, 1, Ending::Managed(0));
        assert_eq!(channel.response(), Response::good(2));
    });
}
