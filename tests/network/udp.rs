//! UDP sockets.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bluebell::net::{SOCKET_MEMORY, Settings, UdpSocket};
use bluebell::{Error, join, poll_once};
use bluebell_sim::{Fault, Lan};
use etherparse::ArpOperation;

use crate::cable::{Cable, only};
use crate::foreign::*;
use crate::lan::{CLIENT, Card, Host, SERVER, arp_from};

crate::on_both_families![
    datagrams_of_every_size_go_both_ways,
    a_first_datagram_waits_for_its_neighbour,
    only_sound_datagrams_for_our_address_and_port_are_delivered,
    an_unread_socket_starves_nobody,
    a_busy_sender_starves_nobody,
    what_cannot_be_done_is_named,
    a_socket_has_its_memory_only_while_it_is_bound,
];

const SETTINGS: Settings = Settings::new(SERVER, 24).ipv6(OWN_V6, 64);

/// One that knows where its peers are.
fn acquainted<D: Card>(host: &Host<D>) -> Cable<'_, D> {
    let cable = Cable::quiet(host, SETTINGS);
    only(cable.answers(&arp_request()));
    for peer in [PEER_V6, PEER_LINK_LOCAL] {
        only(cable.answers(&solicitation([peer, OWN_V6], OWN_V6, Some(THEIRS))));
    }
    cable
}

fn arp_request() -> Vec<u8> {
    arp_from(ArpOperation::REQUEST, (THEIRS, CLIENT), SERVER)
}

fn next<D: Card>(socket: &UdpSocket<'_, D>) -> Option<(Vec<u8>, SocketAddr)> {
    let mut buffer = [0; 1500];
    let (len, from) = socket.recv_from(&mut buffer).unwrap()?;
    Some((buffer[..len].to_vec(), from))
}

fn datagrams_of_every_size_go_both_ways<D: Card>() {
    let host = Host::<D>::new(1);
    let cable = acquainted(&host);
    let socket = cable.interface.bind(7).unwrap();
    let ends: [([IpAddr; 2], _); 3] = [
        ([SERVER.into(), CLIENT.into()], 1472),
        ([OWN_V6.into(), PEER_V6.into()], 1452),
        ([OWN_LINK_LOCAL.into(), PEER_LINK_LOCAL.into()], 1452),
    ];
    for ([own, peer], most) in ends {
        assert_eq!(socket.most_bytes(peer), most);
        // Enough of them to wrap the rings and the inbox.
        for len in (0..40).chain(most - 40..=most) {
            let payload = Vec::from_iter((0..len).map(|at| (at % 251) as u8));
            assert_eq!(cable.answers(&udp((peer, 9), (own, 7), &payload)), []);
            assert_eq!(next(&socket), Some((payload.clone(), (peer, 9).into())));
            socket.send_to(&payload, (peer, 9)).unwrap();
            let frame = only(cable.sent());
            assert_eq!((frame.to_mac, frame.ends), (THEIRS, [own, peer]));
            assert_eq!(frame.message, Message::Udp([7, 9], payload));
        }
        socket.send_to(b"to myself", (own, 7)).unwrap();
        let mut short = [0; 2];
        assert_eq!(socket.recv_from(&mut short), Ok(Some((2, (own, 7).into()))));
        assert_eq!((&short, next(&socket)), (b"to", None));
    }
}

fn a_first_datagram_waits_for_its_neighbour<D: Card>() {
    let (lan, hosts) = (Lan::new(), [1, 2].map(Host::<D>::new));
    hosts.iter().for_each(|host| lan.attach(&host.sim));
    let near = hosts[0].interface(SETTINGS.vlan(5));
    let far = hosts[1].interface(Settings::new(CLIENT, 24).ipv6(PEER_V6, 64).vlan(5));
    let (sender, receiver) = (near.bind(0).unwrap(), far.bind(7).unwrap());
    let mut buffer = [0; 8];
    for (own, peer) in [
        (IpAddr::from(SERVER), IpAddr::from(CLIENT)),
        (OWN_V6.into(), PEER_V6.into()),
    ] {
        assert!(matches!(
            sender.send_to(b"early", (peer, 7)),
            Err(Error::Busy(_))
        ));
        let ended = lan.run(join(
            sender.send(b"first", (peer, 7)),
            receiver.recv(&mut buffer),
        ));
        assert_eq!(ended, (Ok(()), Ok((5, (own, sender.port()).into()))));
        assert_eq!(&buffer[..5], b"first");
    }
    let error = lan.run(sender.send(b"a", ([192, 0, 2, 9], 7))).unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("gave up waiting for an ARP reply after 5")
    );
}

