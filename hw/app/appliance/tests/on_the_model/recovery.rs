//! A card that fails while the appliance serves.

use bluebell::Driver;
use bluebell_sim::{Board, Fault};

use crate::initiator::login;
use crate::rig::*;

on_both!(
    the_disk_and_the_free_memory_outlive_each_way_that_a_card_fails,
    a_card_that_fails_again_at_any_point_of_its_start_is_started_again,
    a_card_that_never_comes_back_ends_the_appliance_with_the_cause,
);

fn the_disk_and_the_free_memory_outlive_each_way_that_a_card_fails<D: Driver<Platform = Board>>(
    device: &str,
) {
    let settings = with_rping();
    let failure = beside::<D>(device, &settings, async |client, served| {
        let free = served.memory.free_bytes();
        // The first CQ is the interface's.
        let faults = [
            "dead",
            "stall",
            "health-syndrome=8",
            "ignore-command=any",
            "cq-overrun",
        ];
        for (byte, fault) in (1..).zip(faults) {
            client.transfer(&settings, true, [byte; 512]).await;
            let open = (
                client.connect(SRP, &login(&settings, 2)).await.unwrap(),
                client.connect(RPING, &[]).await.unwrap(),
            );
            served.sim.card().inject(fault.parse().unwrap());
            served.wait().await;
            assert_eq!(served.memory.free_bytes(), free, "{fault}");
            drop(open);
            assert_eq!(
                client.transfer(&settings, false, [0; 512]).await,
                [byte; 512],
                "{fault}"
            );
            client.ping(1, 64).await.unwrap();
        }
    });
    assert!(failure.is_none(), "{failure:?}");
}

fn a_card_that_fails_again_at_any_point_of_its_start_is_started_again<
    D: Driver<Platform = Board>,
>(
    device: &str,
) {
    let settings = with_rping();
    let failure = beside::<D>(device, &settings, async |client, served| {
        let free = served.memory.free_bytes();
        client.transfer(&settings, true, [7; 512]).await;
        let restart = async |fatal: Option<u64>| {
            let before = served.commands();
            served.sim.card().inject(Fault::Dead);
            // Each fault is used up by one command.
            for _ in 0..fatal.unwrap_or(0) {
                served
                    .sim
                    .card()
                    .inject("delay-command=any:0s".parse().unwrap());
            }
            if fatal.is_some() {
                served
                    .sim
                    .card()
                    .inject(Fault::IgnoreCommand { opcode: None });
            }
            served.wait().await;
            served.commands() - before
        };
        // Some of these are the rounds of an appliance that is serving.
        for fatal in 0..restart(None).await {
            restart(Some(fatal)).await;
            assert_eq!(served.memory.free_bytes(), free, "at command {fatal}");
        }
        assert_eq!(client.transfer(&settings, false, [0; 512]).await, [7; 512]);
    });
    assert!(failure.is_none(), "{failure:?}");
}

fn a_card_that_never_comes_back_ends_the_appliance_with_the_cause<D: Driver<Platform = Board>>(
    device: &str,
) {
    let failure = beside::<D>(device, &with_rping(), async |_, served| {
        served.sim.card().inject(Fault::Dead);
        served.sim.card().inject(Fault::CorruptPayload);
        served.outlast_every_attempt().await;
    });
    assert_fails_the_self_test(failure);
}
