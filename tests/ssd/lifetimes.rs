//! Memory across a card's reset, and values that are dropped while the drive is busy.

use std::time::Duration;

use bluebell::block::ssd::Settings;
use bluebell::block::{Disk, DiskQueue};
use bluebell::{MIB, block_on};
use bluebell_sim::ssd::Fault;

use crate::rig::*;

fn slow() -> Rig {
    let spec = spec_with(|it| (it.latency, it.most_entries) = (Duration::from_millis(5), 16));
    Rig::new(spec, Settings::new().timeout(Duration::from_millis(100)))
}

#[test]
fn a_cards_reset_leaves_the_drive_alone() {
    let Rig { drive, card, sim } = slow();
    let (mut disk, data) = (card.namespace(&drive, 1).unwrap(), pattern(1, MIB));
    let before = sim.drive().counts();
    let mut user = User::new(&card, &sim, &disk);
    let _lease = user.begin(write(0, 2048), &data);
    user.poll();
    drop(user);

    // The card could still be filling that lease.
    assert!(disk.open_queue().unwrap_err().to_string().contains("renew"));
    assert!(block_on(disk.renew(&card.nic, &card.domain)).is_err());
    assert!(disk.open_queue().is_err());
    let card = card.reset();
    // Whatever the reset freed is overwritten.
    let pages = std::iter::from_fn(|| card.memory().block(4096).ok());
    drop(Vec::from_iter(pages));
    block_on(disk.renew(&card.nic, &card.domain)).unwrap();

    assert!(User::new(&card, &sim, &disk).holds(0, &data));
    let after = sim.drive().counts();
    assert_eq!(after.admin_commands, before.admin_commands);
    assert_eq!(after.controller_resets, before.controller_resets);
    assert_eq!(after.function_resets, before.function_resets);
}

#[test]
fn a_dropped_queue_finishes_what_the_drive_has_and_cancels_the_rest() {
    let rig = slow();
    let disk = rig.disk();
    let mut user = rig.user(&disk);
    for block in 0..40 {
        let _ = user.begin(write(block, 1), &[7; 512]);
    }
    user.poll();
    assert_eq!(rig.sim.drive().in_flight(), 15);
    drop(user);
    assert_eq!(rig.sim.drive().in_flight(), 0);
    assert_eq!(rig.sim.drive().counts().writes, 15);
    assert_eq!(disk.counters().resets, 0);
}

#[test]
fn a_queue_that_is_dropped_on_a_hung_drive_stops_the_drive() {
    for fault in [Fault::Hang, Fault::Vanish] {
        let rig = slow();
        let disk = rig.disk();
        let mut user = rig.user(&disk);
        let _lease = user.begin(read(0, 2048), &[]);
        user.poll();
        rig.inject(fault);
        drop(user);
        assert_eq!(
            (rig.sim.drive().in_flight(), disk.counters().resets),
            (0, 1)
        );
    }
}

#[test]
fn a_queue_can_be_opened_again_even_after_a_reset_that_it_missed() {
    let rig = slow();
    let disk = rig.disk();
    rig.user(&disk).assert_works();
    rig.user(&disk).assert_works();
    rig.inject(Fault::Fatal);
    (0..5000).for_each(|_| rig.drive.poll());
    assert_eq!(disk.counters().resets, 1);
    rig.user(&disk).assert_works();
}

#[test]
fn a_lease_that_is_released_too_soon_keeps_its_memory_until_the_drive_is_done() {
    on(spec(), |rig, user| {
        rig.inject(Fault::Hang);
        for _ in 0..4 {
            let lease = user.begin(read(0, 2048), &[]);
            user.queue.release(lease);
        }
        user.poll();
        assert!(user.queue.reserve(read(0, 2048)).is_none());
        rig.sim.drive().mend();
        user.poll();
        assert!(user.ended.is_empty());
        user.assert_works();
    });
}

#[test]
fn closing_gives_all_the_memory_back() {
    let (card, (_sim, board)) = (Card::new(), Judge::new(spec()));
    let free = card.memory().free_bytes();
    let drive = card.start(board, Settings::new().queues(2));
    let started = card.memory().free_bytes();
    block_on(card.namespace(&drive, 1).unwrap().close(&card.nic)).unwrap();
    assert_eq!(card.memory().free_bytes(), started);

    drop(card.namespace(&drive, 1).unwrap());
    assert!(card.memory().free_bytes() < started - 8 * MIB);
    drop(drive);
    assert_eq!(card.reset().memory().free_bytes(), free);
}

#[test]
fn staging_memory_that_a_forgotten_queue_may_fill_is_never_used_again() {
    let Rig { drive, card, sim } = slow();
    let free = card.memory().free_bytes();
    let disk = card.namespace(&drive, 1).unwrap();
    sim.drive().write_blocks(1, 0, &pattern(1, MIB));
    let mut user = User::new(&card, &sim, &disk);
    let _lease = user.begin(read(0, 2048), &[]);
    user.poll();
    std::mem::forget(user);
    block_on(disk.close(&card.nic)).unwrap();
    let card = card.reset();
    assert!(card.memory().free_bytes() < free - 4 * MIB);

    let pages = Vec::from_iter(std::iter::from_fn(|| card.memory().block(4096).ok()));
    sim.advance(Duration::from_millis(10));
    assert_eq!(sim.drive().counts().bytes_read, MIB as u64);
    assert!(pages.iter().all(|page| **page == [0; 4096]));
    block_on(drive.close()).unwrap();
}

#[test]
fn a_drive_is_disabled_before_its_function_is_reset() {
    for is_closed in [true, false] {
        let Rig { drive, sim, .. } = slow();
        let resets = sim.drive().counts().function_resets;
        match is_closed {
            true => drop(block_on(drive.close()).unwrap()),
            false => drop(drive),
        }
        let counts = sim.drive().counts();
        assert_eq!(counts.function_resets, resets + 1);
        assert_eq!(counts.function_resets_while_enabled, 0);
    }
}
