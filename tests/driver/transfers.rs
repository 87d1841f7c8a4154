//! Batches that are gathered in an array before they are posted.

use bluebell::{Access, Rc, Transfers};

use crate::rig::{N, Rig, SMALL, contents, ids};

#[test]
fn transfers_are_written_and_read_back_from_the_same_array() {
    let rig = Rig::new();
    let (mut a, _b) = rig.connected(Rc, SMALL);
    let region = rig.region(b"........", Access::ALL);
    let mut batch = Transfers::<N, 2>::new();
    for (id, bytes) in [(0, b"abc-"), (4, b"def-")] {
        let to = region.remote().offset(id);
        batch.push(id, rig.buffer(bytes), 3, to).unwrap();
    }
    a.pair.post(batch.writes()).unwrap();
    assert_eq!(ids(&rig.reap_ok(&mut a.cq, 2)), [0, 4]);
    assert_eq!(contents(&region), b"abc.def.");

    assert!(batch.is_empty());
    let from = region.remote().offset(2);
    batch.push(7, rig.buffer(b"----"), 3, from).unwrap();
    a.pair.post(batch.reads()).unwrap();
    assert_eq!(&rig.one(&mut a.cq).into_buffer().unwrap()[..4], b"c.d-");
}

#[test]
fn a_transfer_that_is_refused_or_never_posted_gives_its_buffer_back() {
    let rig = Rig::new();
    let to = rig.region(b"........", Access::ALL).remote();
    let mut pool = rig.nic.memory().buffers::<N>(3).unwrap();
    let mut batch = Transfers::<N, 2>::new();
    let taken = [0, N + 1, N, 1, 1].map(|len| batch.push(0, pool.get().unwrap(), len, to).is_ok());
    assert_eq!(taken, [false, false, true, true, false]);
    assert_eq!((batch.len(), pool.available()), (2, 1));
    let first = batch.reads().next();
    assert_eq!((batch.len(), pool.available()), (0, 2));
    drop(first);
    batch.push(0, pool.get().unwrap(), 1, to).unwrap();
    drop(batch);
    assert_eq!(pool.available(), 3);
}
