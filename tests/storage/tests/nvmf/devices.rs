//! What reaches a disk, which may be late, short of room, and wrong.

use bluebell::block::{DiskError, DiskOperation};

use crate::capsule::status::*;
use crate::capsule::{ALL_NAMESPACES, Command, FORCE_UNIT_ACCESS, range_list};
use crate::program::Place::{Missing, Ram, Staged};
use crate::program::RAM_BYTES;
use crate::staged_disk::{BLOCKS, FLUSH, STAGES};
use crate::storage::lan::pattern;
use crate::world::*;

/// The blocks that the disk was told to deallocate since the last call.
fn deallocated(world: &World) -> Vec<u64> {
    let blocks = |operation| match operation {
        DiskOperation::Deallocate { first, count } => first..first + u64::from(count),
        other => panic!("{other:?}"),
    };
    let mut all = Vec::from_iter(world.medium(1).finished.drain(..).flat_map(blocks));
    all.sort();
    all
}

#[test]
fn a_flush_and_forced_unit_access_are_answered_only_once_the_disk_has_answered() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let (_controller, mut io) = world.start(ALICE);
        let keyed = Command::write(1, 7, 1).keyed(io.connection.at(0), 512);
        let (first, count, fua) = (7, 1, true);
        let write = DiskOperation::Write { first, count, fua };
        let zeroes = DiskOperation::WriteZeroes {
            first,
            count,
            fua,
            may_deallocate: false,
        };
        for (command, stalled, operation) in [
            (write_block(1, 7, 1).with(12, FORCE_UNIT_ACCESS), 7, write),
            (keyed.with(12, FORCE_UNIT_ACCESS), 7, write),
            (
                Command::write_zeroes(1, 7, 1).with(12, FORCE_UNIT_ACCESS),
                7,
                zeroes,
            ),
            (Command::flush(1), FLUSH, DiskOperation::Flush),
        ] {
            world.medium(1).stalled.insert(stalled);
            let id = world.submit(&mut io, command);
            world.assert_silent(&mut io);
            world.medium(1).stalled.clear();
            world.assert_succeeds(&mut io, id);
            assert_eq!(std::mem::take(&mut world.medium(1).finished), [operation]);
        }
    });
}

#[test]
fn a_flush_reaches_its_own_namespace_or_all_of_them() {
    on_any_cores(&[Staged, Missing, Staged, Ram(512)], SETTINGS, |world| {
        let (_controller, mut io) = world.start(ALICE);
        let flushes = || [1, 3].map(|id| world.medium(id).finished.drain(..).count());
        world.execute(&mut io, Command::flush(3));
        assert_eq!(flushes(), [0, 1]);
        for slow in [1, 3] {
            world.medium(slow).stalled.insert(FLUSH);
            let id = world.submit(&mut io, Command::flush(ALL_NAMESPACES));
            world.assert_silent(&mut io);
            world.medium(slow).stalled.clear();
            world.assert_succeeds(&mut io, id);
            assert_eq!(flushes(), [1, 1]);
        }
        for failing in [1, 3] {
            world
                .medium(failing)
                .errors
                .insert(FLUSH, DiskError::Hardware);
            assert_ne!(
                world.status(&mut io, Command::flush(ALL_NAMESPACES)),
                SUCCESS
            );
            world.medium(failing).errors.clear();
        }
    });
}

#[test]
fn a_disks_error_becomes_a_status_and_changes_nothing_else() {
    on_both(STAGED, SETTINGS, |world| {
        let (_controller, mut io) = world.start(ALICE);
        let read = Command::read(1, 3, 1).keyed(io.connection.at(0), 512);
        let write = write_block(1, 3, 1);
        io.connection.put(0, &[0xaa; 512]);
        for (error, command, expected) in [
            (DiskError::Medium, &read, READ_ERROR),
            (DiskError::Medium, &write, WRITE_FAULT),
            (
                DiskError::Medium,
                &Command::write_zeroes(1, 3, 1),
                WRITE_FAULT,
            ),
            (DiskError::NotReady, &read, NOT_READY),
            (DiskError::WriteProtected, &write, WRITE_PROTECTED),
            (DiskError::Hardware, &write, INTERNAL_ERROR),
        ] {
            world.medium(1).errors.insert(3, error);
            let answer = world.ask(&mut io, command.clone());
            assert_eq!(answer.status, expected);
            assert!(error != DiskError::NotReady || !answer.do_not_retry);
        }
        assert_eq!(io.connection.get(0, 512), [0xaa; 512]);
        world.execute(&mut io, write_block(1, 4, 4));
        assert_eq!(world.read(&mut io, 1, 4, 512), [4; 512]);
        world.settle();
        assert_eq!(world.medium(1).reserved(), 0);
    });
}

