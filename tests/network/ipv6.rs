//! Neighbour discovery, MLD and ICMPv6 echo.

use std::net::{IpAddr, Ipv6Addr};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bluebell::net::{self, Settings};
use bluebell::{Error, block_on, poll_once};

use crate::cable::{Cable, only};
use crate::foreign::*;
use crate::lan::{CLIENT, Card, Host, SERVER};

crate::on_both_families![
    it_joins_probes_and_advertises_each_address,
    solicitations_for_our_addresses_are_answered,
    an_invalid_solicitation_is_not_answered,
    another_host_with_our_address_is_counted,
    advertisements_change_the_table_as_their_flags_say,
    a_link_local_gateway_is_asked_from_the_link_local_address,
    echoes_come_back_up_to_the_mtu,
    queries_are_answered_in_time_and_in_their_version,
    a_family_that_it_lacks_is_neither_answered_nor_reached,
    closing_gives_back_every_address,
];

const SETTINGS: Settings = Settings::ipv6_only(OWN_V6, 64);
const NOBODY: Ipv6Addr = Ipv6Addr::UNSPECIFIED;
const SECOND: Duration = Duration::from_secs(1);

/// A message of neighbour discovery, as we must send it.
fn discovery(from: Ipv6Addr, to: Ipv6Addr, message: Message) -> Frame {
    Frame {
        to_mac: if to.is_multicast() {
            mac_for(to.into())
        } else {
            THEIRS
        },
        ends: [from, to].map(IpAddr::V6),
        hop_limit: 255,
        named_mac: (from != NOBODY).then_some(OURS),
        message,
    }
}

fn reports(kind: Option<MldRecordType>) -> [Frame; 2] {
    [OWN_LINK_LOCAL, OWN_V6].map(group_of).map(|group| {
        let to = kind.map_or(group, |_| "ff02::16".parse().unwrap());
        Frame {
            hop_limit: 1,
            named_mac: None,
            ..discovery(OWN_LINK_LOCAL, to, Message::Report(group, kind))
        }
    })
}

fn it_joins_probes_and_advertises_each_address<D: Card>() {
    let host = Host::<D>::new(1);
    let cable = Cable::new(&host, SETTINGS);
    assert_eq!(cable.interface.link_local(), Some(OWN_LINK_LOCAL));
    let raw = host.sim.card().take_outgoing();
    let joins = reports(Some(MldRecordType::ChangeToExclude));
    let [first, second] = [OWN_LINK_LOCAL, OWN_V6].map(|ip| {
        let told = Message::Advertisement(ip, Flags::OVERRIDE);
        let probe = discovery(NOBODY, group_of(ip), Message::Solicitation(ip));
        [probe, discovery(ip, ALL_NODES, told)]
    });
    let sent = Vec::from_iter(raw.iter().map(|frame| read(frame).unwrap()));
    assert_eq!(sent, [joins.clone(), first, second].concat());
    // A switch looks for reports behind the router alert.
    assert_eq!((raw[0][20], &raw[0][54..60]), (0, &[58, 0, 5, 2, 0, 0][..]));
    assert_eq!(cable.after(SECOND), joins);
    assert_eq!(cable.after(600 * SECOND), []);

    for frame in raw {
        assert_eq!(cable.answers(&frame), []);
    }
    assert_eq!(host.nic.counters().address_conflicts, 0);
}

fn solicitations_for_our_addresses_are_answered<D: Card>() {
    let host = Host::<D>::new(1);
    let cable = Cable::quiet(&host, SETTINGS);
    for (own, peer) in [(OWN_V6, PEER_V6), (OWN_LINK_LOCAL, PEER_LINK_LOCAL)] {
        let told = |flags| Message::Advertisement(own, Flags::OVERRIDE | flags);
        for (to, mac) in [(own, None), (group_of(own), Some(THEIRS))] {
            let answers = cable.answers(&solicitation([peer, to], own, mac));
            assert_eq!(answers, [discovery(own, peer, told(Flags::SOLICITED))]);
        }
        // It learnt the asker's address.
        block_on(cable.interface.resolve(peer)).unwrap();
        let answers = cable.answers(&solicitation([NOBODY, group_of(own)], own, None));
        assert_eq!(answers, [discovery(own, ALL_NODES, told(Flags::empty()))]);
    }
    let in_our_group = "2001:db8::1:0:ab:1".parse().unwrap();
    let asked = solicitation([PEER_V6, group_of(OWN_V6)], in_our_group, Some(THEIRS));
    assert_eq!(cable.answers(&asked), []);
    assert_eq!(host.nic.counters().address_conflicts, 0);
}

