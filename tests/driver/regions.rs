//! Peers reach what is exposed, with the rights given, and nothing else.

use std::collections::HashSet;

use bluebell::{
    Access, Block, Error, Event, MIB, Rc, Recv, Remote, RemoteKey, Status, Uc, Work, block_on,
};
use bluebell_sim::Fault;

use crate::family::keys_before;
use crate::rig::{IP, N, Rig, SMALL, contents, pattern, power_on, profile};

/// How a WRITE, a READ and an atomic at `at` end, each on a connection of its own.
fn probe(rig: &Rig, at: Remote) -> [Status; 3] {
    let buffer = || rig.buffer(&[0xff; 8]);
    [
        Work::write(buffer().part(0..8), at),
        Work::read(buffer().part(0..8), at),
        Work::fetch_add(buffer(), at, 1),
    ]
    .map(|work| {
        let (mut a, _b) = rig.connected(Rc, SMALL);
        a.pair.post([work]).unwrap();
        rig.statuses(&mut a.cq, 1)[0]
    })
}

const REFUSED: [Status; 3] = [Status::RemoteAccess; 3];

#[test]
fn each_right_opens_its_own_operation_alone() {
    let rig = Rig::new();
    for (index, access) in [Access::WRITE, Access::READ, Access::ATOMIC, Access::LOCAL]
        .into_iter()
        .enumerate()
    {
        let region = rig.region(&[0; 8], access);
        let expected = [0, 1, 2].map(|at| {
            if at == index {
                Status::Success
            } else {
                Status::RemoteAccess
            }
        });
        assert_eq!(probe(&rig, region.remote()), expected);
        assert_eq!(region.load(0), Ok([u64::MAX, 0, 1, 0][index]));
    }
    assert!(matches!(
        rig.nic.poll_event(),
        Some(Event::PairFailed {
            cause: Status::RemoteAccess,
            ..
        })
    ));
}

#[test]
fn a_wrong_key_range_or_domain_changes_nothing() {
    let rig = Rig::new();
    let region = rig.region(&[0; 12], Access::ALL);
    let at = region.remote();
    assert_eq!(
        probe(
            &rig,
            Remote {
                key: RemoteKey(at.key.0 ^ 1),
                ..at
            }
        ),
        REFUSED
    );
    assert_eq!(probe(&rig, at.offset(8)), REFUSED);
    assert_eq!(probe(&rig, at.offset(8u64.wrapping_neg())), REFUSED);
    assert_eq!(contents(&region), [0; 12]);

    let other = block_on(rig.nic.create_domain()).unwrap();
    let foreign = block_on(rig.nic.register(
        &other,
        rig.nic.memory().block(8).unwrap(),
        Access::ALL,
    ))
    .unwrap();
    assert_eq!(probe(&rig, foreign.remote()), REFUSED);
}

#[test]
fn a_refused_transfer_of_many_packets_moves_no_byte_either_way() {
    const LEN: usize = 10_000;
    let rig = Rig::new();
    let (near, far) = (pattern(1, LEN), pattern(2, LEN));
    let local = rig.region(&near, Access::LOCAL);
    let [open, closed] = [Access::ALL, Access::ATOMIC].map(|access| rig.region(&far, access));
    let at = open.remote();
    let key = RemoteKey(at.key.0 ^ 1);
    // The second is refused for its last byte alone, and the third's end wraps around.
    let address = u64::MAX - 7;
    for at in [
        Remote { key, ..at },
        at.offset(1),
        Remote { address, ..at },
        closed.remote(),
    ] {
        for work in [
            Work::write(local.part(0..LEN), at),
            Work::read(local.part(0..LEN), at),
        ] {
            let (mut a, _b) = rig.connected(Rc, SMALL);
            a.pair.post([work]).unwrap();
            assert_eq!(rig.statuses(&mut a.cq, 1), [Status::RemoteAccess]);
        }
        // UC drops the request without a word.
        let (mut a, _b) = rig.connected(Uc, SMALL);
        a.pair.post([Work::write(local.part(0..LEN), at)]).unwrap();
        rig.one(&mut a.cq);
    }
    assert!([&local, &open, &closed].map(contents) == [near, far.clone(), far]);
}

