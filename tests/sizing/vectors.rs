//! The sizing rules against the outputs of Linux's and rdma-core's own sizing code.

use std::collections::HashMap;
use std::fmt::Debug;
use std::str::FromStr;

use bluebell::sizing::{
    self, Cause, FirmwareVersion, Limit, Limits, Mlx4Limits, Mlx5Limits, Ops, RecvGeometry,
    Refusal, Request, SendGeometry, Transport,
};

const CONNECTX3: Limits = Limits::Mlx4(Mlx4Limits::CONNECTX3);
const CONNECTX4: Limits = Limits::Mlx5(Mlx5Limits::CONNECTX4);

#[derive(Debug)]
struct Row(HashMap<&'static str, &'static str>);

fn rows(table: &'static str) -> Vec<Row> {
    let mut lines = table.lines();
    let header = lines.next().unwrap();
    let rows: Vec<_> = lines
        .map(|line| Row(header.split('\t').zip(line.split('\t')).collect()))
        .collect();
    assert!(!rows.is_empty());
    rows
}

impl Row {
    fn get<T: FromStr<Err: Debug>>(&self, column: &str) -> T {
        self.0[column].parse().unwrap()
    }

    fn transport(&self) -> Transport {
        match self.0["type"] {
            "rc" => Transport::Rc,
            "uc" => Transport::Uc,
            "ud" => Transport::Ud,
            other => panic!("unknown type {other}"),
        }
    }

    fn send_request(&self) -> Request {
        Request::new()
            .depth(self.get("depth"))
            .send_sge(self.get("send_sge"))
            .inline(self.get("inline"))
    }

    fn recv_request(&self) -> Request {
        Request::new()
            .recv_depth(self.get("recv_depth"))
            .recv_sge(self.get("recv_sge"))
    }

    /// Compares the result, and then each of `columns` that this table has.
    fn expect(&self, outcome: Result<Vec<(&str, u32)>, Refusal>) {
        let result = outcome
            .as_ref()
            .map_or_else(|refusal| refusal.cause().name(), |_| "ok");
        assert_eq!(result, self.0["result"], "{self:?}");
        for (column, value) in outcome.unwrap_or_default() {
            if self.0.contains_key(column) {
                assert_eq!(value, self.get::<u32>(column), "{column} in {self:?}");
            }
        }
    }
}

fn send_columns(ring: SendGeometry) -> Vec<(&'static str, u32)> {
    vec![
        ("stride", ring.stride),
        ("slots_per_request", ring.slots_per_request),
        ("request_bytes", ring.request_bytes),
        ("ring_entries", ring.ring_entries),
        ("spare", ring.spare),
        ("usable_depth", ring.usable_depth),
        ("granted_sge", ring.granted_sge),
        ("granted_inline", ring.granted_inline),
        ("ring_bytes", ring.ring_bytes),
    ]
}

fn recv_columns(ring: RecvGeometry) -> Vec<(&'static str, u32)> {
    vec![
        ("stride", ring.stride),
        ("ring_entries", ring.ring_entries),
        ("usable_depth", ring.usable_depth),
        ("granted_sge", ring.granted_sge),
        ("ring_bytes", ring.ring_bytes),
    ]
}

#[test]
fn mlx4_send() {
    for row in rows(include_str!("../vectors/mlx4_send.tsv")) {
        let version: Vec<u16> = row.0["fw_ver"]
            .split('.')
            .map(|n| n.parse().unwrap())
            .collect();
        let mut card = Mlx4Limits::CONNECTX3;
        card.max_wqes = row.get("max_wqes");
        card.max_sq_desc_sz = row.get("max_sq_desc_sz");
        card.max_sq_sg = row.get("max_sq_sg");
        card.fw_ver = FirmwareVersion::new(version[0], version[1], version[2]);
        let request = match row.0["signal_all"] {
            "1" => row.send_request().signal_all(),
            _ => row.send_request(),
        };
        row.expect(
            sizing::send_ring(Limits::Mlx4(card), row.transport(), request).map(send_columns),
        );
    }
}

