//! Log pages, and the discovery controller.

use std::collections::BTreeMap;
use std::time::Duration;

use bluebell::block::DiskError;

use crate::capsule::status::*;
use crate::capsule::{Caller, Command, DISCOVERY_NQN, field, text};
use crate::controller::Controller;
use crate::program::Layout;
use crate::program::Place::Staged;
use crate::queue::Failure;
use crate::world::*;

const DISCOVERING: Caller = Caller {
    subsystem: DISCOVERY_NQN,
    ..ALICE
};

/// The names and values in the vendor's page.
pub fn counters(world: &World, controller: &mut Controller<'_>) -> BTreeMap<String, u64> {
    let page = world.log(controller, 0xe0, 4096);
    let pair = |line: &str| {
        let (name, value) = line.split_once(' ').unwrap();
        (name.to_string(), value.parse().unwrap())
    };
    text(&page, 0, 4096).lines().map(pair).collect()
}

/// Part of a page, without the poll groups' counts and the port's, which each command that reads them moves on.
fn steady(bytes: &[u8]) -> Vec<u8> {
    let Some(start) = bytes.windows(10).position(|it| it == b"poll_group") else {
        return bytes.to_vec();
    };
    let rest = (bytes[start..].iter()).filter(|&&byte| byte != 0 && !byte.is_ascii_digit());
    Vec::from_iter(bytes[..start].iter().chain(rest).copied())
}

#[test]
fn discovery_lists_the_subsystem_as_nvme_cli_reads_it() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let mut discovery = world.attach(DISCOVERING);
        assert_eq!(discovery.identity[111], 2, "CNTRLTYPE");
        let header = world.log(&mut discovery, 0x70, 20);
        assert_eq!((field(&header, 8, 8), field(&header, 16, 2)), (1, 0));
        let entry = world.fetch(
            &mut discovery.admin,
            Command::get_log(0x70, 1024, 1024),
            1024,
        );
        assert_eq!(world.log(&mut discovery, 0x70, 20), header);
        assert!(world.log(&mut discovery, 0x70, 4096)[1024..2048] == entry);

        assert_eq!(entry[..3], [1, 1, 2], "RDMA, IPv4, an NVM subsystem");
        assert_eq!(field(&entry, 6, 2), 0xffff, "any controller");
        assert!(field(&entry, 8, 2) >= 32, "ASQSZ");
        assert_eq!(text(&entry, 32, 32), "4420");
        assert_eq!(text(&entry, 256, 256), SUBSYSTEM);
        assert_eq!(entry[256 + SUBSYSTEM.len()], 0);
        assert_eq!(text(&entry, 512, 256), "192.0.2.1");
        assert_eq!([entry[768], entry[770]], [1, 1], "connected, by the CM");

        let admin = &mut discovery.admin;
        world.execute(admin, Command::keep_alive());
        for command in [Command::identify(0, 1), Command::identify(2, 0)] {
            assert_eq!(world.status_with(admin, command, 4096), INVALID_FIELD);
        }
        assert_ne!(
            world.status_with(admin, Command::get_log(0x02, 0, 512), 512),
            SUCCESS
        );
        let admin = &mut world.attach(ALICE).admin;
        assert_ne!(
            world.status_with(admin, Command::get_log(0x70, 0, 512), 512),
            SUCCESS
        );
    });
}

#[test]
fn discovery_tells_an_unlisted_host_nothing() {
    on_both(STAGED, SETTINGS.hosts(&[BOB.host]), |world| {
        match world.attach_from(&world.host, DISCOVERING) {
            Ok(mut discovery) => assert!(world.log(&mut discovery, 0x70, 2048)[8..] == [0; 2040]),
            Err(failure) => assert_eq!(failure, Failure::Status(CONNECT_HOST)),
        }
    });
}

