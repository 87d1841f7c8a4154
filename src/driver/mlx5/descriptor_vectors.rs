//! The encoders against the bytes that rdma-core writes for the same requests.

#![expect(unsafe_code, reason = "the ring is the test's own")]

use core::ptr::NonNull;
use std::vec::Vec;

use super::send::SendRing;
use crate::driver::common::vectors::{
    Doorbells, Row, STATIC_KEY, expect_receives, invalidating_rows, rows,
};
use crate::sizing::{self, Mlx5Limits};
use crate::sizing::{Limits, Request, Transport};
use crate::verbs::backend::SendRing as _;

const TABLE: &str = include_str!("../../../tests/vectors/wqe-mlx5.tsv");
const CARD: Limits = Limits::Mlx5(Mlx5Limits::CONNECTX4);

#[test]
fn sends_match_rdma_core() {
    let rows = rows(TABLE, false);
    assert_eq!(rows.len(), 81);
    expect_sends(rows);
}

#[test]
fn a_send_with_invalidate_differs_from_one_with_immediate_data_by_its_opcode() {
    expect_sends(invalidating_rows(TABLE));
}

fn expect_sends(rows: Vec<Row>) {
    for row in rows {
        let (mut memory, mut record, doorbells) = (row.memory(), 0u32, Doorbells::default());
        let shape = sizing::send_ring(CARD, Transport::Rc, Request::new().depth(row.entries()));
        let (start, word) = (
            NonNull::from(&mut memory[..]).cast(),
            NonNull::from(&mut record),
        );
        let mut ring = SendRing::new(start, word, &shape.unwrap(), row.pair(), STATIC_KEY, false);
        ring.start_lap(row.lap());

        let (work, at, address) = (row.work(), row.position(), row.address_vector());
        // SAFETY: the ring is ours, and empty.
        row.with_payload(|payload| unsafe {
            let entries = match address {
                Some(_) => row.0["wqe"].len().div_ceil(128) as u32,
                None => ring.descriptor_bytes(&work, payload).div_ceil(64) as u32,
            };
            let last = ring.encode(at, &work, address, payload);
            ring.ring_doorbell(&doorbells, row.counter().plus(entries), last);
        });

        row.expect(&memory, record);
        // rdma-core alternates between two BlueFlame buffers, and copies short descriptors whole.
        assert_eq!(
            doorbells.rung(),
            [(0x800, row.0["doorbell"][4..20].into())],
            "{row:?}"
        );
    }
}

#[test]
fn receives_match_rdma_core() {
    expect_receives(TABLE, CARD);
}
