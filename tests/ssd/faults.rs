//! Drives that fail, hang, lie and vanish.

use std::task::Poll;
use std::time::Duration;

use bluebell::block::ssd::{Settings, SsdError};
use bluebell::block::{Disk, DiskError, DiskOperation, DiskQueue};
use bluebell::{MIB, block_on};
use bluebell_sim::ssd::{Fault, Spec};

use crate::rig::*;

fn counters(user: &User) -> [u32; 3] {
    let counters = user.disk.counters();
    [counters.errors, counters.timeouts, counters.resets]
}

#[test]
fn a_media_error_fails_its_own_request_and_changes_nothing_else() {
    on(spec(), |rig, user| {
        let (namespace, block) = (1, 1000);
        rig.inject(Fault::MediaError { namespace, block });
        let leases = [read(0, 2048), read(999, 1), write(1000, 1)].map(|it| user.begin(it, &[]));
        let medium = Err(DiskError::Medium);
        assert_eq!(
            leases.map(|lease| user.finish(lease)),
            [medium, Ok(()), medium]
        );
        assert_eq!(counters(user), [2, 0, 0]);
        assert!(take_log().contains("opcode 0x02 ended with status 0x281"));
        user.assert_works();
    });
}

#[test]
fn each_status_has_its_error() {
    on(spec(), |rig, user| {
        for (status, error) in [
            (0x001, DiskError::Unsupported),
            (0x006, DiskError::Hardware),
            (0x020, DiskError::WriteProtected),
            (0x082, DiskError::NotReady),
            (0x182, DiskError::WriteProtected),
            (0x280, DiskError::Medium),
            (0x286, DiskError::Hardware),
            (0x700, DiskError::Hardware),
        ] {
            rig.inject(Fault::FailNext(status));
            assert_eq!(user.run(DiskOperation::Flush), Err(error));
        }
    });
}

#[test]
fn a_hung_drive_is_reset_at_the_deadline_and_its_write_never_lands() {
    on(spec(), |rig, user| {
        rig.inject(Fault::Hang);
        let (start, resets) = {
            let drive = rig.sim.drive();
            (drive.now(), drive.counts().function_resets)
        };
        let lease = user.begin(write(0, 8), &[7; 4096]);
        assert_eq!(user.wait(&lease), Err(DiskError::NotReady));
        assert_eq!(rig.sim.drive().in_flight(), 0);
        user.queue.release(lease);
        let waited = rig.sim.drive().now() - start;
        assert!((30..36).contains(&waited.as_secs()), "{waited:?}");

        assert!(user.holds(0, &[0; 4096]));
        assert_eq!(counters(user), [0, 1, 1]);
        assert_eq!(rig.sim.drive().counts().function_resets, resets);
        assert!(
            take_log().contains("resetting it: gave up waiting for an I/O command after 30000 ms")
        );
    });
}

#[test]
fn one_lost_command_times_out_while_others_flow() {
    let rig = Rig::new(spec(), Settings::new().timeout(Duration::from_secs(1)));
    let disk = rig.disk();
    let mut user = rig.user(&disk);
    rig.inject(Fault::LoseNext);
    let (lost, start) = (user.begin(read(0, 1), &[]), rig.sim.drive().now());
    while user.ended.is_empty() {
        let other = user.run(read(1, 1));
        assert!(other.is_ok() || !user.ended.is_empty());
        assert!(rig.sim.drive().now() - start < Duration::from_millis(1300));
    }
    assert_eq!(user.finish(lost), Err(DiskError::NotReady));
    user.assert_works();
}

#[test]
fn time_in_which_nothing_was_polled_is_not_held_against_the_drive() {
    on(
        spec_with(|it| it.latency = Duration::from_secs(1)),
        |rig, user| {
            rig.sim.advance(Duration::from_secs(3600));
            let lease = user.begin(read(0, 1), &[]);
            (0..3).for_each(|_| user.turn(Duration::ZERO));
            rig.sim.advance(Duration::from_secs(3600));
            rig.drive.poll();
            assert_eq!(user.finish(lease), Ok(()));
            assert_eq!(counters(user), [0, 0, 0]);
        },
    );
}