#[test]
fn the_health_log_has_each_of_the_drives_figures_as_it_is_now() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let mut controller = world.attach(ALICE);
        world.log(&mut controller, 0x02, 512);
        {
            let health = &mut world.report(1).health;
            (health.critical_warning, health.temperature) = (4, 310);
            (health.available_spare, health.available_spare_threshold) = (90, 10);
            (health.percentage_used, health.data_units_read) = (3, 1 << 40);
            (health.data_units_written, health.read_commands) = (2, 3);
            (health.write_commands, health.busy_minutes) = (4, 5);
            (health.power_cycles, health.power_on_hours) = (6, 7);
            (health.unsafe_shutdowns, health.media_errors) = (8, 9);
            (health.error_log_entries, health.warning_temperature_minutes) = (10, 11);
            health.critical_temperature_minutes = 12;
        }
        let mut expected = vec![4, 0x36, 0x01, 90, 10, 3];
        expected.resize(32, 0);
        let counts = [1u128 << 40, 2, 3, 4, 5, 6, 7, 8, 9, 10];
        expected.extend(counts.iter().flat_map(|it| it.to_le_bytes()));
        expected.extend([11, 0, 0, 0, 12]);
        expected.resize(512, 0);
        assert_eq!(world.log(&mut controller, 0x02, 512), expected);
    });
}

#[test]
fn with_several_drives_each_has_its_health_and_the_controller_has_the_worst() {
    on_both(&[Staged, Staged], SETTINGS, |world| {
        for (namespace, warning, temperature, spare) in [(1, 1, 300, 5), (2, 2, 350, 80)] {
            let health = &mut world.report(namespace).health;
            (health.critical_warning, health.temperature) = (warning, temperature);
            (health.available_spare, health.media_errors) = (spare, namespace as u64);
        }
        let mut controller = world.attach(ALICE);
        assert_eq!(controller.identity[261] & 1, 1, "LPA");
        for (namespace, expected) in [
            (1, [1, 300, 5, 1]),
            (2, [2, 350, 80, 2]),
            (u32::MAX, [3, 350, 5, 2]),
        ] {
            let command = Command::get_log(0x02, 0, 512).namespace(namespace);
            let page = world.fetch(&mut controller.admin, command, 512);
            let figures = [(0, 1), (1, 2), (3, 1), (160, 8)].map(|(at, len)| field(&page, at, len));
            assert_eq!(figures, expected);
        }
        let absent = Command::get_log(0x02, 0, 512).namespace(3);
        assert_ne!(
            world.status_with(&mut controller.admin, absent, 512),
            SUCCESS
        );
    });
}

#[test]
fn a_drive_that_is_slow_to_give_its_health_holds_up_nothing_and_a_failed_one_is_not_called_well() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let (mut controller, mut io) = world.start(ALICE);
        let admin = &mut controller.admin;
        world.report(1).health_is_stalled = true;
        let command = Command::get_log(0x02, 0, 512).keyed(admin.connection.at(0), 512);
        let id = world.submit(admin, command.clone());
        world.assert_silent(admin);
        world.execute(admin, Command::keep_alive());
        world.execute(&mut io, Command::flush(1));
        world.attach_from(world.neighbour(), BOB).unwrap();
        world.report(1).health_is_stalled = false;
        world.assert_succeeds(admin, id);

        world.report(1).health_error = Some(DiskError::Hardware);
        let status = world.status(admin, command);
        assert!(status != SUCCESS || admin.connection.get(0, 1) != [0]);
    });
}

