//! Opening, sizing and closing.

use std::task::Poll;
use std::time::Duration;

use bluebell::block::ssd::{self, Namespace, Settings, Ssd, SsdError, SsdQueue};
use bluebell::block::{Disk, DiskOperation};
use bluebell::{Error, KIB, MIB, block_on};
use bluebell_sim::ssd::{Fault, Spec, SsdBoard};

use crate::rig::*;

#[test]
fn learning_a_serial_number_sends_one_identify_and_leaves_the_drive_shut_down() {
    let (memory, (sim, board)) = (bluebell_sim::memory(MIB).unwrap(), Judge::new(spec()));
    let free = memory.free_bytes();
    let drive = block_on(Ssd::open(board, memory)).unwrap();
    drive.poll();
    let identity = drive.identity().to_string();
    assert_eq!(identity, "Software SSD, serial SSD0, firmware 1.0");
    assert!(!sim.drive().is_shut_down());
    let board = block_on(drive.close()).unwrap();

    let history = sim.drive().take_history();
    let sent = Vec::from_iter(
        history
            .iter()
            .map(|it| (it.queue, it.opcode(), it.dwords[10])),
    );
    assert_eq!(sent, [(0, 0x06, 1)]);
    assert!(sim.drive().is_shut_down());
    assert_eq!(memory.free_bytes(), free);
    assert!(block_on(Ssd::open(board, memory)).is_ok());
}

#[test]
fn a_drives_strings_are_safe_to_log() {
    let spec = spec_with(|it| {
        it.serial = b"  A\x1b[2J\nB\xff\0\0".into();
        it.model = vec![0; 40];
    });
    let rig = Rig::new(spec, Settings::new());
    let identity = rig.drive.identity();
    assert_eq!((identity.serial(), identity.model()), ("A?[2J?B?", ""));
}

#[test]
fn a_drive_that_cannot_be_opened_says_why_and_frees_its_memory() {
    let memory = bluebell_sim::memory(MIB).unwrap();
    let free = memory.free_bytes();
    for (spec, fault, words) in [
        (
            spec_with(|it| it.least_page = 1),
            None,
            "smallest memory page",
        ),
        (
            spec_with(|it| it.command_sets = 0x80),
            None,
            "NVM command set",
        ),
        (spec_with(|it| it.most_entries = 1), None, "one entry"),
        (
            spec_with(|it| it.timeout = 1),
            Some(Fault::NeverReady),
            "ready after 1000 ms",
        ),
        (spec(), Some(Fault::Vanish), "does not answer"),
    ] {
        let (sim, board) = Judge::new(spec);
        fault.inspect(|&fault| sim.drive().inject(fault));
        let error = block_on(Ssd::open(board, memory)).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
        assert_eq!(memory.free_bytes(), free);
    }
}

#[test]
fn unusual_drives_work() {
    let changes: [fn(&mut Spec); _] = [
        |it| it.doorbell_stride = 2,
        |it| it.doorbell_stride = 11,
        |it| it.version = (1, 0),
        |it| (it.version, it.command_sets) = ((2, 0), 0x41),
        |it| it.most_entries = 2,
        |it| it.most_entries = 65536,
        |it| it.largest_transfer = 255,
        |it| it.has_function_reset = false,
        |it| it.settling_time = Duration::from_millis(700),
    ];
    for change in changes {
        let rig = Rig::new(spec_with(change), Settings::new());
        rig.user(&rig.disk()).assert_works();
        block_on(rig.drive.close()).unwrap();
        assert!(rig.sim.drive().is_shut_down());
    }
}

#[test]
fn a_drive_that_was_left_running_is_taken_over() {
    let (card, (sim, board)) = (Card::new(), Judge::new(spec()));
    sim.drive().set_bus_master(true);
    // AQA, ASQ, ACQ and CC, as boot firmware may leave them.
    for (register, value) in [(0x24, 0x1_0001), (0x28, 0x1000), (0x30, 0x2000), (0x14, 1)] {
        sim.drive().write_register(register, value);
    }
    sim.advance(Duration::from_secs(1));
    let drive = card.start(board, Settings::new());
    assert_eq!(sim.drive().counts().controller_resets, 1);
    User::new(&card, &sim, &card.namespace(&drive, 1).unwrap()).assert_works();
}

