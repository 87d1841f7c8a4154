//! Many connects at once.

use std::net::Ipv4Addr;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bluebell::cm::{Failure, MOST_CONNECTIONS, Offer, Session, State};
use bluebell::{Link, Rc, poll_once};
use etherparse::ArpOperation;

use crate::lan::*;

crate::on_both_families![
    a_tableful_of_connects_all_get_through_at_the_first_try,
    a_tableful_of_hosts_are_all_answered,
    a_flood_is_held_to_the_table_and_disturbs_nothing,
    a_listener_that_takes_nothing_leaves_room_for_others,
];

type Call<'a, D> = std::pin::Pin<Box<dyn Future<Output = Result<Session<'a, D>, Failure>> + 'a>>;

fn links<D: Card>(host: &Host<D>, count: usize) -> Vec<Link<D, Rc, N>> {
    Vec::from_iter((0..count).map(|_| host.link()))
}

/// Starts a connect on each link, before any frame is carried.
fn call_all<'a, D: Card>(lan: &'a Lan<'_, D>, links: &'a mut [Link<D, Rc, N>]) -> Vec<Call<'a, D>> {
    let start = |link: &'a mut Link<D, Rc, N>| {
        let connect = lan.caller.connect(&mut link.pair, SERVICE, Offer::new(&[]));
        let mut call: Call<'a, D> = Box::pin(async { Ok(connect.await?.0) });
        assert!(poll_once(call.as_mut()).is_pending());
        call
    };
    links.iter_mut().map(start).collect()
}

fn a_tableful_of_connects_all_get_through_at_the_first_try<D: Card>() {
    on_a_lan::<D>(|lan| {
        let listener = lan.callee.listen(7000).unwrap();
        let [mut near, mut far] = [lan.client, lan.server].map(|at| links(at, MOST_CONNECTIONS));
        // The second round finds every place in time-wait.
        for _ in 0..2 {
            let calls = call_all(lan, &mut near);
            let call = async {
                let mut sessions = Vec::new();
                for call in calls {
                    sessions.push(call.await.unwrap());
                }
                sessions
            };
            let accept = async {
                let mut sessions = Vec::new();
                for link in &mut far {
                    let incoming = next(&listener).await;
                    let accepted = incoming.accept(&mut link.pair, Offer::new(&[])).await;
                    sessions.push(accepted.unwrap());
                }
                sessions
            };
            let (called, accepted) = lan.run(join(call, accept));
            lan.settle();
            let states = Vec::from_iter(called.iter().chain(&accepted).map(Session::state));
            assert_eq!(states, [State::Established; 2 * MOST_CONNECTIONS]);
            let kinds = lan.kinds();
            let count = |kind| kinds.iter().filter(|&&sent| sent == kind).count();
            assert_eq!(
                [REQ, REP, RTU, REJ].map(count),
                [MOST_CONNECTIONS, MOST_CONNECTIONS, MOST_CONNECTIONS, 0]
            );

            drop(called);
            lan.settle();
            let is_closed = |session: &Session<'_, D>| session.state() == State::Closed;
            assert!(accepted.iter().all(is_closed));
            drop(accepted);
            for (host, links) in [(lan.client, &mut near), (lan.server, &mut far)] {
                for link in links {
                    lan.run(host.nic.reset(&mut link.pair)).unwrap();
                }
            }
            lan.pass(Duration::from_secs(2));
            lan.kinds();
        }
    });
}