#[test]
fn a_hung_disk_holds_up_no_other_even_on_the_same_queue() {
    on_any_cores(&[Staged, Staged], SETTINGS, |world| {
        let (mut controller, mut io) = world.start(ALICE);
        world.medium(1).stalled.extend(0..32);
        // More than the disk has room for, so that some wait in the target.
        let stuck = 3 * STAGES as u64;
        for block in 0..stuck {
            let read = Command::read(1, block, 1).keyed(io.connection.at(8192), 512);
            world.submit(
                &mut io,
                if block % 2 == 0 {
                    read
                } else {
                    write_block(1, block, 1)
                },
            );
        }
        world.assert_silent(&mut io);
        world.write(&mut io, 2, 0, &pattern(1, 4096));
        assert!(world.read(&mut io, 2, 0, 4096) == pattern(1, 4096));
        world.execute(&mut io, Command::flush(2));
        world.execute(&mut controller.admin, Command::keep_alive());
        let bob = world.attach_from(world.neighbour(), BOB).unwrap();
        let mut other = world.io_queue(&bob, 1);
        world.execute(&mut other, write_block(2, 9, 9));

        world.medium(1).stalled.clear();
        (0..stuck).for_each(|_| assert_eq!(world.answer(&mut io).status, SUCCESS));
    });
}

#[test]
fn each_of_many_ranges_is_deallocated_and_no_other_block() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let (_controller, mut io) = world.start(ALICE);
        let many = Vec::from_iter((0..256).rev().map(|at| (16 * at, at as u32 % 13)));
        for ranges in [&many[..], &[(5, 3000)], &[(0, 0), (BLOCKS as u64 - 1, 1)]] {
            let blocks = |&(first, count): &(u64, u32)| first..first + u64::from(count);
            let mut expected = Vec::from_iter(ranges.iter().flat_map(blocks));
            expected.sort();
            let (command, exact) = (Command::deallocate(1, ranges.len()), range_list(ranges));
            // Linux always sends room for 256 ranges.
            let mut padded = exact.clone();
            padded.resize(4096, 1);
            for list in [exact, padded] {
                let keyed = io.with_data(command.clone(), &list);
                for command in [keyed, command.clone().in_capsule(&list)] {
                    world.execute(&mut io, command);
                    assert_eq!(deallocated(world), expected);
                }
            }
        }
    });
}

#[test]
fn a_list_that_is_wrong_or_only_a_hint_deallocates_nothing_outside_itself() {
    on_both(STAGED, SETTINGS, |world| {
        let (_controller, mut io) = world.start(ALICE);
        let mut status = |command: Command, ranges: &[(u64, u32)]| {
            world.status(&mut io, command.in_capsule(&range_list(ranges)))
        };
        let end = BLOCKS as u64;
        for wrong in [(end - 1, 2), (end, 1), (u64::MAX, 2), (1, u32::MAX)] {
            let status = status(Command::deallocate(1, 2), &[wrong, (0, 0)]);
            assert_eq!(status, OUT_OF_RANGE, "{wrong:?}");
        }
        assert_eq!(
            status(Command::deallocate(1, 3), &[(0, 1), (1, 1)]),
            SGL_LENGTH
        );
        let hint = Command::deallocate(1, 1).set(44, &[0b11]);
        assert_eq!(status(hint, &[(0, 8)]), SUCCESS);
        assert!(deallocated(world).is_empty());

        world.medium(1).errors.insert(8, DiskError::Hardware);
        let ranges = [(0, 1), (8, 1), (16, 1)];
        assert_eq!(status(Command::deallocate(1, 3), &ranges), INTERNAL_ERROR);
    });
}

#[test]
fn write_zeroes_clears_just_its_blocks_however_many_they_are() {
    on_any_cores(&[Staged, Ram(512)], SETTINGS, |world| {
        let (mut controller, mut io) = world.start(ALICE);
        let ram = world.last_namespace(&mut controller);
        world.medium(1).bytes.fill(9);
        world.execute(
            &mut io,
            Command::write_zeroes(1, 1, BLOCKS - 2).with(12, 1 << 25),
        );
        let expected = [vec![9; 512], vec![0; (BLOCKS - 2) * 512], vec![9; 512]].concat();
        assert!(world.medium(1).bytes == expected);
        for operation in &world.medium(1).finished {
            let DiskOperation::WriteZeroes {
                fua: false,
                may_deallocate: true,
                ..
            } = operation
            else {
                panic!("{operation:?}")
            };
        }

        let blocks = RAM_BYTES / 512;
        let ends = [0, blocks as u64 - 2];
        for first in ends {
            world.write(&mut io, ram, first, &[9; 1024]);
        }
        world.execute(&mut io, Command::write_zeroes(ram, 1, blocks - 2));
        let found = ends.map(|first| world.read(&mut io, ram, first, 1024));
        assert!(found.concat() == [[9; 512], [0; 512], [0; 512], [9; 512]].concat());
    });
}