#[test]
fn depths_halve_past_what_is_advertised_and_what_is_refused() {
    let spec = spec_with(|it| (it.most_entries, it.accepted_entries) = (1000, 200));
    let rig = Rig::new(spec, Settings::new().depth(2048));
    let line = "ssd SSD0: queue 1: depths tried 2048, 1024, 512, 256, 128; granted 128\n";
    assert!(take_log().contains(line));

    let disk = rig.disk();
    let mut user = rig.user(&disk);
    rig.inject(Fault::Hang);
    let leases = Vec::from_iter((0..300).map(|block| user.begin(read(block, 1), &[])));
    user.poll();
    assert_eq!(rig.sim.drive().in_flight(), 127);
    rig.sim.drive().mend();
    assert!(leases.into_iter().all(|lease| user.finish(lease).is_ok()));
}

#[test]
fn a_drive_that_refuses_every_depth_is_not_started() {
    let (_sim, board) = Judge::new(spec_with(|it| it.accepted_entries = 8));
    let mut drive = block_on(Ssd::open(board, bluebell_sim::memory(MIB).unwrap())).unwrap();
    let error = block_on(drive.start(Settings::new().depth(64))).unwrap_err();
    let words = "the drive refused Create I/O Submission Queue with status 0x102";
    assert_eq!(error.to_string(), words);
    assert!(take_log().contains("depths tried 64, 32, 16; the drive refused"));
    block_on(drive.close()).unwrap();
}

#[test]
fn depths_halve_until_the_memory_holds_every_queue() {
    let (_sim, board) = Judge::new(spec());
    let mut drive = block_on(Ssd::open(board, bluebell_sim::memory(256 * KIB).unwrap())).unwrap();
    block_on(drive.start(Settings::new().depth(1024).queues(4))).unwrap();
    let log = take_log();
    assert!(
        log.contains("queue 1: depths tried 1024, 512, 256; granted 256"),
        "{log}"
    );
    assert!(log.contains("queue 4: depths tried"), "{log}");
}

#[test]
fn the_budget_is_enough_and_the_least_still_works() {
    let settings = Settings::new().queues(3).depth(512);
    let (whole, least) = (ssd::static_memory(&settings), ssd::least_memory(&settings));
    for (budget, staged) in [(whole, "stages 6144 KiB"), (least, "stages 2112 KiB")] {
        let (card, (sim, board)) = (Card::new(), Judge::new(spec()));
        let ballast = card
            .memory()
            .block(card.memory().free_bytes() - budget as usize);
        let drive = card.start(board, settings);
        let disk = card.namespace(&drive, 1).unwrap();
        assert!(take_log().contains(staged));
        assert!(card.memory().free_bytes() < 32 * KIB);
        drop(ballast.unwrap());
        let (mut user, data) = (User::new(&card, &sim, &disk), pattern(1, MIB));
        user.write(0, &data).unwrap();
        assert!(user.holds(0, &data));
    }
}

#[test]
fn settings_out_of_range_and_calls_out_of_order_are_refused() {
    let (card, (_sim, board)) = (Card::new(), Judge::new(spec()));
    let mut drive = block_on(Ssd::open(board, card.memory())).unwrap();
    let error = card.namespace(&drive, 1).unwrap_err();
    assert_eq!(error.to_string(), "start the drive first");
    let plain = Settings::new();
    for settings in [
        plain.queues(0),
        plain.queues(33).namespaces(2),
        plain.queues(u32::MAX).namespaces(u32::MAX),
        plain.depth(15),
        plain.depth(4097),
        plain.staging(MIB),
        plain.staging(2 * MIB + 1),
        plain.timeout(Duration::MAX),
        plain.timeout(Duration::ZERO),
    ] {
        assert!(block_on(drive.start(settings)).is_err(), "{settings:?}");
    }
    block_on(drive.start(plain)).unwrap();
    let again = block_on(drive.start(plain));
    assert!(matches!(again, Err(SsdError::Other(Error::Busy(_)))));
    let error = Card::new().namespace(&drive, 1).unwrap_err();
    assert!(error.to_string().contains("different memories"));
}