#[test]
fn a_page_is_read_in_any_parts_and_nothing_else_is_written() {
    on_both(STAGED, SETTINGS, |world| {
        world.report(1).health.power_cycles = 77;
        let mut controller = world.attach(ALICE);
        let errors = 64 * (usize::from(controller.identity[262]) + 1);
        assert!(world.log(&mut controller, 0x01, errors) == vec![0; errors]);
        let firmware = world.log(&mut controller, 0x03, 512);
        assert_eq!(firmware[0], 1, "the active slot");
        assert_eq!(firmware[8..16], controller.identity[64..72]);

        for (page, size) in [(0x01, errors), (0x02, 512), (0x03, 512), (0xe0, 4096)] {
            let whole = world.log(&mut controller, page, size);
            let admin = &mut controller.admin;
            for (offset, len) in [(0, 4), (8, 8), (12, size - 12), (size - 4, 4)] {
                admin.connection.put(len, &[0x55; 64]);
                let part = world.fetch(admin, Command::get_log(page, offset as u64, len), len);
                assert!(
                    steady(&part) == steady(&whole[offset..offset + len]),
                    "{page:#x} at {offset}"
                );
                assert_eq!(admin.connection.get(len, 64), [0x55; 64]);
            }
            // Past its end there must be nothing of the target's memory.
            let long = world.fetch(admin, Command::get_log(page, 0, 8192), 8192);
            assert!(
                steady(&long[..size]) == steady(&whole)
                    && long[size..].iter().all(|&byte| byte == 0)
            );
            for offset in [2, size as u64 + 4, 1 << 32, u64::MAX - 3] {
                let status = world.status_with(admin, Command::get_log(page, offset, 4), 4);
                assert_eq!(status, INVALID_FIELD, "{page:#x} at {offset}");
            }
            let status = world.status_with(admin, Command::get_log(page, 0, 64), 60);
            assert_eq!(status, SGL_LENGTH);
        }
        let admin = &mut controller.admin;
        for page in [0x00, 0x06, 0x0c, 0x80, 0xc0, 0xff] {
            let status = world.status_with(admin, Command::get_log(page, 0, 512), 512);
            assert!(matches!(status, INVALID_LOG_PAGE | INVALID_FIELD), "{page}");
        }
        let endless = Command::get_log(0x02, 0, 1 << 34);
        assert_ne!(world.status_with(admin, endless, 0), SUCCESS);
    });
}

#[test]
fn the_vendors_page_counts_what_befell_the_link_and_each_drive() {
    on_both(&[Staged, Staged], SETTINGS, |world| {
        let mut controller = world.attach(ALICE);
        let before = counters(world, &mut controller);
        world.report(2).counters.errors = 5;
        world.inject("link-down");
        world.doze(Duration::from_secs(1));
        world.inject("link-up");
        world.doze(Duration::from_secs(1));
        let after = counters(world, &mut controller);
        let names = ["link_losses", "namespace_1_errors", "namespace_2_errors"];
        assert_eq!(names.map(|name| after[name] - before[name]), [1, 0, 5]);
        assert!(after.contains_key("card_resets"));
    });
}

#[test]
fn the_vendors_page_has_the_ports_counters_as_they_are_now() {
    on_any_cores(STAGED, SETTINGS, |world| {
        let (mut controller, mut io) = world.start(ALICE);
        let before = counters(world, &mut controller);
        world.read(&mut io, 1, 0, 64 << 10);
        let after = counters(world, &mut controller);
        let sent = after["port_tx_bytes_phy"] - before["port_tx_bytes_phy"];
        assert!((64 << 10..96 << 10).contains(&sent), "{sent}");
    });
}

#[test]
fn the_vendors_page_counts_each_poll_groups_commands() {
    on_layout(Layout::IoThreads, &[Staged], SETTINGS, &|world| {
        // The admin queue is in the first group, so the I/O queue is in the second.
        let (mut controller, mut io) = world.start(ALICE);
        let before = counters(world, &mut controller);
        for _ in 0..5 {
            world.fetch(&mut io, Command::read(1, 0, 1), 512);
        }
        let after = counters(world, &mut controller);
        let names = ["poll_group_0_commands", "poll_group_1_commands"];
        assert_eq!(names.map(|name| after[name] - before[name]), [1, 5]);
        assert!(!after.contains_key("poll_group_2_commands"));
    });
}
