//! Connecting after one end has lost its connections without a word.

use std::time::Duration;

use bluebell::cm::{Failure, Offer, State};
use bluebell::net::Settings;
use bluebell::{Nic, block_on};

use crate::lan::*;

crate::on_both_families![
    the_first_connect_after_either_card_is_reset_succeeds,
    a_reused_pair_ends_its_stale_connection,
    a_reused_communication_id_is_a_new_request,
    a_request_that_is_rejected_as_stale_is_made_again,
    a_peer_that_always_says_stale_is_given_up_on,
    a_reply_that_is_rejected_as_stale_is_sent_again,
];

const STALE: u8 = 10;

fn reset<D: Card>(host: Host<D>) -> Host<D> {
    let Host { nic, sim, .. } = host;
    let memory = nic.memory();
    let board = block_on(nic.close()).unwrap();
    let nic = block_on(Nic::open(board, memory)).unwrap();
    let domain = block_on(nic.create_domain()).unwrap();
    Host { nic, domain, sim }
}

fn the_first_connect_after_either_card_is_reset_succeeds<D: Card>() {
    let settings = [CLIENT, SERVER].map(|ip| Settings::new(ip, 24));
    for side in 0..2 {
        let (survivor, mut victim) = (Host::<D>::new(1), Host::<D>::new(2));
        let interface = survivor.interface(settings[1 - side]);
        let manager = survivor.manager(&interface);
        let (mut kept, mut numbers) = (Vec::new(), Vec::new());
        for _ in 0..3 {
            {
                let interface = victim.interface(settings[side]);
                let short_lived = victim.manager(&interface);
                let mut ends = [(&victim, &short_lived), (&survivor, &manager)];
                ends.rotate_left(side);
                let lan = Lan::new(ends);
                let (listener, mut links) = (
                    lan.callee.listen(7000).unwrap(),
                    lan.hosts().map(Host::link),
                );
                let [near, far] = &mut links;
                numbers.push([&near, &far][side].pair.number());
                // Only the survivor's session outlives this round.
                let offer = Offer::new(&[]);
                let (lost, session) = if side == 0 {
                    let listener = manager.listen(7001).unwrap();
                    let accept = async { next(&listener).await.accept(&mut far.pair, offer).await };
                    let call = short_lived.connect(&mut near.pair, (SERVER, 7001), offer);
                    let (called, accepted) = lan.run(join(async { call.await.unwrap() }, accept));
                    (called.0, accepted.unwrap())
                } else {
                    let accept = async { next(&listener).await.accept(&mut far.pair, offer).await };
                    let call = manager.connect(&mut near.pair, SERVICE, offer);
                    let (called, accepted) = lan.run(join(call, accept));
                    (accepted.unwrap(), called.unwrap().0)
                };
                lan.talk(&mut links);
                assert!(!lan.kinds().contains(&REJ));
                assert_eq!([lost.state(), session.state()], [State::Established; 2]);
                kept.push((session, links.into_iter().nth(1 - side)));
            }
            victim = reset(victim);
        }
        // The card gives out the same numbers after each reset, which ends the older connections.
        assert_eq!(numbers, [numbers[0]; 3]);
        let states = Vec::from_iter(kept.iter().map(|(session, _)| session.state()));
        assert_eq!(states, [State::Closed, State::Closed, State::Established]);
    }
}

fn a_reused_pair_ends_its_stale_connection<D: Card>() {
    on_a_lan::<D>(|lan| {
        let listener = lan.callee.listen(7000).unwrap();
        for side in 0..2 {
            let Connected {
                mut links,
                sessions: old,
            } = lan.connect(&listener);
            lan.settle();
            block_on(lan.hosts()[side].nic.reset(&mut links[side].pair)).unwrap();
            assert_eq!(links[side].cq.poll(drop), Ok(0));
            links[1 - side] = lan.hosts()[1 - side].link();
            let mut new = lan.connect_on(&listener, links);
            lan.talk(&mut new.links);
            assert_eq!(old.each_ref().map(|it| it.state()), [State::Closed; 2]);
            assert!(!lan.kinds().contains(&REJ));
        }
    });
}

fn a_reused_communication_id_is_a_new_request<D: Card>() {
    on_a_lan::<D>(|lan| {
        let listener = lan.callee.listen(7000).unwrap();
        let [_called, accepted] = lan.connect(&listener).sessions;
        lan.settle();
        let mut request = first_sent(lan, REQ);
        lan.tamper(|_| 0);
        // Another pair, and then only another first packet. Each finds the last in another state.
        for at in [BODY + 32, BODY + 45, BODY + 46] {
            request[at] ^= 0x80;
            seal(&mut request);
            lan.server.sim.card().receive(&request);
            lan.settle();
            assert_eq!(accepted.state(), State::Closed);
            let incoming = listener.incoming().expect("it was taken for a repeat");
            incoming.reject(b"no").unwrap();
        }
    });
}

