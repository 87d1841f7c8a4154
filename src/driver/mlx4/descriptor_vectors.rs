//! The encoders against the bytes that rdma-core writes for the same requests.

#![expect(unsafe_code, reason = "the ring is the test's own")]

use core::ptr::NonNull;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use std::string::ToString;
use std::vec::Vec;

use super::send::{SendRing, invalidate};
use crate::driver::common::vectors::{
    Doorbells, Row, STATIC_KEY, bytes_of, expect_receives, invalidating_rows, rows,
};
use crate::sizing::{self, Mlx4Limits};
use crate::sizing::{Limits, Request, Transport};
use crate::verbs::backend::SendRing as _;
use crate::verbs::types::DomainNumber;

const TABLE: &str = include_str!("../../../tests/vectors/wqe-mlx4.tsv");
const CARD: Limits = Limits::Mlx4(Mlx4Limits::CONNECTX3);
const STRIDE: usize = 512;
/// What rdma-core adds for BlueFlame, and never clears.
const BLUEFLAME_BYTES: [usize; 5] = [1, 2, 4, 5, 6];

#[test]
fn sends_and_stamps_match_rdma_core() {
    let rows = rows(TABLE, false);
    assert_eq!(rows.len(), 41);
    expect_sends(rows);
}

#[test]
fn a_send_with_invalidate_differs_from_one_with_immediate_data_by_its_opcode() {
    expect_sends(invalidating_rows(TABLE));
}

/// Each pair's rows follow one another on one ring, since a row stamps what an earlier one wrote.
fn expect_sends(rows: Vec<Row>) {
    let shape =
        sizing::send_ring(CARD, Transport::Rc, Request::new().depth(3).send_sge(16)).unwrap();
    assert_eq!((shape.ring_entries, shape.stride), (8, STRIDE as u32));
    let memory = Vec::from_iter((0..8 * STRIDE / 8).map(|_| AtomicU64::new(0)));
    let bytes = || {
        bytes_of(&Vec::from_iter(
            memory.iter().map(|word| word.load(Relaxed)),
        ))
    };

    for row in rows {
        if row.0["index"] == "0" {
            invalidate(&memory);
        }
        let (before, doorbells) = (bytes(), Doorbells::default());
        let (start, keys) = (
            NonNull::from(&memory[..]).cast(),
            (DomainNumber(0), STATIC_KEY),
        );
        let mut ring = SendRing::new(start, &shape, row.pair(), keys, false);
        ring.start_lap(row.lap());
        // SAFETY: the ring is ours, and every earlier request has completed.
        row.with_payload(|payload| unsafe {
            let (last, _) = ring.encode(
                &doorbells,
                row.position(),
                &row.work(),
                row.address_vector(),
                payload,
            );
            ring.hand_over(&doorbells, last);
            ring.ring_doorbell(&doorbells, row.counter().plus(1), last);
        });

        let after = bytes();
        let first = usize::from(row.counter().low_bits()) % 8 * STRIDE;
        let descriptor = first..first + row.0["wqe"].len() / 2;
        row.expect_descriptor(&after[descriptor.clone()], &BLUEFLAME_BYTES);
        let is_changed =
            |at: &usize| !descriptor.contains(at) && after[*at..][..4] != before[*at..][..4];
        let changed = Vec::from_iter((0..after.len()).step_by(4).filter(is_changed));
        assert!(
            changed.iter().all(|&at| after[at..][..4] == [0xff; 4]),
            "{row:?}"
        );
        let changed = Vec::from_iter(changed.iter().map(ToString::to_string)).join(",");
        assert_eq!(changed, row.0["stamps"].trim_matches('-'), "{row:?}");
        // Where rdma-core uses BlueFlame in its place, it is the doorbell of the other rows.
        assert_eq!(doorbells.rung(), [(0x14, "01234500".into())], "{row:?}");
    }
}

#[test]
fn receives_match_rdma_core() {
    expect_receives(TABLE, CARD);
}