#[test]
fn a_connection_can_withhold_a_right_that_the_region_has() {
    let rig = Rig::new();
    let region = rig.region(&[0; 8], Access::ALL);
    let (mut a, mut b) = (rig.link(Rc, SMALL), rig.link(Rc, SMALL));
    rig.join_with(&mut a.pair, &mut b.pair, |connection| {
        connection.access(Access::READ)
    });
    a.pair
        .post([
            Work::read(region.part(0..4), region.remote()),
            Work::write_inline(b"x", region.remote()),
        ])
        .unwrap();
    let succeeded = rig.reap(&mut a.cq, 2).into_iter().map(|done| done.is_ok());
    assert!(succeeded.eq([true, false]));
    assert_eq!(contents(&region), [0; 8]);
}

#[test]
fn no_key_opens_the_static_memory_to_a_peer() {
    let (judge, board) = power_on(&profile(&[]));
    let memory = bluebell_sim::memory(32 * MIB).unwrap();
    let rig = Rig::open(judge, board.with_seed(0), memory, IP);
    let (buffer, known) = (
        rig.buffer(&[]),
        rig.region(&[0], Access::LOCAL).remote().key.0,
    );
    // The domain's key was made just before this one.
    let (mut a, mut b) = (rig.link(Rc, SMALL), rig.link(Rc, SMALL));
    for key in keys_before(known) {
        rig.join(&mut a.pair, &mut b.pair);
        let at = Remote {
            address: buffer.as_ptr().addr() as u64,
            key: RemoteKey(key),
        };
        a.pair.post([Work::write_inline(b"x", at)]).unwrap();
        assert_eq!(rig.statuses(&mut a.cq, 1), [Status::RemoteAccess]);
        for link in [&mut a, &mut b] {
            block_on(rig.nic.reset(&mut link.pair)).unwrap();
            rig.reap(&mut link.cq, 0);
        }
    }
    assert_eq!(buffer[0], 0);
}

#[test]
fn revoking_gives_the_block_back_and_the_next_exposure_is_another() {
    let rig = Rig::new();
    let (mut block, mut seen) = (rig.nic.memory().block(8).unwrap(), Vec::new());
    for _ in 0..16 {
        let region = block_on(rig.nic.register(&rig.domain, block, Access::ALL)).unwrap();
        if let Some(&earlier) = seen.last() {
            assert_eq!(probe(&rig, earlier), REFUSED);
        }
        seen.push(region.remote());
        block = block_on(rig.nic.revoke(region)).unwrap();
    }
    assert_eq!(probe(&rig, seen[15]), REFUSED);
    assert_eq!(block[..], [0; 8]);
    assert_eq!(
        HashSet::<u64>::from_iter(seen.iter().map(|at| at.address)).len(),
        16
    );
    assert!(HashSet::<RemoteKey>::from_iter(seen.iter().map(|at| at.key)).len() > 8);
}

#[test]
fn a_region_stays_until_no_request_or_list_names_it_and_the_card_agrees() {
    let rig = Rig::new();
    let (mut a, _b) = rig.connected(Rc, SMALL);
    let (region, to) = (
        rig.region(&[0; 8], Access::LOCAL),
        rig.region(&[0; 4], Access::WRITE),
    );
    let mut list = rig.nic.memory().lists::<N>(1, 1).unwrap().get().unwrap();
    let refused = |region| block_on(rig.nic.revoke(region)).unwrap_err();

    a.pair
        .post([Work::write(region.part(0..4), to.remote())])
        .unwrap();
    let busy = refused(region);
    assert!(matches!(busy.error, Error::Busy(_)));
    rig.one(&mut a.cq);
    list.push(busy.value.part(0..1)).unwrap();
    let busy = refused(busy.value);
    assert!(list.pop().is_some());

    rig.inject(Fault::FailCommand {
        opcode: None,
        status: 6,
        syndrome: 0,
    });
    let failed = refused(busy.value);
    assert!(matches!(failed.error, Error::Command(_)));
    block_on(rig.nic.revoke(failed.value)).unwrap();
}

