//! Reads and writes, in each way that their data can travel.

use bluebell::Request;

use crate::capsule::status::*;
use crate::capsule::{ALL_NAMESPACES, Command};
use crate::program::Place::{Ram, Staged};
use crate::program::RAM_BYTES;
use crate::queue::Queue;
use crate::staged_disk::BLOCKS;
use crate::storage::lan::pattern;
use crate::world::*;

#[test]
fn keyed_data_of_any_size_arrives_and_nothing_beside_it_changes() {
    for places in [STAGED, RAM] {
        on_both(places, SETTINGS, |world| {
            let mut controller = world.attach(ALICE);
            let (id, most) = (
                world.last_namespace(&mut controller),
                controller.most_transfer(),
            );
            let mut io = world.run(controller.open_queue(1, 32, 2 * most)).unwrap();
            for len in [512, 1536, 4096, 8704, most - 512, most] {
                let data = pattern(len as u64, len);
                world.write(&mut io, id, 3, &data);
                io.connection.put(0, &vec![0x55; len + 16]);
                let command = Command::read(id, 3, len / 512).keyed(io.connection.at(7), len);
                world.execute(&mut io, command);
                let expected = [&[0x55; 7][..], &data, &[0x55; 9]].concat();
                assert!(io.connection.get(0, len + 16) == expected, "{len}");
            }
            let too_long = Command::read(id, 0, most / 512 + 1);
            assert_eq!(
                world.status_with(&mut io, too_long, most + 512),
                INVALID_FIELD
            );
        });
    }
}

#[test]
fn data_in_the_capsule_is_taken_from_its_offset() {
    for places in [STAGED, RAM] {
        on_any_cores(places, SETTINGS, |world| {
            let (mut controller, mut io) = world.start(ALICE);
            let id = world.last_namespace(&mut controller);
            for len in [512, 4096, controller.most_in_capsule() / 512 * 512] {
                let data = pattern(len as u64, len);
                world.execute(&mut io, Command::write(id, 9, len / 512).in_capsule(&data));
                assert!(world.read(&mut io, id, 9, len) == data);
            }
            let data = pattern(1, 1024);
            let command = Command::write(id, 9, 1).in_capsule(&data);
            world.execute(
                &mut io,
                command.set(24, &[48]).set(32, &512u32.to_le_bytes()),
            );
            assert!(world.read(&mut io, id, 9, 512) == data[48..560]);
        });
    }
}

#[test]
fn the_answer_invalidates_the_key_just_when_it_is_asked_to() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let (mut controller, mut io) = world.start(ALICE);
        let at = io.connection.at(0);
        for command in [Command::read(1, 0, 8), Command::write(1, 0, 8)] {
            let command = command.keyed(at, 4096);
            for (command, key) in [
                (command.clone().invalidating(), Some(at.key.0)),
                (command, None),
            ] {
                let answer = world.ask(&mut io, command);
                assert_eq!((answer.status, answer.invalidated), (SUCCESS, key));
            }
        }
        let admin = &mut controller.admin;
        let command = admin.with_data(Command::identify(1, 0), &[0; 4096]);
        let key = admin.connection.at(0).key.0;
        assert_eq!(world.ask(admin, command).invalidated, Some(key));
        // The queue checks that no later command in the same slot inherits the key.
        for _ in 0..2 * IO_ENTRIES {
            world.execute(&mut io, write_block(1, 0, 1));
        }
    });
}

#[test]
fn blocks_outside_the_namespace_and_namespaces_that_are_none_are_refused() {
    on_both(&[Staged, Ram(4096)], SETTINGS, |world| {
        let (mut controller, mut io) = world.start(ALICE);
        let ram = world.last_namespace(&mut controller);
        for (id, size, blocks) in [
            (1, 512, BLOCKS as u64),
            (ram, 4096, RAM_BYTES as u64 / 4096),
        ] {
            let data = pattern(1, 2 * size);
            let command = io.with_data(Command::write(id, blocks - 2, 2), &data);
            world.execute(&mut io, command);
            for first in [blocks - 1, blocks, 1 << 32, 1 << 55, u64::MAX] {
                for access in [Command::read, Command::write] {
                    let status = world.status_with(&mut io, access(id, first, 2), 2 * size);
                    assert_eq!(status, OUT_OF_RANGE, "{first}");
                }
                let status = world.status(&mut io, Command::write_zeroes(id, first, 2));
                assert_eq!(status, OUT_OF_RANGE, "{first}");
            }
            assert!(world.fetch(&mut io, Command::read(id, blocks - 2, 2), 2 * size) == data);
        }
        for id in [0, ALL_NAMESPACES - 1, ALL_NAMESPACES] {
            let status = world.status(&mut io, write_block(id, 0, 1));
            assert!(matches!(status, INVALID_NAMESPACE | INVALID_FIELD), "{id}");
        }
        assert_eq!(world.medium(1).finished.len(), 2);
    });
}

