//! The connection's private data, Connect, and who is let in.

use std::net::IpAddr;

use bluebell::net::Subnet;

use crate::capsule::property::{CC, CSTS};
use crate::capsule::status::*;
use crate::capsule::{
    ANY_CONTROLLER, Caller, Command, DISCOVERY_NQN, connect_request, field, reject,
};
use crate::controller::{ADMIN_WINDOW, CONFIGURATION, Controller, ENABLE};
use crate::queue::{Failure, Queue};
use crate::storage::lan::HOST_IP;
use crate::world::*;

/// In the result of a refused Connect: the offset is one in the data, not in the command.
const IN_DATA: u64 = 1 << 16;

fn refusal(world: &World, request: &[u8; 32]) -> Option<Failure> {
    let opening = Queue::open_with((&world.host, TARGET), request, ADMIN_WINDOW);
    world.run(opening).err()
}

/// The status and the result of a Connect on a new connection.
#[track_caller]
fn connect(world: &World, queue: u16, caller: Caller<'_>, controller: u16) -> (u16, u64) {
    let mut queue = world.open(queue);
    let answer = world.run(queue.connect(&caller, controller)).unwrap();
    (answer.status, answer.result)
}

#[test]
fn each_wrong_field_of_the_private_data_has_its_reject() {
    on_both(STAGED, SETTINGS.queue_depth(64).io_queues(3), |world| {
        let holdings = world.holdings();
        let changed = |at: usize, value: u8| {
            let mut request = connect_request(1, 64);
            request[at] = value;
            request
        };
        for (request, status) in [
            (changed(0, 1), reject::FORMAT),
            (changed(1, 1), reject::FORMAT),
            (connect_request(4, 64), reject::QUEUE_ID),
            (connect_request(u16::MAX, 64), reject::QUEUE_ID),
            (connect_request(1, 1), reject::SEND_QUEUE_SIZE),
            (connect_request(1, 65), reject::SEND_QUEUE_SIZE),
            (changed(7, 0xff), reject::SEND_QUEUE_SIZE),
            (connect_request(0, 4097), reject::SEND_QUEUE_SIZE),
            (changed(4, 0), reject::RECEIVE_QUEUE_SIZE),
        ] {
            let refused = refusal(world, &request);
            assert_eq!(refused, Some(Failure::Rejected(status)), "{request:?}");
        }
        assert_eq!(world.holdings(), holdings);
        for (queue, entries) in [(0, 32), (1, 2), (3, 64)] {
            assert_eq!(refusal(world, &connect_request(queue, entries)), None);
        }
    });
}

#[test]
fn only_listed_addresses_connect_and_only_listed_names_get_a_controller() {
    const ONE: &[Subnet] = &[Subnet::new(IpAddr::V4(HOST_IP), 32)];
    let named = NO_ALLOW_LIST.hosts(&[ALICE.host]);
    for (settings, [is_address_checked, is_name_checked]) in [
        (NO_ALLOW_LIST.allow(ONE), [true, false]),
        (named, [false, true]),
        (named.allow(ONE), [true, true]),
    ] {
        on_both(STAGED, settings, |world| {
            world.attach(ALICE);
            let stranger = world.attach_from(world.neighbour(), ALICE).err();
            let is_rejected = matches!(stranger, Some(Failure::Rejected(_)));
            assert_eq!(is_rejected, is_address_checked, "{stranger:?}");
            assert_eq!(stranger.is_some(), is_rejected);

            // A name that only starts like a listed one is another name.
            for host in [BOB.host, &ALICE.host[..28], &format!("{}2", ALICE.host)] {
                let refused = world.attach_from(&world.host, Caller { host, ..BOB }).err();
                let expected = is_name_checked.then_some(Failure::Status(CONNECT_HOST));
                assert_eq!(refused, expected, "{host}");
            }
        });
    }
}

#[test]
fn with_no_allow_list_only_a_ram_disk_is_served_and_to_the_first_address() {
    on_both(STAGED, NO_ALLOW_LIST, |world| {
        assert!(world.panel.failure.get().is_some());
    });
    on_both(RAM, NO_ALLOW_LIST, |world| {
        world.attach(ALICE);
        world.reset_card();
        assert!(world.attach_from(world.neighbour(), ALICE).is_err());
        world.cut_power();
        world.attach_from(world.neighbour(), BOB).unwrap();
        assert!(world.attach_from(&world.host, ALICE).is_err());
    });
}

#[test]
fn a_refused_admin_connect_names_the_field() {
    on_both(STAGED, SETTINGS, |world| {
        let too_long = format!("{SUBSYSTEM:x<256}");
        for subsystem in ["nqn.2026-01.org.example:other", "", &too_long] {
            let refused = connect(world, 0, Caller { subsystem, ..ALICE }, ANY_CONTROLLER);
            assert_eq!(refused, (CONNECT_PARAMETERS, IN_DATA | 256));
        }
        for host in ["", &too_long] {
            let refused = connect(world, 0, Caller { host, ..ALICE }, ANY_CONTROLLER);
            assert_eq!(refused, (CONNECT_PARAMETERS, IN_DATA | 512));
        }
        for controller in [0, 1, 0xfff0] {
            let refused = connect(world, 0, ALICE, controller);
            assert_eq!(refused, (CONNECT_PARAMETERS, IN_DATA | 16));
        }

        let data = ALICE.connect_data(ANY_CONTROLLER);
        let ask = |command, len| {
            let mut queue = world.open(0);
            let command = queue.with_data(command, &data[..len]);
            let answer = world.ask(&mut queue, command);
            assert!(answer.do_not_retry);
            (answer.status, answer.result)
        };
        let sound = Command::connect(0, 32, 0);
        assert_eq!(ask(sound.clone().with(10, 1), 1024).0, CONNECT_FORMAT);
        assert_eq!(ask(sound, 1020).0, SGL_LENGTH);
        // The queue and its size must be those of the private data.
        for (queue, entries, offset) in [(1, 32, 42), (0, 1, 44), (0, 33, 44)] {
            let refused = ask(Command::connect(queue, entries, 0), 1024);
            assert_eq!(refused, (CONNECT_PARAMETERS, offset));
        }
    });
}

