//! The DHCP client, against a server that each test plays.

use std::net::{IpAddr, Ipv4Addr};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bluebell::net::Settings;
use bluebell::{Error, block_on, poll_once};
use etherparse::ArpOperation;

use crate::cable::{Cable, only};
use crate::foreign::DhcpMessageType::{self, Ack, Decline, Discover, Nak, Offer, Request};
use crate::foreign::{Frame, Message, OURS, THEIRS, Terms, dhcp_in, mend};
use crate::lan::{Card, Host, arp_from};

crate::on_both_families![
    a_lease_gives_the_interface_and_the_card_their_address,
    it_backs_off_until_the_link_is_announced,
    an_answer_that_is_not_ours_or_not_sane_is_ignored,
    a_refused_or_unanswered_request_starts_it_again,
    an_address_that_another_host_has_is_declined,
    it_renews_then_rebinds_and_then_loses_the_lease,
    a_renewal_moves_the_end_and_may_change_the_terms,
    a_refused_renewal_ends_the_lease,
    an_infinite_lease_is_never_renewed,
];

const USUAL: Terms = Terms::USUAL;
const OTHER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 3);
const NOBODY: Ipv4Addr = Ipv4Addr::UNSPECIFIED;
const ALL: Ipv4Addr = Ipv4Addr::BROADCAST;
const SECOND: Duration = Duration::from_secs(1);

/// Its type, the address that it asks for, and the server that it names.
fn gist(frame: &Frame) -> (DhcpMessageType, Option<Ipv4Addr>, Option<Ipv4Addr>) {
    let gist = dhcp_in(frame, |it| {
        assert_eq!(
            (it.client_hardware_address.0, frame.ends[0]),
            (OURS, it.client_ip.into())
        );
        (it.message_type, it.requested_ip, it.server_identifier)
    });
    gist.expect("it is DHCP")
}

fn xid(frame: &Frame) -> u32 {
    dhcp_in(frame, |it| it.transaction_id).unwrap()
}

impl<D: Card> Cable<'_, D> {
    /// The next frame, and the whole seconds until it, of which there are at most 1000.
    fn next(&self) -> (Frame, u64) {
        let start = self.now();
        let frame = (0..10_000).find_map(|_| self.after(SECOND / 10).pop());
        (frame.expect("a frame"), (self.now() - start).as_secs())
    }

    /// Grants `terms`, and lets the probes go unanswered.
    fn grant(&self, terms: Terms) {
        let request = only(self.answers(&terms.answer(Offer, &self.next().0)));
        self.answers(&terms.answer(Ack, &request));
        (0..3).for_each(|_| drop(self.after(SECOND / 5)));
        block_on(self.interface.wait_for_address(Duration::ZERO)).unwrap();
    }
}

fn a_lease_gives_the_interface_and_the_card_their_address<D: Card>() {
    let host = Host::<D>::new(1);
    let cable = Cable::new(&host, Settings::dhcp());
    let (interface, own) = (&cable.interface, USUAL.address);
    let mut waiting = pin!(interface.wait_for_address(10 * SECOND));
    assert!(poll_once(waiting.as_mut()).is_pending());
    let discover = only(cable.sent());
    assert_eq!(
        (discover.to_mac, discover.ends),
        ([0xff; 6], [NOBODY, ALL].map(IpAddr::V4))
    );
    assert_eq!(gist(&discover), (Discover, None, None));
    let request = only(cable.answers(&USUAL.answer(Offer, &discover)));
    assert_eq!(gist(&request), (Request, Some(own), Some(USUAL.server)));
    assert_eq!(
        (xid(&request), request.ends),
        (xid(&discover), discover.ends)
    );

    let socket = interface.bind(0).unwrap();
    assert!(matches!(
        socket.send_to(b"a", (OTHER, 9)),
        Err(Error::Busy(_))
    ));
    assert!(matches!(interface.bind(68), Err(Error::Busy(_))));
    let mut arp = cable.answers(&USUAL.answer(Ack, &request));
    for _ in 0..3 {
        assert_eq!(interface.lease(), None);
        arp.extend(cable.after(SECOND / 5));
    }
    let askers = [NOBODY, NOBODY, NOBODY, NOBODY, own].map(|it| [it, own].map(IpAddr::V4));
    assert_eq!(Vec::from_iter(arp.iter().map(|frame| frame.ends)), askers);
    assert!(matches!(
        block_on(interface.resolve(own)),
        Err(Error::Busy(_))
    ));

    block_on(waiting).unwrap();
    assert_eq!(
        (interface.ipv4(), interface.source().gid()),
        (Some(own), own.into())
    );
    let lease = interface.lease().unwrap();
    assert_eq!(
        (lease.address, lease.prefix, lease.router),
        (own, 24, USUAL.router)
    );
    assert_eq!(
        (lease.server, lease.duration),
        (USUAL.server, Some(800 * SECOND))
    );
    assert_eq!((lease.expires.unwrap() - cable.now()).as_secs(), 799);
    let mut route = pin!(interface.resolve([198, 51, 100, 7]));
    assert!(poll_once(route.as_mut()).is_pending());
    let router = USUAL.router.unwrap();
    assert_eq!(only(cable.sent()).ends, [own, router].map(IpAddr::V4));
    cable.answers(&arp_from(ArpOperation::REPLY, (THEIRS, router), own));
    assert!(matches!(poll_once(route), Poll::Ready(Ok(_))));
}

