//! Connections over IPv6, alone and beside IPv4.

use std::net::{IpAddr, SocketAddr};

use bluebell::cm::{Listener, Offer, State};
use bluebell::net::Settings;
use bluebell::{Mlx4, join};
use bluebell_sim::{Board, Profile};

use crate::foreign::{OWN_V6 as SERVER_V6, PEER_V6 as CLIENT_V6};
use crate::lan::*;

crate::on_both_families![
    one_listener_hears_both_families,
    an_ipv6_request_has_the_fields_that_linux_reads,
    an_ipv6_socket_may_call_over_ipv4,
];

const BOTH: [Settings; 2] = [
    Settings::new(CLIENT, 24).ipv6(CLIENT_V6, 64),
    Settings::new(SERVER, 24).ipv6(SERVER_V6, 64),
];

/// Also returns the listener's view: the caller's address, and its own.
fn call<'a, D: Card>(
    lan: &Lan<'a, D>,
    listener: &Listener<'a, D>,
    to: IpAddr,
) -> (Connected<'a, D>, [IpAddr; 2]) {
    let [mut near, mut far] = lan.hosts().map(Host::link);
    let accept = async {
        let incoming = next(listener).await;
        let seen = [incoming.peer().ip(), incoming.local_ip()];
        (incoming.accept(&mut far.pair, Offer::new(&[])).await, seen)
    };
    let call = (lan.caller).connect(&mut near.pair, (to, 7000), Offer::new(b"hello"));
    let (called, (accepted, seen)) = lan.run(join(call, accept));
    let (links, sessions) = ([near, far], [called.unwrap().0, accepted.unwrap()]);
    (Connected { links, sessions }, seen)
}

fn talk_over_both<D: Card>(lan: &Lan<'_, D>) {
    let listener = lan.callee.listen(7000).unwrap();
    let families: [[IpAddr; 2]; 2] = [
        [CLIENT_V6.into(), SERVER_V6.into()],
        [CLIENT.into(), SERVER.into()],
    ];
    let connections = families.map(|[client, server]| {
        let (connected, seen) = call(lan, &listener, server);
        assert_eq!(seen, [client, server]);
        assert_eq!(connected.sessions[0].peer(), SocketAddr::new(server, 7000));
        connected
    });
    for mut connected in connections {
        lan.talk(&mut connected.links);
        let [called, accepted] = connected.sessions;
        assert_eq!(accepted.state(), State::Established);
        lan.run(called.disconnect()).unwrap();
        assert_eq!(accepted.state(), State::Closed);
    }
}

fn one_listener_hears_both_families<D: Card>() {
    on_this_lan::<D>(&D::profile(), BOTH, talk_over_both);
}

#[test]
fn so_it_does_over_roce_v1() {
    on_this_lan::<Mlx4<Board>>(&Profile::load("connectx3").unwrap(), BOTH, talk_over_both);
}

fn an_ipv6_request_has_the_fields_that_linux_reads<D: Card>() {
    on_this_lan::<D>(&D::profile(), BOTH, |lan| {
        call(lan, &lan.callee.listen(7000).unwrap(), SERVER_V6.into());
        let frame = first_sent(lan, REQ);
        let both = [CLIENT_V6.octets(), SERVER_V6.octets()].concat();
        assert_eq!((frame[IP + 7], &frame[IP + 8..][..32]), (64, &both[..]));
        let request = &message_in(&frame).unwrap()[24..];
        assert_eq!(request[56..88], both, "the path's GIDs");
        assert_eq!(request[93], 64, "the path's hop limit");
        assert_eq!(request[140..142], [0, 0x60], "the IP header's versions");
        assert_eq!(request[144..176], both);
        assert_eq!(request[176..181], *b"hello");
    });
}

fn an_ipv6_socket_may_call_over_ipv4<D: Card>() {
    on_a_lan::<D>(|lan| {
        lan.filter(|_, frame| {
            if message_in(frame).is_some_and(|mad| mad[17] == REQ) {
                frame[BODY + 141] = 0x60;
                for at in [154, 170] {
                    frame[BODY + at..][..2].fill(0xff);
                }
                seal(frame);
            }
            true
        });
        let listener = lan.callee.listen(7000).unwrap();
        let (mut connected, seen) = call(lan, &listener, SERVER.to_ipv6_mapped().into());
        assert_eq!(seen, [CLIENT, SERVER]);
        assert_eq!(connected.sessions[0].peer(), SERVICE.into());
        lan.talk(&mut connected.links);
    });
}
