//! Messages that are lost, repeated, late or too many.

use std::time::Duration;

use bluebell::cm::{Failure, Offer, State};
use bluebell::race;

use crate::lan::*;

crate::on_both_families![
    the_loss_of_any_one_message_is_made_good,
    doubled_messages_make_one_connection,
    a_slow_listener_is_waited_for,
    an_unanswered_request_times_out,
    an_unconfirmed_reply_closes_its_session,
    a_withdrawn_request_cannot_be_accepted,
    a_replayed_request_is_refused_in_time_wait,
];

const SECOND: Duration = Duration::from_secs(1);

fn the_loss_of_any_one_message_is_made_good<D: Card>() {
    on_a_lan::<D>(|lan| {
        let listener = lan.callee.listen(7000).unwrap();
        for (lost, expected) in [
            (REQ, [REQ, REQ, REP, RTU, DREQ, DREP].as_slice()),
            // The caller's timer started first, and its repeat is answered before the other runs out.
            (REP, &[REQ, REP, REQ, REP, RTU, DREQ, DREP]),
            (RTU, &[REQ, REP, RTU, REP, RTU, DREQ, DREP]),
            (DREQ, &[REQ, REP, RTU, DREQ, DREQ, DREP]),
            (DREP, &[REQ, REP, RTU, DREQ, DREP, DREQ, DREP]),
        ] {
            let mut unlucky = Some(lost);
            lan.tamper(move |kind| unlucky.take_if(|lost| *lost == kind).map_or(1, |_| 0));
            let Connected {
                mut links,
                sessions: [called, accepted],
            } = lan.connect(&listener);
            lan.pass(2 * SECOND);
            assert_eq!([called.state(), accepted.state()], [State::Established; 2]);
            lan.talk(&mut links);
            lan.run(called.disconnect()).unwrap();
            assert_eq!(accepted.state(), State::Closed);
            assert_eq!(lan.kinds(), expected, "with {lost:#x} lost");
        }
    });
}

fn doubled_messages_make_one_connection<D: Card>() {
    on_a_lan::<D>(|lan| {
        let listener = lan.callee.listen(7000).unwrap();
        lan.tamper(|_| 2);
        let Connected {
            mut links,
            sessions: [called, accepted],
        } = lan.connect(&listener);
        lan.talk(&mut links);
        assert!(listener.incoming().is_none());
        assert_eq!([called.state(), accepted.state()], [State::Established; 2]);
        lan.run(accepted.disconnect()).unwrap();
        assert_eq!(called.state(), State::Closed);
        assert!(!lan.kinds().contains(&REJ));
    });
}

fn a_slow_listener_is_waited_for<D: Card>() {
    on_a_lan::<D>(|lan| {
        let (listener, mut near, mut far) = (
            lan.callee.listen(7000).unwrap(),
            lan.client.link(),
            lan.server.link(),
        );
        let accept = async {
            let incoming = next(&listener).await;
            // Far longer than the caller's repeats last.
            lan.pass(40 * SECOND);
            incoming.accept(&mut far.pair, Offer::new(&[])).await
        };
        let (called, _accepted) = lan.run(join(
            lan.caller.connect(&mut near.pair, SERVICE, Offer::new(&[])),
            accept,
        ));
        assert_eq!(called.as_ref().unwrap().0.state(), State::Established);
        assert_eq!(lan.kinds(), [REQ, REQ, MRA, REP]);
    });
}

fn an_unanswered_request_times_out<D: Card>() {
    on_a_lan::<D>(|lan| {
        lan.tamper(|_| 0);
        let mut link = lan.client.link();
        let called = lan.run(lan.caller.connect(&mut link.pair, SERVICE, Offer::new(&[])));
        assert_eq!(called.unwrap_err(), Failure::TimedOut);
        lan.settle();
        assert_eq!(lan.kinds(), [[REQ; 16].as_slice(), &[REJ]].concat());
    });
}

fn an_unconfirmed_reply_closes_its_session<D: Card>() {
    on_a_lan::<D>(|lan| {
        lan.tamper(|kind| usize::from(kind != RTU));
        let connected = lan.connect(&lan.callee.listen(7000).unwrap());
        let states = || connected.sessions.each_ref().map(|session| session.state());
        lan.pass(10 * SECOND);
        assert_eq!(states(), [State::Established, State::Connecting]);
        lan.pass(10 * SECOND);
        assert_eq!(states(), [State::Closed; 2]);
    });
}

fn a_withdrawn_request_cannot_be_accepted<D: Card>() {
    on_a_lan::<D>(|lan| {
        let (listener, mut near, mut far) = (
            lan.callee.listen(7000).unwrap(),
            lan.client.link(),
            lan.server.link(),
        );
        let call = async {
            let outcome = lan
                .caller
                .connect(&mut near.pair, SERVICE, Offer::new(&[]))
                .await;
            panic!("{outcome:?}")
        };
        let incoming = lan.run(race(call, next(&listener)));
        lan.settle();
        let Err(Failure::Rejected(rejection)) =
            lan.run(incoming.accept(&mut far.pair, Offer::new(&[])))
        else {
            panic!("it was accepted");
        };
        assert_eq!((rejection.reason(), lan.kinds()), (4, vec![REQ, REJ]));
    });
}

fn a_replayed_request_is_refused_in_time_wait<D: Card>() {
    on_a_lan::<D>(|lan| {
        let listener = lan.callee.listen(7000).unwrap();
        let [called, accepted] = lan.connect(&listener).sessions;
        let request = lan.sent.borrow()[0].1.clone();
        let replay = || {
            lan.settle();
            lan.sent.take();
            lan.server.sim.card().receive(&request);
            lan.settle();
            Vec::from_iter(lan.sent.take().iter().map(reason_in))
        };
        assert_eq!((replay(), accepted.state()), (vec![], State::Established));
        drop((called, accepted));
        assert_eq!(replay(), [Some(10)]);
        assert!(listener.incoming().is_none());

        // Once forgotten it is a new request, whose reply its old sender refuses.
        lan.pass(21 * SECOND);
        replay();
        let mut link = lan.server.link();
        let session = lan
            .run(
                listener
                    .incoming()
                    .unwrap()
                    .accept(&mut link.pair, Offer::new(&[])),
            )
            .unwrap();
        lan.settle();
        assert_eq!(
            (session.state(), lan.kinds()),
            (State::Closed, vec![REP, REJ])
        );
    });
}