#[test]
fn peers_lose_their_rights_whatever_still_names_the_region() {
    let rig = Rig::new();
    let (mut a, _b) = rig.connected(Rc, SMALL);
    let region = rig.region(&[0; 8], Access::ALL);
    let (remote, mut list) = (
        region.remote(),
        rig.nic.memory().lists::<N>(1, 1).unwrap().get().unwrap(),
    );
    list.push(region.part(0..8)).unwrap();
    a.pair.post_recv([Recv::new(region.part(0..8))]).unwrap();
    assert_ne!(probe(&rig, remote), REFUSED);

    let busy = block_on(rig.nic.revoke(region)).unwrap_err();
    assert!(matches!(busy.error, Error::Busy(_)));
    assert_eq!(probe(&rig, remote), REFUSED);
    drop(list);
    let busy = block_on(rig.nic.revoke(busy.value)).unwrap_err();
    block_on(rig.nic.destroy_link(a, drop)).unwrap();
    block_on(rig.nic.revoke(busy.value)).unwrap();
}

#[test]
fn the_boards_own_memory_can_be_registered_at_any_alignment() {
    let rig = Rig::new();
    let (mut a, _b) = rig.connected(Rc, SMALL);
    let bytes = pattern(5, 70_001);
    let own = &mut vec![0; bytes.len() + 3].leak()[3..];
    let address = own.as_ptr();
    let to = block_on(
        rig.nic
            .register(&rig.domain, Block::from(own), Access::WRITE),
    )
    .unwrap();
    let from = rig.region(&bytes, Access::LOCAL);
    a.pair
        .post([Work::write(from.part(0..bytes.len()), to.remote())])
        .unwrap();
    rig.one(&mut a.cq);
    assert!(matches!(to.load(0), Err(Error::Invalid(_))));
    assert!(matches!(
        to.read(70_000, &mut [0; 2]),
        Err(Error::OutOfRange { value: 70_002, .. })
    ));

    let own = block_on(rig.nic.revoke(to)).unwrap().into_static().unwrap();
    assert_eq!((own.as_ptr(), &own[..]), (address, &bytes[..]));
}

#[test]
fn a_failed_registration_gives_the_block_back() {
    let rig = Rig::new();
    let before = rig.holdings();
    for len in [0, 100] {
        rig.inject(Fault::FailCommand {
            opcode: None,
            status: 0x0f,
            syndrome: 0,
        });
        let block = rig.nic.memory().block(len).unwrap();
        let refused = block_on(rig.nic.register(&rig.domain, block, Access::ALL)).unwrap_err();
        assert_eq!(refused.value.unwrap().len(), len);
    }
    assert_eq!(rig.holdings(), before);
}

#[test]
fn a_block_of_another_cards_memory_is_refused() {
    let (rig, other) = (Rig::new(), Rig::new());
    let block = other.nic.memory().block(8).unwrap();
    let refused = block_on(rig.nic.register(&rig.domain, block, Access::ALL)).unwrap_err();
    assert_eq!(
        (refused.error, refused.value.is_some()),
        (Error::OtherCard, true)
    );
}

#[test]
fn one_region_is_copied_into_another_within_the_bounds_of_both() {
    let rig = Rig::new();
    let from = rig.region(b"abcdef", Access::LOCAL);
    let mut to = rig.region(b"....", Access::LOCAL);
    to.copy_from(1, &from, 3..6).unwrap();
    assert!(to.copy_from(2, &from, 0..3).is_err());
    assert!(to.copy_from(0, &from, 4..7).is_err());
    assert_eq!(contents(&to), b".def");
}

#[test]
fn a_link_that_is_dropped_lets_go_of_its_regions_when_the_card_closes() {
    let (judge, board) = power_on(&profile(&[]));
    let memory = bluebell_sim::memory(16 * MIB).unwrap();
    let free = memory.free_bytes();
    let rig = Rig::open(judge, board, memory, IP);
    let (mut link, region) = (rig.link(Rc, SMALL), rig.region(b"named", Access::LOCAL));
    link.pair.post_recv([Recv::new(region.part(0..1))]).unwrap();
    drop((link, region));
    drop(rig);
    assert_eq!(memory.free_bytes(), free);
}