#[test]
fn a_slow_reset_stalls_no_call_and_holds_new_requests_back() {
    on(spec(), |rig, user| {
        rig.sim.drive().spec_mut().settling_time = Duration::from_secs(8);
        rig.inject(Fault::Fatal);
        user.until(|user| (user.disk.counters().resets == 1).then_some(()));
        assert_eq!(
            user.disk.poll_health(),
            Poll::Ready(Err(DiskError::NotReady))
        );
        let (lease, mut turns) = (user.begin(read(0, 1), &[]), 0);
        while user.ended.is_empty() {
            let before = rig.sim.drive().now();
            user.turn(Duration::from_millis(10));
            assert!(rig.sim.drive().now() - before < Duration::from_millis(11));
            turns += 1;
        }
        assert!(turns > 1500);
        assert_eq!(user.finish(lease), Ok(()));
    });
}

#[test]
fn a_request_waits_for_a_reset_no_longer_than_for_the_drive() {
    let rig = Rig::new(spec(), Settings::new().timeout(Duration::from_secs(1)));
    let disk = rig.disk();
    let mut user = rig.user(&disk);
    rig.sim.drive().spec_mut().settling_time = Duration::from_secs(8);
    rig.inject(Fault::Fatal);
    user.until(|user| (user.disk.counters().resets == 1).then_some(()));
    let start = rig.sim.drive().now();
    assert_eq!(user.run(read(0, 1)), Err(DiskError::NotReady));
    assert_eq!((rig.sim.drive().now() - start).as_secs(), 1);
    user.until(|user| user.run(read(0, 1)).ok());
}

/// The drive carries on after it is disabled, so only its function's reset may end the request.
#[test]
fn a_request_does_not_end_while_the_drive_can_still_carry_it_out() {
    on(spec(), |rig, user| {
        rig.inject(Fault::IgnoreDisable);
        rig.inject(Fault::Hang);
        let resets = rig.sim.drive().counts().function_resets;
        let lease = user.begin(write(0, 8), &[7; 4096]);
        user.until(|user| {
            let has_stopped = rig.sim.drive().in_flight() == 0;
            assert!(user.ended.is_empty() || has_stopped);
            user.ended.get(&lease.token()).map(drop)
        });
        assert_eq!(rig.sim.drive().counts().function_resets, resets + 1);
        assert_eq!(user.finish(lease), Err(DiskError::NotReady));
        assert!(user.holds(0, &[0; 4096]));
    });
}

#[test]
fn an_operation_that_was_partly_sent_fails_whole_and_the_next_is_served() {
    on(spec_with(|it| it.most_entries = 4), |rig, user| {
        rig.inject(Fault::Hang);
        let first = user.begin(write(0, 2048), &pattern(1, MIB));
        let second = user.begin(read(0, 2048), &[]);
        assert_eq!(user.finish(first), Err(DiskError::NotReady));
        assert_eq!(user.wait(&second), Ok(()));
        assert!(user.brought(&second, &vec![0; MIB]));
    });
}

#[test]
fn a_completion_that_cannot_be_right_resets_the_drive() {
    // The first place's next id is 0x1000.
    let ids = [0, 1, 0x2000, 255, 0xffff].map(Fault::WrongId);
    for fault in ids.into_iter().chain([Fault::WrongQueue]) {
        on(spec(), |rig, user| {
            rig.inject(fault);
            assert_eq!(user.run(read(0, 1)), Err(DiskError::NotReady), "{fault:?}");
            assert_eq!(counters(user), [0, 0, 1]);
            user.assert_works();
        });
    }
}

#[test]
fn a_repeated_completion_ends_no_other_request() {
    on(spec(), |rig, user| {
        rig.inject(Fault::RepeatCompletion);
        assert_eq!(user.run(read(0, 1)), Ok(()));
        user.assert_works();
        assert_eq!(counters(user), [0, 0, 1]);
    });
}

#[test]
fn the_head_that_the_drive_reports_is_never_used() {
    on(spec_with(|it| it.most_entries = 4), |rig, user| {
        rig.inject(Fault::WrongHead);
        user.write(0, &pattern(1, MIB)).unwrap();
        assert!(user.holds(0, &pattern(1, MIB)));
    });
}

fn assert_given_up(rig: &Rig, user: &mut User, words: &str) {
    let cause = user.until(|_| rig.drive.failure()).to_string();
    assert!(cause.contains(words), "{cause}");
    rig.sim.drive().take_history();
    assert_eq!(user.write(0, &[1; 512]), Err(DiskError::Hardware));
    assert_eq!(user.run(DiskOperation::Flush), Err(DiskError::Hardware));
    assert_eq!(
        user.disk.poll_health(),
        Poll::Ready(Err(DiskError::Hardware))
    );
    assert_eq!(rig.sim.drive().take_history(), []);
}

