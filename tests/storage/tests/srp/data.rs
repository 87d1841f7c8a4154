//! Data arrives whole, by each kind of descriptor.

use std::collections::HashSet;

use bluebell::{KIB, MIB, Request};

use crate::initiator::Channel;
use crate::iu::{self, Buffer, Ending, Response};
use crate::world::{DISK_BYTES, Disk, SETTINGS, World, on_any_cores, on_both, pattern};

const TABLES: usize = 33 * MIB;

/// Describes `len` bytes at `start` as pieces of `piece` bytes, in reverse order.
fn reversed(world: &World, start: usize, len: usize, piece: usize, in_iu: u8) -> Buffer {
    let pieces = (start..start + len).step_by(piece).rev();
    let table = Vec::from_iter(pieces.flat_map(|at| iu::descriptor(world.at(at), piece)));
    let at = TABLES + start / 32;
    world.put(at, &table);
    Buffer::indirect(world.at(at), &table, in_iu, len)
}

fn in_reverse(data: &[u8], piece: usize) -> Vec<u8> {
    data.chunks(piece).rev().flatten().copied().collect()
}

/// Sends all that credit allows before it looks at any response.
fn all_good(channel: &mut Channel<'_>, ius: impl Iterator<Item = Vec<u8>>) {
    let count = ius.map(|iu| channel.send(&iu)).count() as u64;
    let responses = Vec::from_iter((0..count).map(|_| channel.response()));
    assert!(responses.iter().all(|it| *it == Response::good(it.tag)));
    let tags: HashSet<_> = responses.iter().map(|it| it.tag).collect();
    assert_eq!(tags, (0..count).collect());
}

/// Writes `count` runs of `len` bytes at once, and then reads them at once.
fn there_and_back(world: &World, count: usize, len: usize, buffer: impl Fn(usize) -> Buffer) {
    let (mut channel, data) = (world.login(1), pattern(1, count * len));
    let starts = || (0..).zip((0..count * len).step_by(len));
    world.put(0, &data);
    let write = |(tag, at)| iu::data_out(tag, iu::write(at as u64 / 512, len), buffer(at));
    all_good(&mut channel, starts().map(write));
    world.put(0, &vec![0; data.len()]);
    let read = |(tag, at)| iu::data_in(tag, iu::read(at as u64 / 512, len), buffer(at));
    all_good(&mut channel, starts().map(read));
    assert!(world.get(0, data.len()) == data);
    assert_eq!(channel.credits, iu::word(&channel.acceptance, 4));
}

#[test]
fn direct_and_immediate_data_land_on_their_blocks_alone() {
    on_both(Disk::Ram, SETTINGS, |world| {
        let mut channel = world.login(1);
        let (direct, immediate) = (pattern(1, 3 * 512), pattern(2, 8192));
        channel.write(1, &direct);
        let write = iu::data_out(1, iu::write(5, 8192), Buffer::immediate(&immediate));
        assert_eq!(channel.ask(&write), Response::good(1));
        let gap = vec![0; 512];
        let expected = [&gap[..], &direct, &gap, &immediate, &gap].concat();
        assert!(channel.read(0, expected.len()) == expected);

        let last = (DISK_BYTES / 512 - 1) as u64;
        channel.write(last, &direct[..512]);
        assert_eq!(channel.read(last, 512), direct[..512]);
    });
}

#[test]
fn an_indirect_table_is_followed_however_much_of_it_is_in_the_iu() {
    on_any_cores(Disk::Ram, SETTINGS, |world| {
        let mut channel = world.login(1);
        // The last is fetched in three parts, and has pieces that straddle blocks.
        for (pieces, piece, in_iu) in [(8, 512, 8), (255, 512, 255), (8, 512, 0), (1280, 100, 12)] {
            let (len, data) = (pieces * piece, pattern(in_iu.into(), pieces * piece));
            let buffer = reversed(world, 0, len, piece, in_iu);
            world.put(0, &data);
            let write = iu::data_out(1, iu::write(9, len), buffer.clone());
            assert_eq!(channel.ask(&write), Response::good(1));
            assert!(channel.read(9, len) == in_reverse(&data, piece));
            let read = iu::data_in(2, iu::read(9, len), buffer);
            assert_eq!(channel.ask(&read), Response::good(2));
            assert!(world.get(0, len) == data);
        }
    });
}