fn an_invalid_solicitation_is_not_answered<D: Card>() {
    let host = Host::<D>::new(1);
    let cable = Cable::quiet(&host, SETTINGS);
    let ends = [PEER_V6, group_of(OWN_V6)];
    let sound = solicitation(ends, OWN_V6, Some(THEIRS));
    let with = |at: usize, byte| {
        let mut frame = sound.clone();
        frame[at] = byte;
        mend(&mut frame);
        frame
    };
    let mut wrong_checksum = sound.clone();
    wrong_checksum[56] ^= 1;
    for (what, frame) in [
        ("a router passed it on", with(21, 254)),
        ("its code is not 0", with(55, 1)),
        ("its checksum is wrong", wrong_checksum),
        ("it has under 24 bytes", with(19, 23)),
        ("an option has no length", with(79, 0)),
        ("an option overruns", with(79, 2)),
        ("its MAC is a group's", with(80, 3)),
        ("its source is a group", with(22, 0xff)),
        (
            "a probe names a MAC",
            solicitation([NOBODY, ends[1]], OWN_V6, Some(THEIRS)),
        ),
        (
            "a probe is unicast",
            solicitation([NOBODY, OWN_V6], OWN_V6, None),
        ),
    ] {
        assert_eq!(cable.answers(&frame), [], "{what}");
    }
    // An option that we do not know is skipped.
    assert_eq!(cable.answers(&with(78, 14)).len(), 1);
}

fn another_host_with_our_address_is_counted<D: Card>() {
    let host = Host::<D>::new(1);
    let cable = Cable::quiet(&host, SETTINGS);
    let claims = [
        advertisement(OWN_V6, ALL_NODES, Flags::OVERRIDE, Some(THEIRS)),
        advertisement(OWN_LINK_LOCAL, ALL_NODES, Flags::empty(), None),
        solicitation(
            [OWN_V6, group_of(OWN_LINK_LOCAL)],
            OWN_LINK_LOCAL,
            Some(THEIRS),
        ),
    ];
    for (count, claim) in (1..).zip(claims) {
        for _ in 0..2 {
            assert_eq!(cable.answers(&claim), []);
            assert_eq!(host.nic.counters().address_conflicts, count);
        }
        cable.after(60 * SECOND);
    }
}

fn advertisements_change_the_table_as_their_flags_say<D: Card>() {
    const MOVED: [u8; 6] = [2, 0, 0, 0, 0, 3];
    let host = Host::<D>::new(1);
    let cable = Cable::quiet(&host, SETTINGS);
    let socket = cable.interface.bind(0).unwrap();
    let tell = |to, flags, mac| cable.answers(&advertisement(PEER_V6, to, flags, mac));
    // Where a datagram goes, and whether the peer is asked for.
    let look = || {
        let is_sent = socket.send_to(b"a", (PEER_V6, 9)).is_ok();
        let mut sent = cable.sent();
        let mac = sent.pop_if(|_| is_sent).map(|frame| frame.to_mac);
        let asking = discovery(OWN_V6, group_of(PEER_V6), Message::Solicitation(PEER_V6));
        host.sim.advance(SECOND);
        (mac, sent == [asking])
    };
    // Nobody had asked.
    tell(ALL_NODES, Flags::OVERRIDE, Some(THEIRS));
    assert_eq!(look(), (None, true));
    for (to, flags, mac, expected) in [
        (OWN_V6, Flags::SOLICITED, None, (None, true)),
        (ALL_NODES, Flags::SOLICITED, Some(THEIRS), (None, true)),
        (
            OWN_V6,
            Flags::SOLICITED,
            Some(THEIRS),
            (Some(THEIRS), false),
        ),
        (
            ALL_NODES,
            Flags::OVERRIDE,
            Some(THEIRS),
            (Some(THEIRS), false),
        ),
        (OWN_V6, Flags::SOLICITED, Some(MOVED), (Some(THEIRS), true)),
        (OWN_V6, Flags::SOLICITED, None, (Some(THEIRS), false)),
        (ALL_NODES, Flags::OVERRIDE, Some(MOVED), (Some(MOVED), true)),
    ] {
        tell(to, flags, mac);
        assert_eq!(look(), expected, "{to} {flags:?} {mac:?}");
    }
}

fn a_link_local_gateway_is_asked_from_the_link_local_address<D: Card>() {
    let (host, router) = (Host::<D>::new(1), PEER_LINK_LOCAL);
    let cable = Cable::quiet(&host, SETTINGS.ipv6_gateway(router));
    let far: Ipv6Addr = "2001:db8:1::7".parse().unwrap();
    let mut route = pin!(cable.interface.resolve(far));
    assert!(poll_once(route.as_mut()).is_pending());
    let asking = discovery(
        OWN_LINK_LOCAL,
        group_of(router),
        Message::Solicitation(router),
    );
    assert_eq!(cable.sent(), [asking]);
    cable.answers(&advertisement(
        router,
        OWN_LINK_LOCAL,
        Flags::SOLICITED,
        Some(THEIRS),
    ));
    assert!(matches!(poll_once(route), Poll::Ready(Ok(_))));
    cable
        .interface
        .bind(0)
        .unwrap()
        .send_to(b"a", (far, 9))
        .unwrap();
    let frame = only(cable.sent());
    assert_eq!(
        (frame.to_mac, frame.ends),
        (THEIRS, [OWN_V6, far].map(IpAddr::V6))
    );
}