#[test]
fn mlx5_send() {
    for row in rows(include_str!("../vectors/mlx5_send.tsv")) {
        let mut card = Mlx5Limits::CONNECTX4;
        card.log_max_qp_sz = row.get("log_max_qp_sz");
        card.max_wqe_sz_sq = row.get("max_wqe_sz_sq");
        let request = row.send_request().ops(match row.0["ops"] {
            "send" => Ops::Send,
            "rdma" => Ops::Rdma,
            _ => Ops::Atomic,
        });
        row.expect(
            sizing::send_ring(Limits::Mlx5(card), row.transport(), request).map(send_columns),
        );
    }
}

#[test]
fn mlx5_differs_from_rdma_core_only_where_that_grants_64_segments() {
    let mut marked = rows(include_str!("../vectors/mlx5_send.tsv"));
    marked.retain(|row| row.0["rdma_core"] != "-");
    assert_eq!(marked.len(), 7);
    for row in marked {
        assert!(
            row.0["rdma_core"].starts_with("request_bytes=1024,"),
            "{row:?}"
        );
    }
}

#[test]
fn the_largest_mlx5_grant_has_63_segments() {
    for (transport, ops, sges, inline) in [
        (Transport::Rc, Ops::Send, 62, 988),
        (Transport::Rc, Ops::Rdma, 61, 972),
        (Transport::Rc, Ops::Atomic, 60, 956),
        (Transport::Uc, Ops::Rdma, 61, 972),
        (Transport::Ud, Ops::Send, 59, 940),
    ] {
        let request = Request::new().depth(128).ops(ops);
        let ring = |request| sizing::send_ring(CONNECTX4, transport, request);
        for largest in [request.send_sge(sges), request.inline(inline)] {
            let ring = ring(largest).unwrap();
            assert_eq!((ring.request_bytes, ring.granted_inline), (1008, inline));
            assert_eq!((ring.slots_per_request, ring.usable_depth), (16, 128));
        }
        for (over, fits) in [
            (request.send_sge(sges + 1), sges),
            (request.inline(inline + 1), inline),
        ] {
            let refusal = ring(over).unwrap_err();
            assert_eq!(refusal.limit(), Some((Limit::FieldWidth, 1008)));
            assert_eq!(
                (refusal.needed(), refusal.would_fit()),
                (1024, Some(fits.into()))
            );
        }
    }
}

#[test]
fn mlx4_recv() {
    for row in rows(include_str!("../vectors/mlx4_recv.tsv")) {
        let mut card = Mlx4Limits::CONNECTX3;
        card.max_wqes = row.get("max_wqes");
        card.max_rq_sg = row.get("max_rq_sg");
        row.expect(sizing::recv_ring(Limits::Mlx4(card), row.recv_request()).map(recv_columns));
    }
}

#[test]
fn mlx5_recv() {
    for row in rows(include_str!("../vectors/mlx5_recv.tsv")) {
        let mut card = Mlx5Limits::CONNECTX4;
        card.log_max_qp_sz = row.get("log_max_qp_sz");
        card.max_wqe_sz_rq = row.get("max_wqe_sz_rq");
        row.expect(sizing::recv_ring(Limits::Mlx5(card), row.recv_request()).map(recv_columns));
    }
}

