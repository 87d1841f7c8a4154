//! A wrong command gets a status, and a malformed capsule ends its own connection alone.

use bluebell::{Remote, RemoteKey};

use crate::capsule::Command;
use crate::capsule::status::*;
use crate::storage::connection::MOST_MESSAGE_BYTES;
use crate::world::*;

#[test]
fn a_wrong_descriptor_or_flag_has_its_status_and_reaches_no_disk() {
    on_both(STAGED, SETTINGS, |world| {
        let (_controller, mut io) = world.start(ALICE);
        let at = io.connection.at(0);
        let (read, write) = (Command::read(1, 0, 2), Command::write(1, 0, 2));
        let keyed = || write.clone().keyed(at, 1024);
        let inside = || write.clone().in_capsule(&[1; 1024]);
        let mut cut_short = inside();
        cut_short.0.truncate(64 + 1020);
        let misplaced = &[SGL_OFFSET, SGL_LENGTH][..];
        let wrong_type = &[SGL_TYPE, INVALID_FIELD][..];
        for (what, command, expected) in [
            ("no data", write.clone(), &[SGL_LENGTH][..]),
            ("short", write.clone().keyed(at, 1023), &[SGL_LENGTH]),
            ("short read", read.clone().keyed(at, 512), &[SGL_LENGTH]),
            (
                "short inside",
                write.clone().in_capsule(&[1; 512]),
                &[SGL_LENGTH],
            ),
            ("more than was sent", cut_short, misplaced),
            ("past the end", inside().set(24, &[16]), misplaced),
            ("high offset", inside().set(28, &[1]), misplaced),
            ("wrapping offset", inside().set(24, &[0xff; 8]), misplaced),
            (
                "read inside",
                read.clone().in_capsule(&[0; 1024]),
                wrong_type,
            ),
            ("no key", keyed().set(39, &[0x00]), wrong_type),
            ("bit bucket", keyed().set(39, &[0x10]), wrong_type),
            ("segment", keyed().set(39, &[0x21]), wrong_type),
            ("keyed offset", keyed().set(39, &[0x41]), wrong_type),
            ("transport's", keyed().set(39, &[0x5a]), wrong_type),
            ("PRPs", keyed().set(1, &[0x00]), &[INVALID_FIELD]),
            ("fused", keyed().set(1, &[0x41]), &[INVALID_FIELD]),
        ] {
            let answer = world.ask(&mut io, command);
            assert!(expected.contains(&answer.status), "{what}: {answer:x?}");
            assert!(answer.do_not_retry, "{what}");
        }
        assert_eq!(world.medium(1).finished, []);
        world.execute(&mut io, keyed());
    });
}

#[test]
fn a_capsule_that_is_too_short_or_too_long_ends_that_connection_alone() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let (mut bob, mut bystander) = world.start(BOB);
        let holdings = world.holdings();
        for (is_admin, len) in [
            (false, 0),
            (false, 63),
            (true, 16),
            (false, MOST_MESSAGE_BYTES),
        ] {
            let (mut controller, mut io) = world.start(ALICE);
            let queue = if is_admin {
                &mut controller.admin
            } else {
                &mut io
            };
            let mut command = write_block(1, 0, 1);
            command.0.resize(len, 0);
            world.submit(queue, command);
            world.until_disconnected(queue);
            assert_eq!(queue.try_answer(), None);
            drop((controller, io));
            world.until_it_holds(holdings);
        }
        assert_eq!(world.medium(1).finished, []);
        world.execute(&mut bob.admin, Command::keep_alive());
        world.execute(&mut bystander, write_block(1, 0, 1));
    });
}

#[test]
fn a_key_that_the_host_refuses_ends_that_connection_and_stores_nothing() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let (_bob, mut bystander) = world.start(BOB);
        let holdings = world.holdings();
        let wrong = |at: Remote| Remote {
            key: RemoteKey(at.key.0 ^ 1),
            ..at
        };
        for command in [Command::write(1, 0, 1), Command::deallocate(1, 32)] {
            let (_controller, mut io) = world.start(ALICE);
            let command = command.keyed(wrong(io.connection.at(0)), 512);
            world.submit(&mut io, command);
            world.until_disconnected(&io);
        }
        let mut admin = world.open(0);
        let command = Command::connect(0, 32, 0).keyed(wrong(admin.connection.at(0)), 1024);
        world.submit(&mut admin, command);
        world.until_disconnected(&admin);

        world.until_it_holds(holdings);
        assert_eq!(world.medium(1).finished, []);
        assert_eq!(world.medium(1).reserved(), 0);
        world.execute(&mut bystander, write_block(1, 0, 1));
    });
}

#[test]
fn a_read_to_a_key_that_the_host_refuses_is_not_answered_and_gives_its_lease_back() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let holdings = world.holdings();
        let (controller, mut io) = world.start(ALICE);
        let mut at = io.connection.at(0);
        at.key.0 ^= 1;
        world.submit(&mut io, Command::read(1, 0, 1).keyed(at, 512));
        world.until_disconnected(&io);
        assert!(io.try_answer().is_none());
        drop((controller, io));
        world.until_it_holds(holdings);
        assert_eq!(world.medium(1).reserved(), 0);
    });
}

#[test]
fn two_connects_at_once_on_one_queue_make_one_controller() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let holdings = world.holdings();
        let mut admin = world.open(0);
        let command = admin.with_data(Command::connect(0, 32, 0), &ALICE.connect_data(0xffff));
        world.submit(&mut admin, command.clone());
        world.submit(&mut admin, command);
        let mut statuses = [(); 2].map(|()| world.answer(&mut admin).status);
        statuses.sort();
        assert_eq!(statuses, [SUCCESS, SEQUENCE_ERROR]);
        drop(admin);
        world.until_it_holds(holdings);
    });
}
