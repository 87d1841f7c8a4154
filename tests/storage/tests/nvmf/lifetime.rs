//! How a controller ends: by reset, shutdown, silence or the loss of its admin queue.

use std::pin::pin;
use std::time::Duration;

use bluebell::block::DiskOperation;
use bluebell::{Error, poll_once};

use crate::capsule::property::{CC, CSTS};
use crate::capsule::status::*;
use crate::capsule::{Caller, Command, connect_request};
use crate::controller::{CONFIGURATION, Controller, ENABLE, READY, SHUT_DOWN};
use crate::logs::counters;
use crate::program::Place::Staged;
use crate::queue::Queue;
use crate::staged_disk::{FLUSH, STAGES};
use crate::storage::connection::Connection;
use crate::world::*;

const SECOND: Duration = Duration::from_secs(1);
const SHUTDOWN_COMPLETE: u64 = 2 << 2;
const WATCHED: Caller = Caller {
    keep_alive: 5000,
    ..ALICE
};

/// Whether the target says that `state` has been reached, within a short time.
fn reaches(world: &World, admin: &mut Queue, state: impl Fn(u64) -> bool) -> bool {
    let id = world.submit(admin, Command::get_property(CSTS));
    world.settle();
    let mut answers = std::iter::from_fn(|| admin.try_answer());
    answers.any(|answer| answer.command == id && state(answer.ok().unwrap()))
}

#[test]
fn a_reset_ends_the_io_queues_and_the_controller_can_be_enabled_again() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let ((mut controller, mut old), (_bob, mut other)) = (world.start(ALICE), world.start(BOB));
        let admin = &mut controller.admin;
        world.execute(admin, Command::set_feature(0x0b, 0x1f));
        world.execute(admin, Command::set_property(CC, CONFIGURATION));
        while world.execute(admin, Command::get_property(CSTS)) & READY != 0 {}
        let status = world.status_with(admin, Command::identify(1, 0), 4096);
        assert_eq!(status, SEQUENCE_ERROR);
        assert!(world.run(old.execute(write_block(1, 0, 1))).is_err());
        assert_eq!(world.medium(1).finished, []);
        world.execute(&mut other, write_block(1, 0, 2));

        world.run(controller.enable()).unwrap();
        let events = world.execute(&mut controller.admin, Command::get_feature(0x0b));
        assert_eq!(events, 0);
        assert!(world.run(old.execute(write_block(1, 0, 1))).is_err());
        let mut new = world.io_queue(&controller, 1);
        assert_eq!(world.read(&mut new, 1, 0, 512), [2; 512]);
    });
}

#[test]
fn a_reset_is_not_over_while_the_disk_has_one_of_the_controllers_writes() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let (mut controller, mut io) = world.start(ALICE);
        let admin = &mut controller.admin;
        world.medium(1).stalled.insert(5);
        world.submit(&mut io, write_block(1, 5, 0x11));
        world.settle();
        world.submit(admin, Command::set_property(CC, CONFIGURATION));
        world.settle();
        assert!(!reaches(world, admin, |state| state & READY == 0));
        world.medium(1).stalled.clear();
        world.settle();
        assert!(reaches(world, admin, |state| state == 0));
    });
}

#[test]
fn a_shutdown_is_complete_only_once_every_disk_has_flushed() {
    on_any_cores(&[Staged, Staged], SETTINGS, |world| {
        let (mut controller, mut io) = world.start(ALICE);
        let admin = &mut controller.admin;
        for namespace in [1, 2] {
            world.execute(&mut io, write_block(namespace, 0, 1));
        }
        // Linux has closed its I/O queues by then.
        drop(io);
        world.medium(2).stalled.insert(FLUSH);
        let configuration = CONFIGURATION | ENABLE | SHUT_DOWN;
        world.submit(admin, Command::set_property(CC, configuration));
        let is_complete = |state| state & 3 << 2 == SHUTDOWN_COMPLETE;
        world.settle();
        assert!(!reaches(world, admin, is_complete));
        world.medium(2).stalled.clear();
        world.settle();
        assert!(reaches(world, admin, is_complete));
        for namespace in [1, 2] {
            assert_eq!(
                world.medium(namespace).finished[1..],
                [DiskOperation::Flush]
            );
        }
    });
}