#[test]
fn several_hosts_fill_several_queues_on_several_namespaces_at_once() {
    const SLOTS: usize = 127;
    on_any_cores(&[Staged, Staged, Ram(512)], SETTINGS, |world| {
        let mut alice = world.attach(ALICE);
        let bob = world.attach_from(world.neighbour(), BOB).unwrap();
        let ids = [1, 2, world.last_namespace(&mut alice)];
        let mut queues = [(&alice, 1), (&alice, 2), (&bob, 1), (&bob, 2)]
            .map(|(it, id)| world.run(it.open_queue(id, 128, IO_WINDOW)).unwrap());
        let place = |owner: usize, slot: usize| (ids[slot % 3], (owner * SLOTS + slot) as u64 * 2);
        // Nothing ends on a staged disk until every queue is full.
        let stall = || (1..=2).for_each(|id| world.medium(id).stalled.extend(0..1024));
        let resume = || (1..=2).for_each(|id| world.medium(id).stalled.clear());
        let drain = |queues: &mut [Queue; 4]| {
            resume();
            for queue in queues {
                assert!(queue.outstanding() > SLOTS / 2);
                (0..SLOTS).for_each(|_| assert_eq!(world.answer(queue).status, SUCCESS));
            }
        };

        stall();
        for (owner, queue) in queues.iter_mut().enumerate() {
            let data = pattern(owner as u64, SLOTS * 1024);
            queue.connection.put(0, &data);
            for (slot, data) in data.chunks(1024).enumerate() {
                let (id, first) = place(owner, slot);
                let command = match slot % 2 {
                    0 => Command::write(id, first, 2).in_capsule(data),
                    _ => Command::write(id, first, 2).keyed(queue.connection.at(slot * 1024), 1024),
                };
                world.submit(queue, command);
            }
        }
        drain(&mut queues);

        stall();
        for (reader, queue) in queues.iter_mut().enumerate() {
            for slot in 0..SLOTS {
                let ((id, first), at) = (place(3 - reader, slot), queue.connection.at(slot * 1024));
                world.submit(
                    queue,
                    Command::read(id, first, 2).keyed(at, 1024).invalidating(),
                );
            }
        }
        drain(&mut queues);
        for (reader, queue) in queues.iter().enumerate() {
            let expected = pattern(3 - reader as u64, SLOTS * 1024);
            assert!(queue.connection.get(0, SLOTS * 1024) == expected);
        }
    });
}

/// A read's data and its answer are counted off together only if the send queue has room for both.
#[test]
fn a_full_queue_of_commands_gets_through_the_shallowest_send_queues() {
    const SLOTS: usize = IO_ENTRIES as usize - 1;
    for (places, depth) in [(RAM, 1), (RAM, 3), (STAGED, 2), (STAGED, 5)] {
        let settings = SETTINGS.request(Request::new().depth(depth).min_depth(1));
        on_both(places, settings, |world| {
            let (mut controller, mut io) = world.start(ALICE);
            let (id, data) = (
                world.last_namespace(&mut controller),
                pattern(1, SLOTS * 512),
            );
            for (command, before) in [Command::write, Command::read]
                .into_iter()
                .zip([&data, &vec![0; data.len()]])
            {
                io.connection.put(0, before);
                for slot in 0..SLOTS {
                    let at = io.connection.at(slot * 512);
                    world.submit(&mut io, command(id, slot as u64, 1).keyed(at, 512));
                }
                (0..SLOTS).for_each(|_| assert_eq!(world.answer(&mut io).status, SUCCESS));
            }
            assert!(io.connection.get(0, data.len()) == data, "depth {depth}");
        });
    }
}
