//! The card is not trusted: it may lie, fail or fall silent.

use std::pin::pin;
use std::time::Duration;

use bluebell::{
    Access, CqError, CqRequest, Error, Event, MIB, Rc, Recv, Work, block_on, poll_once,
};
use bluebell_sim::Fault;

use crate::family::{BRING_UP, CREATE_PAIR, SYNDROME, name_in_entries};
use crate::rig::{Card, Done, IP, N, Rig, SMALL, power_on, profile};

/// Meets `fault` with two requests in flight on each side, and returns how each CQ's poll ends.
/// Whatever happens, each buffer comes back once, and nothing leaks.
fn exchange_under(rig: &Rig, fault: Fault) -> [Result<usize, CqError>; 2] {
    let mut pool = rig.nic.memory().buffers::<N>(4).unwrap();
    let before = rig.holdings();
    let (mut a, mut b) = rig.connected(Rc, SMALL);
    b.pair
        .post_recv((0..2).map(|_| Recv::new(pool.get().unwrap())))
        .unwrap();
    rig.inject(fault);
    a.pair
        .post((0..2).map(|_| Work::send(pool.get().unwrap())))
        .unwrap();

    let mut put = |done: Done| pool.put(done.into_buffer().unwrap()).unwrap();
    let ends = [a, b].map(|mut link| {
        let end = link.cq.poll(&mut put).and_then(|_| link.cq.poll(&mut put));
        assert_eq!(link.cq.poll(&mut put), end, "an error is final");
        block_on(rig.nic.destroy_link(link, &mut put)).unwrap();
        end
    });
    assert_eq!((rig.holdings(), pool.available()), (before, 4));
    ends
}

#[test]
fn a_counter_outside_the_window_is_refused_not_followed() {
    // One past the newest request, and one just behind the oldest.
    for counter in [2, 0xffff] {
        assert_eq!(
            exchange_under(&Rig::new(), Fault::BogusWqeCounter(counter)),
            [Err(CqError::BadEntry), Ok(0)]
        );
    }
}

#[test]
fn a_length_beyond_the_buffer_is_refused() {
    for len in [N as u32 + 1, u32::MAX] {
        assert_eq!(
            exchange_under(&Rig::new(), Fault::BogusByteCount(len)),
            [Ok(0), Err(CqError::BadEntry)]
        );
    }
}

#[test]
fn an_entry_for_no_pair_is_refused() {
    let rig = Rig::new();
    let mut cq = block_on(rig.nic.create_cq(bluebell::CqRequest::new(100))).unwrap();
    let (mut a, mut b) = (rig.pair(&cq, SMALL), rig.pair(&cq, SMALL));
    rig.join(&mut a, &mut b);
    b.post_recv([Recv::new(rig.buffer(&[]))]).unwrap();
    rig.inject(Fault::BogusUserIndex(0xff_ffff));
    a.post([Work::send_inline(b"x")]).unwrap();
    assert_eq!(cq.poll(drop), Err(CqError::BadEntry));
    let refused = block_on(rig.nic.create_pair(Rc, &rig.domain, &cq, SMALL)).unwrap_err();
    assert_eq!(refused.error, Error::Cq(CqError::BadEntry));
}

#[test]
fn a_program_that_polls_only_its_cq_still_learns_of_its_failure() {
    for (fault, error) in [
        (Fault::CqOverrun { cqn: None }, CqError::Overrun),
        (Fault::CqAccessError { cqn: None }, CqError::Access),
    ] {
        let rig = Rig::new();
        assert_eq!(exchange_under(&rig, fault), [Err(error), Ok(0)]);
        assert!(
            matches!(rig.nic.poll_event(), Some(Event::CqFailed { error: told, .. }) if told == error)
        );
    }
}

#[test]
fn a_cq_that_fails_while_it_is_created_says_so() {
    let rig = Rig::new();
    rig.inject(Fault::CqAccessError { cqn: None });
    let mut cq = block_on(rig.nic.create_cq::<N>(CqRequest::new(15))).unwrap();
    assert_eq!(cq.poll(drop), Err(CqError::Access));
    assert_eq!(rig.nic.counters().cq_failures, 1);
}

