//! rping, the budget and a clean stop.

use std::time::Duration;

use bluebell::{Driver, MIB, Remote, RemoteKey, Work, cm, race};
use bluebell_appliance::{Budget, Settings};
use bluebell_sim::{Board, Fault, Profile, Sim};

use crate::initiator::login;
use crate::machine::Threads;
use crate::rig::*;

on_both!(
    pings_of_any_size_come_back_and_leave_nothing,
    a_wrong_echo_is_noticed,
    a_bad_client_is_dropped_and_the_next_is_served,
    the_budget_holds_every_connection_and_one_more_is_rejected,
    the_smallest_image_holds_every_srp_connection,
    rping_is_off_by_default,
    a_stop_disconnects_every_host_and_closes_the_card,
    a_stop_does_not_wait_for_the_link,
);

fn pings_of_any_size_come_back_and_leave_nothing<D: Driver<Platform = Board>>(device: &str) {
    let mut settings = with_rping();
    // The inbox then wraps many times.
    settings.rping.messages = 1;
    let failure = beside::<D>(device, &settings, async |client, served| {
        let free = served.memory.free_bytes();
        for size in [1, 64, 1025, u16::MAX] {
            client.ping(20, size).await.unwrap();
        }
        settle().await;
        assert_eq!(served.memory.free_bytes(), free);
    });
    assert!(failure.is_none(), "{failure:?}");
}

fn a_wrong_echo_is_noticed<D: Driver<Platform = Board>>(device: &str) {
    let failure = beside::<D>(device, &with_rping(), async |client, served| {
        let corrupt = async {
            settle().await;
            served.sim.card().inject(Fault::CorruptPayload);
            std::future::pending().await
        };
        assert!(race(client.ping(u32::MAX, 4096), corrupt).await.is_err());
    });
    assert!(failure.is_none(), "{failure:?}");
}

fn a_bad_client_is_dropped_and_the_next_is_served<D: Driver<Platform = Board>>(device: &str) {
    let offer = |at: Remote, len: u32| [&at.to_be_bytes()[..], &len.to_be_bytes()].concat();
    let nowhere = Remote {
        address: 4096,
        key: RemoteKey(7),
    };
    let failure = beside::<D>(device, &with_rping(), async |client, served| {
        let free = served.memory.free_bytes();
        for message in [
            vec![0; 15],
            vec![0; 17],
            offer(nowhere, 65536),
            offer(nowhere, 64),
        ] {
            let (mut link, session) = client.connect(RPING, &[]).await.unwrap();
            link.pair.post([Work::send_inline(&message)]).unwrap();
            settle().await;
            assert_eq!(session.state(), cm::State::Closed, "{message:?}");
            assert_eq!(served.memory.free_bytes(), free);
        }
        client.ping(1, 64).await.unwrap();
    });
    assert!(failure.is_none(), "{failure:?}");
}

fn the_budget_holds_every_connection_and_one_more_is_rejected<D: Driver<Platform = Board>>(
    device: &str,
) {
    for send_depth in [16, 4096] {
        let mut settings = with_rping();
        settings.srp.send_depth = send_depth;
        let failure = beside::<D>(device, &settings, async |client, _| {
            let mut held = client.log_every_initiator_in(&settings).await;
            for _ in 0..4 {
                held.push(client.connect(RPING, &[]).await.unwrap());
            }
            let one_more = login(&settings, 16);
            assert_eq!(client.connect(SRP, &one_more).await.err(), Some(28));
            assert_eq!(client.connect(RPING, &[]).await.err(), Some(3));
        });
        assert!(failure.is_none(), "{failure:?}");
    }
}

fn the_smallest_image_holds_every_srp_connection<D: Driver<Platform = Board>>(device: &str) {
    let settings = Settings::default();
    let halved = |limits| Budget::halved(limits, &settings, 1).unwrap();
    let failure = beside_with::<D>(halved, device, &settings, Vec::new(), async |client, _| {
        client.log_every_initiator_in(&settings).await;
    });
    assert!(failure.is_none(), "{failure:?}");
}

fn rping_is_off_by_default<D: Driver<Platform = Board>>(device: &str) {
    let failure = beside::<D>(device, &Settings::default(), async |client, _| {
        assert_eq!(client.connect(RPING, &[]).await.err(), Some(8));
    });
    assert!(failure.is_none(), "{failure:?}");
}

fn a_stop_disconnects_every_host_and_closes_the_card<D: Driver<Platform = Board>>(device: &str) {
    let settings = with_rping();
    let failure = beside::<D>(device, &settings, async |client, served| {
        let hosts = [
            client.connect(SRP, &login(&settings, 1)).await.unwrap(),
            client.connect(RPING, &[]).await.unwrap(),
        ];
        settle().await;
        let states = || hosts.each_ref().map(|(_, session)| session.state());
        assert_eq!(states(), [cm::State::Established; 2]);
        served.should_stop.set(true);
        settle().await;
        assert_eq!(states(), [cm::State::Closed; 2]);
        assert!(served.has_stopped.get());
        assert_eq!(served.sim.card().counts().qps, 0);
    });
    assert!(failure.is_none(), "{failure:?}");
}

fn a_stop_does_not_wait_for_the_link<D: Driver<Platform = Board>>(device: &str) {
    let (sim, board) = Sim::new(&Profile::load(device).unwrap()).unwrap();
    sim.card().inject(Fault::LinkDown);
    let (memory, settings) = (bluebell_sim::memory(128 * MIB).unwrap(), with_rping());
    let should_stop = || sim.card().now() > Duration::from_secs(3);
    let machine = Threads::until(&should_stop);
    bluebell_appliance::run::<D>(board, None::<Board>, memory, &settings, &machine).unwrap();
    assert!(sim.card().now() < Duration::from_secs(5));
    assert_eq!(sim.card().violations(), []);
}