/// The rejection as stale that Linux answers a request or a reply with, made from `template`,
/// a message that went the same way as the rejection does.
fn stale(template: &[u8], rejected: &[u8]) -> Vec<u8> {
    let mut frame = template.to_vec();
    frame[MAD..][..24].copy_from_slice(&rejected[MAD..][..24]);
    frame[BODY..][..232].fill(0);
    frame[BODY..][..4].copy_from_slice(&rejected[BODY + 4..][..4]);
    frame[BODY + 4..][..4].copy_from_slice(&rejected[BODY..][..4]);
    frame[BODY + 8] = u8::from(rejected[MAD + 17] == REP) << 6;
    (frame[MAD + 17], frame[BODY + 11]) = (REJ, STALE);
    seal(&mut frame);
    frame
}

/// Has the next `times` messages of this kind rejected as stale, in place of arriving.
fn reject_as_stale<D: Card>(lan: &Lan<'_, D>, kind: u8, mut times: usize) {
    let listener = lan.callee.listen(7000).unwrap();
    drop(lan.connect(&listener));
    lan.settle();
    let template = first_sent(lan, if kind == REQ { REP } else { REQ });
    let sims = lan.hosts().map(|host| host.sim.clone());
    lan.filter(move |side, frame| {
        let is_struck = times > 0 && message_in(frame).is_some_and(|mad| mad[17] == kind);
        if is_struck {
            times -= 1;
            sims[side].card().receive(&stale(&template, frame));
        }
        !is_struck
    });
}

fn a_request_that_is_rejected_as_stale_is_made_again<D: Card>() {
    on_a_lan::<D>(|lan| {
        reject_as_stale(lan, REQ, 3);
        let (listener, mut near) = (lan.callee.listen(7000).unwrap(), lan.client.link());
        let call = async {
            let connect = lan.caller.connect(&mut near.pair, SERVICE, Offer::new(&[]));
            panic!("{:?}", connect.await)
        };
        lan.run(bluebell::race(call, next(&listener)));
        // Linux would take the same id for a repeat of the request that it has rejected.
        let mut ids = Vec::from_iter(
            lan.sent
                .take()
                .iter()
                .map(|(_, sent)| sent[BODY..][..4].to_vec()),
        );
        ids.dedup();
        assert_eq!(ids.len(), 4);
    });
}

fn a_peer_that_always_says_stale_is_given_up_on<D: Card>() {
    on_a_lan::<D>(|lan| {
        reject_as_stale(lan, REQ, usize::MAX);
        let mut near = lan.client.link();
        let called = lan.run(lan.caller.connect(&mut near.pair, SERVICE, Offer::new(&[])));
        assert!(matches!(called, Err(Failure::Rejected(it)) if it.reason() == u16::from(STALE)));
        assert_eq!(lan.kinds(), [REQ; 16]);
    });
    on_a_lan::<D>(|lan| {
        reject_as_stale(lan, REP, usize::MAX);
        let (listener, mut near, mut far) = (
            lan.callee.listen(7000).unwrap(),
            lan.client.link(),
            lan.server.link(),
        );
        let offer = Offer::new(&[]);
        let accept = async { next(&listener).await.accept(&mut far.pair, offer).await };
        let call = lan.caller.connect(&mut near.pair, SERVICE, offer);
        let mut both = Box::pin(join(call, async {
            let session = accept.await.unwrap();
            lan.pass(Duration::from_secs(20));
            assert_eq!(session.state(), State::Closed);
        }));
        assert!(lan.run(both.as_mut()).0.is_err());
    });
}

/// Linux ends its older connection, and goes on waiting for a reply.
fn a_reply_that_is_rejected_as_stale_is_sent_again<D: Card>() {
    on_a_lan::<D>(|lan| {
        reject_as_stale(lan, REP, 2);
        let mut connected = lan.connect(&lan.callee.listen(7000).unwrap());
        lan.talk(&mut connected.links);
        assert_eq!(lan.kinds(), [REQ, REP, REP, REP, RTU]);
        let states = connected.sessions.each_ref().map(|it| it.state());
        assert_eq!(states, [State::Established; 2]);
    });
}
