//! Asynchronous events, and abort.

use std::time::Duration;

use crate::capsule::Command;
use crate::capsule::status::*;
use crate::controller::Controller;
use crate::world::*;

/// The target asks for the drives' health about once a minute.
const SURVEY: Duration = Duration::from_secs(75);
const LITTLE_SPARE: u8 = 1;
const TEMPERATURE: u8 = 1 << 1;
const RELIABILITY: u8 = 1 << 2;

/// The result of an event that is about health, and that log page 2 explains.
fn health_event(information: u64) -> u64 {
    0x02 << 16 | information << 8 | 1
}

fn enable(world: &World, controller: &mut Controller<'_>, warnings: u8) {
    let command = Command::set_feature(0x0b, warnings.into());
    world.execute(&mut controller.admin, command);
}

#[test]
fn a_new_warning_reaches_each_host_that_enabled_it_once() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let [mut keen, mut deaf, mut late] = [ALICE, BOB, BOB].map(|it| world.attach(it));
        enable(world, &mut keen, 0x1f);
        enable(world, &mut deaf, LITTLE_SPARE);
        enable(world, &mut late, 0x1f);
        let id = world.submit(&mut keen.admin, Command::request_event());
        world.submit(&mut deaf.admin, Command::request_event());
        world.assert_silent(&mut keen.admin);

        world.report(1).health.critical_warning = TEMPERATURE;
        world.doze(SURVEY);
        let event = keen.admin.try_answer().expect("no event came");
        assert_eq!((event.command, event.ok()), (id, Ok(health_event(1))));
        assert_eq!(deaf.admin.try_answer(), None);
        // An event waits for a request.
        let result = world.execute(&mut late.admin, Command::request_event());
        assert_eq!(result, health_event(1));

        assert_eq!(world.log(&mut keen, 0x02, 512)[0], TEMPERATURE);
        world.submit(&mut keen.admin, Command::request_event());
        world.doze(SURVEY);
        assert_eq!(keen.admin.try_answer(), None);
        world.report(1).health.critical_warning |= LITTLE_SPARE;
        world.doze(SURVEY);
        for admin in [&mut keen.admin, &mut deaf.admin] {
            assert_eq!(admin.try_answer().unwrap().ok(), Ok(health_event(2)));
        }
    });
}

#[test]
fn after_an_event_no_other_of_its_type_comes_until_the_log_is_read() {
    on_both(STAGED, SETTINGS, |world| {
        let mut controller = world.attach(ALICE);
        enable(world, &mut controller, 0x1f);
        let admin = &mut controller.admin;
        world.submit(admin, Command::request_event());
        world.report(1).health.critical_warning = RELIABILITY;
        world.doze(SURVEY);
        assert_eq!(admin.try_answer().unwrap().ok(), Ok(health_event(0)));

        world.submit(admin, Command::request_event());
        let retaining = Command::get_log(0x02, 0, 512).with(10, 1 << 15);
        world.fetch(admin, retaining, 512);
        world.report(1).health.critical_warning |= TEMPERATURE;
        world.doze(SURVEY);
        assert_eq!(admin.try_answer(), None);
    });
}

#[test]
fn requests_for_events_have_a_limit_and_go_with_their_controller() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let holdings = world.holdings();
        let mut controller = world.attach(ALICE);
        for _ in 0..=controller.identity[259] {
            world.submit(&mut controller.admin, Command::request_event());
        }
        let status = world.status(&mut controller.admin, Command::request_event());
        assert_eq!(status, EVENT_LIMIT);
        world.execute(&mut controller.admin, Command::keep_alive());
        world.assert_silent(&mut controller.admin);
        drop(controller);
        world.until_it_holds(holdings);
    });
}

#[test]
fn an_abort_does_not_claim_a_write_that_the_disk_still_has() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let (mut controller, mut io) = world.start(ALICE);
        world.medium(1).stalled.insert(5);
        let id = world.submit(&mut io, write_block(1, 5, 0x55));
        world.settle();
        for (queue, command) in [(1, id), (1, id ^ 0x100), (0, 0), (9, id)] {
            let result = world.execute(&mut controller.admin, Command::abort(queue, command));
            assert_eq!(result & 1, 1, "it says that it aborted {command:#x}");
        }
        world.assert_silent(&mut io);
        world.medium(1).stalled.clear();
        world.assert_succeeds(&mut io, id);
    });
}
