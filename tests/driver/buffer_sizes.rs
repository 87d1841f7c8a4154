//! Buffers of several sizes on one connection.

use bluebell::{Access, Buffer, CqError, Pool, PostError, Rc, Recv, Returned, Work, block_on};
use bluebell_sim::Fault;

use crate::rig::{N, Rig, SMALL, contents, message, pattern};

const LARGE: usize = 20_000;

fn large_pool(rig: &Rig) -> Pool<Buffer<LARGE>> {
    rig.nic.memory().buffers(4).unwrap()
}

fn filled(pool: &mut Pool<Buffer<LARGE>>, seed: u8) -> Buffer<LARGE> {
    let mut buffer = pool.get().unwrap();
    buffer.copy_from_slice(&pattern(seed, LARGE));
    buffer
}

#[test]
fn short_messages_and_long_payloads_share_a_connection_and_each_returns_to_its_pool() {
    let rig = Rig::new();
    let (mut a, mut b) = rig.connected(Rc, SMALL);
    let (mut large, mut small) = (large_pool(&rig), rig.nic.memory().buffers::<N>(2).unwrap());
    let region = rig.region(&[0; LARGE], Access::ALL);
    let receives = [
        Recv::new(large.get().unwrap().large_part(0..LARGE)),
        Recv::new(small.get().unwrap()),
    ];
    b.pair.post_recv(receives).unwrap();
    let batch = [
        Work::send(filled(&mut large, 1).large_part(0..LARGE)),
        Work::write(filled(&mut large, 2).large_part(0..LARGE), region.remote()),
        Work::read(large.get().unwrap().large_part(0..LARGE), region.remote()),
        Work::send(small.get().unwrap().part(0..5)),
    ];
    a.pair.post(batch).unwrap();

    let mut seen = Vec::new();
    for mut done in [rig.reap_ok(&mut a.cq, 4), rig.reap_ok(&mut b.cq, 2)]
        .into_iter()
        .flatten()
    {
        if let Some(buffer) = done.take_buffer_of(&small) {
            seen.push((done.bytes(), None));
            small.put(buffer).unwrap();
        } else {
            let buffer = done.take_buffer_of(&large).unwrap();
            assert_eq!(buffer[..], pattern(buffer[0], LARGE));
            seen.push((done.bytes(), Some(buffer[0])));
            large.put(buffer).unwrap();
        }
    }
    let sent = [(0, Some(1)), (0, Some(2)), (0, Some(2)), (0, None)];
    assert_eq!(seen, [&sent[..], &[(LARGE, Some(1)), (5, None)]].concat());
    assert_eq!(contents(&region), pattern(2, LARGE));
    assert_eq!((large.available(), small.available()), (4, 2));
}

#[test]
fn a_large_buffer_that_comes_back_small_is_claimed_or_dropped_into_its_own_pool() {
    let rig = Rig::new();
    let mut link = rig.link(Rc, SMALL);
    let (mut large, mut small) = (large_pool(&rig), rig.nic.memory().buffers::<N>(1).unwrap());
    let mut lists = rig.nic.memory().lists::<N>(1, 1).unwrap();

    let beyond = Recv::new(filled(&mut large, 3).large_part(1..LARGE + 1));
    let mut rejected = link.pair.post_recv([beyond]).unwrap_err();
    assert_eq!(rejected.cause(), PostError::OutOfBounds);
    let start = rejected
        .next()
        .unwrap()
        .into_memory()
        .into_buffer()
        .unwrap();
    let start = large_pool(&rig)
        .claim(small.put(start).unwrap_err())
        .unwrap_err();
    let whole = large.local().claim(start).unwrap();
    assert_eq!(whole[..], pattern(3, LARGE));

    let mut list = lists.get().unwrap();
    list.push(whole.large_part(0..LARGE)).unwrap();
    link.pair.post_recv([Recv::new(list)]).unwrap();
    block_on(rig.nic.flush(&mut link.pair)).unwrap();
    let mut done = rig.reap(&mut link.cq, 1).remove(0);
    assert!(done.take_buffer_of(&large).is_none());
    assert!(matches!(done.take_memory(), Returned::List(_)));
    assert_eq!((large.available(), lists.available()), (4, 1));
}

#[test]
fn a_short_message_is_scattered_into_a_large_buffer_from_its_start_alone() {
    let rig = Rig::new();
    let (mut a, mut b) = rig.connected(Rc, SMALL.scatter_to_cqe());
    let mut large = large_pool(&rig);
    let inside = Recv::new(large.get().unwrap().large_part(8..8 + N));
    let cause = b.pair.post_recv([inside]).unwrap_err().cause();
    assert_eq!(cause, PostError::NotWholeBuffer);
    // Immediate data takes the poll's slow path.
    for send in [
        Work::send_inline(b"hi"),
        Work::send_inline(b"hi").immediate(1),
    ] {
        let whole = Recv::new(filled(&mut large, 0).large_part(0..LARGE));
        b.pair.post_recv([whole]).unwrap();
        a.pair.post([send]).unwrap();
        assert_eq!(message(rig.one(&mut b.cq)), b"hi");
    }
}

#[test]
fn a_message_is_never_longer_than_the_part_that_was_posted() {
    for posted in [10, N + 10] {
        let rig = Rig::new();
        let (mut a, mut b) = rig.connected(Rc, SMALL);
        let part = large_pool(&rig).get().unwrap().large_part(0..posted);
        b.pair.post_recv([Recv::new(part)]).unwrap();
        rig.inject(Fault::BogusByteCount(posted as u32 + 1));
        a.pair.post([Work::send_inline(b"hi")]).unwrap();
        rig.one(&mut a.cq);
        assert_eq!(b.cq.poll(|done| panic!("{done:?}")), Err(CqError::BadEntry));
    }
}
