//! Connection requests, Connects, capsules and range lists, for a target that has another host.

use std::cell::RefCell;
use std::collections::BTreeSet;

use bluebell::block::DiskOperation;
use bluebell_storage_tests::connection::MOST_MESSAGE_BYTES;
use bluebell_storage_tests::lan::Family;
use bluebell_storage_tests::nvmf::capsule::property::{CAP, CC, CSTS};
use bluebell_storage_tests::nvmf::capsule::{
    ALL_NAMESPACES, ANY_CONTROLLER, Caller, Command, DISCOVERY_NQN, connect_request, range_list,
};
use bluebell_storage_tests::nvmf::controller::{CONFIGURATION, ENABLE, SHUT_DOWN};
use bluebell_storage_tests::nvmf::program::{Layout, Setup};
use bluebell_storage_tests::nvmf::queue::Queue;
use bluebell_storage_tests::nvmf::world::{ALICE, BOB, SETTINGS, STAGED, TARGET, World};
use bluebell_storage_tests::staged_disk::BLOCKS;

use crate::Seen;
use crate::host::keep;
use crate::input::Input;

const ENTRIES: u16 = 8;
/// The commands that are sent at once.
const BATCH: usize = 4;
/// The part of the host's window that each of those has.
const ROOM: usize = 8192;
const REQUEST_EVENT: u8 = 0x0c;

/// A world, and its other host's admin queue and I/O queue.
type Target = (&'static World, &'static RefCell<[Queue; 2]>);

thread_local! {
    static TARGETS: [Target; 2] = [Family::Mlx5, Family::Mlx4].map(|family| {
        let settings = SETTINGS.queue_depth(ENTRIES.into()).connections(8);
        let setup = Setup { places: STAGED, layout: Layout::OneCore, settings };
        let world = keep(World::new(1, family, setup));
        let bystander = world.attach_from(world.neighbour(), BOB).unwrap();
        let io = world.run(bystander.open_queue(1, ENTRIES, ROOM)).unwrap();
        (world, keep(RefCell::new([bystander.admin, io])))
    });
}

/// Each command is answered once or ends its connection, only one that may change the disk does,
/// nothing leaks, and the other host is still served.
pub fn check(input: &[u8]) -> Seen {
    let (mut input, mut seen) = (Input(input), Seen::new());
    let (world, bystander) = TARGETS.with(|targets| input.pick(targets));
    let holdings = world.holdings();

    visit(world, &mut input, &mut seen);

    world.until_it_holds(holdings);
    assert_eq!(world.medium(1).reserved(), 0);
    let [admin, io] = &mut *bystander.borrow_mut();
    world.execute(admin, Command::keep_alive());
    world.read(io, 1, 0, 512);
    world.medium(1).finished.clear();
    world.medium(1).queues_used.clear();
    let card = world.sim.card();
    assert!(card.violations().is_empty(), "{:?}", card.violations());
    seen
}

/// Makes a controller as far as it can, and sends commands on the queues that it gets.
fn visit(world: &World, input: &mut Input<'_>, seen: &mut Seen) {
    let (mut queues, mut controller) = (Vec::new(), ANY_CONTROLLER);
    let subsystem = match input.one_in(8) {
        true => DISCOVERY_NQN,
        false => ALICE.subsystem,
    };
    for id in 0..2 {
        let mut request = connect_request(id, ENTRIES);
        while input.one_in(8) {
            input.edit().apply(&mut request[..10]);
        }
        let opening = Queue::open_with((&world.host, TARGET), &request, BATCH * ROOM);
        let Ok(mut queue) = world.run(opening) else {
            seen.insert("a connection was rejected");
            break;
        };
        let mut data = Caller { subsystem, ..ALICE }.connect_data(controller);
        if input.one_in(3) {
            input.damage(&mut data, 1024, 2048);
        }
        let mut connect = carrying(
            Command::connect(id, ENTRIES, 0),
            &data,
            (&mut queue, 0),
            input,
        );
        if input.one_in(4) {
            input.damage(&mut connect.0, 64, MOST_MESSAGE_BYTES);
        }
        // The damage has made it a command that may never be answered.
        if connect.0.first() == Some(&REQUEST_EVENT) {
            break;
        }
        match world.run(queue.execute(connect)) {
            Ok(result) if id == 0 => {
                controller = result as u16;
                let enable = Command::set_property(CC, CONFIGURATION | ENABLE);
                let _ = world.run(queue.execute(enable));
            }
            Ok(_) => {}
            Err(_) => drop(seen.insert("a Connect was refused")),
        }
        queues.push(queue);
    }
    while !input.is_empty() && !queues.is_empty() {
        let at = input.below(queues.len());
        if !exchange(world, &mut queues[at], input, seen) {
            seen.insert("a connection was ended");
            return;
        }
    }
}