#[test]
fn a_cq_that_fails_while_it_is_destroyed_does_not_fail_the_next_with_its_number() {
    let rig = Rig::new();
    let create = || block_on(rig.nic.create_cq::<N>(CqRequest::new(15))).unwrap();
    let cq = create();
    let number = cq.number();
    rig.inject(Fault::DelayCommand {
        opcode: None,
        by: Duration::from_millis(10),
    });
    let mut destroy = pin!(rig.nic.destroy_cq(cq, drop));
    assert!(poll_once(destroy.as_mut()).is_pending());
    rig.inject(Fault::CqAccessError { cqn: None });
    rig.sim.advance(Duration::from_millis(10));
    block_on(destroy).unwrap();

    // The number comes round again, at once or after all the others.
    let is_reused = |_| {
        let mut cq = create();
        assert_eq!(cq.poll(drop), Ok(0));
        let is_same = cq.number() == number;
        block_on(rig.nic.destroy_cq(cq, drop)).unwrap();
        is_same
    };
    assert!((0..5000).any(is_reused));
}

#[test]
fn a_dead_or_silent_card_fails_every_command_until_it_is_opened_again() {
    for (fault, words) in [
        ("dead", "the card no longer answers"),
        (
            "health-syndrome=8",
            "the card has failed, with health syndrome 0x08",
        ),
        (
            &format!("ignore-command={CREATE_PAIR}"),
            &format!("gave up waiting for {CREATE_PAIR} after 60"),
        ),
    ] {
        let rig = Rig::new();
        let memory = rig.nic.memory();
        let fresh = memory.free_bytes();
        rig.inject_named(fault);
        let failure = block_on(
            rig.nic
                .create_link::<_, N>(Rc, &rig.domain, SMALL.depth(4096)),
        )
        .unwrap_err();
        assert!(failure.error.to_string().starts_with(words), "{failure}");
        assert_eq!(failure.tried.depths().count(), 1);
        assert!(
            memory.free_bytes() < fresh,
            "the card may still have the rings"
        );
        assert_eq!(block_on(rig.nic.port(1)), Err(failure.error));

        let Rig {
            nic,
            domain,
            _judge: judge,
            ..
        } = rig;
        drop(domain);
        let rig = Rig::open(judge, block_on(nic.close()).unwrap(), memory, IP);
        assert_eq!(memory.free_bytes(), fresh);
        rig.link(Rc, SMALL);
    }
}

#[test]
fn a_failure_of_any_bring_up_command_is_named_and_keeps_nothing() {
    let (judge, mut board) = power_on(&profile(&[]));
    let memory = bluebell_sim::memory(16 * MIB).unwrap();
    let free = memory.free_bytes();
    let mut steps = std::collections::BTreeSet::new();
    for name in BRING_UP {
        judge
            .0
            .card()
            .inject(format!("fail-command={name}:3:0x77").parse().unwrap());
        let refused = block_on(Card::open(board, memory)).unwrap_err();
        steps.insert(refused.step.unwrap());
        let expected = format!(
            "cannot {}: the card refused {name}: bad parameter (status 0x03{})",
            refused.step.unwrap(),
            SYNDROME.1
        );
        assert_eq!((refused.to_string(), memory.free_bytes()), (expected, free));
        board = refused.value;
    }
    for step in ["initialise the card", "create the event queue"] {
        assert!(steps.contains(step), "{steps:?}");
    }
}

#[test]
fn a_card_that_dies_between_commands_is_reported_once() {
    let rig = Rig::new();
    rig.inject(Fault::Dead);
    for expected in [vec![Event::CardFailed], vec![]] {
        rig.sim.advance(std::time::Duration::from_secs(2));
        assert_eq!(
            Vec::from_iter(std::iter::from_fn(|| rig.nic.poll_event())),
            expected
        );
    }
    assert!(matches!(
        block_on(rig.nic.port(1)),
        Err(Error::CardFailed { syndrome: None, .. })
    ));
}

#[test]
fn a_port_in_infiniband_mode_is_told_what_to_change() {
    let (_judge, board) = power_on(&profile(&[("ethernet", "0")]));
    let refused = block_on(Card::open(board, bluebell_sim::memory(32 * MIB).unwrap())).unwrap_err();
    assert!(
        refused.to_string().contains("LINK_TYPE_P1=ETH"),
        "{refused}"
    );
}

