//! Opening and closing the card, and that memory comes back, but never too early.

use std::pin::pin;

use bluebell::sizing;
use bluebell::{
    Access, CqError, CqRequest, Error, MIB, MemoryError, PostError, Rc, Recv, Status, Work,
    block_on, poll_once,
};
use bluebell_sim::{Counts, HostState, Profile};

use crate::family::{
    CREATE_KEY, CREATE_LINK, DESTROY_CQ, DESTROY_DOMAIN, DESTROY_PAIR, DEVICES, LAST_COMMAND,
    OTHER_FAMILYS_DEVICE, PAGES_TO_THE_LAST, firmware_pages,
};
use crate::rig::{Card, IP, N, Rig, SMALL, power_on, profile};

#[test]
fn every_card_comes_up_and_shuts_down_in_order_with_every_page_returned() {
    for name in DEVICES {
        let (judge, board) = power_on(&Profile::load(name).unwrap());
        let memory = bluebell_sim::memory(128 * MIB).unwrap();
        let free = memory.free_bytes();
        assert_eq!(free as u64, sizing::usable_memory(128 * MIB as u64));
        let nic = block_on(Card::open(board, memory)).unwrap();
        let table = sizing::translation_memory(nic.limits().family(), free as u64) / 4096;
        assert_eq!(
            firmware_pages(nic.limits()) as usize + table as usize,
            judge.0.card().counts().firmware_pages
        );

        // The last command is held back, to look at the card before the reset hides any leak.
        if judge.0.card().host_state() != HostState::Absent {
            // A BlueField sends the same command for its host first.
            let let_pass = format!("delay-command={LAST_COMMAND}:0s");
            judge.0.card().inject(let_pass.parse().unwrap());
        }
        let delay = format!("delay-command={LAST_COMMAND}:1s");
        judge.0.card().inject(delay.parse().unwrap());
        let mut close = pin!(nic.close());
        assert!((0..100).all(|_| poll_once(close.as_mut()).is_pending()));
        let Counts {
            firmware_pages,
            eqs,
            uars,
            ..
        } = judge.0.card().counts();
        assert_eq!((firmware_pages, eqs, uars), (PAGES_TO_THE_LAST, 0, 0));
        block_on(close).unwrap();
        assert_eq!(memory.free_bytes(), free);
    }
}

#[test]
fn a_card_that_demands_too_much_is_told_apart_with_the_bytes_needed() {
    let profile = Profile::load(DEVICES[0]).unwrap();
    let demand = firmware_pages(Rig::with(&profile, 64 * MIB).nic.limits());
    let (_judge, board) = power_on(&profile);
    let small = bluebell_sim::memory(16 * MIB).unwrap();
    let free = small.free_bytes();
    let refused = block_on(Card::open(board, small)).unwrap_err();
    let Error::CardNeedsMemory { pages, needed, .. } = refused.error else {
        panic!("{refused}")
    };
    assert_eq!(pages, u64::from(demand));
    assert!(
        refused
            .to_string()
            .contains(&format!("needs {needed} bytes"))
    );
    assert_eq!(small.free_bytes(), free);

    let open = |board, bytes| Card::open(board, bluebell_sim::memory(bytes).unwrap());
    let board = match block_on(open(refused.value, needed as usize - 1)) {
        Err(refused) => refused.value,
        Ok(nic) => {
            assert!(matches!(
                block_on(nic.create_domain()),
                Err(Error::Memory(_))
            ));
            block_on(nic.close()).unwrap()
        }
    };
    let nic = block_on(open(board, needed as usize)).unwrap();
    block_on(nic.create_domain()).unwrap();
}

#[test]
fn a_card_of_the_other_family_is_refused_untouched() {
    let (judge, board) = power_on(&Profile::load(OTHER_FAMILYS_DEVICE).unwrap());
    let refused = block_on(Card::open(board, bluebell_sim::memory(MIB).unwrap())).unwrap_err();
    assert!(refused.to_string().contains("other family"), "{refused}");
    assert_eq!(judge.0.card().usage().iter().count(), 0);
}

