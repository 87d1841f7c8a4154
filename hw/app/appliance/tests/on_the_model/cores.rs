//! Several cores: how many serve, which gets what, and their recovery.

use bluebell::{ConnectX, Driver, Link, Rc, Work, cm};
use bluebell_appliance::{Budget, Settings};
use bluebell_sim::ssd::{self, SsdBoard};
use bluebell_sim::{Board, Fault, Profile};

use crate::initiator::{login, nvme_queue};
use crate::rig::*;
use crate::ssds::{drives, naming, nvme_for_the_client, spec};

type Card = ConnectX<Board>;
type Connection<'a, D> = (Link<D, Rc, 64>, cm::Session<'a, D>);

const CREATE_QUEUE: u8 = 1;

on_both!(every_core_serves_through_a_card_reset_and_a_drive_reset_and_stops);

fn hardware(device: &str, cores: u32, drives: Vec<SsdBoard>) -> Hardware {
    let card = Profile::load(device).unwrap();
    Hardware {
        card,
        cores,
        drives,
    }
}

/// One SSD, over both protocols.
fn flash() -> Settings {
    let mut settings = naming(&[("A", 1)]);
    settings.nvme = nvme_for_the_client();
    settings
}

/// Runs `test` beside an appliance that has the full budget of all its cores.
fn beside_cores<D: Driver<Platform = Board>>(
    hardware: Hardware,
    settings: &Settings,
    test: impl AsyncFnOnce(Client<'_, D>, &Served),
) {
    let cores = hardware.cores;
    let full = |limits| Budget::full(limits, settings, cores).unwrap();
    let failure = beside_on::<D>(hardware, full, settings, test);
    assert!(failure.is_none(), "{failure:?}");
}

impl Served {
    async fn stop(&self) {
        self.should_stop.set(true);
        self.wait().await;
        assert!(self.has_stopped.get());
    }

    /// What each core has last logged.
    fn commands_by_core(&self) -> Vec<u64> {
        let lines = (0..).map_while(|core| self.log.last(&format!("core {core}: ")));
        Vec::from_iter(lines.map(|line| line.split(' ').next().unwrap().parse().unwrap()))
    }
}

/// Sends a message that the target counts as a command, and answers with an error or not at all.
fn send_a_command<D: Driver>((link, _): &mut Connection<'_, D>, first_byte: u8) {
    let mut command = [0; 64];
    command[0] = first_byte;
    link.pair.post([Work::send_inline(&command)]).unwrap();
}

#[test]
fn a_hosts_io_queues_take_a_core_each_even_if_its_old_ones_end_as_it_reconnects() {
    let mut settings = with_rping();
    settings.nvme = nvme_for_the_client();
    let machine = hardware("connectx5", 4, Vec::new());
    beside_cores::<Card>(machine, &settings, async |client, served| {
        let connect = async |id| client.connect(NVME, &nvme_queue(id)).await.unwrap();
        let mut old = Vec::new();
        for id in [0, 0, 1, 2, 3, 4] {
            old.push(connect(id).await);
        }
        let _admin = connect(0).await;
        let mut new = vec![connect(1).await];
        // The first core to get a new queue is left with no more than any other.
        drop(old.remove(2));
        settle().await;
        for id in 2..=4 {
            new.push(connect(id).await);
        }
        new.iter_mut().for_each(|queue| send_a_command(queue, 0));
        settle().await;
        served.stop().await;
        assert_eq!(served.commands_by_core(), [1; 4]);
    });
}

#[test]
fn an_initiators_channels_take_a_core_each_whatever_others_hold() {
    let settings = with_rping();
    let machine = hardware("connectx5", 4, Vec::new());
    beside_cores::<Card>(machine, &settings, async |client, served| {
        let connect = async |initiator| {
            let mut request = login(&settings, initiator);
            // It keeps the initiator's other channels.
            request[10] = 1;
            client.connect(SRP, &request).await.unwrap()
        };
        let mut others = Vec::new();
        for initiator in 2..10 {
            others.push(connect(initiator).await);
        }
        // That leaves the first core with two fewer than the rest.
        drop([others.remove(4), others.remove(0)]);
        settle().await;
        let mut channels = Vec::new();
        for _ in 0..4 {
            channels.push(connect(1).await);
        }
        channels.iter_mut().for_each(|it| send_a_command(it, 2));
        settle().await;
        served.stop().await;
        assert_eq!(served.commands_by_core(), [1; 4]);
    });
}

fn every_core_serves_through_a_card_reset_and_a_drive_reset_and_stops<
    D: Driver<Platform = Board>,
>(
    device: &str,
) {
    let (settings, ([drive], boards)) = (flash(), drives([spec("A")]));
    beside_cores::<D>(
        hardware(device, 3, boards),
        &settings,
        async |client, served| {
            // Each idle login sends the next one to the next core.
            let write_on_each_core = async |byte: u8| {
                let mut idle = Vec::new();
                for core in 0..3 {
                    client.transfer(&settings, true, [byte + core; 512]).await;
                    assert_eq!(drive.drive().read_durable(1, 0, 1), [byte + core; 512]);
                    settle().await;
                    idle.push(
                        client
                            .connect(SRP, &login(&settings, byte + core))
                            .await
                            .unwrap(),
                    );
                }
                let history = drive.drive().take_history();
                let mut queues =
                    Vec::from_iter(history.iter().map(|it| it.queue).filter(|&it| it != 0));
                queues.dedup();
                assert_eq!(queues.len(), 3, "{queues:?}");
                idle
            };
            let free = served.memory.free_bytes();
            let lost = write_on_each_core(10).await;
            served.sim.card().inject(Fault::Dead);
            served.wait().await;
            assert_eq!(served.memory.free_bytes(), free);
            drop(lost);

            let resets = drive.drive().counts().controller_resets;
            drive.drive().inject(ssd::Fault::Fatal);
            drive.advance(std::time::Duration::from_secs(1));
            served.wait().await;
            assert!(drive.drive().counts().controller_resets > resets);

            let hosts = write_on_each_core(20).await;
            served.stop().await;
            assert_eq!(served.commands_by_core(), [1; 3]);
            assert!((hosts.iter()).all(|(_, session)| session.state() == cm::State::Closed));
            assert_eq!(served.sim.card().counts().qps, 0);
        },
    );
    assert_eq!(drive.drive().counts().shutdowns, 1);
    assert_eq!(drive.drive().violations(), []);
}

#[test]
fn a_core_logs_its_totals_once_it_has_fallen_quiet() {
    let mut settings = with_rping();
    settings.nvme = nvme_for_the_client();
    let machine = hardware("connectx5", 2, Vec::new());
    beside_cores::<Card>(machine, &settings, async |client, served| {
        let _admin = client.connect(NVME, &nvme_queue(0)).await.unwrap();
        let mut queue = client.connect(NVME, &nvme_queue(1)).await.unwrap();
        (0..16).for_each(|_| send_a_command(&mut queue, 0));
        settle().await;
        let line = served.log.last("core 1: ").unwrap();
        assert!(line.starts_with("16 commands in "), "{line}");
        assert_eq!(served.log.last("core 0: "), None);
    });
}

#[test]
fn it_uses_the_cores_that_it_can_and_says_why_no_more() {
    // What differs, the cores that the memory is for, the drive's queues, and the log.
    let cases: [(fn(&mut Settings), _, _, _); _] = [
        (|_| (), 8, 16, "3, since the machine has no more"),
        (|it| it.cores = Some(2), 3, 16, "2"),
        (|_| (), 2, 16, "2, since the memory has no room"),
        (|_| (), 3, 5, "2, since each needs an I/O queue of ssd A"),
        (|_| (), 3, 1, "1, since each needs an I/O queue of ssd A"),
        (
            |it| (it.nvme, it.srp.connections) = (None, 2),
            3,
            16,
            "2, since another would have no connection",
        ),
        (
            |it| it.cores = Some(4),
            4,
            16,
            "3, and not the 4 that `cores` asks for, since the machine has no more",
        ),
    ];
    for (change, memory_for, io_queues, expected) in cases {
        let (mut settings, mut drive) = (flash(), spec("A"));
        change(&mut settings);
        drive.io_queues = io_queues;
        let machine = hardware("connectx5", 3, drives([drive]).1);
        let budget = |limits| Budget::full(limits, &settings, memory_for).unwrap();
        let failure = beside_on::<Card>(machine, budget, &settings, async |client, served| {
            let line = served.log.last("I/O cores: ").unwrap();
            assert!(line.starts_with(expected), "{line}");
            client.transfer(&settings, true, [1; 512]).await;
        });
        assert!(failure.is_none(), "{failure:?}");
    }
}

#[test]
fn the_least_memory_holds_every_connection_on_one_core_or_on_those_that_are_asked_for() {
    for (cores, expected) in [(None, '1'), (Some(4), '4')] {
        let settings = Settings { cores, ..flash() };
        let machine = hardware("connectx5", 4, drives([spec("A")]).1);
        let least = |limits| Budget::halved(limits, &settings, cores.unwrap_or(1)).unwrap();
        let failure = beside_on::<Card>(machine, least, &settings, async |client, served| {
            assert!(
                served
                    .log
                    .last("I/O cores: ")
                    .unwrap()
                    .starts_with(expected)
            );
            let mut held = client.log_every_initiator_in(&settings).await;
            for _ in 0..32 {
                held.push(client.connect(NVME, &nvme_queue(1)).await.unwrap());
            }
        });
        assert!(failure.is_none(), "{failure:?}");
    }
}

#[test]
fn a_card_with_small_cqs_has_several_groups_on_each_core_with_a_queue_each() {
    let (settings, ([drive], boards)) = (naming(&[("A", 1)]), drives([spec("A")]));
    let mut machine = hardware("connectx5", 2, boards);
    // Room for five of a core's ten connections.
    machine.card.set("log_max_cq_sz", "15").unwrap();
    beside_cores::<Card>(machine, &settings, async |client, served| {
        let history = drive.drive().take_history();
        let created = (history.iter()).filter(|it| (it.queue, it.opcode()) == (0, CREATE_QUEUE));
        assert_eq!(created.count(), 4);
        let mut held = client.log_every_initiator_in(&settings).await;
        held.iter_mut().for_each(|it| send_a_command(it, 2));
        settle().await;
        served.stop().await;
        assert_eq!(served.commands_by_core(), [8; 2]);
    });
}