#[test]
fn closing_puts_the_cache_on_the_medium_and_stores_nothing_else() {
    let rig = Rig::new(spec(), Settings::new().queues(2).write_back(true));
    let data = pattern(1, 4096);
    rig.user(&rig.disk()).write(8, &data).unwrap();
    assert_eq!(rig.sim.drive().cached_blocks(), 8);
    block_on(rig.drive.close()).unwrap();
    let mut drive = rig.sim.drive();
    drive.lose_power();
    assert_eq!(drive.read_blocks(1, 8, 8), data);
    let counts = drive.counts();
    assert_eq!(
        [
            counts.shutdowns,
            counts.unsafe_shutdowns,
            counts.bytes_written
        ],
        [1, 0, 4096]
    );
}

#[test]
fn a_shutdown_has_a_deadline() {
    let rig = Rig::new(spec(), Settings::new());
    rig.inject(Fault::NeverShutDown);
    let error = block_on(rig.drive.close()).unwrap_err().to_string();
    assert_eq!(
        error,
        "gave up waiting for the drive to shut down after 5000 ms"
    );
}

#[test]
fn a_drive_that_ignores_commands_is_still_told_to_shut_down() {
    let rig = Rig::new(spec(), Settings::new().timeout(Duration::from_millis(100)));
    rig.inject(Fault::Hang);
    block_on(rig.drive.close()).unwrap();
    assert!(rig.sim.drive().is_shut_down());
}

#[test]
fn values_and_futures_suit_a_firmwares_stack_and_several_cores() {
    fn is_send<T: Send>() {}
    is_send::<SsdQueue<'_, SsdBoard>>();
    is_send::<&Volume<'_>>();
    assert!(size_of::<SsdQueue<'_, SsdBoard>>() <= 512);

    let (card, (_sim, board)) = (Card::new(), Judge::new(spec()));
    let opening = Ssd::open(board, card.memory());
    let mut sizes = vec![size_of_val(&opening)];
    let mut drive = block_on(opening).unwrap();
    sizes.push(size_of_val(&drive.start(Settings::new())));
    sizes.push(size_of_val(&Namespace::new(
        &drive,
        1,
        &card.nic,
        &card.domain,
    )));
    sizes.push(size_of_val(&drive.close()));
    assert!(sizes.iter().all(|&size| size <= 3 * KIB), "{sizes:?}");
}

#[test]
fn an_old_health_log_is_read_again_and_a_slow_caller_is_still_answered() {
    on(spec(), |rig, user| {
        let mut answers = Vec::new();
        for _ in 0..3 {
            answers.push(user.disk.poll_health().map(|it| it.unwrap().power_on_hours));
            (0..2).for_each(|_| user.turn(Duration::ZERO));
            rig.sim.advance(Duration::from_secs(3600));
        }
        assert_eq!(answers, [Poll::Pending, Poll::Pending, Poll::Ready(1)]);
    });
}

#[test]
fn health_is_read_when_it_is_asked_for() {
    on(spec(), |rig, user| {
        let ask = |user: &mut User| {
            user.until(|user| match user.disk.poll_health() {
                Poll::Ready(health) => Some(health.unwrap()),
                Poll::Pending => None,
            })
        };
        let health = ask(user);
        assert_eq!((health.temperature, health.available_spare), (310, 100));
        assert_eq!((health.power_cycles, health.write_commands), (1, 0));
        user.write(0, &pattern(1, MIB)).unwrap();
        let health = ask(user);
        assert_eq!((health.write_commands, health.data_units_written), (8, 3));

        let commands = rig.sim.drive().counts().admin_commands;
        user.turn(Duration::from_secs(100));
        user.run(DiskOperation::Flush).unwrap();
        assert_eq!(rig.sim.drive().counts().admin_commands, commands);
    });
}
