//! Logins, IUs, descriptor tables, parameter lists and SCSI commands, for a target that has another initiator.

use std::cell::RefCell;
use std::collections::BTreeSet;

use bluebell::block::DiskOperation;
use bluebell_storage_tests::srp::initiator::Channel;
use bluebell_storage_tests::srp::iu::{self, Buffer, Ending, Response};
use bluebell_storage_tests::srp::world::{Disk, Family, SETTINGS, World};
use bluebell_storage_tests::staged_disk::BLOCKS;

use crate::Seen;
use crate::host::keep;
use crate::input::Input;

const DEPTH: usize = 4;
/// More bytes differ from the other initiator's than `damage` can change.
const BYSTANDER: u64 = 0x1122_3344_5566_7788;
/// Where in the initiator's memory the indirect tables are, after the data.
const TABLES: usize = 1 << 20;
/// Where the data is that the target looks at, and the tables that describe it.
const LISTS: usize = 2 << 20;
const LIST_TABLES: usize = 3 << 20;
const WRITES: [u8; 6] = [0x0a, 0x2a, 0xaa, 0x8a, 0x41, 0x93];
const UNMAP: u8 = 0x42;
const QUERIES: [&[u8]; 16] = [
    &[0x00],
    &[0x03, 0, 0, 0, 252],
    &[0x12, 0, 0, 0, 96],
    &[0x12, 1, 0x83, 0, 255],
    &[0x12, 1, 0xb0, 0, 255],
    &[0x1a, 0, 0x3f, 0, 255],
    &[0x5a, 0x10, 0x0a, 0, 0, 0, 0, 0, 255],
    &[0x1b],
    &[0x1d, 4],
    &[0x25],
    &[0x9e, 0x10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 32],
    &[0xa0, 0, 0, 0, 0, 0, 0, 0, 1],
    &[0xa3, 0x0c, 0x80, 0, 0, 0, 0, 0, 2],
    &[0xa3, 0x0c, 3, 0x9e, 0, 0x10, 0, 0, 2],
    &[0x2f, 0, 0, 0, 0, 3, 0, 0, 4],
    &[0x35],
];

