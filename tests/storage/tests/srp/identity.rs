//! No host takes one disk for another.

use crate::devices::{read_block, write_block};
use crate::iu::{self, Ending};
use crate::world::{Disk, Family, NO_ALLOW_LIST, SETTINGS, World, on_both, pattern};

const NO_SUCH_UNIT: Ending = Ending::Sense(5, 0x25, 0);
const INQUIRY: [u8; 5] = [0x12, 0, 0, 0, 96];

/// The disk's LUN, its serial number and its WWN.
fn names(world: &World) -> (u64, Vec<u8>, Vec<u8>) {
    let mut channel = world.try_login(&iu::login(1, false)).unwrap();
    let lun = channel.scan();
    let mut page = |code| channel.query(lun, &[0x12, 1, code, 0, 255]).unwrap();
    (lun, page(0x80)[4..].to_vec(), page(0x83)[8..16].to_vec())
}

#[test]
fn a_host_that_had_a_lost_disk_gets_errors_until_it_scans_again() {
    on_both(Disk::Ram, NO_ALLOW_LIST, |world| {
        let mut lost = vec![0];
        for restart in 1..=2 {
            world.login(1).write(3, &pattern(restart, 512));
            let old = world.lun.get().unwrap();
            lost.push(old);
            world.cut_power();

            let mut channel = world.try_login(&iu::login(1, false)).unwrap();
            for &lun in &lost {
                assert_eq!(channel.query(lun, &INQUIRY).unwrap()[0], 0x7f);
                channel.query(lun, &[0xa0, 0, 0, 0, 0, 0, 0, 0, 1]).unwrap();
                channel.query(lun, &[0x03, 0, 0, 0, 252]).unwrap();
                assert_eq!(channel.query(lun, &[0x00]), Err(NO_SUCH_UNIT));
            }
            let flush = iu::command(3, iu::cdb(&[0x35]));
            let io = [read_block(world, 3), write_block(3, 0x77), flush];
            for iu in &io {
                assert_eq!(channel.ask(iu).ending, NO_SUCH_UNIT);
            }

            let new = channel.scan();
            assert_eq!(channel.query(new, &INQUIRY).unwrap()[0], 0x00);
            assert_eq!(channel.read(3, 512), [0; 512]);
            // The scan has not brought the old device back.
            world.lun.set(Some(old));
            for iu in &io {
                assert_eq!(channel.ask(iu).ending, NO_SUCH_UNIT);
            }
            world.lun.set(Some(new));
        }
    });
}

#[test]
fn a_ram_disk_keeps_its_names_across_a_card_reset_and_not_across_a_power_cut() {
    on_both(Disk::Ram, NO_ALLOW_LIST, |world| {
        let first = names(world);
        world.reset_card();
        assert_eq!(names(world), first);
        world.cut_power();
        let second = names(world);
        assert!(first.0 != second.0 && first.1 != second.1 && first.2 != second.2);
    });
}

#[test]
fn machines_with_the_same_settings_have_different_disks() {
    for family in [Family::Mlx5, Family::Mlx4] {
        for disk in [Disk::Ram, Disk::Staged] {
            let boot = |mac| names(&World::on_card(mac, family, disk, SETTINGS));
            let (one, other) = (boot(1), boot(9));
            assert!(one.1 != other.1 && one.2 != other.2);
            if disk == Disk::Staged {
                assert_eq!((one.0, other.0), (0, 0));
                assert_eq!(boot(1), one);
            }
        }
    }
}

#[test]
fn a_device_with_a_serial_number_is_the_same_disk_through_any_card() {
    let [one, other] = [(1, Family::Mlx5), (9, Family::Mlx4)].map(|(mac, family)| {
        let world = World::on_card(mac, family, Disk::Staged, SETTINGS);
        world.medium().serial_number = Some(0xabc << 64 | 0x123);
        world.reset_card();
        names(&world)
    });
    assert_eq!(one.1, b"0000000000000abc0000000000000123");
    assert_eq!(one, other);
}
