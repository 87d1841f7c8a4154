//! Several disks, one logical unit each.

use std::collections::HashSet;

use bluebell::Error;

use crate::devices::{read_block, write_block};
use crate::initiator::Channel;
use crate::iu::{self, ABORT_TASK_SET, CLEAR_TASK_SET, Ending, LUN_RESET, Response, at_lun};
use crate::staged_disk::STAGES;
use crate::world::{Disk, Family, NO_ALLOW_LIST, SETTINGS, World, on_any_cores, on_both};

const GAP: u64 = 1 << 48;
const THIRD: u64 = 2 << 48;

fn luns(channel: &mut Channel<'_>) -> Vec<u64> {
    let list = channel.query(0, &[0xa0, 0, 0, 0, 0, 0, 0, 0, 1]).unwrap();
    assert_eq!(iu::word(&list, 0) as usize, list.len() - 8);
    let (luns, _) = list[8..].as_chunks();
    luns.iter().copied().map(u64::from_be_bytes).collect()
}

fn wwn(channel: &mut Channel<'_>, lun: u64) -> Vec<u8> {
    channel.query(lun, &[0x12, 1, 0x83, 0, 255]).unwrap()[8..16].to_vec()
}

#[test]
fn each_disk_has_its_own_lun_name_and_blocks() {
    on_both(Disk::Several, SETTINGS, |world| {
        let mut channel = world.login(1);
        let luns = luns(&mut channel);
        assert_eq!((luns.len(), &luns[..2]), (4, &[0, THIRD][..]));
        assert!(luns[2..].iter().all(|lun| lun >> 56 == 0xe2));
        let names = HashSet::<_>::from_iter(luns.iter().map(|&lun| wwn(&mut channel, lun)));
        assert_eq!(names.len(), 4);
        assert_eq!(channel.query(GAP, &[0x12, 0, 0, 0, 96]).unwrap()[0], 0x7f);
        // A volatile disk is not at its place's number.
        for lun in [GAP, 3 << 48, 5 << 48] {
            let refused = channel.ask(&at_lun(lun, write_block(7, 0xff)));
            assert_eq!(refused.ending, Ending::Sense(5, 0x25, 0));
        }

        for (byte, &lun) in (1..).zip(&luns) {
            channel.send(&at_lun(lun, write_block(7, byte)));
        }
        (0..4).for_each(|_| assert_eq!(channel.response(), Response::good(7)));
        for ((byte, &lun), place) in (1..).zip(&luns).zip([0, 2, 3, 4]) {
            assert_eq!(world.medium_at(place).bytes[7 * 512..][..512], [byte; 512]);
            world.lun.set(Some(lun));
            assert_eq!(channel.read(7, 512), [byte; 512]);
        }

        let (cdb, list) = iu::unmap(&[(7, 1)]);
        let unmap = iu::data_out(1, cdb, iu::Buffer::immediate(&list));
        assert_eq!(channel.ask(&at_lun(THIRD, unmap)), Response::good(1));
        let firsts = [0, 2, 3, 4].map(|place| world.medium_at(place).bytes[7 * 512]);
        assert_eq!(firsts, [1, crate::staged_disk::FORGOTTEN, 3, 4]);
    });
}

#[test]
fn a_disk_keeps_its_lun_and_name_whatever_is_beside_it() {
    let alone = World::new(Family::Mlx5, Disk::Staged, SETTINGS);
    let world = World::new(Family::Mlx5, Disk::Several, SETTINGS);
    let [first, third] = [0, THIRD].map(|lun| wwn(&mut world.login(1), lun));
    assert_eq!(first, wwn(&mut alone.login(1), 0));

    world.controls.gap.set(0);
    world.reset_card();
    let mut channel = world.login(1);
    assert_eq!(luns(&mut channel)[..2], [GAP, THIRD]);
    assert_eq!(channel.query(0, &[0x00]), Err(Ending::Sense(5, 0x25, 0)));
    assert_eq!(wwn(&mut channel, THIRD), third);
    assert_ne!(wwn(&mut channel, GAP), first);
}

#[test]
fn a_list_with_twins_or_with_a_persistent_disk_for_anybody_is_refused() {
    let refusal = |world: &World| match world.until(|| world.panel.failure.get()) {
        Error::Invalid(why) => why,
        other => panic!("{other}"),
    };
    let world = World::new(Family::Mlx5, Disk::Several, NO_ALLOW_LIST);
    assert!(refusal(&world).contains("allow-list"));

    let world = World::new(Family::Mlx5, Disk::Several, SETTINGS);
    for place in [0, 2] {
        world.medium_at(place).serial_number = Some(7);
    }
    world.reset_card();
    assert!(refusal(&world).contains("the same serial number"));
}

#[test]
fn a_disk_that_hangs_does_not_hold_up_another() {
    on_any_cores(Disk::Several, SETTINGS, |world| {
        let mut channels = [1, 2].map(|guid| world.login(guid));
        let stuck = 2 * STAGES as u64;
        world.medium().stalled.extend(0..stuck);
        (0..stuck).for_each(|block| channels[0].send(&read_block(world, block)));
        channels[0].assert_silent();
        assert_eq!(world.medium().reserved(), STAGES);

        for channel in &mut channels {
            // More than that disk has room for, so these wait too, and in a line of their own.
            (100..120).for_each(|block| channel.send(&at_lun(THIRD, write_block(block, 0x55))));
            (0..20).for_each(|_| assert_eq!(channel.response().ending, Ending::Good));
        }
        assert_eq!(world.medium_at(2).finished.len(), 40);
        assert_eq!(world.medium().finished, []);
        world.medium().stalled.clear();
        (0..stuck).for_each(|_| assert_eq!(channels[0].response().ending, Ending::Good));
    });
}

#[test]
fn task_management_and_its_attention_stay_within_one_unit() {
    on_any_cores(Disk::Several, SETTINGS, |world| {
        let mut channels = [1, 1].map(|guid| world.login(guid));
        for function in [ABORT_TASK_SET, CLEAR_TASK_SET, LUN_RESET] {
            world.medium_at(0).stalled.insert(1);
            world.medium_at(2).stalled.insert(2);
            for channel in &mut channels {
                channel.send(&read_block(world, 1));
                channel.send(&at_lun(THIRD, read_block(world, 2)));
            }
            world.settle();
            let [own, sibling] = &mut channels;
            own.send(&at_lun(THIRD, iu::management(100, function, 0)));
            own.assert_silent();
            world.medium_at(2).stalled.clear();
            let expect = |channel: &mut Channel<'_>, tag, ending| {
                let response = channel.response();
                assert_eq!((response.tag, response.ending), (tag, ending));
            };
            if function == LUN_RESET {
                expect(own, 2, Ending::Aborted);
            }
            expect(own, 100, Ending::Managed(0));
            expect(sibling, 2, Ending::Aborted);

            world.medium_at(0).stalled.clear();
            for channel in &mut channels {
                expect(channel, 1, Ending::Good);
                channel.assert_ready();
                if function == LUN_RESET {
                    let attention = Ending::Sense(6, 0x29, 3);
                    assert_eq!(channel.query(THIRD, &[0x00]), Err(attention));
                }
                assert_eq!(channel.query(THIRD, &[0x00]), Ok(Vec::new()));
            }
        }
        let at_gap = at_lun(GAP, iu::management(100, LUN_RESET, 0));
        assert_eq!(channels[0].ask(&at_gap).ending, Ending::Managed(5));
    });
}