type Target = (&'static World, &'static RefCell<Channel<'static>>);

thread_local! {
    static TARGETS: [Target; 2] = [Family::Mlx5, Family::Mlx4].map(|family| {
        let world = keep(World::new(family, Disk::Staged, SETTINGS.queue_depth(DEPTH as u32)));
        (world, keep(RefCell::new(world.login(BYSTANDER))))
    });
}

/// Each request is answered once or ends its channel, only a command that writes or unmaps does
/// so, no operation exceeds the disk's limits, nothing leaks, and the other initiator is still served.
pub fn check(input: &[u8]) -> Seen {
    let (mut input, mut seen) = (Input(input), Seen::new());
    let (world, bystander) = TARGETS.with(|targets| input.pick(targets));
    let holdings = world.holdings();

    let mut login = iu::login(2, input.one_in(2));
    while input.one_in(4) {
        input.edit().apply(&mut login);
    }
    if let Ok(mut channel) = world.try_login(&login) {
        while !input.is_empty() && !channel.is_closed() {
            exchange(world, &mut channel, &mut input, &mut seen);
        }
    } else {
        seen.insert("a login was refused");
    }

    world.until_it_holds(holdings);
    assert_eq!(world.medium().reserved(), 0);
    world.medium().finished.clear();
    world.medium().queues_used.clear();
    let inquiry = iu::command(1, iu::cdb(&[0x12]));
    assert_eq!(bystander.borrow_mut().ask(&inquiry), Response::good(1));
    let card = world.sim.card();
    assert!(card.violations().is_empty(), "{:?}", card.violations());
    seen
}

/// Sends some requests at once, and waits for their answers.
fn exchange(world: &World, channel: &mut Channel<'_>, input: &mut Input<'_>, seen: &mut Seen) {
    let (mut sent, mut due, mut opcodes) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    for tag in 0..=input.below(DEPTH) as u64 {
        let mut request = request(world, tag, input);
        if input.one_in(2) {
            input.damage(&mut request, 128, 8400);
        }
        if let Some(field) = request.get_mut(8..16) {
            field.copy_from_slice(&tag.to_be_bytes());
        }
        if request.first() == Some(&0x01) {
            // Task management may leave the commands before it unanswered.
            due.clear();
        }
        opcodes.extend(request.get(32).copied());
        sent.insert(tag);
        due.insert(tag);
        channel.send(&request);
    }
    let credits = iu::word(&channel.acceptance, 4);
    world.until(|| {
        while let Some(answer) = channel.try_receive() {
            if answer[0] == 0x80 {
                seen.insert("a channel was logged out");
                continue;
            }
            let Response { tag, ending, .. } = Response::parse(&answer);
            assert!(sent.remove(&tag), "{answer:02x?} answers nothing");
            due.remove(&tag);
            seen.insert(match ending {
                Ending::Good => "a command succeeded",
                Ending::Managed(_) => "a task was managed",
                Ending::Sense(0xe, ..) => "blocks differed",
                Ending::Sense(5, 0x1a | 0x26, _) => "a parameter list was refused",
                Ending::Sense(..) | Ending::Aborted => "a command failed",
            });
        }
        (channel.is_closed() || (due.is_empty() && channel.credits == credits)).then_some(())
    });
    if !channel.is_closed() {
        for request in std::mem::take(&mut world.medium().finished) {
            let (outcome, causes) = match request {
                DiskOperation::Write { .. } => ("the disk was written", &WRITES[..]),
                DiskOperation::WriteZeroes { .. } => ("blocks were zeroed", &WRITES[4..]),
                DiskOperation::Deallocate { .. } => ("blocks were unmapped", &[UNMAP][..]),
                _ => continue,
            };
            assert!(causes.iter().any(|opcode| opcodes.contains(opcode)));
            seen.insert(outcome);
        }
    }
}

fn request(world: &World, tag: u64, input: &mut Input<'_>) -> Vec<u8> {
    let len = 512 * input.pick(&[1, 1, 2, 3, 16]);
    let last = BLOCKS - len / 512;
    let first = input.pick(&[0, 1, last, last + 1]) as u64;
    match input.below(12) {
        0..2 => iu::data_in(tag, iu::read(first, len), buffer(world, tag, len, input)),
        2..4 => iu::data_out(tag, iu::write(first, len), buffer(world, tag, len, input)),
        4 => iu::data_out(tag, iu::write(first, len), Buffer::immediate(&vec![3; len])),
        5..7 => {
            let mut cdb = iu::cdb(input.pick(&QUERIES));
            while input.one_in(2) {
                input.edit().apply(&mut cdb);
            }
            iu::data_in(tag, cdb, buffer(world, tag, len, input))
        }
        7 => iu::management(tag, 1 << input.below(4), input.below(DEPTH) as u64),
        8..10 => {
            let extent = |_| (input.below(BLOCKS) as u64, input.pick(&[1, 0, 8, 250]));
            let mut extents = Vec::from_iter((0..3).map(extent));
            extents.resize(input.pick(&[1, 2, 3, 3, 0, 255, 256]), (0, 0));
            let (cdb, mut list) = iu::unmap(&extents);
            input.damage(&mut list, 56, 4200);
            with_data(world, tag, cdb, &list, input)
        }
        10 => {
            let flags = input.pick(&[0, iu::MAY_UNMAP, iu::NO_DATA_OUT]);
            let cdb = iu::write_same(flags, first, input.pick(&[1, 0, 17, 100]));
            with_data(world, tag, cdb, &[input.pick(&[0, 3]); 512], input)
        }
        _ => {
            let cdb = iu::verify(input.pick(&[1, 3, 2]), first, len as u32 / 512);
            with_data(world, tag, cdb, &vec![input.pick(&[0, 3]); len], input)
        }
    }
}

/// A command whose data the target looks at.
fn with_data(
    world: &World,
    tag: u64,
    cdb: [u8; 16],
    data: &[u8],
    input: &mut Input<'_>,
) -> Vec<u8> {
    if input.one_in(2) {
        return iu::data_out(tag, cdb, Buffer::immediate(data));
    }
    let at = LISTS + 8192 * tag as usize;
    world.put(at, data);
    let piece_len = input.pick(&[8192, 512, 24, 7]);
    let piece = |from: usize| iu::descriptor(world.at(at + from), piece_len.min(data.len() - from));
    let table = Vec::from_iter((0..data.len()).step_by(piece_len).flat_map(piece));
    let table_at = LIST_TABLES + 32768 * tag as usize;
    world.put(table_at, &table);
    let present = input.below((table.len() / 16).min(255) + 1) as u8;
    let buffer = Buffer::indirect(world.at(table_at), &table, present, data.len());
    iu::data_out(tag, cdb, buffer)
}

fn buffer(world: &World, tag: u64, len: usize, input: &mut Input<'_>) -> Buffer {
    if input.one_in(2) {
        return Buffer::direct(world.at(0), len);
    }
    let pieces = input.pick(&[1, 2, 4, 64]);
    let piece = |index| iu::descriptor(world.at(index * len), len / pieces);
    let mut table = Vec::from_iter((0..pieces).flat_map(piece));
    while input.one_in(8) {
        input.edit().apply(&mut table);
    }
    let at = TABLES + 4096 * tag as usize;
    world.put(at, &table);
    Buffer::indirect(world.at(at), &table, input.below(pieces + 1) as u8, len)
}
