//! What a host is told of the controller and the namespaces.

use bluebell::block::DiskOperations;
use bluebell::nvmf;

use crate::capsule::status::*;
use crate::capsule::{ALL_NAMESPACES, Caller, Command, field, text};
use crate::controller::Namespace;
use crate::program::Place::{Missing, Ram, Staged};
use crate::program::{Layout, RAM_BYTES, Setup};
use crate::staged_disk::BLOCKS;
use crate::storage::lan::Family;
use crate::world::*;

fn scan(world: &World) -> Vec<Namespace> {
    world.run(world.attach(ALICE).scan()).unwrap()
}

#[test]
fn the_controller_names_itself_and_what_it_can_do() {
    on_both(STAGED, SETTINGS.queue_depth(64), |world| {
        let (alice, bob) = (world.attach(ALICE), world.attach(BOB));
        let data = &alice.identity;
        assert_eq!(text(data, 24, 40), "Bluebell");
        // The serial number, the model and the firmware are padded with spaces.
        assert!(data[4..72].iter().all(|byte| (b' '..=b'~').contains(byte)));
        assert!(!text(data, 4, 20).is_empty() && !text(data, 64, 8).is_empty());
        assert_eq!(data[..78], bob.identity[..78]);
        // Linux refuses a second controller of a subsystem that does not say it may have several.
        assert_ne!(data[76] & 1 << 1, 0, "CMIC");
        assert_eq!(data[111], 1, "CNTRLTYPE");
        assert_eq!(field(data, 256, 2), 0, "OACS");
        assert_ne!(data[261] & 1 << 2, 0, "log pages with offsets");
        assert_eq!([data[512], data[513]], [0x66, 0x44]);
        assert!(field(data, 514, 2) >= 64, "MAXCMD");
        assert_eq!(field(data, 520, 2) & 0xf, 0b1100, "ONCS");
        assert_eq!(data[525], 0b111, "a cache, and flush of all namespaces");
        assert_ne!(field(data, 536, 4) & 3, 0, "SGLS");
        assert_ne!(field(data, 536, 4) & 1 << 20, 0, "offsets in descriptors");
        assert_eq!([data[1802], data[1803]], [0, 1], "FCATT and MSDBD");
        assert!(alice.most_in_capsule() >= 4096);
    });
}

#[test]
fn a_namespace_is_numbered_by_its_place_and_a_missing_one_is_inactive() {
    let places = &[Missing, Staged, Missing, Staged, Ram(4096)];
    on_both(places, SETTINGS, |world| {
        let (mut controller, mut io) = world.start(ALICE);
        let found = world.run(controller.scan()).unwrap();
        let ram = found[2].id;
        assert!(ram > 256);
        let shapes = Vec::from_iter(found.iter().map(|it| (it.id, it.block_size, it.blocks)));
        let (staged, in_ram) = (BLOCKS as u64, RAM_BYTES as u64 / 4096);
        assert_eq!(
            shapes,
            [(2, 512, staged), (4, 512, staged), (ram, 4096, in_ram)]
        );
        for (at, namespace) in found.iter().enumerate() {
            // Linux ignores a namespace that shares any identifier with another.
            let next = &found[(at + 1) % 3].identifiers;
            assert!(!namespace.identifiers.is_empty());
            assert!(namespace.identifiers.iter().all(|it| !next.contains(it)));
            let data = world.fetch(
                &mut controller.admin,
                Command::identify(0, namespace.id),
                4096,
            );
            assert_eq!(data[30] & 1, 1, "it may be shared");
        }
        for (after, rest) in [(2, &[4, ram][..]), (3, &[4, ram]), (ram, &[])] {
            assert_eq!(world.run(controller.namespaces_after(after)).unwrap(), rest);
        }

        for inactive in [1, 3, 5] {
            let data = world.fetch(&mut controller.admin, Command::identify(0, inactive), 4096);
            assert!(data == [0; 4096]);
            let status = world.status(&mut io, write_block(inactive, 0, 1));
            assert!(matches!(status, INVALID_NAMESPACE | INVALID_FIELD));
        }
        world.execute(&mut io, write_block(4, 7, 0x44));
        assert_eq!(world.medium(4).bytes[7 * 512], 0x44);
        assert_eq!(world.medium(2).finished, []);
    });
}

