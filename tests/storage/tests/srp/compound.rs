//! UNMAP, WRITE SAME and VERIFY with a byte check, wherever their data is.

use bluebell::block::{DiskError, DiskOperation, DiskOperations};

use crate::initiator::Channel;
use crate::iu::{self, ABORT_TASK, Buffer, Ending, MAY_UNMAP, NO_DATA_OUT, Response};
use crate::staged_disk::{BLOCKS, FORGOTTEN, MOST_DEALLOCATED, MOST_ZEROED, blocks_of};
use crate::world::{Disk, Family, SETTINGS, World, on_both, pattern};

const MISCOMPARE: Ending = Ending::Sense(0xe, 0x1d, 0);
const TABLE: usize = 1 << 20;

/// How a command's data is described.
#[derive(Clone, Copy, Debug)]
enum Way {
    Immediate,
    Direct,
    /// Pieces of this size with gaps between them, of which the IU lists up to that many.
    Scattered(usize, u8),
}

/// The last needs its table fetched more than once for every 4 KiB.
const WAYS: [Way; 4] = [
    Way::Immediate,
    Way::Direct,
    Way::Scattered(1000, 255),
    Way::Scattered(7, 255),
];

fn out(world: &World, way: Way, cdb: [u8; 16], data: &[u8]) -> Vec<u8> {
    let buffer = match way {
        Way::Immediate => Buffer::immediate(data),
        Way::Direct => {
            world.put(0, data);
            Buffer::direct(world.at(0), data.len())
        }
        Way::Scattered(size, listed) => {
            let mut table = Vec::new();
            for (piece, at) in data.chunks(size).zip((0..).step_by(size + 3)) {
                world.put(at, piece);
                table.extend(iu::descriptor(world.at(at), piece.len()));
            }
            world.put(TABLE, &table);
            let listed = (table.len() / 16).min(listed.into()) as u8;
            Buffer::indirect(world.at(TABLE), &table, listed, data.len())
        }
    };
    iu::data_out(1, cdb, buffer)
}

#[track_caller]
fn succeed(channel: &mut Channel<'_>, iu: &[u8]) {
    assert_eq!(channel.ask(iu), Response::good(1));
}

/// Gives the staged disk new contents, and returns them.
fn fill(world: &World) -> Vec<u8> {
    let mut medium = world.medium();
    medium.bytes = pattern(9, BLOCKS * 512);
    medium.finished.clear();
    medium.bytes.clone()
}

fn blocks(bytes: &mut [u8], size: usize, (first, count): (u64, u32)) -> &mut [u8] {
    &mut bytes[first as usize * size..][..count as usize * size]
}

fn with_block_size(world: &World, size: usize) -> Channel<'_> {
    world.medium().block_size = size;
    world.reset_card();
    world.login(1)
}

#[test]
fn unmap_deallocates_just_the_listed_blocks_within_the_disks_limit() {
    on_both(Disk::Staged, SETTINGS, |world| {
        let mut channel = world.login(1);
        let mut extents = vec![(4000, 96), (9, 0), (3, 2 * MOST_DEALLOCATED + 1)];
        extents.extend((0..252).map(|at| (1000 + 3 * at, u32::from(at % 16 == 11))));
        for way in WAYS {
            let (mut expected, (cdb, list)) = (fill(world), iu::unmap(&extents));
            succeed(&mut channel, &out(world, way, cdb, &list));
            for &extent in &extents {
                blocks(&mut expected, 512, extent).fill(FORGOTTEN);
            }
            assert!(world.medium().bytes == expected, "{way:?}");
            assert_eq!(world.medium().finished.len(), 1 + 3 + 16);
        }
        assert_eq!(world.medium().reserved(), 0);
    });
}