#[test]
fn a_shutdown_flushes_after_the_writes_that_the_disk_still_has() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let (mut controller, _io) = leave_a_write_with_the_disk(world);
        let shut_down = Command::set_property(CC, CONFIGURATION | ENABLE | SHUT_DOWN);
        let id = world.submit(&mut controller.admin, shut_down);
        world.assert_silent(&mut controller.admin);
        world.medium(1).stalled.clear();
        world.assert_succeeds(&mut controller.admin, id);
        assert_eq!(world.medium(1).finished[1..], [DiskOperation::Flush]);
    });
}

#[test]
fn keep_alives_keep_a_controller_and_silence_frees_all_that_it_had() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let mut unwatched = world.attach(BOB);
        let before = counters(world, &mut unwatched)["keep_alive_timeouts"];
        let holdings = world.holdings();
        let (mut controller, io) = world.start(WATCHED);
        world.submit(&mut controller.admin, Command::request_event());
        for _ in 0..4 {
            world.doze(4 * SECOND);
            world.execute(&mut controller.admin, Command::keep_alive());
        }
        let last = world.now();
        while !controller.admin.connection.is_disconnected() {
            world.doze(SECOND / 10);
            assert!(world.now() - last < 12 * SECOND, "it never timed out");
        }
        assert!(world.now() - last >= 5 * SECOND - SECOND / 100);
        world.until_disconnected(&io);
        world.until_it_holds(holdings);
        let after = counters(world, &mut unwatched)["keep_alive_timeouts"];
        assert_eq!(after - before, 1);
    });
}

#[test]
fn a_host_that_vanishes_is_freed_by_the_timeout_that_it_last_set() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let holdings = world.holdings();
        let (mut controller, mut io) = world.start(ALICE);
        world.execute(&mut controller.admin, Command::set_feature(0x0f, 2000));
        world.settle();
        controller.admin.connection.vanish();
        io.connection.vanish();
        world.doze(SECOND);
        assert_ne!(world.holdings(), holdings);
        world.doze(10 * SECOND);
        assert_eq!(world.holdings(), holdings);
    });
}

#[test]
fn a_connection_that_never_sends_connect_loses_its_place() {
    on_both(STAGED, SETTINGS, |world| {
        let holdings = world.holdings();
        let idle = [world.open(0), world.open(1)];
        world.doze(130 * SECOND);
        assert!(idle.iter().all(|it| it.connection.is_disconnected()));
        assert_eq!(world.holdings(), holdings);
    });
}

#[test]
fn the_io_queues_end_with_their_admin_queue_and_its_id_is_not_given_out_next() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let holdings = world.holdings();
        let (controller, first) = world.start(ALICE);
        let (id, second) = (controller.id, world.io_queue(&controller, 2));
        drop(controller);
        world.until_disconnected(&first);
        world.until_disconnected(&second);
        world.until_it_holds(holdings);
        // A late Connect for the old controller must not join a new one.
        assert_ne!(world.attach(ALICE).id, id);
    });
}

/// Connects while the disk has a write of block 5, and checks that the new write is the last.
fn reconnect_and_overwrite(world: &World) {
    let mut attaching = pin!(Controller::connect((&world.host, TARGET), ALICE));
    for _ in 0..20 {
        assert!(poll_once(attaching.as_mut()).is_pending());
        world.settle();
    }
    world.medium(1).stalled.clear();
    let mut controller = world.run(attaching).unwrap();
    assert_eq!(world.medium(1).finished.len(), 1);
    world.run(controller.enable()).unwrap();
    let mut io = world.io_queue(&controller, 1);
    world.execute(&mut io, write_block(1, 5, 0x22));
    world.settle();
    assert_eq!(world.read(&mut io, 1, 5, 512), [0x22; 512]);
}

