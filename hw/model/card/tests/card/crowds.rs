//! More queue pairs than the card watches at once.

use std::time::Duration;

use bluebell_model::Barrier;
use bluebell_model::ViolationKind::MissingWriteBarrier;

use crate::rig::*;

const NOP: u8 = 0;
const TO_ERROR: u32 = 0x507;
const FLUSHED: u8 = 5;

fn crowd(rig: &mut Rig) -> Vec<Qp> {
    let looped = |_| {
        let cq = rig.cq(16, 64);
        rig.looped(cq)
    };
    Vec::from_iter((0..200).map(looped))
}

#[test]
fn barriers_are_judged_again_once_a_queue_pair_is_used() {
    let mut rig = Rig::up();
    let mut qps = crowd(&mut rig);
    for _ in 0..3 {
        (qps.iter_mut()).for_each(|qp| rig.post(qp, Wqe::new(NOP)));
    }
    let qp = &mut qps[0];
    rig.post(qp, Wqe::new(NOP));
    rig.assert_clean();

    rig.card.barrier(Barrier::Write);
    let doorbell = rig.write_wqe(qp, Wqe::new(NOP));
    rig.write_record(qp);
    rig.commit(qp, &doorbell);
    rig.assert_only(MissingWriteBarrier, "send ring");
}

#[test]
fn every_failed_queue_pair_has_its_late_receive_flushed() {
    let mut rig = Rig::up();
    let mut qps = crowd(&mut rig);
    for qp in &mut qps {
        rig.ok(qp.change(TO_ERROR));
    }
    (qps.iter_mut()).for_each(|qp| rig.post_receive(qp, &[]));
    (0..2).for_each(|_| rig.card.advance(Duration::from_micros(1)));
    for qp in &mut qps {
        assert_eq!(rig.poll(qp), [Done::ReceiveFailed(FLUSHED)]);
    }
    rig.assert_clean();
}