fn it_backs_off_until_the_link_is_announced<D: Card>() {
    let host = Host::<D>::new(1);
    let cable = Cable::new(&host, Settings::dhcp());
    let error = block_on(cable.interface.wait_for_address(Duration::ZERO)).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("a usable offer from a DHCP server")
    );
    let first = only(cable.sent());
    for expected in [4, 8, 16, 32, 64, 64] {
        let (again, waited) = cable.next();
        assert!(waited.abs_diff(expected) <= 1, "{waited} s for {expected}");
        assert_eq!((gist(&again).0, xid(&again)), (Discover, xid(&first)));
    }
    cable.interface.announce();
    assert_ne!(xid(&only(cable.after(Duration::ZERO))), xid(&first));
    assert!(cable.next().1 <= 5);
}

fn an_answer_that_is_not_ours_or_not_sane_is_ignored<D: Card>() {
    let host = Host::<D>::new(1);
    let cable = Cable::new(&host, Settings::dhcp());
    let ip = |text: &str| text.parse::<Ipv4Addr>().unwrap();
    let insane = [
        Terms {
            address: ip("192.0.2.255"),
            ..USUAL
        },
        Terms {
            address: ip("127.0.0.1"),
            ..USUAL
        },
        Terms {
            address: NOBODY,
            ..USUAL
        },
        Terms {
            address: USUAL.server,
            ..USUAL
        },
        Terms {
            mask: Some(ip("255.0.255.0")),
            ..USUAL
        },
        Terms {
            mask: Some(NOBODY),
            ..USUAL
        },
        Terms {
            server: NOBODY,
            ..USUAL
        },
        Terms {
            seconds: Some(0),
            ..USUAL
        },
        Terms {
            seconds: None,
            ..USUAL
        },
    ];
    let ignores = |kind, asked: &Frame| {
        for terms in insane {
            assert_eq!(cable.answers(&terms.answer(kind, asked)), [], "{terms:?}");
        }
        // The source port, the operation, the xid, the client's MAC and the cookie.
        for at in [35, 42, 46, 75, 278] {
            let mut frame = USUAL.answer(kind, asked);
            frame[at] ^= 1;
            mend(&mut frame);
            assert_eq!(cable.answers(&frame), [], "{at}");
        }
    };
    let discover = cable.next().0;
    ignores(Offer, &discover);
    assert_eq!(cable.answers(&USUAL.answer(Ack, &discover)), []);
    let request = only(cable.answers(&USUAL.answer(Offer, &discover)));
    ignores(Ack, &request);
    let rival = Terms {
        server: OTHER,
        ..USUAL
    };
    let moved = Terms {
        address: OTHER,
        ..USUAL
    };
    for (terms, kind) in [(rival, Offer), (rival, Nak), (rival, Ack), (moved, Ack)] {
        assert_eq!(cable.answers(&terms.answer(kind, &request)), []);
    }

    // A router that cannot be reached costs only the gateway.
    let odd = Terms {
        mask: None,
        router: Some(ip("198.51.100.1")),
        ..USUAL
    };
    only(cable.answers(&odd.answer(Ack, &request)));
    (0..3).for_each(|_| drop(cable.after(SECOND / 5)));
    let lease = cable.interface.lease().unwrap();
    assert_eq!((lease.prefix, lease.router), (24, None));
}

fn a_refused_or_unanswered_request_starts_it_again<D: Card>() {
    let host = Host::<D>::new(1);
    let cable = Cable::new(&host, Settings::dhcp().ask_for(OTHER));
    let first = cable.next().0;
    assert_eq!(gist(&first), (Discover, Some(OTHER), None));
    only(cable.answers(&USUAL.answer(Offer, &first)));
    let again = [(); 4].map(|()| cable.next().0);
    assert_eq!(
        again.each_ref().map(|it| gist(it).0),
        [Request, Request, Request, Discover]
    );

    let request = only(cable.answers(&USUAL.answer(Offer, &again[3])));
    assert_eq!(cable.answers(&USUAL.answer(Nak, &request)), []);
    let (discover, waited) = cable.next();
    assert_eq!((gist(&discover), waited), ((Discover, None, None), 3));
    assert_ne!(xid(&discover), xid(&request));
}