#[test]
fn management() {
    for row in rows(include_str!("../vectors/management.tsv")) {
        let (mut mlx4, mut mlx5) = (Mlx4Limits::CONNECTX3, Mlx5Limits::CONNECTX4);
        (mlx4.max_wqes, mlx4.log_max_cq_sz) = (row.get("max_ring"), row.get("log_max_cq_sz"));
        (mlx5.log_max_qp_sz, mlx5.log_max_cq_sz) =
            (mlx4.max_wqes.ilog2() as u8, mlx4.log_max_cq_sz);
        let limits = if row.0["family"] == "mlx4" {
            Limits::Mlx4(mlx4)
        } else {
            Limits::Mlx5(mlx5)
        };
        let request = Request::management()
            .depth(row.get("depth"))
            .recv_depth(row.get("recv_depth"));

        let sized = sizing::management(limits, row.0["has_qp0"] == "1", request).unwrap();
        assert_eq!(sized.resize.name(), row.0["resize"], "{row:?}");
        for (column, value) in [
            ("cq_request", sized.cq.request),
            ("cq_capacity", sized.cq.capacity),
            ("granted_send", sized.send.usable_depth),
            ("granted_recv", sized.recv.usable_depth),
            ("granted_total", sized.granted_total),
            ("final_cq_capacity", sized.final_cq.capacity),
        ] {
            assert_eq!(value, row.get::<u32>(column), "{column} in {row:?}");
        }
    }
}

#[test]
fn a_service_connection_is_sized_from_its_need_in_both_directions() {
    for (limits, messages, depth) in [
        (CONNECTX4, 512, 1026),
        (CONNECTX3, 512, 1026),
        (CONNECTX4, u32::MAX, 32768),
        (CONNECTX3, 8175, 16351),
    ] {
        let service = sizing::service(limits, messages);
        assert_eq!((service.depth, service.cq_request), (depth, 2 * depth));
        assert_eq!(
            service.request(),
            Request::new().depth(depth).recv_depth(depth)
        );
    }
}

#[test]
fn a_refusal_names_the_limit_and_what_would_fit() {
    let request = Request::new().depth(128).send_sge(61);
    let refusal = sizing::plan(CONNECTX3, Transport::Rc, request, None)
        .outcome
        .unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "a send of 61 SGEs needs a 1024-byte descriptor, over the card's 1008-byte limit \
         (max_sq_desc_sz); 60 would fit"
    );
}

#[test]
fn depth_and_inline_size_are_judged_together() {
    let request = Request::new().depth(8192).inline(512);
    let refusal = sizing::attempt(CONNECTX4, Transport::Rc, request, None).unwrap_err();
    assert_eq!(refusal.cause(), Cause::RingOverCap);
    assert_eq!(refusal.limit(), Some((Limit::LogMaxQpSz, 32768)));
    assert_eq!(refusal.would_fit(), Some(3640));
}

#[test]
fn each_transport_has_its_own_inline_limit() {
    let request = Request::new().depth(16).inline(956);
    assert!(sizing::attempt(CONNECTX4, Transport::Rc, request, None).is_ok());
    let refusal = sizing::attempt(CONNECTX4, Transport::Ud, request, None).unwrap_err();
    assert_eq!(refusal.would_fit(), Some(940));
}

#[test]
fn what_halving_cannot_cure_fails_at_once() {
    let deep = Request::new().depth(65536);
    for (request, memory, cause) in [
        (deep.depth(0), None, Cause::ZeroDepth),
        (deep.send_sge(62), None, Cause::SgeOverCap),
        (deep.recv_depth(32769), None, Cause::DepthOverCap),
        (deep.depth(4096), Some(1 << 20), Cause::OutOfMemory),
    ] {
        let plan = sizing::plan(CONNECTX4, Transport::Rc, request, memory);
        assert_eq!(plan.outcome.unwrap_err().cause(), cause);
        assert_eq!(plan.tried.depths().count(), 1);
    }
}

#[test]
fn a_pair_is_held_to_its_cq_when_rounding_grants_more() {
    let request = Request::new().depth(300).recv_depth(600);
    let grant = sizing::attempt(CONNECTX4, Transport::Rc, request, None).unwrap();
    assert_eq!(
        (grant.send.usable_depth, grant.recv.usable_depth),
        (512, 1024)
    );
    assert_eq!(
        (grant.cq.capacity, grant.reserved.send, grant.reserved.recv),
        (1023, 423, 600)
    );
}
