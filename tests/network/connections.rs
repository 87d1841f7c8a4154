//! Connecting, refusing and disconnecting on a good cable.

use std::net::{Ipv4Addr, SocketAddr};

use bluebell::cm::{Failure, MOST_CONNECTIONS, Offer, State};
use bluebell::net::Settings;
use bluebell::{Error, Mlx4, Mtu, RoceVersion, Status, Work, block_on};
use bluebell_sim::{Board, Profile};

use crate::lan::*;

crate::on_both_families![
    an_accepted_connection_takes_the_callers_traffic_class,
    an_accepted_connection_takes_the_callers_priority,
    private_data_goes_both_ways_and_then_messages_do,
    a_rejection_gives_its_reason_and_leaves_the_pair_usable,
    either_end_disconnects,
    the_smaller_mtu_is_agreed_on_whichever_end_has_it,
    the_peers_rnr_retry_count_is_obeyed,
    a_tagged_connection_marks_every_message,
    a_host_connects_to_itself,
    bad_arguments_are_named,
    ten_thousand_connections_leave_the_memory_as_it_was,
];

fn private_data_goes_both_ways_and_then_messages_do<D: Card>() {
    on_a_lan::<D>(|lan| {
        let (listener, mut links) = (
            lan.callee.listen(7000).unwrap(),
            [lan.client.link(), lan.server.link()],
        );
        let [near, far] = &mut links;
        let (asked, answered): ([u8; 56], [u8; 196]) = (
            std::array::from_fn(|at| at as u8 + 1),
            std::array::from_fn(|at| !at as u8),
        );
        let accept = async {
            let incoming = next(&listener).await;
            assert_eq!(
                (incoming.private_data(), incoming.peer().ip()),
                (&asked, CLIENT.into())
            );
            assert_eq!(incoming.read_depth(), 16);
            let session = incoming
                .accept(&mut far.pair, Offer::new(&answered))
                .await
                .unwrap();
            assert_eq!(session.state(), State::Connecting);
            session
        };
        let (called, accepted) = lan.run(join(
            lan.caller
                .connect(&mut near.pair, SERVICE, Offer::new(&asked)),
            accept,
        ));
        let (called, reply) = called.unwrap();
        lan.settle();
        assert_eq!((reply, called.peer()), (answered, SERVICE.into()));
        assert_eq!([called.state(), accepted.state()], [State::Established; 2]);
        assert_eq!(lan.kinds(), [REQ, REP, RTU]);
        lan.talk(&mut links);
    });
}

fn a_rejection_gives_its_reason_and_leaves_the_pair_usable<D: Card>() {
    on_a_lan::<D>(|lan| {
        let mut link = lan.client.link();
        let mut call = |answer: &dyn Fn()| {
            let mut call = Box::pin(lan.caller.connect(&mut link.pair, SERVICE, Offer::new(&[])));
            let answering = async {
                loop {
                    answer();
                    bluebell::yield_now().await;
                }
            };
            match lan.run(bluebell::race(&mut call, answering)) {
                Err(Failure::Rejected(rejection)) => {
                    (rejection.reason(), rejection.private_data()[..3].to_vec())
                }
                other => panic!("{other:?}"),
            }
        };
        assert_eq!(call(&|| ()), (8, vec![0; 3]));
        let listener = lan.callee.listen(7000).unwrap();
        let refuse = || {
            listener
                .incoming()
                .map_or((), |incoming| incoming.reject(b"no").unwrap())
        };
        assert_eq!(call(&refuse), (28, b"no\0".to_vec()));
        assert_eq!(call(&|| drop(listener.incoming())), (3, vec![0; 3]));
        drop(listener);
        assert_eq!(call(&|| ()).0, 8);
    });
}

fn either_end_disconnects<D: Card>() {
    on_a_lan::<D>(|lan| {
        let listener = lan.callee.listen(7000).unwrap();
        let [called, accepted] = lan.connect(&listener).sessions;
        lan.run(called.disconnect()).unwrap();
        assert_eq!(
            (accepted.state(), lan.kinds()),
            (State::Closed, vec![REQ, REP, RTU, DREQ, DREP])
        );
        drop(accepted);

        let [called, accepted] = lan.connect(&listener).sessions;
        lan.settle();
        drop(accepted);
        lan.settle();
        assert_eq!(
            (called.state(), lan.kinds()),
            (State::Closed, vec![REQ, REP, RTU, DREQ, DREP])
        );

        let [called, accepted] = lan.connect(&listener).sessions;
        assert_eq!(
            lan.run(join(called.disconnect(), accepted.disconnect())),
            (Ok(()), Ok(()))
        );
    });
}