#[test]
fn an_io_queue_joins_only_its_own_hosts_controller_and_only_once() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let ((alice, mut first), bob) = (world.start(ALICE), world.attach(BOB));
        assert_ne!(alice.id, bob.id);
        let unused = (0..).find(|id| ![alice.id, bob.id].contains(id)).unwrap();
        for controller in [unused, 0xffef, ANY_CONTROLLER] {
            let refused = connect(world, 2, ALICE, controller);
            assert_eq!(refused, (CONNECT_PARAMETERS, IN_DATA | 16));
        }
        let is_refused = |status| matches!(status, CONNECT_PARAMETERS | CONNECT_HOST);
        assert!(is_refused(connect(world, 2, ALICE, bob.id).0));
        let subsystem = DISCOVERY_NQN;
        let misnamed = Caller { subsystem, ..ALICE };
        assert!(is_refused(connect(world, 2, misnamed, alice.id).0));
        assert_eq!(connect(world, 1, ALICE, alice.id).0, SEQUENCE_ERROR);

        let again = world.run(first.connect(&ALICE, alice.id)).unwrap();
        assert_eq!(again.status, SEQUENCE_ERROR);
        world.write(&mut first, 1, 0, &[1; 512]);
        assert_eq!(
            world.read(&mut world.io_queue(&bob, 1), 1, 0, 512),
            [1; 512]
        );
    });
}

#[test]
fn a_discovery_controller_has_no_io_queue() {
    on_both(STAGED, SETTINGS, |world| {
        let subsystem = DISCOVERY_NQN;
        let discovery = world.attach(Caller { subsystem, ..ALICE });
        for caller in [discovery.caller, ALICE] {
            assert_eq!(
                connect(world, 1, caller, discovery.id).0,
                CONNECT_PARAMETERS
            );
        }
    });
}

#[test]
fn nothing_is_done_before_connect_or_before_the_controller_is_enabled() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let (mut admin, mut io) = (world.open(0), world.open(1));
        for command in [
            Command::get_property(CSTS),
            Command::set_property(CC, CONFIGURATION | ENABLE),
            Command::keep_alive(),
            Command::request_event(),
        ] {
            assert_eq!(world.status(&mut admin, command), SEQUENCE_ERROR);
        }
        assert_eq!(world.status(&mut io, write_block(1, 0, 1)), SEQUENCE_ERROR);

        let connecting = Controller::connect((&world.host, TARGET), ALICE);
        let mut controller = world.run(connecting).unwrap();
        let status = world.status_with(&mut controller.admin, Command::identify(1, 0), 4096);
        assert_eq!(status, SEQUENCE_ERROR);
        assert_ne!(connect(world, 1, ALICE, controller.id).0, SUCCESS);
        let again = world.run(controller.admin.connect(&ALICE, ANY_CONTROLLER));
        assert_eq!(again.unwrap().status, SEQUENCE_ERROR);
        assert_eq!(world.medium(1).finished, []);

        world.run(controller.enable()).unwrap();
        let mut io = world.io_queue(&controller, 1);
        world.execute(&mut io, write_block(1, 0, 1));
    });
}

#[test]
fn connect_data_may_be_keyed_on_an_io_queue_too() {
    on_both(STAGED, SETTINGS, |world| {
        let (controller, mut queue) = (world.attach(ALICE), world.open(1));
        assert!(field(&queue.connection.acceptance, 2, 2) >= 32);
        let data = ALICE.connect_data(controller.id);
        let command = queue.with_data(Command::connect(1, 32, 0), &data);
        assert_eq!(world.execute(&mut queue, command), u64::from(controller.id));
        world.execute(&mut queue, Command::flush(1));
    });
}

#[test]
fn the_head_counts_the_commands_unless_the_host_turns_that_off() {
    on_both(STAGED, SETTINGS, |world| {
        let controller = world.attach(ALICE);
        let mut queue = world.run(controller.open_queue(1, 5, 4096)).unwrap();
        for sent in 2..14 {
            assert_eq!(world.ask(&mut queue, Command::flush(1)).head, sent % 5);
        }
        // The target may agree, and then says so with a head of all ones.
        let mut queue = world.open(2);
        let command = Command::connect(2, 32, 0).set(46, &[1 << 2]);
        let answer = world.ask(
            &mut queue,
            command.in_capsule(&ALICE.connect_data(controller.id)),
        );
        assert!(matches!((answer.status, answer.head), (0, 1 | u16::MAX)));
    });
}