/// Sends some commands at once, and waits for their answers. Returns whether the queue goes on.
fn exchange(world: &World, queue: &mut Queue, input: &mut Input<'_>, seen: &mut Seen) -> bool {
    let (mut due, mut opcodes) = (BTreeSet::new(), BTreeSet::new());
    // Requests for events may have taken the room.
    let room = usize::from(queue.entries.max(2) - 1) - queue.outstanding();
    for slot in 0..(input.below(BATCH) + 1).min(room) {
        let mut command = match queue.id {
            0 => admin_command((queue, slot), input),
            _ => io_command((queue, slot), input),
        };
        if input.one_in(2) {
            input.damage(&mut command.0, 64, MOST_MESSAGE_BYTES);
        }
        let (opcode, is_whole) = (command.0.first().copied(), command.0.len() >= 64);
        let Ok(id) = world.run(queue.submit(command)) else {
            return false;
        };
        if !is_whole || (queue.id, opcode) != (0, Some(REQUEST_EVENT)) {
            due.insert(id);
        }
        opcodes.extend(opcode.filter(|_| queue.id != 0));
    }
    world.until(|| {
        while let Some(answer) = queue.try_answer() {
            due.remove(&answer.command);
            seen.insert(match answer.ok() {
                Ok(_) => "a command succeeded",
                Err(_) => "a command failed",
            });
        }
        (due.is_empty() || queue.connection.is_closed()).then_some(())
    });
    for operation in std::mem::take(&mut world.medium(1).finished) {
        let (opcode, outcome) = match operation {
            DiskOperation::Write { .. } => (0x01, "the disk was written"),
            DiskOperation::WriteZeroes { .. } => (0x08, "blocks were zeroed"),
            DiskOperation::Deallocate { .. } => (0x09, "blocks were deallocated"),
            _ => continue,
        };
        assert!(opcodes.contains(&opcode), "nothing asked for {operation:?}");
        seen.insert(outcome);
    }
    !queue.connection.is_closed()
}

/// A queue, and which part of its window a command has.
type Slot<'a> = (&'a mut Queue, usize);

fn keyed(command: Command, len: usize, (queue, slot): Slot<'_>, input: &mut Input<'_>) -> Command {
    let command = command.keyed(queue.connection.at(slot * ROOM), len);
    match input.one_in(2) {
        true => command.invalidating(),
        false => command,
    }
}

fn carrying(command: Command, data: &[u8], slot: Slot<'_>, input: &mut Input<'_>) -> Command {
    if input.one_in(2) {
        return command.in_capsule(data);
    }
    slot.0.connection.put(slot.1 * ROOM, data);
    keyed(command, data.len(), slot, input)
}

fn admin_command(slot: Slot<'_>, input: &mut Input<'_>) -> Command {
    let namespace = input.pick(&[1, 0, 2, ALL_NAMESPACES]);
    let feature = input.pick(&[0x01, 0x04, 0x06, 0x07, 0x0b, 0x0f, 0x81]);
    match input.below(16) {
        0..3 => keyed(
            Command::identify(input.below(7) as u8, namespace),
            4096,
            slot,
            input,
        ),
        3..7 => {
            let page = input.pick(&[0x01, 0x02, 0x03, 0x04, 0x05, 0x70, 0xe0]);
            let (offset, len) = (
                input.pick(&[0, 4, 512, 1024]),
                input.pick(&[4, 512, 4096, ROOM]),
            );
            keyed(
                Command::get_log(page, offset, len).namespace(namespace),
                len,
                slot,
                input,
            )
        }
        7..9 => Command::get_feature(feature).with(10, (input.below(4) as u32) << 8),
        9..11 => Command::set_feature(feature, input.pick(&[0, 1, 0x1f, 0x1_0001, u32::MAX])),
        11 => Command::get_property(input.pick(&[CAP, CC, CSTS])),
        12 => Command::set_property(
            CC,
            CONFIGURATION | input.pick(&[ENABLE, ENABLE | SHUT_DOWN, 0]),
        ),
        13 => Command::abort(input.below(3) as u16, 0xffc0 | input.below(64) as u16),
        14 => Command::request_event(),
        _ => Command::keep_alive(),
    }
}

fn io_command(slot: Slot<'_>, input: &mut Input<'_>) -> Command {
    let count = input.pick(&[1, 1, 2, 3, 16]);
    let last = (BLOCKS - count) as u64;
    let first = input.pick(&[0, 1, last, last + 1]);
    match input.below(8) {
        0 => keyed(Command::read(1, first, count), count * 512, slot, input),
        1..3 => carrying(
            Command::write(1, first, count),
            &vec![3; count * 512],
            slot,
            input,
        ),
        3 => Command::write_zeroes(1, first, input.pick(&[count, 300])),
        4 => Command::flush(input.pick(&[1, ALL_NAMESPACES])),
        _ => {
            let (ranges, count) = (input.pick(&[1, 2, 5, 256]), count as u32);
            let mut list = range_list(&Vec::from_iter((0..ranges).map(|at| (first + at, count))));
            while input.one_in(2) {
                input.edit().apply(&mut list);
            }
            carrying(Command::deallocate(1, ranges as usize), &list, slot, input)
        }
    }
}
