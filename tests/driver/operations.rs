//! Each operation moves the right bytes.

use bluebell::{
    Access, Connected, Data, Destination, Kind, PostError, QKey, Rc, Recv, Returned, Status, Uc,
    Ud, Work, block_on,
};
use bluebell_sim::Fault;

use crate::family::{MOST_INLINE_WRITE, TELLS_SOLICITED};
use crate::rig::{N, Rig, SMALL, contents, ids, message, pattern};

fn sends_and_writes<T: Connected>(kind: T) {
    let rig = Rig::new();
    let (mut a, mut b) = rig.connected(kind, SMALL.inline(100));
    let target = rig.region(&[0; 8], Access::WRITE);
    b.pair
        .post_recv((0..3).map(|id| Recv::new(rig.buffer(&[])).id(id)))
        .unwrap();
    b.pair.post_recv([Recv::new(Data::none()).id(3)]).unwrap();

    let (to, long) = (target.remote(), pattern(7, 100));
    let batch = [
        Work::send(rig.buffer(b"..hello").part(2..7)).solicited(),
        Work::send_inline(&long).immediate(0xdead_beef),
        Work::send(Data::none()),
        Work::write(rig.buffer(b"abcd").part(0..4), to),
        Work::write_inline(b"efgh", to.offset(4)).immediate(9),
    ];
    a.pair
        .post(batch.into_iter().zip(10..).map(|(work, id)| work.id(id)))
        .unwrap();

    let sent = rig.reap_ok(&mut a.cq, 5);
    assert_eq!(ids(&sent), [10, 11, 12, 13, 14]);
    assert!(
        sent.iter()
            .all(|done| done.kind() == Kind::Send && done.pair() == a.pair.number())
    );
    let buffers = Vec::from_iter(
        sent.into_iter()
            .map(|done| done.into_buffer().map(|buffer| buffer[2])),
    );
    assert_eq!(buffers, [Some(b'h'), None, None, Some(b'c'), None]);

    let mut received = rig.reap_ok(&mut b.cq, 4);
    let facts = received.iter().map(|done| {
        (
            done.kind(),
            done.bytes(),
            done.immediate(),
            done.solicited(),
        )
    });
    let [yes, no] = [true, false].map(|solicited| TELLS_SOLICITED.then_some(solicited));
    assert!(facts.eq([
        (Kind::Recv, 5, None, yes),
        (Kind::Recv, 100, Some(0xdead_beef), no),
        (Kind::Recv, 0, None, no),
        (Kind::RecvWrite, 4, Some(9), no),
    ]));
    assert_eq!(
        [message(received.remove(0)), message(received.remove(0))],
        [b"hello".to_vec(), long]
    );
    assert_eq!(contents(&target), b"abcdefgh");
}

#[test]
fn rc_sends_and_writes() {
    sends_and_writes(Rc);
}

#[test]
fn uc_sends_and_writes() {
    sends_and_writes(Uc);
}

#[test]
fn atomics_return_the_former_word_in_native_order() {
    let rig = Rig::new();
    let (mut a, _b) = rig.connected(Rc, SMALL);
    let mut word = rig.region(&[0; 16], Access::ATOMIC);
    word.store(8, 0x0102_0304_0506_07ff).unwrap();
    let at = word.remote().offset(8);
    a.pair
        .post([
            Work::fetch_add(rig.buffer(&[]), at, 1),
            Work::compare_swap(rig.buffer(&[]), at, 0, 5),
            Work::compare_swap(rig.buffer(&[]), at, 0x0102_0304_0506_0800, 77),
        ])
        .unwrap();
    let former = rig.reap_ok(&mut a.cq, 3).into_iter();
    let former =
        former.map(|done| u64::from_ne_bytes(*done.into_buffer().unwrap().first_chunk().unwrap()));
    assert!(former.eq([
        0x0102_0304_0506_07ff,
        0x0102_0304_0506_0800,
        0x0102_0304_0506_0800
    ]));
    assert_eq!((word.load(0), word.load(8)), (Ok(0), Ok(77)));
}