/// There are more of them than places for neighbours.
fn a_tableful_of_hosts_are_all_answered<D: Card>() {
    let settings = [CLIENT, SERVER].map(|ip| bluebell::net::Settings::new(ip, 16));
    on_this_lan::<D>(&D::profile(), settings, |lan| {
        let (listener, server) = (lan.callee.listen(7000).unwrap(), &lan.server.sim);
        drop(lan.connect(&listener));
        lan.settle();
        let mut request = first_sent(lan, REQ);
        let host = |ip: Ipv4Addr| ([2, 0, 0, 0, 1, ip.octets()[3]], ip);
        let callers = (0..=u8::MAX).map(|last| Ipv4Addr::new(192, 0, 7, last));
        for ip in callers.clone() {
            let asking = arp_from(ArpOperation::REQUEST, host(ip), SERVER);
            // The packet's source, and the end of the GID that the request gives.
            for at in [IP + 12, BODY + 68] {
                request[at..][..4].copy_from_slice(&ip.octets());
            }
            seal(&mut request);
            server.card().receive(&asking);
            server.card().receive(&request);
            lan.callee.poll().unwrap();
        }

        let (mut far, mut held) = (links(lan.server, MOST_CONNECTIONS), Vec::new());
        for (ip, link) in callers.zip(&mut far) {
            let incoming = listener.incoming().unwrap();
            let mut accept = pin!(incoming.accept(&mut link.pair, Offer::new(&[])));
            held.push(loop {
                if let Poll::Ready(session) = poll_once(accept.as_mut()) {
                    break session.unwrap();
                }
                let frames = server.card().take_outgoing();
                for ip in frames.iter().filter_map(|frame| asked_for(frame)) {
                    let answer = arp_from(ArpOperation::REPLY, host(ip), SERVER);
                    server.card().receive(&answer);
                }
            });
            let is_reply = |frame: &Vec<u8>| {
                frame[..6] == host(ip).0 && message_in(frame).is_some_and(|mad| mad[17] == REP)
            };
            assert!(server.card().take_outgoing().iter().any(is_reply), "{ip}");
        }
    });
}

fn a_flood_is_held_to_the_table_and_disturbs_nothing<D: Card>() {
    on_a_lan::<D>(|lan| {
        let listener = lan.callee.listen(7000).unwrap();
        let mut live = lan.connect(&listener);
        lan.settle();
        flood(lan, MOST_CONNECTIONS + 100);
        let refusals = Vec::from_iter(lan.sent.take().iter().filter_map(reason_in));
        assert_eq!(refusals, [3; 101]);

        lan.talk(&mut live.links);
        let states = live.sessions.each_ref().map(Session::state);
        assert_eq!(states, [State::Established; 2]);
        while listener.incoming().is_some() {}
        lan.talk(&mut lan.connect(&listener).links);
    });
}

/// Sends the server so many changed copies of the last request.
fn flood<D: Card>(lan: &Lan<'_, D>, count: usize) {
    let mut request = first_sent(lan, REQ);
    for id in 0..count as u32 {
        request[BODY..][..4].copy_from_slice(&id.to_be_bytes());
        request[BODY + 32..][..2].copy_from_slice(&(0x8000 | id as u16).to_be_bytes());
        seal(&mut request);
        lan.server.sim.card().receive(&request);
    }
    lan.settle();
}

fn a_listener_that_takes_nothing_leaves_room_for_others<D: Card>() {
    on_a_lan::<D>(|lan| {
        let stuck = lan.callee.listen(7000).unwrap();
        let _first = lan.connect(&stuck);
        flood(lan, MOST_CONNECTIONS);

        // Into the crowded host, and out of it.
        let mut held = Vec::new();
        for (from, to, ip) in [
            ((lan.caller, lan.client), (lan.callee, lan.server), SERVER),
            ((lan.callee, lan.server), (lan.caller, lan.client), CLIENT),
        ] {
            let (listener, mut near, mut far) =
                (to.0.listen(7001).unwrap(), from.1.link(), to.1.link());
            let accept = async {
                let incoming = next(&listener).await;
                held.push(incoming.accept(&mut far.pair, Offer::new(&[])).await);
                std::future::pending().await
            };
            let call = from.0.connect(&mut near.pair, (ip, 7001), Offer::new(&[]));
            let called = lan.run(bluebell::race(call, accept)).unwrap().0;
            held.push(Ok(called));
        }
        let waiting = Vec::from_iter(std::iter::from_fn(|| stuck.incoming()));
        assert_eq!(waiting.len(), MOST_CONNECTIONS - 3);
    });
}