#[test]
fn a_command_that_is_empty_wrong_or_short_of_data_leaves_the_disk_alone() {
    on_both(Disk::Staged, SETTINGS, |world| {
        let mut channel = world.login(1);
        succeed(&mut channel, &iu::command(1, iu::cdb(&[0x42])));
        succeed(&mut channel, &iu::command(1, iu::verify(3, 0, 0)));
        let (short, too_little) = (vec![1; 511], Ending::Sense(5, 0x0e, 3));
        let (one, (_, two)) = (iu::unmap(&[(0, 1)]), iu::unmap(&[(0, 1), (1, 1)]));
        for ((cdb, data), ending) in [
            (iu::unmap(&[]), Ending::Good),
            (iu::unmap(&[(0, 1), (4095, 2)]), Ending::Sense(5, 0x21, 0)),
            (iu::unmap(&[(0, 1); 256]), Ending::Sense(5, 0x26, 0)),
            ((one.0, two), Ending::Sense(5, 0x1a, 0)),
            ((one.0, one.1[..23].to_vec()), too_little),
            ((iu::write_same(0, 0, 1), short.clone()), too_little),
            ((iu::verify(1, 0, 1), short), too_little),
        ] {
            for way in WAYS {
                let response = channel.ask(&out(world, way, cdb, &data));
                assert_eq!(response.ending, ending, "{way:?} {cdb:02x?}");
            }
        }
        // Its pieces hold less than it claims, and then its buffer goes the wrong way.
        let table = iu::descriptor(world.at(0), 100);
        let (cdb, at) = (iu::write_same(0, 0, 1), world.at(TABLE));
        for iu in [
            iu::data_out(1, cdb, Buffer::indirect(at, &table, 1, 512)),
            iu::data_in(1, cdb, Buffer::direct(at, 512)),
        ] {
            assert_eq!(channel.ask(&iu).ending, too_little);
        }
        assert_eq!(world.medium().finished, []);
    });
}

#[test]
fn write_same_repeats_any_pattern_even_with_the_unmap_bit() {
    on_both(Disk::Staged, SETTINGS, |world| {
        for size in [512, 4096] {
            let mut channel = with_block_size(world, size);
            let mut nearly_zeros = vec![0; size];
            nearly_zeros[size - 1] = 1;
            let ten = iu::cdb(&[0x41, 0, 0, 0, 0, 5, 0, 0, 37]);
            let sixteen = iu::write_same(MAY_UNMAP, 5, 37);
            for (cdb, block) in [(ten, pattern(1, size)), (sixteen, nearly_zeros)] {
                for way in WAYS {
                    let mut expected = fill(world);
                    succeed(&mut channel, &out(world, way, cdb, &block));
                    blocks(&mut expected, size, (5, 37)).copy_from_slice(&block.repeat(37));
                    assert!(world.medium().bytes == expected, "{size} {way:?}");
                }
            }
        }
    });
}

#[test]
fn zeros_are_left_to_a_disk_that_can_write_them() {
    on_both(Disk::Staged, SETTINGS, |world| {
        let mut channel = world.login(1);
        for flags in [0, MAY_UNMAP, NO_DATA_OUT, MAY_UNMAP | NO_DATA_OUT] {
            fill(world);
            let cdb = iu::write_same(flags, 8, MOST_ZEROED + 1);
            let iu = match flags & NO_DATA_OUT {
                0 => out(world, Way::Direct, cdb, &[0; 512]),
                _ => iu::command(1, cdb),
            };
            succeed(&mut channel, &iu);
            let zeroes = |(first, count)| DiskOperation::WriteZeroes {
                first,
                count,
                fua: false,
                may_deallocate: flags & MAY_UNMAP != 0,
            };
            let parts = [(8, MOST_ZEROED), (8 + u64::from(MOST_ZEROED), 1)];
            assert_eq!(world.medium().finished, parts.map(zeroes));
        }
    });
}

#[test]
fn a_disk_that_lacks_an_operation_says_so_or_does_without() {
    on_both(Disk::Staged, SETTINGS, |world| {
        let (cdb, list) = iu::unmap(&[(0, 1)]);
        let unmap = out(world, Way::Immediate, cdb, &list);
        let zero = iu::command(1, iu::write_same(MAY_UNMAP | NO_DATA_OUT, 3, 40));
        world.medium().operations = Some(DiskOperations::READ.and(DiskOperations::WRITE));
        world.medium().cannot_compare = true;
        let (mut channel, mut expected) = (with_block_size(world, 512), fill(world));
        assert_eq!(channel.query(0, &[0x12, 1, 0xb2, 0, 8]).unwrap()[5], 0);
        assert_eq!(channel.ask(&unmap).ending, Ending::Sense(5, 0x20, 0));
        let verify = out(world, Way::Immediate, iu::verify(1, 0, 1), &expected[..512]);
        assert_eq!(channel.ask(&verify).ending, Ending::Sense(5, 0x24, 0));
        succeed(&mut channel, &zero);
        blocks(&mut expected, 512, (3, 40)).fill(0);
        assert!(world.medium().bytes == expected);

        world.medium().operations = Some(DiskOperations::READ.and(DiskOperations::DEALLOCATE));
        let mut channel = with_block_size(world, 512);
        for iu in [unmap, zero] {
            assert_eq!(channel.ask(&iu).ending, Ending::Sense(7, 0x27, 0));
        }
    });
}