#[test]
fn a_completion_names_its_operation_however_it_ends_and_after_its_buffer_is_taken() {
    use bluebell::Operation::{CompareSwap, FetchAdd, Read, Send, Write};
    let rig = Rig::new();
    let region = rig.region(&[0; 8], Access::ALL);
    let at = region.remote();
    for (is_signalled, is_flushed) in [(false, false), (true, false), (false, true)] {
        let (mut a, mut b) = rig.connected(Rc, SMALL.inline(200));
        let receives = (0..3).map(|_| Recv::new(rig.buffer(&[])));
        b.pair.post_recv(receives).unwrap();
        if is_flushed {
            block_on(rig.nic.flush(&mut a.pair)).unwrap();
        }
        let (batch, expected): (Vec<_>, Vec<_>) = [
            (Work::write(rig.buffer(&[]).part(0..8), at), (Write, true)),
            (Work::read(rig.buffer(&[]).part(0..8), at), (Read, true)),
            (Work::send(rig.buffer(&[])).immediate(1), (Send, true)),
            (Work::fetch_add(rig.buffer(&[]), at, 1), (FetchAdd, true)),
            (Work::write_inline(&[1; 8], at), (Write, false)),
            (
                Work::compare_swap(rig.buffer(&[]), at, 0, 1),
                (CompareSwap, true),
            ),
            (Work::send_inline(&[1; 200]), (Send, false)),
            (Work::read(region.part(0..8), at), (Read, false)),
        ]
        .into_iter()
        .unzip();
        let signal = |work| match is_signalled {
            true => Work::signalled(work),
            false => work,
        };
        a.pair.post(batch.into_iter().map(signal)).unwrap();
        for (mut done, (operation, has_buffer)) in rig.reap(&mut a.cq, 8).into_iter().zip(expected)
        {
            assert_eq!(done.take_buffer().is_some(), has_buffer);
            assert!(done.take_buffer().is_none());
            assert_eq!(
                (done.operation(), done.is_ok()),
                (Some(operation), !is_flushed)
            );
        }
        if !is_flushed {
            assert!((rig.reap_ok(&mut b.cq, 2).iter()).all(|done| done.operation().is_none()));
        }
    }
}

#[test]
fn a_fenced_write_sends_what_the_read_before_it_fetched() {
    let rig = Rig::new();
    let (mut a, _b) = rig.connected(Rc, SMALL);
    let bytes = pattern(3, 5000);
    let from = rig.region(&bytes, Access::READ);
    let (through, to) = (
        rig.region(&[0; 5000], Access::LOCAL),
        rig.region(&[0; 5000], Access::WRITE),
    );
    let read = Work::read(through.part(0..5000), from.remote());
    a.pair
        .post([
            read,
            Work::write(through.part(0..5000), to.remote()).fenced(),
        ])
        .unwrap();
    rig.reap_ok(&mut a.cq, 2);
    assert_eq!(contents(&to), bytes);
}

#[test]
fn lists_gather_and_scatter_across_the_end_of_the_ring() {
    let rig = Rig::new();
    let (mut a, mut b) = rig.connected(Rc, SMALL.depth(3).send_sge(9).recv_sge(3));
    let shared = rig.region(&pattern(0, 90), Access::LOCAL);
    let mut lists = rig.nic.memory().lists::<N>(2, 9).unwrap();
    let (mut gather, mut scatter) = (lists.get().unwrap(), lists.get().unwrap());
    gather.push(rig.buffer(b"head").part(0..4)).unwrap();
    (0..8).for_each(|index| {
        gather
            .push(shared.part(index * 10..index * 10 + 10))
            .unwrap()
    });
    let expected = [b"head".to_vec(), pattern(0, 80)].concat();

    // On mlx5, three entries a request on a ring of sixteen: each place has its turn at the wrap.
    for _ in 0..40 {
        scatter.push(rig.buffer(&[]).part(0..50)).unwrap();
        scatter.push(rig.buffer(&[])).unwrap();
        b.pair.post_recv([Recv::new(scatter)]).unwrap();
        a.pair.post([Work::send(gather)]).unwrap();
        let received = rig.one(&mut b.cq);
        assert_eq!(received.bytes(), 84);
        let (Returned::List(sent), Returned::List(filled)) =
            (rig.one(&mut a.cq).into_memory(), received.into_memory())
        else {
            panic!("both lists come back");
        };
        (gather, scatter) = (sent, filled);
        let [second, first] = [(); 2].map(|()| scatter.pop().unwrap().into_buffer().unwrap());
        assert_eq!([&first[..50], &second[..34]].concat(), expected);
    }
}

#[test]
fn the_largest_descriptor_works_and_wraps() {
    let rig = Rig::new();
    let (mut a, _b) = rig.connected(
        Rc,
        SMALL
            .depth(2)
            .ops(bluebell::Ops::Rdma)
            .inline(MOST_INLINE_WRITE as u32),
    );
    let target = rig.region(&[0; MOST_INLINE_WRITE], Access::WRITE);
    for seed in 0..40 {
        let bytes = pattern(seed, MOST_INLINE_WRITE);
        a.pair
            .post([
                Work::write_inline(&[], target.remote()),
                Work::write_inline(&bytes, target.remote()),
            ])
            .unwrap();
        rig.reap_ok(&mut a.cq, 2);
        assert_eq!(contents(&target), bytes);
    }
}

