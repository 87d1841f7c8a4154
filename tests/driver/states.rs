//! A pair's states: connecting, failing, flushing and starting again.

use std::time::Duration;

use bluebell::{
    Connection, Data, Error, Mtu, PairState, PostError, Rc, Recv, Status, Work, block_on,
};
use bluebell_sim::Fault;

use crate::rig::{Rig, SMALL, ids, message, pattern};

#[test]
fn a_query_follows_the_pair_through_its_states() {
    let rig = Rig::new();
    let (mut a, mut b) = (rig.link(Rc, SMALL), rig.link(Rc, SMALL));
    assert_eq!(
        block_on(rig.nic.query(&a.pair)).unwrap().state,
        PairState::Init
    );
    rig.join(&mut a.pair, &mut b.pair);
    let status = block_on(rig.nic.query(&a.pair)).unwrap();
    assert_eq!(
        (status.state, status.mtu),
        (PairState::ReadyToSend, Some(Mtu::Bytes1024))
    );
    assert_eq!(
        (status.next_send_psn, status.next_recv_psn),
        (a.pair.endpoint().psn, b.pair.endpoint().psn)
    );

    let again = rig
        .nic
        .connect(&mut a.pair, Connection::new(rig.route(), b.pair.endpoint()));
    assert_eq!(
        block_on(again),
        Err(Error::WrongState(PairState::ReadyToSend))
    );
    block_on(rig.nic.flush(&mut a.pair)).unwrap();
    assert_eq!(
        block_on(rig.nic.query(&a.pair)).unwrap().state,
        PairState::Error
    );
    a.pair.post([Work::send(rig.buffer(&[]))]).unwrap();
    a.pair.post_recv([Recv::new(rig.buffer(&[]))]).unwrap();
    assert_eq!(rig.statuses(&mut a.cq, 2), [Status::Flushed; 2]);
}

#[test]
fn retries_end_where_the_connection_says() {
    for (fault, status) in [
        (None, Status::RnrRetriesExceeded),
        (Some(Fault::LinkDown), Status::RetriesExceeded),
    ] {
        let rig = Rig::new();
        let (mut a, mut b) = (rig.link(Rc, SMALL), rig.link(Rc, SMALL));
        rig.join_with(&mut a.pair, &mut b.pair, |connection| {
            connection
                .retries(1)
                .rnr_retries(1)
                .ack_timeout(Duration::from_millis(1))
        });
        fault.into_iter().for_each(|fault| rig.inject(fault));
        a.pair
            .post((0..3).map(|_| Work::send(Data::none())))
            .unwrap();
        rig.sim.advance(Duration::from_millis(10));
        let mut statuses = Vec::new();
        a.cq.poll(|done| statuses.push(done.status())).unwrap();
        assert_eq!(statuses, [status, Status::Flushed, Status::Flushed]);
    }
}

#[test]
fn a_reset_pair_gives_everything_back_and_connects_again() {
    let rig = Rig::new();
    let (mut a, mut b) = rig.connected(Rc, SMALL.inline(100));
    for round in 0..20 {
        let text = pattern(round, 100);
        b.pair
            .post_recv((0..3).map(|id| Recv::new(rig.buffer(&[])).id(id)))
            .unwrap();
        a.pair.post([Work::send_inline(&text).id(0)]).unwrap();
        a.pair
            .post_unsignalled([Work::send_inline(&text).id(1)])
            .unwrap();
        for link in [&mut a, &mut b] {
            let psn = link.pair.endpoint().psn;
            (0..=round % 2).for_each(|_| block_on(rig.nic.reset(&mut link.pair)).unwrap());
            assert_ne!(link.pair.endpoint().psn, psn);
            let early = link.pair.post_recv([Recv::new(Data::none())]).unwrap_err();
            assert_eq!(early.cause(), PostError::Draining);
        }
        assert_eq!(
            rig.statuses(&mut a.cq, 2),
            [Status::Success, Status::Flushed]
        );
        let mut received = rig.reap(&mut b.cq, 3);
        assert_eq!(
            (ids(&received), received[2].status()),
            (vec![0, 1, 2], Status::Flushed)
        );
        assert_eq!(message(received.remove(1)), text);
        rig.join(&mut a.pair, &mut b.pair);
    }
}

#[test]
fn a_failed_connect_is_cured_by_a_reset() {
    let rig = Rig::new();
    let (mut a, mut b) = (rig.link(Rc, SMALL), rig.link(Rc, SMALL));
    let connection = Connection::new(rig.route(), b.pair.endpoint());
    let error = block_on(rig.nic.connect(&mut a.pair, connection.retries(8))).unwrap_err();
    assert_eq!(
        error.to_string(),
        "the retry count must be from 0 to 7, not 8"
    );

    const RTR2RTS_QP: u16 = 0x504;
    rig.inject(Fault::FailCommand {
        opcode: Some(RTR2RTS_QP),
        status: 3,
        syndrome: 0,
    });
    assert!(matches!(
        block_on(rig.nic.connect(&mut a.pair, connection)),
        Err(Error::Command(_))
    ));
    assert!(matches!(
        a.pair.post([Work::send(Data::none())]).unwrap_err().cause(),
        PostError::NotReady(_)
    ));
    block_on(rig.nic.reset(&mut a.pair)).unwrap();
    rig.reap(&mut a.cq, 0);
    rig.join(&mut a.pair, &mut b.pair);
    b.pair.post_recv([Recv::new(Data::none())]).unwrap();
    a.pair.post([Work::send(Data::none())]).unwrap();
    rig.one(&mut a.cq);
}
