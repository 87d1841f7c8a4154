//! A peer's address, or a gateway's, that moves to another MAC during a connect.

use std::cell::Cell;
use std::net::Ipv4Addr;

use bluebell::cm::{Failure, Offer, Session, State};
use bluebell::net::Settings;
use bluebell::poll_once;
use bluebell_sim::Fault;
use etherparse::ArpOperation;

use crate::lan::*;

crate::on_both_families![
    a_move_at_any_stage_leaves_a_connection_that_works_or_none,
    a_move_while_the_pair_is_being_connected_is_named,
    a_move_that_was_not_announced_is_found_by_asking,
];

/// What stands between the hosts. It answers their ARP, and carries only the frames that are sent
/// to where the other host, or the gateway to it, is now.
struct Switch {
    next_hops: [Ipv4Addr; 2],
    /// How often each host's next hop has moved.
    moves: [Cell<u8>; 2],
}

impl Switch {
    fn mac(&self, side: usize) -> [u8; 6] {
        [2, 0, 0, 9, side as u8, self.moves[side].get()]
    }

    fn claim(&self, side: usize, operation: ArpOperation) -> Vec<u8> {
        let ip = self.next_hops[side];
        arp_from(operation, (self.mac(side), ip), ip)
    }

    /// Moves the next hop of the host on this side.
    fn shift<D: Card>(&self, lan: &Lan<'_, D>, side: usize, is_announced: bool) {
        self.moves[side].update(|moves| moves + 1);
        if is_announced {
            let (host, claim) = (lan.hosts()[side], self.claim(side, ArpOperation::REQUEST));
            host.sim.card().receive(&claim);
        }
    }
}

fn behind_a_switch<D: Card>(is_routed: bool, test: impl FnOnce(&Lan<'_, D>, &Switch)) {
    let [far, far_gateway, gateway] =
        [[198, 51, 100, 2], [198, 51, 100, 254], [192, 0, 2, 254]].map(Ipv4Addr::from);
    let (settings, next_hops) = match is_routed {
        false => (
            [CLIENT, SERVER].map(|ip| Settings::new(ip, 24)),
            [SERVER, CLIENT],
        ),
        true => (
            [(far, far_gateway), (SERVER, gateway)]
                .map(|(ip, by)| Settings::new(ip, 24).gateway(by)),
            [far_gateway, gateway],
        ),
    };
    on_this_lan::<D>(&D::profile(), settings, |lan| {
        let moves = Default::default();
        let switch = std::rc::Rc::new(Switch { next_hops, moves });
        let (inner, sims) = (switch.clone(), lan.hosts().map(|host| host.sim.clone()));
        lan.filter(move |side, frame| {
            if asked_for(frame) == Some(inner.next_hops[side]) {
                let answer = inner.claim(side, ArpOperation::REPLY);
                sims[side].card().receive(&answer);
            }
            let arrives = frame[..6] == inner.mac(side);
            frame[..6].copy_from_slice(&sims[1 - side].card().mac());
            arrives
        });
        test(lan, &switch);
    });
}

/// Connects to a listener that keeps accepting, and calls `between` after each step of the cable.
/// Returns whether a connection was left standing, once it has carried a message each way.
fn connects<D: Card>(lan: &Lan<'_, D>, mut between: impl FnMut()) -> bool {
    let (listener, mut near) = (lan.callee.listen(7000).unwrap(), lan.client.link());
    let (mut called, mut accepted) = (None, Vec::new());
    let call = async {
        let connect = lan.caller.connect(&mut near.pair, SERVICE, Offer::new(&[]));
        called = connect.await.ok().map(|(session, _)| session);
    };
    let accept = async {
        loop {
            let (incoming, mut far) = (next(&listener).await, lan.server.link());
            let session = incoming.accept(&mut far.pair, Offer::new(&[])).await;
            accepted.extend(session.map(|session| (session, far)));
        }
    };
    let mut both = Box::pin(join(call, accept));
    for _ in 0..500 {
        assert!(poll_once(both.as_mut()).is_pending());
        lan.step();
        between();
    }
    drop(both);

    let is_open = |session: &Session<'_, D>| session.state() != State::Closed;
    accepted.retain(|(session, _)| is_open(session));
    let called = called.filter(is_open);
    assert_eq!(accepted.len(), called.iter().len(), "one end is left open");
    let Some(((session, far), called)) = accepted.pop().zip(called) else {
        return false;
    };
    assert_eq!([called.state(), session.state()], [State::Established; 2]);
    lan.talk(&mut [near, far]);
    true
}

fn a_move_at_any_stage_leaves_a_connection_that_works_or_none<D: Card>() {
    for (is_routed, is_announced) in [(false, true), (false, false), (true, true), (true, false)] {
        behind_a_switch::<D>(is_routed, |lan, switch| {
            // Whose next hop moves, behind which message, whether that is lost, and the outcome.
            for case @ (side, stage, is_lost, works) in [
                (0, REQ, true, true),
                (0, REQ, false, is_announced),
                (0, REP, true, true),
                (0, RTU, true, false),
                (1, REQ, true, true),
                (1, REQ, false, true),
                (1, REP, true, true),
                (1, REP, false, false),
                (1, RTU, true, false),
            ] {
                // No message is left to go unheard, so this is a move after the handshake.
                if (side, stage, is_lost, is_announced) == (1, REP, false, false) {
                    continue;
                }
                // Both ends then know the way.
                assert!(connects(lan, || ()));
                lan.settle();
                lan.kinds();
                let mut unlucky = is_lost.then_some(stage);
                lan.tamper(move |kind| unlucky.take_if(|lost| *lost == kind).map_or(1, |_| 0));
                let mut is_due = true;
                let outcome = connects(lan, || {
                    if lan.kinds().contains(&stage) && std::mem::take(&mut is_due) {
                        switch.shift(lan, side, is_announced);
                    }
                });
                assert!(!is_due);
                assert_eq!(outcome, works, "{case:x?}, announced: {is_announced}");
            }
        });
    }
}

fn a_move_while_the_pair_is_being_connected_is_named<D: Card>() {
    for side in 0..2 {
        behind_a_switch::<D>(false, |lan, switch| {
            let (listener, mut near, mut far) = (
                lan.callee.listen(7000).unwrap(),
                lan.client.link(),
                lan.server.link(),
            );
            let slow: Fault = "delay-command=RTR2RTS_QP:500ms".parse().unwrap();
            lan.hosts()[side].sim.card().inject(slow);
            let mut held = None;
            let call = async {
                let connect = lan.caller.connect(&mut near.pair, SERVICE, Offer::new(&[]));
                connect.await.map(drop)
            };
            let accept = async {
                let incoming = next(&listener).await;
                held = Some(incoming.accept(&mut far.pair, Offer::new(&[])).await?);
                std::future::pending().await
            };
            let mut either = Box::pin(bluebell::race(call, accept));
            for _ in 0..20 {
                assert!(poll_once(either.as_mut()).is_pending());
                lan.step();
            }
            switch.shift(lan, side, true);
            let failure = lan.run(either).unwrap_err();
            assert!(failure.to_string().contains("moved"), "{failure}");
            assert_eq!(failure, Failure::Moved);
            lan.settle();
            assert!(held.is_none_or(|session| session.state() == State::Closed));
        });
    }
}

fn a_move_that_was_not_announced_is_found_by_asking<D: Card>() {
    behind_a_switch::<D>(false, |lan, switch| {
        assert!(connects(lan, || ()));
        for side in 0..2 {
            switch.shift(lan, side, false);
            assert!(connects(lan, || ()));
        }
    });
}