fn leave_a_write_with_the_disk(world: &World) -> (Controller<'_>, Queue) {
    let (controller, mut io) = world.start(ALICE);
    world.medium(1).stalled.insert(5);
    world.submit(&mut io, write_block(1, 5, 0x11));
    world.settle();
    (controller, io)
}

#[test]
fn a_reconnect_waits_for_the_write_that_the_disk_still_has() {
    on_any_cores(STAGED, SETTINGS, |world| {
        drop(leave_a_write_with_the_disk(world));
        world.attach_from(world.neighbour(), BOB).unwrap();
        reconnect_and_overwrite(world);
    });
}

#[test]
fn a_reconnect_that_waits_holds_up_no_other_host() {
    on_any_cores(STAGED, SETTINGS, |world| {
        drop(leave_a_write_with_the_disk(world));
        let mut waiting = pin!(Controller::connect((&world.host, TARGET), ALICE));
        for _ in 0..20 {
            assert!(poll_once(waiting.as_mut()).is_pending());
            world.settle();
        }
        let start = world.now();
        world.attach_from(world.neighbour(), BOB).unwrap();
        assert!(world.now() - start < 5 * SECOND);
        world.medium(1).stalled.clear();
        world.run(waiting).unwrap();
    });
}

#[test]
fn a_host_that_posts_no_receives_loses_its_queue() {
    on_both(STAGED, SETTINGS, |world| {
        world.expects_rnr.set(true);
        let request = connect_request(0, 32);
        let opening = Connection::open(&world.host, TARGET, &request, (2, 4096));
        let mut connection = world.run(opening).unwrap();
        world.settle();
        // It posts a receive again only when it is polled.
        assert!((0..12).all(|_| connection.try_send(&[0; 64])));
        world.doze(20 * SECOND);
        assert!(connection.is_disconnected());
    });
}

#[test]
fn it_waits_too_if_the_target_never_heard_the_old_controller_go() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let (mut controller, mut io) = leave_a_write_with_the_disk(world);
        controller.admin.connection.vanish();
        io.connection.vanish();
        reconnect_and_overwrite(world);
    });
}

#[test]
fn a_write_that_waited_for_room_does_not_land_after_an_unheard_reconnect() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let bob = world.attach_from(world.neighbour(), BOB).unwrap();
        let mut greedy = world.io_queue(&bob, 1);
        let (mut controller, mut io) = world.start(ALICE);
        world.medium(1).stalled.insert(9);
        for _ in 0..STAGES {
            world.submit(&mut greedy, write_block(1, 9, 0));
        }
        world.settle();
        world.submit(&mut io, write_block(1, 5, 0x11));
        world.settle();
        controller.admin.connection.vanish();
        io.connection.vanish();

        let mut attaching = pin!(Controller::connect((&world.host, TARGET), ALICE));
        let is_connected = (0..20).any(|_| {
            world.settle();
            poll_once(attaching.as_mut()).is_ready()
        });
        world.medium(1).stalled.clear();
        if !is_connected {
            world.run(attaching).unwrap();
            world.medium(1).bytes[5 * 512] = 0;
        }
        world.settle();
        assert_eq!(world.medium(1).bytes[5 * 512], 0);
    });
}

#[test]
fn a_card_that_dies_under_load_is_reset_and_all_the_memory_comes_back() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let fresh = world.memory.free_bytes();
        let (mut controller, _io) = leave_a_write_with_the_disk(world);
        world.submit(&mut controller.admin, Command::request_event());
        world.settle();
        world.inject("dead");
        let failure = world.until(|| world.panel.failure.get());
        assert!(matches!(failure, Error::CardFailed { .. }), "{failure}");

        world.medium(1).stalled.clear();
        world.reset_card();
        assert_eq!(world.memory.free_bytes(), fresh);
        let (_controller, mut io) = world.start(ALICE);
        world.execute(&mut io, write_block(1, 5, 0x22));
        assert_eq!(world.read(&mut io, 1, 5, 512), [0x22; 512]);
    });
}