#[test]
fn a_drive_that_keeps_hanging_is_given_up() {
    on(spec(), |rig, user| {
        rig.inject(Fault::HangIo);
        let outcomes = [(); 4].map(|()| user.run(read(0, 1)).unwrap_err());
        let (again, gone) = (DiskError::NotReady, DiskError::Hardware);
        assert_eq!(outcomes, [again, again, again, gone]);
        assert_given_up(rig, user, "an I/O command");
    });
}

#[test]
fn a_drive_that_works_between_its_failures_is_kept() {
    on(spec(), |rig, user| {
        for _ in 0..6 {
            rig.inject(Fault::Fatal);
            assert_eq!(user.run(read(0, 1)), Err(DiskError::NotReady));
            assert_eq!(user.run(read(0, 1)), Ok(()));
        }
        assert_eq!(counters(user), [0, 0, 6]);
    });
}

#[test]
fn a_drive_that_does_not_come_back_fails_the_requests_that_waited_for_it() {
    // Its three tries take less than a request's timeout.
    on(spec_with(|it| it.timeout = 10), |rig, user| {
        rig.inject(Fault::NeverReady);
        rig.inject(Fault::Fatal);
        user.until(|user| (user.disk.counters().resets == 1).then_some(()));
        assert_eq!(user.run(read(0, 1)), Err(DiskError::Hardware));
        assert_given_up(rig, user, "to become ready");
    });
}

#[test]
fn a_drive_that_vanishes_is_given_up_at_once_and_another_goes_on() {
    on(spec(), |rig, user| {
        let (sim, board) = Judge::new(Spec::new("SSD1", 1 << 30));
        let other = rig.card.start(board, Settings::new());
        let disk = rig.card.namespace(&other, 1).unwrap();
        rig.inject(Fault::Vanish);
        let start = rig.sim.drive().now();
        assert_eq!(user.run(read(0, 1)), Err(DiskError::Hardware));
        assert!(rig.sim.drive().now() - start < Duration::from_secs(1));
        assert_given_up(rig, user, "no longer answers");
        User::new(&rig.card, &sim, &disk).assert_works();
    });
}

#[test]
fn a_drive_that_was_given_up_can_be_opened_again() {
    let Rig { drive, card, sim } = Rig::new(spec(), Settings::new());
    sim.drive().inject(Fault::Vanish);
    assert_eq!(card.namespace(&drive, 1).unwrap_err(), SsdError::Vanished);
    sim.drive().mend();
    let failure = block_on(drive.close()).unwrap_err();
    assert_eq!(failure.error, SsdError::Vanished);
    let drive = card.start(failure.platform, Settings::new());
    User::new(&card, &sim, &card.namespace(&drive, 1).unwrap()).assert_works();
}

#[test]
fn a_drive_that_comes_back_as_another_gets_no_command() {
    let changes: [(fn(&mut Spec), _); _] = [
        (|it| it.serial = "SSD9".into(), "the serial number"),
        (|it| it.largest_transfer = 1, "what the controller can do"),
        (|it| it.most_entries = 16, "the capabilities register"),
        (|it| it.namespaces[0].blocks -= 1, "a namespace"),
        (|it| it.namespaces[0].blocks = 0, "a namespace"),
        (|it| it.namespaces[0].block_size = 4096, "a namespace"),
        (|it| it.namespaces[0].metadata = 8, "a namespace"),
        (|it| it.namespaces[0].nguid = 1, "a namespace"),
    ];
    for (change, words) in changes {
        on(spec(), |rig, user| {
            rig.inject(Fault::Fatal);
            user.until(|user| (user.disk.counters().resets == 1).then_some(()));
            change(rig.sim.drive().spec_mut());
            assert_eq!(user.write(0, &[1; 512]), Err(DiskError::Hardware));
            assert_eq!(rig.sim.drive().counts().writes, 0);
            assert_given_up(rig, user, words);
        });
    }
}

#[test]
fn new_firmware_after_a_reset_is_still_the_same_drive() {
    on(spec(), |rig, user| {
        rig.sim.drive().spec_mut().firmware = "2.0".into();
        rig.inject(Fault::Fatal);
        assert_eq!(user.run(read(0, 1)), Err(DiskError::NotReady));
        user.assert_works();
    });
}

#[test]
fn asking_a_hung_drive_for_its_health_comes_to_an_end() {
    on(spec(), |rig, user| {
        rig.inject(Fault::Hang);
        let answer = user.until(|user| Some(user.disk.poll_health()).filter(Poll::is_ready));
        assert_eq!(answer, Poll::Ready(Err(DiskError::NotReady)));
        user.assert_works();
        assert_eq!(counters(user), [0, 1, 1]);
    });
}
