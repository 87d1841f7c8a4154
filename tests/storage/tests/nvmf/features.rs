//! Properties, features, and the admin commands that it does not have.

use crate::capsule::property::{CAP, CC, CSTS, VS};
use crate::capsule::status::*;
use crate::capsule::{Caller, Command, field};
use crate::controller::{CONFIGURATION, Controller, ENABLE, READY};
use crate::queue::Failure;
use crate::world::*;

#[test]
fn properties_describe_the_controller_and_only_the_configuration_is_written() {
    on_both(STAGED, SETTINGS.queue_depth(64), |world| {
        let connecting = Controller::connect((&world.host, TARGET), ALICE);
        let mut controller = world.run(connecting).unwrap();
        let get = |controller: &mut Controller<'_>, property| {
            world.execute(&mut controller.admin, Command::get_property(property))
        };
        let capabilities = get(&mut controller, CAP);
        assert_eq!(capabilities & 0xffff, 63, "MQES");
        assert_ne!(capabilities >> 24 & 0xff, 0, "TO");
        assert_eq!(capabilities >> 37 & 1, 1, "the NVM command set");
        assert_eq!([CC, CSTS].map(|it| get(&mut controller, it)), [0, 0]);

        world.run(controller.enable()).unwrap();
        assert_eq!(get(&mut controller, VS), field(&controller.identity, 80, 4));
        assert!(get(&mut controller, VS) >= 0x1_0300);
        for wrong in [
            Command::get_property((CAP.0, false)),
            Command::get_property((CSTS.0, true)),
            Command::get_property((0x0c, false)),
            Command::get_property((0x15, false)),
            Command::get_property((0x1000, false)),
            Command::set_property(CAP, 0),
            Command::set_property(CSTS, 0),
            Command::set_property((CC.0, true), 0),
        ] {
            let status = world.status(&mut controller.admin, wrong.clone());
            assert_eq!(status, INVALID_FIELD, "{wrong:x?}");
        }
        let state = [CC, CSTS].map(|it| get(&mut controller, it));
        assert_eq!(state, [(CONFIGURATION | ENABLE).into(), READY]);
    });
}

#[test]
fn a_controller_grants_its_queues_and_takes_no_more() {
    on_both(STAGED, SETTINGS.io_queues(3), |world| {
        let mut controller = world.attach(ALICE);
        let wrong = Command::set_feature(0x07, u32::MAX);
        assert_eq!(world.status(&mut controller.admin, wrong), INVALID_FIELD);
        assert_eq!(world.run(controller.ask_for_queues(64)), Ok(3));
        let granted = world.execute(&mut controller.admin, Command::get_feature(0x07));
        assert_eq!(granted, 0x2_0002);
        let _queues = [1, 2, 3].map(|id| world.io_queue(&controller, id));
        assert!(world.run(controller.open_queue(4, 32, 4096)).is_err());
        let late = world.run(controller.ask_for_queues(1));
        assert!(matches!(late, Ok(3) | Err(Failure::Status(SEQUENCE_ERROR))));
    });
}

#[test]
fn features_read_back_for_each_controller_alone() {
    on_both(STAGED, SETTINGS, |world| {
        let keep_alive = 30_000;
        let mut alice = world
            .attach(Caller {
                keep_alive,
                ..ALICE
            })
            .admin;
        let mut bob = world.attach(BOB).admin;
        assert_eq!(
            world.execute(&mut alice, Command::get_feature(0x0f)),
            30_000
        );
        for (feature, value) in [(0x0b, 0x1f), (0x0f, 60_000)] {
            world.execute(&mut alice, Command::set_feature(feature, value));
            let get = Command::get_feature(feature);
            assert_eq!(world.execute(&mut alice, get.clone()), u64::from(value));
            assert_eq!(world.execute(&mut bob, get), 0);
        }
        assert_eq!(world.execute(&mut alice, Command::get_feature(0x06)), 1);
        // The other mandatory ones: arbitration, power, temperature, recovery and atomicity.
        for feature in [0x01, 0x02, 0x04, 0x05, 0x0a] {
            let status = world.status(&mut alice, Command::get_feature(feature));
            assert_eq!(status, SUCCESS, "{feature:#x}");
        }
    });
}

#[test]
fn a_feature_that_it_lacks_or_cannot_keep_is_refused() {
    on_both(STAGED, SETTINGS, |world| {
        let admin = &mut world.attach(ALICE).admin;
        for feature in [0x00, 0x08, 0x09, 0x0c, 0x7f, 0xff] {
            for command in [
                Command::get_feature(feature),
                Command::set_feature(feature, 0),
            ] {
                assert_eq!(world.status(admin, command), INVALID_FIELD, "{feature:#x}");
            }
        }
        let saved = world.status(admin, Command::set_feature(0x0b, 1).with(10, 1 << 31));
        assert!(matches!(saved, NOT_SAVEABLE | INVALID_FIELD));
        assert_eq!(world.execute(admin, Command::get_feature(0x0b)), 0);
        // A host that is told that the cache is off sends no more flushes.
        assert_ne!(world.status(admin, Command::set_feature(0x06, 0)), SUCCESS);
    });
}

#[test]
fn every_opcode_that_the_effects_log_leaves_out_is_invalid() {
    on_both(STAGED, SETTINGS, |world| {
        let (mut controller, mut io) = world.start(ALICE);
        let effects = world.log(&mut controller, 0x05, 4096);
        let admin = &mut controller.admin;
        for (queue, effects, known) in [
            (
                &mut *admin,
                &effects[..],
                &[0x02, 0x06, 0x08, 0x09, 0x0a, 0x0c, 0x18][..],
            ),
            (&mut io, &effects[1024..], &[0x00, 0x01, 0x02, 0x08, 0x09]),
        ] {
            let opcodes = (0..=255).filter(|&opcode| opcode != 0x7f);
            let is_listed = |opcode: &u8| effects[4 * usize::from(*opcode)] & 1 == 1;
            assert_eq!(Vec::from_iter(opcodes.clone().filter(is_listed)), known);
            for opcode in opcodes.filter(|opcode| !known.contains(opcode)) {
                let answer = world.ask(queue, Command::new(opcode).namespace(1));
                let ending = (answer.status, answer.do_not_retry);
                assert_eq!(ending, (INVALID_OPCODE, true), "{opcode:#x}");
            }
        }
        // Authentication, Disconnect, and a type that does not exist.
        for kind in [0x05, 0x06, 0x08, 0x7e] {
            let status = world.status(admin, Command::new(0x7f).with(1, kind));
            assert!(matches!(status, INVALID_OPCODE | INVALID_FIELD), "{kind}");
        }
        let status = world.status(&mut io, Command::set_property(CC, 0));
        assert_ne!(status, SUCCESS);
        world.execute(&mut io, Command::flush(1));
    });
}