#[test]
fn thirty_two_transfers_of_a_mebibyte_run_at_once() {
    on_both(Disk::Ram, SETTINGS, |world| {
        there_and_back(world, 32, MIB, |at| Buffer::direct(world.at(at), MIB));
    });
}

#[test]
fn long_tables_get_through_a_send_queue_of_sixteen() {
    let settings = SETTINGS.request(Request::new().depth(16));
    on_both(Disk::Ram, settings, |world| {
        let len = 64 * KIB;
        there_and_back(world, 80, len, |at| reversed(world, at, len, 512, 12));
    });
}

#[test]
fn credits_keep_a_flood_inside_the_smallest_receive_ring() {
    on_both(Disk::Ram, SETTINGS.queue_depth(1), |world| {
        assert_eq!(world.login(2).credits, 2);
        there_and_back(world, 500, 512, |at| Buffer::direct(world.at(at), 512));
    });
}

#[test]
fn lost_frames_lose_no_data() {
    for disk in [Disk::Ram, Disk::Staged] {
        on_both(disk, SETTINGS.queue_depth(8), |world| {
            world.inject("loss=2%:7");
            let len = 16 * KIB;
            there_and_back(world, 100, len, |at| reversed(world, at, len, 4096, 2));
        });
    }
}

#[test]
fn residuals_tell_what_was_offered_from_what_was_wanted() {
    const BAD_IU: Ending = Ending::Sense(5, 0x0e, 3);
    on_both(Disk::Ram, SETTINGS, |world| {
        let (mut channel, data) = (world.login(1), pattern(3, 1024));
        channel.write(0, &data);
        let direct = |len| Buffer::direct(world.at(0), len);
        let mut check = |iu: Vec<u8>, ending, residuals, arrived: &[u8]| {
            world.put(0, &[0xaa; 2048]);
            let expected = Response {
                tag: 1,
                ending,
                residuals,
            };
            assert_eq!(channel.ask(&iu), expected);
            let mut memory = arrived.to_vec();
            memory.resize(2048, 0xaa);
            assert_eq!(world.get(0, 2048), memory);
        };
        let (read, write) = (iu::read(0, 1024), iu::write(0, 1024));
        let (good, past_the_end) = (Ending::Good, Ending::Sense(5, 0x21, 0));
        check(iu::data_in(1, read, direct(1030)), good, [0, 6], &data);
        check(
            iu::data_in(1, read, direct(1000)),
            good,
            [0, -24],
            &data[..1000],
        );
        check(
            iu::data_out(1, read, direct(1024)),
            good,
            [1024, -1024],
            &[],
        );
        check(iu::data_out(1, write, direct(1000)), BAD_IU, [-24, 0], &[]);
        check(
            iu::data_in(1, write, direct(1024)),
            BAD_IU,
            [-1024, 1024],
            &[],
        );
        let beyond = iu::read(DISK_BYTES as u64 / 512 - 1, 1024);
        check(
            iu::data_in(1, beyond, direct(1024)),
            past_the_end,
            [0, 1024],
            &[],
        );
        check(iu::data_in(1, read, direct(1024)), good, [0, 0], &data);

        let capacity = [0, 1, 0x0f, 0xff, 0, 0, 2, 0];
        let asked = iu::cdb(&[0x25]);
        check(
            iu::data_in(1, asked, direct(255)),
            good,
            [0, 247],
            &capacity,
        );
        let halves = reversed(world, 0, 8, 4, 1);
        check(
            iu::data_in(1, asked, halves),
            good,
            [0, 0],
            &in_reverse(&capacity, 4),
        );
        let table = iu::descriptor(world.at(0), 512);
        let short = Buffer::indirect(world.at(TABLES), &table, 1, 1024);
        check(iu::data_in(1, read, short), BAD_IU, [0, 1024], &data[..512]);

        let mut other_lun = iu::data_in(1, read, direct(1024));
        other_lun[21] = 1;
        check(other_lun, Ending::Sense(5, 0x25, 0), [0, 1024], &[]);
        check(iu::data_out(1, write, direct(2048)), good, [1024, 0], &[]);
        assert_eq!(
            channel.read(0, 1536),
            [&[0xaa; 1024][..], &[0; 512]].concat()
        );
    });
}