fn echoes_come_back_up_to_the_mtu<D: Card>() {
    let host = Host::<D>::new(1);
    let cable = Cable::quiet(&host, SETTINGS.mtu(9000));
    for (peer, to, own, len) in [
        (PEER_V6, OWN_V6, OWN_V6, 0),
        (PEER_V6, OWN_V6, OWN_V6, 8952),
        (PEER_LINK_LOCAL, OWN_LINK_LOCAL, OWN_LINK_LOCAL, 3),
        (PEER_LINK_LOCAL, ALL_NODES, OWN_LINK_LOCAL, 56),
    ] {
        let data = Vec::from_iter((0..len).map(|at| (at % 251) as u8));
        let reply = only(cable.answers(&ping([peer, to], &data)));
        assert_eq!(
            (reply.to_mac, reply.ends),
            (THEIRS, [own, peer].map(IpAddr::V6))
        );
        assert_eq!(
            reply.message,
            Message::Pong([&[0, 7, 0, 8], &data[..]].concat())
        );
    }
    assert_eq!(cable.answers(&ping([PEER_V6, OWN_V6], &[0; 8953])), []);
    assert_eq!(cable.answers(&ping([NOBODY, OWN_V6], b"a")), []);
    assert_eq!(cable.answers(&ping([PEER_LINK_LOCAL, PEER_V6], b"a")), []);
}

fn queries_are_answered_in_time_and_in_their_version<D: Card>() {
    let host = Host::<D>::new(1);
    let cable = Cable::quiet(&host, SETTINGS);
    let answers = |query: &[u8]| [cable.answers(query), cable.after(10 * SECOND)].concat();
    let (v1, v2) = (reports(None), reports(Some(MldRecordType::ModeIsExclude)));
    assert_eq!(answers(&query(10_000, false)), v2);
    assert_eq!(answers(&query(10_000, true)), v1);
    assert_eq!(answers(&query(0, false)), v1);
    cable.after(260 * SECOND);
    assert_eq!(cable.answers(&query(0, false)), v2);
    // Its hop limit, its source's prefix, its router alert, and the group that it asks about.
    for (at, byte) in [(21, 2), (22, 0x20), (56, 1), (70, 0xff)] {
        let mut other = query(0, false);
        other[at] = byte;
        mend(&mut other);
        assert_eq!(answers(&other), [], "{at}");
    }
}

fn a_family_that_it_lacks_is_neither_answered_nor_reached<D: Card>() {
    let host = Host::<D>::new(1);
    let cable = Cable::quiet(&host, Settings::new(SERVER, 24));
    assert_eq!(
        cable.answers(&ping([PEER_LINK_LOCAL, OWN_LINK_LOCAL], b"a")),
        []
    );
    assert_eq!(cable.answers(&query(0, false)), []);
    let error = block_on(cable.interface.resolve(PEER_V6)).unwrap_err();
    assert_eq!(
        error,
        Error::Unsupported("the interface has no IPv6 address")
    );
    block_on(cable.interface.close()).unwrap();

    let error = block_on(host.interface(SETTINGS).resolve(CLIENT)).unwrap_err();
    assert_eq!(
        error,
        Error::Unsupported("the interface has no IPv4 address")
    );
}

fn closing_gives_back_every_address<D: Card>() {
    let host = Host::<D>::new(1);
    let before = host.nic.memory().free_bytes();
    // More addresses in all than a card's table holds.
    for _ in 0..50 {
        let interface = host.interface(Settings::new(SERVER, 24).ipv6(OWN_V6, 64).vlan(5));
        let taken = (before - host.nic.memory().free_bytes()) as u64;
        assert_eq!(Ok(taken), net::static_memory(host.nic.limits()));
        assert_eq!(interface.source().gid().ip(), SERVER);
        block_on(interface.close()).unwrap();
    }
    assert_eq!(host.nic.memory().free_bytes(), before);
}

#[test]
fn bad_settings_are_named() {
    let only = |text: &str| Settings::ipv6_only(text.parse().unwrap(), 64);
    for (settings, cause) in [
        (
            Settings::ipv6_only(OWN_V6, 129),
            "prefix length must be from 1 to 128",
        ),
        (only("ff02::1"), "not one that a host can have"),
        (only("::ffff:192.0.2.1"), "not one that a host can have"),
        (only("fe80::1"), "cannot be link-local"),
        (SETTINGS.mtu(1279), "the MTU with IPv6 must be from 1280"),
        (
            only("2001:db8:1::1").ipv6_gateway(PEER_V6),
            "must be link-local, or",
        ),
        (SETTINGS.gateway(CLIENT), "needs a static IPv4 address"),
        (
            Settings::dhcp().gateway(CLIENT),
            "needs a static IPv4 address",
        ),
        (
            Settings::dhcp().ipv6_gateway(PEER_V6),
            "needs an IPv6 address",
        ),
        (
            Settings::dhcp().mtu(575),
            "the MTU with DHCP must be from 576",
        ),
        (SETTINGS.ask_for(SERVER), "only DHCP"),
    ] {
        let error = settings.check().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
