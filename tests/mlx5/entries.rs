//! An mlx5 CQ entry names its pair twice, and the two must agree.

use bluebell::{CqError, CqRequest, Rc, Recv, Work, block_on};
use bluebell_sim::Fault;

use crate::family::name_in_entries;
use crate::rig::{Rig, SMALL};

#[test]
fn another_live_pairs_index_is_refused() {
    let rig = Rig::new();
    let mut cq = block_on(rig.nic.create_cq(CqRequest::new(200))).unwrap();
    let [mut first, mut second] = [(); 2].map(|()| rig.pair(&cq, SMALL));
    let mut peer = rig.link(Rc, SMALL);
    rig.join(&mut first, &mut peer.pair);
    for pair in [&mut first, &mut second] {
        pair.post_recv([Recv::new(rig.buffer(&[]))]).unwrap();
    }
    rig.inject(Fault::BogusUserIndex(name_in_entries(1, second.number())));
    peer.pair.post([Work::send_inline(b"x")]).unwrap();
    assert_eq!(cq.poll(drop), Err(CqError::BadEntry));
}