#[test]
fn a_thousand_connections_leave_the_memory_where_it_was() {
    let rig = Rig::new();
    let mut pool = rig.nic.memory().buffers::<N>(2).unwrap();
    let before = rig.holdings();
    for depth in 1..=1000 {
        let (mut a, mut b) = rig.connected(Rc, SMALL.depth(depth));
        b.pair.post_recv([Recv::new(pool.get().unwrap())]).unwrap();
        a.pair
            .post_unsignalled([Work::send(pool.get().unwrap())])
            .unwrap();
        for link in [a, b] {
            block_on(
                rig.nic
                    .destroy_link(link, |done| pool.put(done.into_buffer().unwrap()).unwrap()),
            )
            .unwrap();
        }
    }
    assert_eq!((rig.holdings(), pool.available()), (before, 2));
}

#[test]
fn nothing_is_destroyed_or_freed_before_its_users_or_against_the_cards_word() {
    let rig = Rig::new();
    let before = rig.holdings();
    let domain = block_on(rig.nic.create_domain()).unwrap();
    let cq = block_on(rig.nic.create_cq::<N>(CqRequest::new(100))).unwrap();
    let (pair, _) = block_on(rig.nic.create_pair(Rc, &domain, &cq, SMALL)).unwrap();
    let domain = block_on(rig.nic.destroy_domain(domain)).unwrap_err();
    let cq = block_on(rig.nic.destroy_cq(cq, drop)).unwrap_err();
    assert!(matches!(
        (domain.error, cq.error),
        (Error::Busy(_), Error::Busy(_))
    ));

    for command in DESTROY_CQ.iter().chain(&[DESTROY_PAIR, DESTROY_DOMAIN]) {
        rig.inject_named(&format!("fail-command={command}:6"));
    }
    let held = rig.holdings();
    let pair = block_on(rig.nic.destroy_pair(pair)).unwrap_err().value;
    assert_eq!(rig.holdings(), held);
    block_on(rig.nic.destroy_pair(pair)).unwrap();
    let cq = DESTROY_CQ.iter().fold(cq.value, |cq, _| {
        block_on(rig.nic.destroy_cq(cq, drop)).unwrap_err().value
    });
    block_on(rig.nic.destroy_cq(cq, drop)).unwrap();
    let domain = block_on(rig.nic.destroy_domain(domain.value))
        .unwrap_err()
        .value;
    block_on(rig.nic.destroy_domain(domain)).unwrap();
    assert_eq!(rig.holdings(), before);
}

#[test]
fn a_domain_outlasts_whatever_was_dropped_in_it() {
    let rig = Rig::new();
    let (nic, cq) = (&rig.nic, rig.nic.create_cq::<N>(CqRequest::new(100)));
    let cq = block_on(cq).unwrap();
    let domains = [(); 3].map(|()| block_on(nic.create_domain()).unwrap());
    let block = nic.memory().block(8).unwrap();
    drop(block_on(nic.create_pair(Rc, &domains[0], &cq, SMALL)).unwrap());
    drop(block_on(nic.create_srq(&domains[1], &cq, 1, 1)).unwrap());
    drop(block_on(nic.register(&domains[2], block, Access::ALL)).unwrap());

    let held = rig.holdings();
    let refusals = domains.map(|domain| block_on(nic.destroy_domain(domain)).unwrap_err());
    for refusal in &refusals {
        assert!(matches!(refusal.error, Error::Busy(_)), "{refusal:?}");
    }
    assert_eq!(rig.holdings(), held);
}

#[test]
fn a_domain_is_free_of_what_was_destroyed_or_refused_in_it() {
    let rig = Rig::new();
    let nic = &rig.nic;
    let cq = block_on(nic.create_cq::<N>(CqRequest::new(100))).unwrap();
    let domain = block_on(nic.create_domain()).unwrap();
    let srq = block_on(nic.create_srq(&domain, &cq, 1, 1)).unwrap();
    block_on(nic.destroy_srq(srq)).unwrap();

    rig.inject_named(&format!("fail-command={CREATE_KEY}:6"));
    let register = |block| block_on(nic.register(&domain, block, Access::ALL));
    let refused = register(nic.memory().block(8).unwrap()).unwrap_err();
    let region = register(refused.value.unwrap()).unwrap();
    block_on(nic.revoke(region)).unwrap();
    block_on(nic.destroy_domain(domain)).unwrap();
}