#[test]
fn verify_finds_one_wrong_bit_wherever_it_is() {
    on_both(Disk::Staged, SETTINGS, |world| {
        for size in [512, 4096] {
            let (mut channel, mut contents) = (with_block_size(world, size), fill(world));
            for way in WAYS {
                let count = match way {
                    Way::Immediate => 8192 / size,
                    _ => 8192 / size + 1,
                } as u32;
                let data = blocks(&mut contents, size, (6, count));
                let cdb = iu::verify(1, 6, count);
                succeed(&mut channel, &out(world, way, cdb, data));
                for at in [0, 4096, data.len() - 1] {
                    data[at] ^= 0x10;
                    let response = channel.ask(&out(world, way, cdb, data));
                    assert_eq!(response.ending, MISCOMPARE, "{size} {way:?} {at}");
                    data[at] ^= 0x10;
                }
            }
            let is_forced_read = |it: &_| matches!(it, DiskOperation::Read { fua: true, .. });
            assert!(world.medium().finished.iter().all(is_forced_read));
        }
    });
}

#[test]
fn a_ram_disk_repeats_compares_and_forgets() {
    on_both(Disk::Ram, SETTINGS, |world| {
        let (mut channel, block) = (world.login(1), pattern(1, 512));
        let mut ask = |cdb, data: &[u8]| channel.ask(&out(world, Way::Direct, cdb, data)).ending;
        assert_eq!(ask(iu::write_same(0, 10, 100), &block), Ending::Good);
        assert_eq!(ask(iu::verify(3, 10, 100), &block), Ending::Good);
        assert_eq!(ask(iu::verify(3, 10, 101), &block), MISCOMPARE);
        assert_eq!(ask(iu::verify(3, 9, 2), &block), MISCOMPARE);
        let (cdb, list) = iu::unmap(&[(11, 98), (110, 60_000)]);
        assert_eq!(ask(cdb, &list), Ending::Good);
        let expected = [&block[..], &[0; 98 * 512], &block].concat();
        assert!(channel.read(10, 100 * 512) == expected);
    });
}

#[test]
fn an_error_or_an_abort_ends_a_command_between_its_operations() {
    let world = &World::new(Family::Mlx5, Disk::Staged, SETTINGS);
    let (mut channel, (cdb, list)) = (world.login(1), iu::unmap(&[(0, 1), (16, 1), (32, 1)]));
    for (cdb, data, code) in [
        (cdb, list, 0x0c),
        (iu::write_same(0, 0, 48), vec![0x55; 512], 0x0c),
        (iu::verify(3, 0, 48), vec![0x55; 512], 0x11),
    ] {
        let iu = out(world, Way::Direct, cdb, &data);
        let firsts = || {
            let finished = std::mem::take(&mut world.medium().finished);
            Vec::from_iter(finished.into_iter().map(|it| blocks_of(it).0))
        };
        world.medium().errors.insert(16, DiskError::Medium);
        assert_eq!(channel.ask(&iu).ending, Ending::Sense(3, code, 0));
        assert_eq!(firsts(), [0, 16]);
        world.medium().errors.clear();

        world.medium().stalled.insert(16);
        channel.send(&iu);
        world.settle();
        channel.send(&iu::management(2, ABORT_TASK, 1));
        channel.assert_silent();
        world.medium().stalled.clear();
        assert_eq!(channel.response().ending, Ending::Managed(0));
        channel.assert_silent();
        assert_eq!(firsts(), [0, 16]);
        assert_eq!((channel.credits, world.medium().reserved()), (65, 0));
    }
}
