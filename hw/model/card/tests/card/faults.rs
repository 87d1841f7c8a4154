//! Each injected fault strikes, and is no violation.

use std::time::Duration;

use bluebell_model::Fault;

use crate::rig::*;

fn with(fault: &str) -> Rig {
    let mut rig = Rig::up();
    rig.card.inject(fault.parse().unwrap());
    rig
}

#[test]
fn faults_parse_as_people_type_them() {
    let delay = Fault::DelayCommand {
        opcode: Some(0x500),
        by: Duration::from_millis(50),
    };
    let loss = Fault::Loss {
        percent: 2.0,
        seed: 0,
    };
    for (text, fault) in [
        (" Corrupt-Payload ", Fault::CorruptPayload),
        ("refuse-over = 4096", Fault::RefuseOver(4096)),
        ("loss=2%", loss),
        (
            "link-training = 1.5 s",
            Fault::LinkTraining(1500 * MILLISECOND),
        ),
        ("page-request=-3", Fault::PageRequest(-3)),
        ("delay-command=create-qp:50ms", delay.clone()),
        ("delay-command=0x500:50ms", delay),
    ] {
        assert_eq!(text.parse(), Ok(fault));
    }
    for (text, cause) in [
        ("gremlins", "corrupt-payload, loss="),
        ("loss=2", "not a percentage"),
        ("loss=101%", "not a percentage"),
        ("refuse-over", "refuse-over=N"),
        ("refuse-over=-1", "out of range"),
        ("dead=1", "wrong number"),
        ("ignore-command=FROB", "`frob` is not"),
    ] {
        let error = text.parse::<Fault>().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_corrupt_payload_still_completes() {
    let mut rig = with("corrupt-payload");
    let (mut a, mut b) = rig.pair(RC, LINK);
    let buffer = rig.expect(&mut b, 2);
    rig.post(&mut a, Wqe::new(SEND).inline(&[1, 2]));
    assert_eq!(rig.poll(&mut b), [Done::Received(2, 2)]);
    assert_eq!(rig.ram.get(buffer, 2), [1, !2]);
}

#[test]
fn create_qp_can_be_refused() {
    for (fault, statuses) in [
        ("refuse-over=64", [0, 0]),
        ("refuse-over=63", [8, 8]),
        ("max-qps=1", [0, 0xf]),
        ("fail-command=CREATE_QP:3:0x77", [3, 0]),
    ] {
        let mut rig = with(fault);
        let command = rig.create_qp_command();
        assert_eq!([(); 2].map(|()| rig.status(command.clone())), statuses);
        rig.assert_clean();
    }
    let mut rig = with("fail-command=any:1:0x77");
    rig.submit(0, &simple(0x80d, 0));
    assert_eq!(rig.reply(0).unwrap()[..8], [1, 0, 0, 0, 0, 0, 0, 0x77]);
}

#[test]
fn a_late_command_holds_up_neither_other_slots_nor_the_datapath() {
    for (fault, answered) in [
        ("delay-command=ALLOC_PD:5ms", true),
        ("ignore-command=0x800", false),
    ] {
        let mut rig = with(fault);
        rig.submit(1, &simple(0x800, 0));
        let (mut a, _) = rig.pair(RC, LINK);
        rig.post(&mut a, Wqe::new(WRITE).remote(0, 0));
        assert_eq!(rig.poll(&mut a), [Done::Sent(0)]);
        rig.card.advance(4 * MILLISECOND);
        assert_eq!(rig.reply(1), None);
        rig.card.advance(MILLISECOND);
        assert_eq!(rig.reply(1).is_some(), answered);
        rig.assert_clean();
    }
}

#[test]
fn the_firmware_asks_for_pages_and_offers_them_back() {
    let mut rig = with("page-request=5");
    assert_eq!(word(&rig.ok(simple(0x107, 0).word(4, 3)), 12), 5);
    let give = rig.give(5);
    rig.ok(give);
    rig.card.inject(Fault::PageRequest(-3));
    let asked: Vec<_> = rig
        .events()
        .iter()
        .map(|e| (e[1], word(e, 36) as i32))
        .collect();
    assert_eq!(asked, [(0xb, 5), (0xb, -3)]);
    assert_eq!(rig.take(10), 3);
    rig.assert_clean();
}

#[test]
fn create_qp_waits_for_its_pages() {
    for (given, status) in [(true, 0), (false, 0xf)] {
        let mut rig = with("pages-for-create-qp=2");
        let command = rig.create_qp_command();
        rig.submit(1, &command);
        assert_eq!(word(&rig.events()[0], 36), 2);
        let one = rig.give(1);
        rig.ok(one);
        assert_eq!(rig.reply(1), None);
        let last = if given { rig.give(1) } else { simple(0x108, 0) };
        rig.ok(last);
        assert_eq!(rig.reply(1).unwrap()[0], status);
        rig.assert_clean();
    }
}

#[test]
fn a_failed_cq_raises_its_event_and_takes_no_more() {
    for (fault, syndrome) in [("cq-overrun", 1), ("cq-access-error", 2)] {
        let mut rig = with(fault);
        let (mut a, _) = rig.pair(RC, LINK);
        rig.post(&mut a, Wqe::new(0));
        assert_eq!(rig.poll(&mut a), []);
        let events: Vec<_> = rig
            .events()
            .iter()
            .map(|e| (e[1], word(e, 32), e[43]))
            .collect();
        assert_eq!(events, [(4, a.cq.cqn, syndrome)]);
        rig.assert_clean();
    }
}

#[test]
fn a_dead_card_answers_nothing_until_it_is_reset() {
    for (fault, health) in [("health-syndrome=8", 8 << 16), ("dead", u32::MAX)] {
        let mut rig = with(fault);
        let counter = rig.register(0x1010);
        rig.submit(0, &simple(0x80d, 0));
        rig.card.advance(100 * MILLISECOND);
        assert_eq!(rig.reply(0), None);
        assert_eq!(
            (rig.register(0x23c), rig.register(0x1010)),
            (health, counter)
        );
        rig.card.reset();
        assert_eq!(rig.card.counts().firmware_pages, 0);
        assert_ne!(rig.register(0x1010), counter);
        rig.attach();
        rig.booted().started().assert_clean();
    }
}

#[test]
fn the_link_goes_down_and_up() {
    let mut rig = with("link-down");
    let (mut a, _) = rig.pair(RC, LINK);
    rig.post(&mut a, Wqe::new(WRITE).remote(0, 0));
    assert_eq!(
        (rig.ok(simple(0x750, 0))[15] & 0xf, rig.poll(&mut a)),
        (0, vec![])
    );
    rig.card.inject(Fault::LinkUp);
    rig.card.advance(2 * MILLISECOND);
    assert_eq!(rig.poll(&mut a), [Done::Sent(0)]);
    let changes: Vec<_> = rig.events().iter().map(|e| (e[1], e[3], e[40])).collect();
    assert_eq!(changes, [(9, 1, 0x10), (9, 4, 0x10)]);
}

#[test]
fn the_link_trains_whenever_it_comes_back() {
    let mut rig = with("link-training=8s");
    let is_up = |rig: &mut Rig| rig.ok(simple(0x750, 0))[15] & 0xf == 1;
    for _ in 0..2 {
        rig.card.advance(Duration::from_secs(8) - MILLISECOND);
        assert!(!is_up(&mut rig));
        rig.card.advance(MILLISECOND);
        assert!(is_up(&mut rig));
        // Time without a cable does not count.
        rig.card.inject(Fault::LinkDown);
        rig.card.advance(Duration::from_secs(60));
        rig.card.inject(Fault::LinkUp);
    }
    rig.card.clear_faults();
    let changes: Vec<_> = rig.events().iter().map(|e| (e[1], e[3])).collect();
    assert_eq!(changes, [[(9, 1), (9, 4)]; 3].concat());
    rig.assert_clean();
}

#[test]
fn a_bogus_cqe_has_the_value_asked_for() {
    for (fault, entry, at, value) in [
        ("bogus-user-index=7", 0, 32, 7),
        ("bogus-byte-count=99", 0, 44, 99),
        ("bogus-wqe-counter=0xffff", 1, 60, 0xffff_0000),
    ] {
        let mut rig = with(fault);
        let cq = rig.cq(4, 64);
        let mut qp = rig.looped(cq);
        rig.expect(&mut qp, 8);
        rig.post(&mut qp, Wqe::new(SEND));
        assert_eq!(word(&rig.ram.get(qp.cq.ring + entry * 64, 64), at), value);
    }
}
