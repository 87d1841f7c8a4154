//! Several queues on one drive, which may have fewer of its own.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use bluebell::block::ssd::{Settings, Ssd};
use bluebell::block::{Disk, DiskError, DiskQueue};
use bluebell::{MIB, block_on};
use bluebell_sim::ssd::Fault;

use crate::rig::*;

fn rig(io_queues: u16) -> Rig {
    let spec = spec_with(|it| (it.io_queues, it.latency) = (io_queues, Duration::from_micros(300)));
    Rig::new(spec, Settings::new().queues(3).depth(32).staging(2 * MIB))
}

#[test]
fn each_queue_gets_its_own_completions_however_few_the_drive_has() {
    for io_queues in [1, 2, 3] {
        let rig = rig(io_queues);
        assert_eq!(take_log().contains("3 queues share"), io_queues < 3);
        let disk = rig.disk();
        let mut users = [(); 3].map(|()| rig.user(&disk));
        for round in 0..5 {
            let mut leases = Vec::new();
            for at in 0..90 {
                let (user, data) = (&mut users[at as usize % 3], pattern(round + at, 8192));
                leases.push(user.begin(write(at * 16, 16), &data));
                user.poll();
            }
            for (at, lease) in leases.into_iter().enumerate() {
                users[at % 3].finish(lease).unwrap();
            }
            assert!(users.iter().all(|user| user.ended.is_empty()));
            assert!((0..90).all(|at| users[0].holds(at * 16, &pattern(round + at, 8192))));
        }
        let most = rig
            .sim
            .drive()
            .take_history()
            .iter()
            .map(|it| it.queue)
            .max();
        assert_eq!((most, disk.counters().resets), (Some(io_queues), 0));
    }
}

#[test]
fn a_queue_that_is_not_polled_holds_up_no_other_after_a_reset() {
    for io_queues in [1, 3] {
        let rig = rig(io_queues);
        let disk = rig.disk();
        let [mut busy, mut idle] = [(); 2].map(|()| rig.user(&disk));
        rig.inject(Fault::Hang);
        let stale = idle.begin(write(0, 1), &[7; 512]);
        idle.poll();
        assert_eq!(busy.run(read(0, 1)), Err(DiskError::NotReady));
        busy.write(0, &[8; 512]).unwrap();
        assert_eq!(idle.finish(stale), Err(DiskError::NotReady));
        assert!(idle.holds(0, &[8; 512]));
        assert_eq!(disk.counters().resets, 1);
    }
}

#[test]
fn too_many_queues_for_a_tiny_drive_are_refused_in_words() {
    let (_sim, board) = Judge::new(spec_with(|it| (it.io_queues, it.most_entries) = (1, 4)));
    let mut drive = block_on(Ssd::open(board, bluebell_sim::memory(MIB).unwrap())).unwrap();
    let error = block_on(drive.start(Settings::new().queues(4))).unwrap_err();
    assert!(error.to_string().contains("too few and too short"));
}

#[test]
fn queues_on_other_cores_ride_out_resets() {
    for io_queues in [1, 3] {
        let rig = rig(io_queues);
        let (disk, written) = (rig.disk(), AtomicUsize::new(0));
        let work = |mut user: User, first| {
            for seed in 0..60 {
                let data = pattern(first + seed, 8192);
                loop {
                    let lease = user.begin(write(first, 16), &data);
                    while user.ended.is_empty() {
                        user.poll();
                        thread::yield_now();
                    }
                    user.queue.release(lease);
                    match user.ended.pop_first().unwrap().1 {
                        Ok(()) => break,
                        Err(error) => assert_eq!(error, DiskError::NotReady),
                    }
                }
                assert!(rig.sim.drive().read_blocks(1, first, 16) == data);
                written.fetch_add(1, Relaxed);
            }
        };
        thread::scope(|scope| {
            let cores = [0, 100].map(|first| {
                let user = rig.user(&disk);
                scope.spawn(move || work(user, first))
            });
            let mut faults = vec![70, 20];
            while !cores.iter().all(|core| core.is_finished()) {
                if faults.pop_if(|due| written.load(Relaxed) >= *due).is_some() {
                    rig.inject(Fault::WrongQueue);
                }
                rig.drive.poll();
                thread::yield_now();
            }
        });
        assert!(disk.counters().resets >= 1 && rig.drive.failure().is_none());
        // A core may ring a doorbell in the moment that the drive stops, which no drive minds.
        let violations = rig.sim.drive().take_violations();
        let are_late_doorbells = violations
            .iter()
            .all(|it| it.0.ends_with("which is absent"));
        assert!(
            are_late_doorbells && violations.len() <= 8,
            "{violations:?}"
        );
    }
}
