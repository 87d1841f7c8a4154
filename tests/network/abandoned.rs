//! Calls and acceptances that are dropped midway.

use std::pin::pin;
use std::time::Duration;

use bluebell::cm::{Failure, MOST_CONNECTIONS, Offer, Reason};
use bluebell::{Either, block_on, join, poll_once, select};
use bluebell_sim::Fault;

use crate::lan::*;

crate::on_both_families![
    dropped_calls_tell_the_listener_and_keep_no_place,
    a_dropped_accept_rejects_the_request,
];

fn dropped_calls_tell_the_listener_and_keep_no_place<D: Card>() {
    on_a_lan::<D>(|lan| {
        let (listener, mut link) = (lan.callee.listen(7000).unwrap(), lan.client.link());
        for _ in 0..MOST_CONNECTIONS + 1 {
            let call = lan.caller.connect(&mut link.pair, SERVICE, Offer::new(&[]));
            let Either::Second(_incoming) = lan.run(select(call, next(&listener))) else {
                panic!("the call ended");
            };
            lan.settle();
            let sent = Vec::from_iter(lan.sent.take().iter().map(reason_in));
            assert_eq!(sent, [None, Some(Reason::Timeout.code() as u8)]);
        }
        lan.talk(&mut lan.connect_on(&listener, [link, lan.server.link()]).links);
    });
}

fn a_dropped_accept_rejects_the_request<D: Card>() {
    on_a_lan::<D>(|lan| {
        let listener = lan.callee.listen(7000).unwrap();
        let [mut near, mut far] = lan.hosts().map(Host::link);
        for _ in 0..MOST_CONNECTIONS + 1 {
            let abandon = async {
                let incoming = next(&listener).await;
                let (opcode, by) = (None, Duration::from_millis(1));
                (lan.server.sim.card()).inject(Fault::DelayCommand { opcode, by });
                let accept = incoming.accept(&mut far.pair, Offer::new(&[]));
                assert!(poll_once(pin!(accept)).is_pending());
            };
            let call = lan.caller.connect(&mut near.pair, SERVICE, Offer::new(&[]));
            let (Err(Failure::Rejected(rejection)), ()) = lan.run(join(call, abandon)) else {
                panic!("it was not rejected");
            };
            assert_eq!(rejection.cause(), Reason::NoResources);
            block_on(lan.server.nic.reset(&mut far.pair)).unwrap();
            assert_eq!(far.cq.poll(drop), Ok(0));
        }
        lan.talk(&mut lan.connect_on(&listener, [near, far]).links);
    });
}