fn the_smaller_mtu_is_agreed_on_whichever_end_has_it<D: Card>() {
    for (mtus, agreed, kinds) in [
        ([9000, 1500], Mtu::Bytes1024, &[REQ, REJ, REQ, REP][..]),
        ([1500, 9000], Mtu::Bytes1024, &[REQ, REP]),
        ([9000, 4200], Mtu::Bytes4096, &[REQ, REP]),
    ] {
        let settings = [
            Settings::new(CLIENT, 24).mtu(mtus[0]),
            Settings::new(SERVER, 24).mtu(mtus[1]),
        ];
        on_this_lan::<D>(&D::profile(), settings, |lan| {
            let mut connected = lan.connect(&lan.callee.listen(7000).unwrap());
            assert_eq!(lan.kinds(), kinds);
            for (host, link) in [lan.client, lan.server].iter().zip(&connected.links) {
                assert_eq!(
                    block_on(host.nic.query(&link.pair)).unwrap().mtu,
                    Some(agreed)
                );
            }
            lan.talk(&mut connected.links);
        });
    }
}

fn the_peers_rnr_retry_count_is_obeyed<D: Card>() {
    on_a_lan::<D>(|lan| {
        let (listener, mut near, mut far) = (
            lan.callee.listen(7000).unwrap(),
            lan.client.link(),
            lan.server.link(),
        );
        let accept = async {
            next(&listener)
                .await
                .accept(&mut far.pair, Offer::new(&[]).rnr_retries(1))
                .await
        };
        let _sessions = lan.run(join(
            lan.caller.connect(&mut near.pair, SERVICE, Offer::new(&[])),
            accept,
        ));
        // Neither has a receive posted. The caller was told to give up, and the listener never to.
        for (link, expected) in [
            (&mut far, None),
            (&mut near, Some(Status::RnrRetriesExceeded)),
        ] {
            link.pair.post([Work::send_inline(b"hello")]).unwrap();
            lan.pass(std::time::Duration::from_millis(200));
            let mut status = None;
            link.cq.poll(|done| status = Some(done.status())).unwrap();
            assert_eq!(status, expected);
        }
    });
}

fn a_tagged_connection_marks_every_message<D: Card>() {
    let settings = [CLIENT, SERVER].map(|ip| {
        Settings::new(ip, 24)
            .vlan(0x123)
            .priority(5)
            .traffic_class(104)
    });
    on_this_lan::<D>(&D::profile(), settings, |lan| {
        let mut connected = lan.connect(&lan.callee.listen(7000).unwrap());
        lan.talk(&mut connected.links);
        let marks = Vec::from_iter(
            lan.sent
                .take()
                .iter()
                .map(|(_, frame)| (frame[12..16].to_vec(), frame[19] >> 2)),
        );
        assert_eq!(marks, vec![(vec![0x81, 0, 0xa1, 0x23], 26); 3]);
    });
}

fn a_host_connects_to_itself<D: Card>() {
    on_a_lan::<D>(|lan| {
        let (listener, mut links) = (
            lan.callee.listen(7000).unwrap(),
            [lan.server.link(), lan.server.link()],
        );
        let [near, far] = &mut links;
        let accept = async {
            next(&listener)
                .await
                .accept(&mut far.pair, Offer::new(b"me"))
                .await
        };
        let (called, accepted) = lan.run(join(
            lan.callee.connect(&mut near.pair, SERVICE, Offer::new(&[])),
            accept,
        ));
        lan.settle();
        assert_eq!(
            (&called.as_ref().unwrap().1[..2], accepted.unwrap().state()),
            (&b"me"[..], State::Established)
        );
        assert!(lan.kinds().is_empty());
    });
}