fn only_sound_datagrams_for_our_address_and_port_are_delivered<D: Card>() {
    let host = Host::<D>::new(1);
    let cable = acquainted(&host);
    let socket = cable.interface.bind(7).unwrap();
    let (v4, v6) = (
        udp((CLIENT, 9), (SERVER, 7), b"ab"),
        udp((PEER_V6, 9), (OWN_V6, 7), b"ab"),
    );
    let with = |frame: &[u8], at: usize, bytes: &[u8]| {
        [&frame[..at], bytes, &frame[at + bytes.len()..]].concat()
    };
    let mut fragment = with(&v4, 20, &[0x20]);
    let header = etherparse::Ipv4Header::from_slice(&fragment[14..])
        .unwrap()
        .0;
    fragment[24..26].copy_from_slice(&header.calc_header_checksum().to_be_bytes());
    for (what, frame) in [
        ("another port", udp((CLIENT, 9), (SERVER, 8), b"ab")),
        ("another host", udp((CLIENT, 9), ([192, 0, 2, 3], 7), b"ab")),
        (
            "a broadcast",
            udp((CLIENT, 9), (Ipv4Addr::BROADCAST, 7), b"ab"),
        ),
        (
            "from no host",
            udp(([192, 0, 2, 255], 9), (SERVER, 7), b"ab"),
        ),
        (
            "in IPv4's name",
            udp((CLIENT.to_ipv6_mapped(), 9), (OWN_V6, 7), b"ab"),
        ),
        ("damaged", with(&v4, 42, b"b")),
        ("no checksum over IPv6", with(&v6, 60, &[0; 2])),
        ("a fragment", fragment),
    ] {
        assert_eq!(
            (cable.answers(&frame), next(&socket)),
            (vec![], None),
            "{what}"
        );
    }
    cable.answers(&with(&v4, 40, &[0; 2]));
    assert_eq!(next(&socket).unwrap().0, b"ab");
}

fn an_unread_socket_starves_nobody<D: Card>() {
    let host = Host::<D>::new(1);
    let cable = acquainted(&host);
    let [unread, other] = [7, 8].map(|port| cable.interface.bind(port).unwrap());
    let flood = |numbers: std::ops::Range<u8>| {
        for number in numbers {
            cable.answers(&udp((CLIENT, 9), (SERVER, 7), &[number; 1004]));
        }
    };
    flood(0..200);
    assert_eq!((unread.dropped(), other.dropped()), (200 - 32, 0));
    only(cable.answers(&arp_request()));
    cable.answers(&udp((CLIENT, 9), (SERVER, 8), b"a"));
    assert_eq!(next(&other).unwrap().0, b"a");

    // Reading one makes room for one.
    assert_eq!(next(&unread).unwrap().0, [0; 1004]);
    flood(32..34);
    let rest = Vec::from_iter(std::iter::from_fn(|| next(&unread)).map(|it| it.0));
    assert_eq!(rest, Vec::from_iter((1..=32).map(|number| [number; 1004])));
}

fn a_busy_sender_starves_nobody<D: Card>() {
    let host = Host::<D>::new(1);
    let cable = acquainted(&host);
    let sockets = [0; 8].map(|port| cable.interface.bind(port).unwrap());
    // The card then keeps what it is given, as it does on a paused link.
    host.sim.card().inject(Fault::IgnoreDoorbells);
    for socket in &sockets {
        let sent = (0..100).take_while(|_| socket.send_to(b"a", (CLIENT, 9)).is_ok());
        assert_eq!(sent.count(), 4);
    }
    let mut waiting = pin!(sockets[0].send(b"b", (CLIENT, 9)));
    assert!(poll_once(waiting.as_mut()).is_pending());
    cable.interface.announce();
    host.sim.card().clear_faults();
    assert_eq!(cable.answers(&arp_request()).len(), 8 * 4 + 8 + 1);
    assert_eq!(poll_once(waiting), Poll::Ready(Ok(())));
}

fn what_cannot_be_done_is_named<D: Card>() {
    let host = Host::<D>::new(1);
    let cable = acquainted(&host);
    let (socket, bind) = (cable.interface.bind(7).unwrap(), |port| {
        cable.interface.bind(port)
    });
    let others = Vec::from_iter((0..7).map(|_| bind(0).unwrap()));
    assert!(others.iter().all(|socket| socket.port() >= 49152));
    let send = |len, to: &str| socket.send_to(&vec![0; len], to.parse::<SocketAddr>().unwrap());
    for (outcome, cause) in [
        (
            bind(7).map(drop),
            "another socket is bound to that UDP port",
        ),
        (bind(4791).map(drop), "UDP port 4791 is RoCE's"),
        (
            bind(8).map(drop),
            "the number of UDP sockets must be from 0 to 8, not 9",
        ),
        (send(1, "192.0.2.2:4791"), "UDP port 4791 is RoCE's"),
        (
            send(1, "192.0.2.2:0"),
            "a datagram cannot be sent to UDP port 0",
        ),
        (
            send(1473, "192.0.2.2:9"),
            "a datagram's length at this MTU must be from 0 to 1472, not 1473",
        ),
        (
            send(1, "192.0.2.255:9"),
            "the peer's address is not a host's",
        ),
        (
            send(1, "[2001:db8:1::1]:9"),
            "the peer is outside the subnet, and there is no gateway",
        ),
    ] {
        assert_eq!(outcome.unwrap_err().to_string(), cause);
    }
    assert_eq!(cable.sent(), []);
}

fn a_socket_has_its_memory_only_while_it_is_bound<D: Card>() {
    let host = Host::<D>::new(1);
    let cable = acquainted(&host);
    let before = host.nic.memory().free_bytes();
    for _ in 0..2 {
        let socket = cable.interface.bind(7).unwrap();
        assert_eq!(
            (before - host.nic.memory().free_bytes()) as u64,
            SOCKET_MEMORY
        );
        assert_eq!(next(&socket), None);
        cable.answers(&udp((CLIENT, 9), (SERVER, 7), b"unread"));
        socket.send_to(b"in flight", (CLIENT, 9)).unwrap();
        drop(socket);
        only(cable.after(Duration::ZERO));
        assert_eq!(host.nic.memory().free_bytes(), before);
    }
}