#[test]
fn after_a_close_old_handles_are_stale_and_give_up_their_buffers() {
    let (judge, board) = power_on(&profile(&[]));
    let memory = bluebell_sim::memory(16 * MIB).unwrap();
    let free = memory.free_bytes();
    let mut pool = memory.buffers::<N>(2).unwrap();
    let rig = Rig::open(judge, board, memory, IP);
    let (mut a, b) = rig.connected(Rc, SMALL);
    let region = rig.region(b"kept", Access::ALL);
    a.pair.post_recv([Recv::new(pool.get().unwrap())]).unwrap();
    a.pair.post([Work::send(pool.get().unwrap())]).unwrap();

    // The card still knows the rings of a link that is only dropped.
    let held = memory.free_bytes();
    drop(b);
    assert_eq!(memory.free_bytes(), held);

    let Rig {
        nic,
        domain,
        _judge: judge,
        ..
    } = rig;
    let rig = Rig::open(judge, block_on(nic.close()).unwrap(), memory, IP);
    assert_eq!(
        a.pair.post([Work::send_inline(b"x")]).unwrap_err().cause(),
        PostError::Stale
    );
    assert_eq!(
        a.pair
            .post_recv([Recv::new(region.part(0..1))])
            .unwrap_err()
            .cause(),
        PostError::Stale
    );
    let flushed = a.cq.poll(|done| {
        assert_eq!(done.status(), Status::Flushed);
        pool.put(done.into_buffer().unwrap()).unwrap();
    });
    assert_eq!((flushed, a.cq.poll(drop)), (Ok(2), Err(CqError::Stale)));
    assert_eq!(block_on(rig.nic.reset(&mut a.pair)), Err(Error::Stale));
    assert_eq!(
        block_on(rig.nic.create_link::<_, N>(Rc, &domain, SMALL))
            .unwrap_err()
            .error,
        Error::Stale
    );

    assert_eq!(&block_on(rig.nic.revoke(region)).unwrap()[..], b"kept");
    block_on(rig.nic.destroy_link(a, drop)).unwrap();
    drop((domain, rig, pool));
    assert_eq!(memory.free_bytes(), free);
}

#[test]
fn a_future_dropped_at_any_point_leaves_the_card_usable_and_its_memory_recoverable() {
    for command in CREATE_LINK {
        let rig = Rig::new();
        let memory = rig.nic.memory();
        rig.inject_named(&format!("delay-command={command}:50ms"));
        assert!(poll_once(pin!(rig.nic.create_link::<_, N>(Rc, &rig.domain, SMALL))).is_pending());

        let (mut a, _b) = rig.connected(Rc, SMALL);
        let region = rig.region(&[0], Access::WRITE);
        a.pair
            .post([Work::write_inline(b"x", region.remote())])
            .unwrap();
        rig.one(&mut a.cq);
        drop((a, _b, region, rig));
        assert_eq!(
            memory.free_bytes() as u64,
            sizing::usable_memory(32 * MIB as u64)
        );
    }
}

#[test]
fn a_pool_is_freed_only_when_whole_and_takes_only_its_own() {
    let memory = bluebell_sim::memory(MIB).unwrap();
    let free = memory.free_bytes();
    let (mut ours, mut theirs) = (
        memory.buffers::<100>(3).unwrap(),
        memory.buffers::<100>(1).unwrap(),
    );
    let stranger = ours.put(theirs.get().unwrap()).unwrap_err();
    assert!(theirs.get().is_none() && stranger.as_ptr().addr() % 64 == 0);
    drop((ours, theirs));
    assert_eq!(memory.free_bytes(), free - 4096);
    assert!(matches!(
        memory.buffers::<100>(usize::MAX),
        Err(MemoryError::Short { .. })
    ));
    assert!(matches!(
        memory.block(usize::MAX),
        Err(MemoryError::Short { .. })
    ));
}
