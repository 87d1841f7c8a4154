//! Each way in which a check can end leaves a report that says so.

use std::cell::RefCell;
use std::io::{self, Write};

use bluebell_check::replay::Reproduced;
use bluebell_check::report::{Ending, Entry};
use bluebell_check::{Recorder, Report, check};
use bluebell_sim::{Counts, Fault};

use crate::rig::*;

#[test]
fn a_sound_card_passes_and_its_report_is_small_and_replays() {
    for device in [MLX4, MLX5, "connectx5-vf"] {
        let rig = Rig::new(device, &[]);
        let (sim, written) = (rig.sim.clone(), rig.written.clone());
        let report = rig.run_to_the_end();

        let operations = report.entries().filter_map(|entry| match entry {
            Entry::Passed { operations, .. } => Some(u64::from(*operations)),
            _ => None,
        });
        let all: u64 = operations.sum();
        assert!(
            matches!(report.ending(), Some(&Ending::Passed { verified, .. }) if verified == all)
        );
        assert!(all > 2 * 65536);
        assert_eq!(report.link(), Some(true));

        assert_eq!(
            report.exchanges().count() as u64,
            sim.card().counts().commands
        );
        for (command, reply) in report.exchanges() {
            assert!(!command.name.starts_with("command"), "{}", command.name);
            assert_eq!(reply.unwrap().status, 0, "{}", command.name);
        }
        assert!(written.text().len() < 64 << 10, "{}", written.text().len());
        assert_eq!(report.replay(), Ok(Reproduced::UpToTheData));
    }
}

#[test]
fn the_second_port_is_checked_when_the_first_has_no_cable() {
    let mut rig = Rig::of(&profile(MLX4, &[("dual_port", "1")]), &["link-down"]);
    rig.options.port = 2;
    let report = rig.run_to_the_end();
    assert!(
        matches!(report.ending(), Some(Ending::Passed { .. })),
        "{:?}",
        report.ending()
    );
    assert_eq!(report.replay(), Ok(Reproduced::UpToTheData));
}

#[test]
fn wrong_data_fails_the_check() {
    for device in BOTH {
        let report = Rig::new(device, &["corrupt-payload"]).run_to_the_end();
        assert!(failure(&report).contains("the data arrived wrong"));
        assert_eq!(report.replay(), Ok(Reproduced::UpToTheData));
    }
}

#[test]
fn a_failed_cards_health_buffer_is_saved_before_the_reset() {
    for (device, syndrome_at) in [(MLX4, 0), (MLX5, 0x3d)] {
        let rig = Rig::new(device, &[]);
        let sim = rig.sim.clone();
        let fail = |_: bluebell_check::Progress<'_>| sim.card().inject(Fault::HealthSyndrome(0x9a));
        let report = rig.run(fail, || false);
        let buffers = Vec::from_iter(report.entries().filter_map(|entry| match entry {
            Entry::Health(buffer) => Some((buffer.len(), buffer[syndrome_at])),
            _ => None,
        }));
        assert_eq!(buffers, [(64, 0x9a)]);
    }
}

#[test]
fn the_health_buffer_is_saved_when_the_firmware_never_starts() {
    let report = Rig::new(MLX5, &["never-ready"]).run_to_the_end();
    let is_health = |entry: &&Entry| matches!(entry, Entry::Health(_));
    assert_eq!(report.entries().filter(is_health).count(), 1);
}

#[test]
fn an_interruption_resets_the_card_and_ends_the_report() {
    for device in BOTH {
        let rig = Rig::new(device, &["ignore-command=INIT_HCA"]);
        let (sim, written) = (rig.sim.clone(), rig.written.clone());
        let report = rig.run(|_| {}, || written.text().contains("INIT_HCA"));
        let last = Vec::from_iter(report.entries().rev().take(2));
        assert_eq!(
            last,
            [
                &Entry::End(Ending::Interrupted),
                &Entry::Reset { error: None }
            ]
        );
        let counts = sim.card().counts();
        let commands = counts.commands;
        assert_eq!(counts, {
            let mut none = Counts::default();
            none.commands = commands;
            none
        });
        let unanswered = Some("INIT_HCA".to_owned());
        assert_eq!(report.replay(), Ok(Reproduced::UpToTheCut { unanswered }));
    }
}

#[test]
fn a_command_that_hangs_is_in_the_file_while_it_hangs() {
    for (device, command) in [(MLX4, "RUN_FW"), (MLX5, "MANAGE_PAGES")] {
        let rig = Rig::new(device, &[&format!("ignore-command={command}")]);
        let (sim, written) = (rig.sim.clone(), rig.written.clone());
        let at_the_kill = RefCell::new(None);
        rig.run(
            |_| {},
            || {
                let has_hung = sim.card().now().as_secs() >= 5;
                at_the_kill.replace(has_hung.then(|| written.report()));
                has_hung
            },
        );
        let report: Report = at_the_kill.take().unwrap();
        assert_eq!(report.ending(), None);
        let unanswered = Some(command.to_owned());
        assert_eq!(report.replay(), Ok(Reproduced::UpToTheCut { unanswered }));
    }
}

#[test]
fn a_panic_resets_the_card_and_ends_the_report() {
    for device in BOTH {
        let report = Rig::new(device, &[]).run(
            |it| assert!(!is_connection(it), "on {}", "purpose"),
            || false,
        );
        let last = Vec::from_iter(report.entries().rev().take(2));
        let ending = Ending::Panicked("on purpose".to_owned());
        assert_eq!(last, [&Entry::End(ending), &Entry::Reset { error: None }]);
    }
}

#[test]
fn a_full_disk_is_reported_and_the_check_goes_on() {
    struct Full(usize);
    impl Write for Full {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 = (self.0.checked_sub(bytes.len())).ok_or(io::ErrorKind::StorageFull)?;
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let (rig, recorder) = (
        Rig::new(MLX5, &["fail-command=CREATE_EQ:3"]),
        Recorder::new(Full(1000)),
    );
    let memory = bluebell_sim::memory(rig.options.static_memory() as usize).unwrap();
    let report = check(rig.board, memory, &rig.options, &recorder, |_| {}, || false);
    assert!(failure(&report).contains("CREATE_EQ"));
    assert_eq!(
        recorder.take_write_error().unwrap().kind(),
        io::ErrorKind::StorageFull
    );
}