#[test]
fn an_entry_that_names_one_pair_by_only_some_of_its_bits_frees_nobodys_buffer() {
    for (target, stray) in [
        (0, 0x80_0000),
        (1, 0x80_0000),
        (1, 0x00_8080),
        (1, 0xff_0000),
    ] {
        let rig = Rig::new();
        let mut cq = block_on(rig.nic.create_cq(CqRequest::new(200))).unwrap();
        let mut pool = rig.nic.memory().buffers::<N>(2).unwrap();
        let mut ends = [(); 2].map(|()| {
            let (mut pair, mut peer) = (rig.pair(&cq, SMALL), rig.link(Rc, SMALL));
            rig.join(&mut pair, &mut peer.pair);
            pair.post_recv(pool.get().map(Recv::new)).unwrap();
            (pair, peer)
        });
        let name = name_in_entries(target, ends[usize::from(target)].0.number());
        rig.inject(Fault::BogusUserIndex(name ^ stray));
        ends[0].1.pair.post([Work::send_inline(b"x")]).unwrap();
        assert_eq!(
            (cq.poll(drop), pool.available()),
            (Err(CqError::BadEntry), 0)
        );
    }
}

#[test]
fn a_counter_that_passes_over_a_signalled_request_frees_no_later_one() {
    for (request, is_first_signalled) in [(SMALL, true), (SMALL.signal_all(), false)] {
        let rig = Rig::new();
        let (mut a, _b) = rig.connected(Rc, request);
        let region = rig.region(&[0x41; N], Access::ALL);
        let mut pool = rig.nic.memory().buffers::<N>(1).unwrap();
        let mut first = Work::write_inline(b"A", region.remote());
        if is_first_signalled {
            first = first.signalled();
        }
        rig.inject(Fault::BogusWqeCounter(2));
        // The card has yet to run the READ, since the SEND has no receive to go to.
        let read = Work::read(pool.get().unwrap(), region.remote());
        a.pair.post([first, Work::send_inline(b"x"), read]).unwrap();
        assert_eq!(
            (a.cq.poll(drop), pool.available()),
            (Err(CqError::BadEntry), 0)
        );
    }
}

#[test]
fn a_counter_ahead_frees_only_what_came_before_the_signalled_request() {
    // The third request asked for no entry, and the fourth is behind one that did.
    for (counter, freed) in [(2, 0), (3, 1)] {
        let rig = Rig::new();
        let (mut a, _b) = rig.connected(Rc, SMALL);
        let to = rig.region(&[0], Access::WRITE);
        let write = || Work::write_inline(b"A", to.remote());
        rig.inject(Fault::BogusWqeCounter(counter));
        a.pair.post([write(), write()]).unwrap();
        let stuck = (0..2).map(|_| Work::send(rig.buffer(&[])));
        a.pair.post(stuck).unwrap();
        let mut count = 0;
        while a.cq.poll(|_| count += 1).is_ok_and(|taken| taken > 0) {}
        assert_eq!((count, a.cq.poll(drop)), (freed, Err(CqError::BadEntry)));
    }
}

#[test]
fn a_length_beyond_the_posted_part_is_refused() {
    for (form, is_shared, claimed) in (0..12).map(|at| (at % 3, at % 2 == 0, 8 + at / 6)) {
        let rig = Rig::new();
        let mut cq = block_on(rig.nic.create_cq(CqRequest::new(200))).unwrap();
        let mut srq = block_on(rig.nic.create_srq(&rig.domain, &cq, 4, 1)).unwrap();
        let region = rig.region(&[0; 4096], Access::LOCAL);
        let mut list = rig.nic.memory().lists::<N>(1, 1).unwrap().get().unwrap();
        list.push(region.part(0..8)).unwrap();
        let forms = [rig.buffer(&[]).part(9..17), region.part(0..8), list.into()];
        let recv = forms.into_iter().nth(form as usize).map(Recv::new);
        let mut pair = rig.pair(&cq, SMALL);
        if is_shared {
            let create = rig.nic.create_pair_on(Rc, &rig.domain, &srq, SMALL);
            pair = block_on(create).unwrap().0;
            srq.post_recv(recv).unwrap();
        } else {
            pair.post_recv(recv).unwrap();
        }
        let mut peer = rig.link(Rc, SMALL);
        rig.join(&mut pair, &mut peer.pair);
        rig.inject(Fault::BogusByteCount(claimed));
        peer.pair.post([Work::send_inline(b"x")]).unwrap();
        let expected = if claimed > 8 {
            Err(CqError::BadEntry)
        } else {
            Ok(1)
        };
        assert_eq!(cq.poll(drop), expected, "{form} {is_shared}");
    }
}