fn bad_arguments_are_named<D: Card>() {
    on_a_lan::<D>(|lan| {
        let mut link = lan.client.link();
        let mut refusal = |to: SocketAddr, offer| {
            lan.run(lan.caller.connect(&mut link.pair, to, offer))
                .unwrap_err()
                .to_string()
        };
        let at = |ip: &str| SocketAddr::new(ip.parse().unwrap(), 7000);
        let plain = Offer::new(&[]);
        assert_eq!(
            refusal(SERVICE.into(), Offer::new(&[0; 57])),
            "the private data's length must be from 0 to 56, not 57"
        );
        assert_eq!(
            refusal(SERVICE.into(), plain.retries(8)),
            "the retry count must be from 0 to 7, not 8"
        );
        assert_eq!(
            refusal(at("2001:db8::1"), plain),
            "the interface has no IPv6 address"
        );
        assert_eq!(
            refusal(at("198.51.100.1"), plain),
            "the peer is outside the subnet, and there is no gateway"
        );
        assert_eq!(
            refusal(at("192.0.2.255"), plain),
            "the peer's address is not a host's"
        );
        assert!(refusal((Ipv4Addr::new(192, 0, 2, 9), 1).into(), plain).contains("an ARP reply"));
        assert!(lan.kinds().is_empty());

        let _listener = lan.callee.listen(7000).unwrap();
        assert!(matches!(lan.callee.listen(7000), Err(Error::Busy(_))));
        assert!(matches!(
            lan.callee.listen(0),
            Err(Error::OutOfRange { .. })
        ));
    });
}

fn ten_thousand_connections_leave_the_memory_as_it_was<D: Card>() {
    const { assert!(10_000 > 10 * MOST_CONNECTIONS) };
    on_a_lan::<D>(|lan| {
        let (hosts, listener) = ([lan.client, lan.server], lan.callee.listen(7000).unwrap());
        let holdings =
            || hosts.map(|host| (host.nic.memory().free_bytes(), host.sim.card().counts().qps));
        let before = holdings();
        for cycle in 0..10_000 {
            let Connected {
                mut links,
                sessions: [called, accepted],
            } = lan.connect(&listener);
            if cycle % 100 == 0 {
                lan.talk(&mut links);
            }
            let (leaving, staying) = if cycle % 2 == 0 {
                (called, accepted)
            } else {
                (accepted, called)
            };
            lan.run(leaving.disconnect()).unwrap();
            assert_eq!((staying.state(), lan.kinds().len()), (State::Closed, 5));
            for (host, link) in hosts.iter().zip(links) {
                block_on(host.nic.destroy_link(link, drop)).unwrap();
            }
        }
        assert_eq!(holdings(), before);
    });
}

#[test]
fn two_connectx3_cards_connect_over_roce_v1() {
    let settings = [CLIENT, SERVER].map(|ip| Settings::new(ip, 24));
    let profile = Profile::load("connectx3").unwrap();
    let host = Host::<Mlx4<Board>>::with(&profile, 1);
    assert_eq!(
        host.interface(settings[0]).source().version(),
        RoceVersion::V1
    );
    on_this_lan::<Mlx4<Board>>(&profile, settings, |lan| {
        lan.talk(&mut lan.connect(&lan.callee.listen(7000).unwrap()).links);
    });
}

fn an_accepted_connection_takes_the_callers_traffic_class<D: Card>() {
    for (own, expected) in [(0, 104), (32, 32)] {
        let settings = [(CLIENT, 104), (SERVER, own)]
            .map(|(ip, class)| Settings::new(ip, 24).traffic_class(class));
        on_this_lan::<D>(&D::profile(), settings, |lan| {
            let mut connected = lan.connect(&lan.callee.listen(7000).unwrap());
            lan.settle();
            let depths = connected
                .sessions
                .each_ref()
                .map(|session| session.read_depth());
            assert_eq!(depths, [connected.links[0].pair.endpoint().read_depth; 2]);
            connected.links[1]
                .pair
                .post([bluebell::Work::send_inline(b"x")])
                .unwrap();
            lan.server.sim.advance(std::time::Duration::from_millis(1));
            let frame = &lan.server.sim.card().take_outgoing()[0];
            // The low two bits are for congestion notices.
            assert_eq!(frame[15] & !3, expected);
        });
    }
}

fn an_accepted_connection_takes_the_callers_priority<D: Card>() {
    for (own, expected) in [(0, 3), (5, 5)] {
        let settings = [(CLIENT, 3), (SERVER, own)]
            .map(|(ip, priority)| Settings::new(ip, 24).vlan(7).priority(priority));
        on_this_lan::<D>(&D::profile(), settings, |lan| {
            let mut connected = lan.connect(&lan.callee.listen(7000).unwrap());
            lan.settle();
            let accepted = &mut connected.links[1].pair;
            accepted.post([Work::send_inline(b"x")]).unwrap();
            let frame = &lan.server.sim.card().take_outgoing()[0];
            assert_eq!(frame[12..16], [0x81, 0, expected << 5, 7]);
        });
    }
}