fn an_address_that_another_host_has_is_declined<D: Card>() {
    let host = Host::<D>::new(1);
    let cable = Cable::new(&host, Settings::dhcp().ask_for(USUAL.address));
    let request = only(cable.answers(&USUAL.answer(Offer, &cable.next().0)));
    let probe = only(cable.answers(&USUAL.answer(Ack, &request)));
    assert_eq!(probe.message, Message::Arp(ArpOperation::REQUEST));
    let claim = arp_from(ArpOperation::REPLY, (THEIRS, USUAL.address), NOBODY);
    let decline = only(cable.answers(&claim));
    assert_eq!(
        gist(&decline),
        (Decline, Some(USUAL.address), Some(USUAL.server))
    );
    let (discover, waited) = cable.next();
    assert_eq!((gist(&discover), waited), ((Discover, None, None), 10));
    assert_eq!(cable.interface.ipv4(), None);
}

fn it_renews_then_rebinds_and_then_loses_the_lease<D: Card>() {
    let host = Host::<D>::new(1);
    let cable = Cable::new(&host, Settings::dhcp());
    cable.grant(USUAL);
    let start = cable.interface.lease().unwrap().expires.unwrap() - 800 * SECOND;
    let (server, all) = ((THEIRS, USUAL.server), ([0xff; 6], ALL));
    for (at, (mac, to)) in [
        (400, server),
        (550, server),
        (625, server),
        (685, server),
        (700, all),
        (760, all),
    ] {
        let (request, _) = cable.next();
        assert_eq!((cable.now() - start).as_secs(), at);
        assert_eq!(
            (request.to_mac, request.ends),
            (mac, [USUAL.address, to].map(IpAddr::V4))
        );
        assert_eq!(gist(&request), (Request, None, None));
    }
    cable.after(39 * SECOND);
    host.sim.advance(SECOND);
    let expired = Error::AddressLost("the DHCP lease has expired: no server renewed it");
    assert_eq!([(); 2].map(|()| cable.interface.poll()), [Err(expired); 2]);
    host.sim.card().receive(&arp_from(
        ArpOperation::REQUEST,
        (THEIRS, OTHER),
        USUAL.address,
    ));
    assert_eq!(
        (cable.interface.poll(), cable.sent()),
        (Err(expired), vec![])
    );

    // The card's address follows the next lease.
    block_on(cable.interface.close()).unwrap();
    let cable = Cable::new(&host, Settings::dhcp().ask_for(USUAL.address));
    cable.grant(Terms {
        address: OTHER,
        ..USUAL
    });
    assert_eq!(cable.interface.source().gid(), OTHER.into());
}

fn a_renewal_moves_the_end_and_may_change_the_terms<D: Card>() {
    let host = Host::<D>::new(1);
    let cable = Cable::new(&host, Settings::dhcp());
    let terms = Terms {
        times: Some([20, 30]),
        ..USUAL
    };
    cable.grant(terms);
    let (renewal, waited) = cable.next();
    assert_eq!(waited, 19);
    cable.answers(&terms.answer(Ack, &renewal));
    assert_eq!(
        (cable.interface.lease().unwrap().expires.unwrap() - cable.now()).as_secs(),
        799
    );

    // Another server is heard only once all have been asked. Its times are out of order.
    let rival = Terms {
        server: OTHER,
        router: None,
        seconds: Some(100),
        times: Some([200, 300]),
        ..USUAL
    };
    for (server, router) in [(USUAL.server, USUAL.router), (OTHER, None)] {
        cable.answers(&rival.answer(Ack, &cable.next().0));
        let lease = cable.interface.lease().unwrap();
        assert_eq!((lease.server, lease.router), (server, router));
    }
    let (renewal, waited) = cable.next();
    assert_eq!((renewal.ends[1], waited), (OTHER.into(), 50));
}

fn a_refused_renewal_ends_the_lease<D: Card>() {
    let host = Host::<D>::new(1);
    for (kind, address, why) in [
        (
            Nak,
            NOBODY,
            "the DHCP server has refused to renew the lease",
        ),
        (
            Ack,
            OTHER,
            "the DHCP server has moved the lease to another address",
        ),
    ] {
        let cable = Cable::new(&host, Settings::dhcp());
        cable.grant(Terms {
            seconds: Some(10),
            ..USUAL
        });
        let answer = Terms { address, ..USUAL }.answer(kind, &cable.next().0);
        host.sim.card().receive(&answer);
        assert_eq!(cable.interface.poll(), Err(Error::AddressLost(why)));
        assert_eq!(
            (cable.interface.lease(), cable.interface.ipv4()),
            (None, None)
        );
        block_on(cable.interface.close()).unwrap();
    }
}

fn an_infinite_lease_is_never_renewed<D: Card>() {
    let host = Host::<D>::new(1);
    let cable = Cable::new(&host, Settings::dhcp());
    cable.grant(Terms {
        seconds: Some(u32::MAX),
        ..USUAL
    });
    assert_eq!(cable.after(SECOND * u32::MAX), []);
    let lease = cable.interface.lease().unwrap();
    assert_eq!((lease.duration, lease.expires), (None, None));
}