#[test]
fn datagrams_arrive_with_their_sender_and_only_under_the_right_key() {
    let rig = Rig::new();
    let (mut a, mut b) = (rig.link(Ud, SMALL), rig.link(Ud, SMALL));
    for link in [&mut a, &mut b] {
        block_on(rig.nic.activate(&mut link.pair, 1, QKey(0x1234))).unwrap();
    }
    b.pair
        .post_recv((0..3).map(|_| Recv::new(rig.buffer(&[]))))
        .unwrap();
    let [wrong, right] =
        [0x4321, 0x1234].map(|key| Destination::new(rig.route(), b.pair.number(), QKey(key)));
    a.pair
        .post([
            Work::send_inline_to(b"lost", &wrong),
            Work::send_to(rig.buffer(b"one").part(0..3), &right),
            Work::send_inline_to(b"two", &right).immediate(2),
        ])
        .unwrap();
    rig.reap_ok(&mut a.cq, 3);
    for (done, (text, immediate)) in rig
        .reap_ok(&mut b.cq, 2)
        .into_iter()
        .zip([(b"one", None), (b"two", Some(2))])
    {
        assert_eq!(
            (done.sender(), done.immediate()),
            (a.pair.number(), immediate)
        );
        assert_eq!(&message(done)[Ud::HEADER_BYTES..], text);
    }

    let long = rig.region(&[0; 1025], Access::LOCAL);
    let cause = a
        .pair
        .post([Work::send_to(long.part(0..1025), &right)])
        .unwrap_err()
        .cause();
    assert!(matches!(
        cause,
        PostError::DatagramTooLong {
            bytes: 1025,
            most: 1024,
            ..
        }
    ));
}

#[test]
fn counters_wrap_with_requests_of_mixed_lengths_in_flight() {
    let rig = Rig::new();
    let (mut a, mut b) = rig.connected(Rc, SMALL.depth(8).inline(150));
    let mut pool = rig.nic.memory().buffers::<N>(7).unwrap();
    let bytes = pattern(0, 256);
    let text = |id: u64| &bytes[id as usize % 100..][..id as usize % 150];
    for first in (0..70_000).step_by(7) {
        b.pair
            .post_recv((first..first + 7).map(|id| Recv::new(pool.get().unwrap()).id(id)))
            .unwrap();
        a.pair
            .post((first..first + 7).map(|id| Work::send_inline(text(id)).id(id)))
            .unwrap();
        assert!(
            ids(&rig.reap_ok(&mut a.cq, 7))
                .into_iter()
                .eq(first..first + 7)
        );
        for (done, id) in rig.reap_ok(&mut b.cq, 7).into_iter().zip(first..) {
            let (found, len, buffer) = (done.id(), done.bytes(), done.into_buffer().unwrap());
            assert_eq!((found, &buffer[..len]), (id, text(id)));
            pool.put(buffer).unwrap();
        }
    }
}

#[test]
fn a_reliable_connection_rides_out_lost_frames_and_a_late_receive() {
    let rig = Rig::new();
    let (mut a, mut b) = rig.connected(Rc, SMALL);
    let bytes = pattern(1, 200_000);
    let (from, to) = (
        rig.region(&bytes, Access::LOCAL),
        rig.region(&vec![0; bytes.len()], Access::WRITE),
    );
    rig.inject(Fault::Loss {
        percent: 5.0,
        seed: 1,
    });
    a.pair
        .post([Work::write(from.part(0..bytes.len()), to.remote())])
        .unwrap();
    rig.one(&mut a.cq);
    assert_eq!(contents(&to), bytes);

    rig.sim.card().clear_faults();
    a.pair.post([Work::send_inline(b"early")]).unwrap();
    rig.sim.advance(std::time::Duration::from_secs(1));
    rig.reap(&mut a.cq, 0);
    b.pair.post_recv([Recv::new(rig.buffer(&[]))]).unwrap();
    rig.one(&mut a.cq);
    assert_eq!(message(rig.one(&mut b.cq)), b"early");
}

#[test]
fn a_message_too_long_for_its_receive_fails_both_ends() {
    let rig = Rig::new();
    let (mut a, mut b) = rig.connected(Rc, SMALL);
    b.pair
        .post_recv([Recv::new(rig.buffer(&[]).part(0..4))])
        .unwrap();
    a.pair.post([Work::send_inline(b"too long")]).unwrap();
    assert_eq!(rig.statuses(&mut a.cq, 1), [Status::RemoteInvalidRequest]);
    assert_eq!(rig.statuses(&mut b.cq, 1), [Status::LocalLength]);
}
