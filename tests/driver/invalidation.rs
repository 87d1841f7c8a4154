//! SEND with invalidate, as we post it and as a peer does.

use bluebell::{
    Access, Connection, Data, Event, Kind, MIB, PostError, Rc, Recv, RemoteKey, Status, Work,
    block_on,
};

use crate::rig::{N, Rig, SMALL, contents, ids, pattern, power_on, profile};

const KEY: RemoteKey = RemoteKey(0x1234_56a7);
const TRANSPORT_HEADER: usize = 12;
const ICRC: usize = 4;

/// Checks a frame that ends a SEND with invalidate, and makes it end a plain SEND, whose data then
/// has the key too. That is the only way to have one of our own cards acknowledge it.
fn check_and_disarm(frame: &mut [u8], (opcode, plain): (u8, u8), data: &[u8]) {
    let (packet, icrc) = frame.split_last_chunk_mut::<ICRC>().unwrap();
    let expected = [&KEY.0.to_be_bytes(), data].concat();
    let start = packet.len() - expected.len() - TRANSPORT_HEADER;
    let packet = &mut packet[start..];
    assert_eq!(packet[0], opcode);
    assert_eq!(packet[TRANSPORT_HEADER..], expected);
    // A CRC is linear, so the bytes before these do not matter to its change.
    let before = crc32fast::hash(packet);
    packet[0] = plain;
    *icrc = (u32::from_le_bytes(*icrc) ^ before ^ crc32fast::hash(packet)).to_le_bytes();
}

#[test]
fn the_key_goes_in_the_last_packet_and_the_send_completes() {
    const ONLY: (u8, u8) = (0x17, 0x04);
    const LAST: (u8, u8) = (0x16, 0x02);
    let (near, (judge, board)) = (Rig::new(), power_on(&profile(&[])));
    judge.0.card().set_mac([2, 0, 0, 0, 0, 9]);
    let memory = bluebell_sim::memory(16 * MIB).unwrap();
    let far = Rig::open(judge, board, memory, [192, 0, 2, 9].into());
    let (mut a, mut b) = (near.link(Rc, SMALL.inline(16)), far.link(Rc, SMALL));
    let (ours, theirs) = (a.pair.endpoint(), b.pair.endpoint());
    for (from, to, pair, peer) in [
        (&near, &far, &mut a.pair, theirs),
        (&far, &near, &mut b.pair, ours),
    ] {
        let route = from.source.route(to.source.gid(), to.source.mac()).unwrap();
        block_on(from.nic.connect(pair, Connection::new(route, peer))).unwrap();
    }
    let long = pattern(1, 4096 + 8);
    let source = near.region(&long, Access::LOCAL);
    let landing = far.region(&[0; 8192], Access::LOCAL);

    let sends: [(Work<'_, Rc, N>, _, &[u8]); 4] = [
        (Work::send(near.buffer(b"abcd").part(0..4)), ONLY, b"abcd"),
        (Work::send_inline(b"in the ring."), ONLY, b"in the ring."),
        (Work::send(Data::none()), ONLY, b""),
        (Work::send(source.part(0..long.len())), LAST, &long[4096..]),
    ];
    for (id, (work, opcodes, data)) in (1..).zip(sends) {
        let receive = Recv::new(landing.part(0..8192));
        b.pair.post_recv([receive]).unwrap();
        a.pair.post([work.invalidate(KEY).id(id)]).unwrap();
        let mut frames = near.sim.card().take_outgoing();
        check_and_disarm(frames.last_mut().unwrap(), opcodes, data);
        for frame in frames {
            far.sim.card().receive(&frame);
        }
        for frame in far.sim.card().take_outgoing() {
            near.sim.card().receive(&frame);
        }
        let done = near.one(&mut a.cq);
        assert_eq!((done.id(), done.kind()), (id, Kind::Send));
        far.one(&mut b.cq);
    }
}

#[test]
fn only_a_send_without_immediate_data_can_invalidate() {
    let rig = Rig::new();
    let (mut a, _b) = rig.connected(Rc, SMALL);
    let target = rig.region(&[0; 8], Access::ALL);
    let to = target.remote();
    let wrong = [
        Work::send(rig.buffer(&[])).immediate(1).invalidate(KEY),
        Work::send_inline(b"a").invalidate(KEY).immediate(1),
        Work::write(rig.buffer(&[]).part(0..8), to).invalidate(KEY),
        Work::write_inline(b"a", to).invalidate(KEY),
        Work::read(rig.buffer(&[]).part(0..8), to).invalidate(KEY),
        Work::fetch_add(rig.buffer(&[]), to, 1).invalidate(KEY),
        Work::compare_swap(rig.buffer(&[]), to, 0, 1).invalidate(KEY),
    ];
    for work in wrong {
        let batch = [Work::write(Data::none(), to).id(7), work];
        let rejected = a.pair.post(batch).unwrap_err();
        let cause = PostError::InvalidateNotAllowed;
        assert_eq!((rejected.cause(), rejected.posted()), (cause, 1));
        assert_eq!(ids(&rig.reap_ok(&mut a.cq, 1)), [7]);
        let alone = a.pair.post(Vec::from_iter(rejected)).unwrap_err();
        assert_eq!(
            alone.to_string(),
            "only a SEND without immediate data can invalidate a key"
        );
    }
    assert_eq!(contents(&target), [0; 8]);
}

#[test]
fn a_peer_that_would_invalidate_our_key_loses_its_connection_and_the_key_stays() {
    let rig = Rig::new();
    let target = rig.region(&[0; 4], Access::ALL);
    let (mut peer, mut ours) = rig.connected(Rc, SMALL);
    ours.pair.post_recv([Recv::new(rig.buffer(&[]))]).unwrap();
    let work = Work::send_inline(b"over").invalidate(target.remote().key);
    peer.pair.post([work]).unwrap();
    assert_eq!(rig.statuses(&mut peer.cq, 1), [Status::RemoteAccess]);
    assert_eq!(rig.statuses(&mut ours.cq, 1), [Status::Flushed]);
    let event = rig.nic.poll_event();
    assert!(matches!(event, Some(Event::PairFailed { .. })), "{event:?}");

    let (mut other, _ours) = rig.connected(Rc, SMALL);
    let write = Work::write_inline(b"live", target.remote());
    other.pair.post([write]).unwrap();
    rig.one(&mut other.cq);
    assert_eq!(contents(&target), b"live");
}
