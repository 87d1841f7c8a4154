//! What holds for any limits and any request.

use bluebell::sizing::{
    self, Cause, FirmwareVersion, Limit, Limits, Mlx4Limits, Mlx5Limits, Ops, Request, Transport,
};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

/// Mostly up to `usual`, so that requests are granted, and sometimes anything at all.
fn count(usual: u32) -> impl Strategy<Value = u32> {
    prop_oneof![12 => 0..=usual, 1 => any::<u32>(), 1 => select(&[0, 1, u32::MAX][..])]
}

fn near(usual: u32) -> impl Strategy<Value = u32> {
    prop_oneof![2 => Just(usual), 1 => count(2 * usual)]
}

fn limits() -> impl Strategy<Value = Limits> {
    let mlx4 = (
        near(16384),
        near(1008),
        near(62),
        near(32),
        near(22),
        near(3),
        near(3697),
    )
        .prop_map(|(wqes, desc, sq_sg, rq_sg, cq, minor, pages)| {
            let mut card = Mlx4Limits::CONNECTX3;
            (card.max_wqes, card.max_sq_desc_sz) = (wqes, desc as u16);
            (card.max_sq_sg, card.max_rq_sg) = (sq_sg as u8, rq_sg as u8);
            (card.log_max_cq_sz, card.firmware_pages) = (cq as u8, pages);
            card.fw_ver = FirmwareVersion::new(2, minor as u16, 0);
            Limits::Mlx4(card)
        });
    let mlx5 = (near(15), near(1024), near(512), near(22), near(12874)).prop_map(
        |(qp, sq, rq, cq, pages)| {
            let mut card = Mlx5Limits::CONNECTX4;
            (card.log_max_qp_sz, card.log_max_cq_sz) = (qp as u8, cq as u8);
            (card.max_wqe_sz_sq, card.max_wqe_sz_rq) = (sq as u16, rq as u16);
            card.firmware_pages = pages;
            Limits::Mlx5(card)
        },
    );
    prop_oneof![mlx4, mlx5]
}

#[derive(Clone, Copy, Debug)]
struct Case {
    limits: Limits,
    transport: Transport,
    request: Request,
    send_sge: u32,
    inline: u32,
    recv_depth: u32,
    recv_sge: u32,
}

prop_compose! {
    fn case()(
        limits in limits(),
        transport in select(&[Transport::Rc, Transport::Uc, Transport::Ud, Transport::Management][..]),
        ops in select(&[Ops::Send, Ops::Rdma, Ops::Atomic][..]),
        (depth, send_sge, inline) in (count(70000), count(66), count(1100)),
        (recv_depth, recv_sge, floor) in (count(18000), count(34), count(64)),
        signal_all in any::<bool>(),
    ) -> Case {
        let request = Request::new().ops(ops).depth(depth).send_sge(send_sge).inline(inline)
            .recv_depth(recv_depth).recv_sge(recv_sge).min_depth(floor);
        let request = if signal_all { request.signal_all() } else { request };
        Case { limits, transport, request, send_sge, inline, recv_depth, recv_sge }
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 20_000,
        rng_seed: RngSeed::Fixed(0xb1be11),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_grant_covers_its_request_and_keeps_to_the_limits(case in case()) {
        let plan = sizing::plan(case.limits, case.transport, case.request, None);
        let Ok(grant) = plan.outcome else { return Ok(()) };
        let (send, recv, reserved) = (grant.send, grant.recv, grant.reserved);

        prop_assert!((plan.tried.last()..=send.usable_depth).contains(&reserved.send));
        prop_assert!((case.recv_depth..=recv.usable_depth).contains(&reserved.recv));
        prop_assert!(reserved.send + reserved.recv <= grant.cq.capacity);
        prop_assert!(send.granted_sge >= case.send_sge && send.granted_inline >= case.inline);
        prop_assert!(case.recv_depth == 0 || recv.granted_sge >= case.recv_sge);

        let (descriptor, ring) = match case.limits {
            Limits::Mlx4(card) => (card.max_sq_desc_sz, card.max_wqes),
            Limits::Mlx5(card) => (card.max_wqe_sz_sq, 2u32.saturating_pow(card.log_max_qp_sz.into())),
            _ => unreachable!(),
        };
        prop_assert!(matches!(case.limits, Limits::Mlx4(_)) || recv.ring_entries <= ring);
        prop_assert!(send.request_bytes <= descriptor.into());
        if let Limits::Mlx5(_) = case.limits {
            prop_assert!(send.request_bytes <= 63 * 16);
            prop_assert!(16 + 4 + send.granted_inline <= send.request_bytes);
        }
        prop_assert!(16 + 16 * send.granted_sge <= send.request_bytes);
        prop_assert!(send.ring_entries.is_power_of_two() && send.ring_entries <= ring);
        prop_assert!(send.usable_depth * send.slots_per_request + send.spare <= send.ring_entries);
    }

    #[test]
    fn the_depth_that_would_fit_is_the_greatest(case in case()) {
        let ring = |depth: u64| {
            sizing::send_ring(case.limits, case.transport, case.request.depth(depth as u32))
        };
        let refusal = ring(u32::MAX.into()).unwrap_err();
        if let (Cause::DepthOverCap | Cause::RingOverCap, Some(fits)) =
            (refusal.cause(), refusal.would_fit())
        {
            prop_assert!(ring(fits).is_ok() && ring(fits + 1).is_err());
        }
    }

    #[test]
    fn the_memory_needed_is_the_least_that_serves(case in case()) {
        let attempt = |memory| sizing::attempt(case.limits, case.transport, case.request, memory);
        if let Ok(grant) = attempt(None) {
            let needed = sizing::static_memory(case.limits, &grant);
            prop_assert_eq!(attempt(Some(needed)), Ok(grant));
            let short = attempt(Some(needed - 1)).unwrap_err();
            prop_assert_eq!(short.limit(), Some((Limit::Memory, needed - 1)));
        }
    }

    #[test]
    fn nothing_panics_and_halving_ends(case in case(), memory in any::<u64>(), messages in count(20000)) {
        let plan = sizing::plan(case.limits, case.transport, case.request, Some(memory >> (memory % 64)));
        prop_assert!((1..=29).contains(&plan.tried.depths().count()));
        if let Err(refusal) = plan.outcome {
            prop_assert!(!refusal.to_string().is_empty());
        }
        prop_assert!(sizing::usable_memory(memory) <= memory);
        prop_assert!(sizing::service(case.limits, messages).depth <= case.limits.max_qp_wr());
        if let Ok(sized) = sizing::management(case.limits, messages % 2 == 0, case.request) {
            prop_assert!(sized.final_cq.capacity >= sized.cq.request);
        }
    }
}
