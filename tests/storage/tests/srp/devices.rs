//! A disk may be late, out of order, short of room, and wrong.

use bluebell::block::{DiskError, DiskOperation, DiskOperations};

use crate::initiator::Channel;
use crate::iu::{self, Buffer, Ending, Response};
use crate::staged_disk::{FLUSH, STAGE_BYTES, STAGES};
use crate::world::{Disk, SETTINGS, World, on_both, pattern};

/// A READ of one block, into a place of its own. Its tag is the block's number.
pub fn read_block(world: &World, block: u64) -> Vec<u8> {
    let buffer = Buffer::direct(world.at(block as usize * 512), 512);
    iu::data_in(block, iu::read(block, 512), buffer)
}

/// A WRITE of one block that is all `byte`. Its tag is the block's number.
pub fn write_block(block: u64, byte: u8) -> Vec<u8> {
    iu::data_out(
        block,
        iu::write(block, 512),
        Buffer::immediate(&[byte; 512]),
    )
}

#[test]
fn requests_are_answered_as_they_finish_and_wait_for_staging_in_order() {
    on_both(Disk::Staged, SETTINGS, |world| {
        let (mut channel, data) = (world.login(1), pattern(1, 6 * 512));
        channel.write(0, &data);
        world.put(0, &[0; 6 * 512]);
        world.medium().stalled.extend(0..6);
        (0..6).for_each(|block| channel.send(&read_block(world, block)));
        channel.assert_silent();
        assert_eq!(world.medium().reserved(), STAGES);
        channel.assert_ready();

        for block in [2, 4, 0, 5, 3, 1] {
            world.medium().stalled.remove(&block);
            assert_eq!(channel.response(), Response::good(block));
            channel.assert_silent();
        }
        assert_eq!(world.get(0, data.len()), data);
        assert_eq!(world.medium().reserved(), 0);
    });
}

#[test]
fn forced_unit_access_and_flushes_are_answered_only_when_the_device_has() {
    on_both(Disk::Staged, SETTINGS, |world| {
        let mut channel = world.login(1);
        let mut forced = write_block(7, 0x77);
        forced[33] = 0x08;
        for (iu, stalled) in [(forced, 7), (iu::command(7, iu::cdb(&[0x35])), FLUSH)] {
            world.medium().stalled.insert(stalled);
            channel.send(&iu);
            channel.assert_silent();
            world.medium().stalled.clear();
            assert_eq!(channel.response(), Response::good(7));
        }
        let write = DiskOperation::Write {
            first: 7,
            count: 1,
            fua: true,
        };
        assert_eq!(world.medium().finished, [write, DiskOperation::Flush]);
        assert_eq!(world.medium().bytes[7 * 512..][..512], [0x77; 512]);
    });
}

#[test]
fn a_devices_errors_become_sense_data_and_no_data_is_sent() {
    on_both(Disk::Staged, SETTINGS, |world| {
        let mut channel = world.login(1);
        let (read, write) = (read_block(world, 3), write_block(3, 1));
        let verify = iu::command(3, iu::cdb(&[0x2f, 0, 0, 0, 0, 3, 0, 0, 1]));
        world.put(3 * 512, &[0xaa; 512]);
        for (error, iu, ending, residuals) in [
            (DiskError::Medium, &read, (3, 0x11, 0), [0, 512]),
            (DiskError::Medium, &verify, (3, 0x11, 0), [0, 0]),
            (DiskError::Medium, &write, (3, 0x0c, 0), [512, 0]),
            (DiskError::NotReady, &read, (2, 0x04, 1), [0, 512]),
            (DiskError::WriteProtected, &write, (7, 0x27, 0), [512, 0]),
            (DiskError::Hardware, &write, (4, 0x44, 0), [512, 0]),
        ] {
            world.medium().errors.insert(3, error);
            let expected = Response {
                tag: 3,
                ending: Ending::Sense(ending.0, ending.1, ending.2),
                residuals,
            };
            assert_eq!(channel.ask(iu), expected);
        }
        assert_eq!(world.get(3 * 512, 512), [0xaa; 512]);

        let len = STAGE_BYTES + 512;
        let too_long = iu::data_in(1, iu::read(8, len), Buffer::direct(world.at(0), len));
        assert_eq!(channel.ask(&too_long).ending, Ending::Sense(5, 0x24, 0));
        assert_eq!(world.medium().reserved(), 0);
    });
}

#[test]
fn an_ordered_command_runs_alone_and_the_head_of_the_queue_passes_it() {
    on_both(Disk::Staged, SETTINGS, |world| {
        let mut channel = world.login(1);
        world.medium().stalled.extend([1, 2]);
        for (block, attribute) in [(1, 0), (2, 2), (3, 0), (4, 1)] {
            let mut iu = write_block(block, 1);
            iu[29] = attribute;
            channel.send(&iu);
        }
        assert_eq!(channel.response(), Response::good(4));
        for block in [1, 2] {
            channel.assert_silent();
            assert_eq!(world.medium().reserved(), 1);
            world.medium().stalled.remove(&block);
            assert_eq!(channel.response(), Response::good(block));
        }
        assert_eq!(channel.response(), Response::good(3));
    });
}

#[test]
fn a_disk_is_given_only_the_operations_that_it_has() {
    on_both(Disk::Staged, SETTINGS, |world| {
        let is_write_protected = |channel: &mut Channel<'_>| {
            channel.query(0, &[0x1a, 0, 0x3f, 0, 4]).unwrap()[2] & 0x80 != 0
        };
        assert!(!is_write_protected(&mut world.login(1)));
        world.medium().operations = Some(DiskOperations::READ);
        world.reset_card();

        let mut channel = world.login(1);
        assert!(is_write_protected(&mut channel));
        let refused = channel.ask(&write_block(3, 1));
        assert_eq!(refused.ending, Ending::Sense(7, 0x27, 0));
        let flush = iu::command(4, iu::cdb(&[0x35]));
        assert_eq!(channel.ask(&flush), Response::good(4));
        assert_eq!(world.medium().finished, []);
        assert_eq!(channel.read(3, 512), [0; 512]);
    });
}

#[test]
fn channels_take_turns_at_a_disk_that_is_short_of_room() {
    on_both(Disk::Staged, SETTINGS, |world| {
        let [mut greedy, mut modest] = [1, 2].map(|guid| world.login(guid));
        world.medium().stalled.extend(0..32);
        (0..32).for_each(|block| greedy.send(&read_block(world, block)));
        world.settle();
        modest.send(&read_block(world, 40));
        modest.assert_silent();
        // The first stage that comes free goes to the channel that waited longer.
        world.medium().stalled.retain(|&block| block >= 2);
        assert_eq!(modest.response(), Response::good(40));
    });
}
