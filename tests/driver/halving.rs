//! Halving at boot: on the card's limits, on short memory, and on the card's refusal.

use bluebell::sizing::{self, Cause, Transport};
use bluebell::{CqRequest, CreateError, Error, Grant, MIB, Ops, Rc, Request, block_on};
use bluebell_sim::{Fault, Profile};

use crate::rig::{N, Rig, SMALL, profile};

const DEEP: Request = Request::new().ops(Ops::Rdma).depth(16384).send_sge(16);

/// Creates and destroys a link, and checks that nothing is left of any attempt.
fn attempt(rig: &Rig, request: Request) -> (Vec<u32>, Result<Grant, Error>) {
    let before = rig.holdings();
    let outcome = match block_on(rig.nic.create_link::<_, N>(Rc, &rig.domain, request)) {
        Ok((link, grant)) => {
            let status = block_on(rig.nic.query(&link.pair)).unwrap();
            assert_eq!(status.send_ring_entries, grant.send.ring_entries);
            assert_eq!(status.recv_ring_entries, grant.recv.ring_entries);
            block_on(rig.nic.destroy_link(link, drop)).unwrap();
            (grant.tried.depths().collect(), Ok(grant))
        }
        Err(CreateError { tried, error, .. }) => (tried.depths().collect(), Err(error)),
    };
    assert_eq!(rig.holdings(), before);
    outcome
}

#[test]
fn the_field_log_of_2018_repeats_on_a_connectx4() {
    let (tried, grant) = attempt(
        &Rig::with(&Profile::load("connectx4").unwrap(), 64 * MIB),
        DEEP,
    );
    assert_eq!(tried, [16384, 8192, 4096]);
    assert_eq!(
        (
            grant.unwrap().send.usable_depth,
            grant.unwrap().reserved.send
        ),
        (6553, 6553)
    );
}

#[test]
fn the_limits_are_the_cards_own() {
    let rig = Rig::with(&profile(&[("log_max_qp_sz", "13")]), 32 * MIB);
    assert_eq!(attempt(&rig, DEEP).0, [16384, 8192, 4096, 2048, 1024]);
    let rig = Rig::with(&profile(&[("log_max_cq_sz", "9")]), 32 * MIB);
    assert_eq!(
        attempt(&rig, Request::new().depth(1024)).0,
        [1024, 512, 256]
    );
}

#[test]
fn short_memory_halves_exactly_as_sizing_predicts() {
    for (pages, request) in [
        ("100", DEEP),
        ("12868", DEEP),
        ("100", DEEP.recv_depth(16384).recv_sge(32)),
    ] {
        let profile = profile(&[("init_pages", pages)]);
        let limits = Rig::with(&profile, 64 * MIB).nic.limits();
        for depth in [4096, 1024, 16] {
            let grant = sizing::attempt(limits, Transport::Rc, request.depth(depth), None).unwrap();
            let enough = sizing::static_memory(limits, &grant);
            for memory in [enough, enough - 1]
                .into_iter()
                .filter(|&bytes| bytes >= sizing::card_memory(limits))
            {
                let plan = sizing::plan(limits, Transport::Rc, request, Some(memory));
                let (tried, outcome) = attempt(&Rig::with(&profile, memory as usize), request);
                assert_eq!(
                    tried,
                    Vec::from_iter(plan.tried.depths()),
                    "in {memory} bytes"
                );
                assert_eq!(
                    outcome.map_err(|error| error.sizing_cause()),
                    plan.outcome.map_err(|refusal| Some(refusal.cause()))
                );
            }
        }
    }
}

#[test]
fn a_card_that_refuses_what_its_limits_allow_is_asked_for_less() {
    let rig = Rig::new();
    rig.inject(Fault::RefuseOver(1024));
    assert_eq!(attempt(&rig, Request::new()).0, [4096, 2048, 1024]);

    for (request, depths) in [
        (Request::new().min_depth(1500), &[4096, 2048, 1500][..]),
        (Request::new().exact(), &[4096]),
    ] {
        let (tried, outcome) = attempt(&rig, request);
        assert_eq!(
            (&tried[..], outcome.unwrap_err().sizing_cause()),
            (depths, Some(Cause::QpRefused))
        );
    }
}

#[test]
fn a_card_out_of_queue_pairs_ends_the_retry_and_says_so() {
    let rig = Rig::new();
    rig.inject(Fault::MaxQps(32));
    let _links = Vec::from_iter((0..32).map(|_| rig.link(Rc, SMALL.depth(1))));
    let (tried, outcome) = attempt(&rig, SMALL.depth(1));
    assert_eq!(tried, [1]);
    let words = outcome.unwrap_err().to_string();
    assert!(
        words.starts_with(
            "the card refused CREATE_QP: the card has run out of resources (status 0x0f"
        ),
        "{words}"
    );
}

#[test]
fn what_a_smaller_depth_cannot_cure_is_tried_once() {
    let rig = Rig::new();
    for (request, cause) in [
        (DEEP.send_sge(63), Cause::SgeOverCap),
        (DEEP.recv_sge(33), Cause::WqeOverDesc),
    ] {
        let (tried, outcome) = attempt(&rig, request);
        assert_eq!(
            (tried.len(), outcome.unwrap_err().sizing_cause()),
            (1, Some(cause))
        );
    }
    // ALLOC_UAR, CREATE_CQ, CREATE_QP and RST2INIT_QP each meet an internal error.
    for opcode in [0x802, 0x400, 0x500, 0x502] {
        rig.inject(Fault::FailCommand {
            opcode: Some(opcode),
            status: 1,
            syndrome: 0xabc,
        });
        let (tried, outcome) = attempt(&rig, Request::new());
        let Err(Error::Command(refusal)) = outcome else {
            panic!("{outcome:?}")
        };
        assert_eq!(
            (tried.len(), refusal.status(), refusal.syndrome()),
            (1, 1, 0xabc)
        );
    }
}

#[test]
fn on_a_shared_cq_only_the_pair_halves() {
    let rig = Rig::new();
    let cq = block_on(rig.nic.create_cq(CqRequest::new(1000))).unwrap();
    let first = rig.pair(&cq, SMALL.depth(600)).grant();
    assert_eq!(
        (
            first.send.usable_depth,
            first.reserved.send,
            cq.unreserved()
        ),
        (1024, 1007, 0)
    );

    let cq = block_on(rig.nic.create_cq(CqRequest::new(1000))).unwrap();
    let [_, second] = [
        rig.pair(&cq, SMALL.depth(512)),
        rig.pair(&cq, SMALL.depth(2048)),
    ];
    assert!(second.grant().tried.depths().eq([2048, 1024, 512, 256]));
    let failure = block_on(
        rig.nic
            .create_pair(Rc, &rig.domain, &cq, SMALL.recv_depth(300)),
    )
    .unwrap_err();
    assert_eq!(
        failure.error.to_string(),
        "the CQ lacks room for 316 completions: only 223 are unreserved"
    );
}
