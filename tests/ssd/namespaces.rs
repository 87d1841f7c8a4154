//! Which namespaces are served, and the names that hosts know them by.

use bluebell::block::ssd::Settings;
use bluebell::block::{Disk, DiskError, DiskInfo, DiskOperations};
use bluebell_sim::ssd::{NamespaceSpec, Spec};

use crate::rig::*;

fn info(spec: Spec, id: u32) -> DiskInfo {
    let rig = Rig::new(spec, Settings::new());
    rig.card.namespace(&rig.drive, id).unwrap().info()
}

#[test]
fn a_namespace_that_cannot_be_served_is_refused_by_name() {
    let plain = NamespaceSpec::new(4096, 1000);
    let spec = spec_with(|it| {
        it.command_sets = 0x41;
        it.namespaces = vec![plain; 6];
        it.namespaces[0].metadata = 8;
        it.namespaces[1].block_size = 2048;
        it.namespaces[2].command_set = 2;
        it.namespaces[3].command_set = 1;
        it.namespaces[4].blocks = 0;
    });
    let rig = Rig::new(spec, Settings::new());
    let free = rig.card.memory().free_bytes();
    for (id, words) in [
        (1, "has 8 bytes of metadata in each block"),
        (2, "has a block size of 2048"),
        (3, "is zoned"),
        (4, "is a key-value store"),
        (5, "does not exist"),
        (7, "does not exist"),
        (0, "does not exist"),
        (u32::MAX, "does not exist"),
    ] {
        let error = rig.card.namespace(&rig.drive, id).unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("namespace {id} {words}")),
            "{error}"
        );
    }
    assert_eq!(rig.card.memory().free_bytes(), free);
    assert!(
        rig.sim
            .drive()
            .take_history()
            .iter()
            .all(|it| it.queue == 0)
    );
    let disk = rig.card.namespace(&rig.drive, 6).unwrap();
    assert_eq!(
        (disk.info().block_size, disk.info().block_count),
        (4096, 1000)
    );
}

#[test]
fn a_write_protected_namespace_lists_no_way_to_change_it() {
    on(
        spec_with(|it| it.namespaces[0].is_write_protected = true),
        |rig, user| {
            let listed = DiskOperations::READ.and(DiskOperations::FLUSH);
            assert_eq!(user.disk.info().operations, listed);
            rig.sim.drive().write_blocks(1, 5, &pattern(1, 512));
            assert!(user.holds(5, &pattern(1, 512)));
        },
    );
}

#[test]
fn protection_that_comes_later_fails_the_write() {
    on(spec(), |rig, user| {
        rig.sim.drive().spec_mut().namespaces[0].is_write_protected = true;
        assert_eq!(user.write(0, &[1; 512]), Err(DiskError::WriteProtected));
    });
}

/// Hosts find their disks by these numbers, so no release may change them.
#[test]
fn the_serial_number_is_pinned() {
    let plain = info(spec(), 1);
    assert_eq!(
        plain.serial_number,
        Some(0xc025_8606_7ab6_7420_4ecf_9a86_b7e3_eea6)
    );
    assert_eq!((plain.nguid, plain.eui64), (None, None));

    let (nguid, eui64) = (
        0x0011_2233_4455_6677_8899_aabb_ccdd_eeff,
        0x0025_3885_0123_4567,
    );
    let named = info(
        spec_with(|it| (it.namespaces[0].nguid, it.namespaces[0].eui64) = (nguid, eui64)),
        1,
    );
    assert_eq!(
        named.serial_number,
        Some(0x96f9_678f_60bf_e0c5_3f6e_7bbd_bc13_a433)
    );
    assert_eq!((named.nguid, named.eui64), (Some(nguid), Some(eui64)));

    let with_uuid = info(spec_with(|it| it.namespaces[0].uuid = nguid), 1);
    assert_eq!(
        with_uuid.serial_number,
        Some(0x5b70_4ea9_c425_06ee_976b_600f_bbed_1008)
    );
}

#[test]
fn the_serial_number_follows_the_drive_and_not_its_firmware() {
    let number = |id, change: fn(&mut Spec)| {
        let mut spec = spec_with(|it| it.namespaces[0].eui64 = 7);
        change(&mut spec);
        info(spec, id).serial_number
    };
    let original = number(1, |_| ());
    assert_eq!(
        original,
        number(1, |it| (it.firmware, it.namespaces[0].uuid) =
            ("2.0".into(), 9))
    );
    for other in [
        number(1, |it| it.serial = "SSD1".into()),
        number(1, |it| it.model = "Another".into()),
        number(1, |it| it.vendor_id = 0x144d),
        number(1, |it| it.namespaces[0].eui64 = 8),
        number(2, |it| it.namespaces.push(it.namespaces[0].clone())),
    ] {
        assert_ne!(other, original);
    }
}

#[test]
fn two_namespaces_of_one_drive_keep_their_own_blocks() {
    let spec = spec_with(|it| {
        it.namespaces
            .extend(vec![NamespaceSpec::new(4096, 9000); 2])
    });
    let rig = Rig::new(spec, Settings::new().namespaces(2));
    let open = |id| rig.card.namespace(&rig.drive, id);
    let first = open(1).unwrap();
    assert!(open(1).unwrap_err().to_string().contains("in use already"));
    let second = open(2).unwrap();
    assert!(
        open(3)
            .unwrap_err()
            .to_string()
            .contains("from 0 to 2, not 3")
    );

    let mut users = [rig.user(&first), rig.user(&second)];
    assert!(first.open_queue().is_err());
    for (seed, user) in (0..).zip(&mut users) {
        user.write(0, &pattern(seed, 8192)).unwrap();
    }
    for (seed, user) in (0..).zip(&mut users) {
        assert!(user.holds(0, &pattern(seed, 8192)));
    }
    drop(users);
    drop(second);
    rig.user(&open(3).unwrap()).assert_works();
}