#[test]
fn identify_refuses_what_it_does_not_have() {
    on_both(STAGED, SETTINGS, |world| {
        let mut controller = world.attach(ALICE);
        let beyond = field(&controller.identity, 516, 4) as u32 + 1;
        for (structure, namespace, expected) in [
            (0, 0, INVALID_NAMESPACE),
            (0, beyond, INVALID_NAMESPACE),
            (2, ALL_NAMESPACES, INVALID_NAMESPACE),
            (2, ALL_NAMESPACES - 1, INVALID_NAMESPACE),
            (3, 0, INVALID_NAMESPACE),
            (3, ALL_NAMESPACES, INVALID_NAMESPACE),
            (0x10, 0, INVALID_FIELD),
            (0xff, 1, INVALID_FIELD),
        ] {
            let command = Command::identify(structure, namespace);
            let status = world.status_with(&mut controller.admin, command, 4096);
            assert_eq!(status, expected, "{structure:#x} of {namespace:#x}");
        }
        let status = world.status_with(&mut controller.admin, Command::identify(1, 0), 4092);
        assert_eq!(status, SGL_LENGTH);
    });
}

#[test]
fn a_drives_own_identifiers_reach_the_host_and_so_does_write_protection() {
    const NGUID: u128 = 0x0011_2233_4455_6677_8899_aabb_ccdd_eeff;
    const EUI64: u64 = 0x0102_0304_0506_0708;
    on_both(STAGED, SETTINGS, |world| {
        world.report(1).amend = Some(|info| {
            (info.nguid, info.eui64) = (Some(NGUID), Some(EUI64));
            info.operations = DiskOperations::READ;
        });
        world.reset_card();
        let (mut controller, mut io) = world.start(ALICE);
        let found = &world.run(controller.scan()).unwrap()[0].identifiers;
        assert!(found.contains(&(1, EUI64.to_be_bytes().into())));
        assert!(found.contains(&(2, NGUID.to_be_bytes().into())));
        let data = world.fetch(&mut controller.admin, Command::identify(0, 1), 4096);
        assert_eq!(data[104..120], NGUID.to_be_bytes());
        assert_eq!(data[120..128], EUI64.to_be_bytes());

        assert_eq!(data[99] & 1, 1);
        for command in [write_block(1, 0, 1), Command::write_zeroes(1, 0, 1)] {
            assert_eq!(world.status(&mut io, command), WRITE_PROTECTED);
        }
        world.execute(&mut io, Command::flush(1));
        assert_eq!(world.medium(1).finished, []);
    });
}

#[test]
fn a_persistent_disk_keeps_its_names_through_a_restart_and_on_another_machine() {
    let names = |mac, family, serial_number| {
        let setup = Setup {
            places: STAGED,
            layout: Layout::OneCore,
            settings: SETTINGS,
        };
        let world = World::new(mac, family, setup);
        world.medium(1).serial_number = serial_number;
        world.reset_card();
        (scan(&world), world.attach(ALICE).identity[4..24].to_vec())
    };
    let first = names(1, Family::Mlx5, Some(7));
    assert_eq!(names(1, Family::Mlx5, Some(7)), first);
    assert_eq!(names(9, Family::Mlx4, Some(7)).0, first.0);
    assert_ne!(names(1, Family::Mlx5, Some(8)).0, first.0);
    // One with no name of its own is known by where it is served.
    let nameless = names(1, Family::Mlx5, None).0;
    assert_eq!(names(1, Family::Mlx5, None).0, nameless);
    assert_ne!(names(9, Family::Mlx5, None).0, nameless);
}

#[test]
fn an_emptied_ram_disk_is_a_new_namespace_and_its_old_id_fails() {
    on_both(&[Staged, Ram(512)], SETTINGS, |world| {
        let old = scan(world);
        let (controller, mut io) = world.start(ALICE);
        world.write(&mut io, old[1].id, 0, &[7; 512]);
        drop((controller, io));
        world.reset_card();
        assert_eq!(scan(world), old);
        let (controller, mut io) = world.start(ALICE);
        assert_eq!(world.read(&mut io, old[1].id, 0, 512), [7; 512]);
        drop((controller, io));

        world.cut_power();
        let new = scan(world);
        assert_eq!(new[0], old[0]);
        assert_ne!(new[1].id, old[1].id);
        let is_new = |it| !old[1].identifiers.contains(it);
        assert!(new[1].identifiers.iter().all(is_new));
        let (_controller, mut io) = world.start(ALICE);
        for command in [
            Command::read(old[1].id, 0, 1),
            Command::write(old[1].id, 0, 1),
        ] {
            let command = command.keyed(io.connection.at(0), 512);
            let answer = world.ask(&mut io, command);
            assert_eq!(
                (answer.status, answer.do_not_retry),
                (INVALID_NAMESPACE, true)
            );
        }
        assert_eq!(
            world.status(&mut io, Command::flush(old[1].id)),
            INVALID_NAMESPACE
        );
    });
}

#[test]
fn the_default_name_follows_from_the_address() {
    let settings = nvmf::Settings::new().request(bluebell::Request::new().depth(128));
    on_both(RAM, settings, |world| {
        let subsystem = &nvmf::default_nqn(TARGET).to_string();
        assert!(subsystem.starts_with("nqn.2014-08.org.nvmexpress:uuid:"));
        world.attach(Caller { subsystem, ..ALICE });
    });
}
