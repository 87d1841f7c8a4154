//! Fetching send descriptors, and the rings of queues outside a pair.

use std::sync::Arc;

use super::Mlx5;
use super::caps::Caps;
use super::command::PAGE_LIST;
use super::layout::{ctrl, hca_cap, wq};
use super::qp::LOG_BLOCK_LEN;
use crate::common::segment::SEGMENT_LEN;
pub(super) use crate::common::work_queue::WorkQueue;
use crate::machine::Machine;
use crate::violation::{Violation, require};

/// `ds` has six bits. It is read as a byte, so that one that has overflowed is named.
const MAX_DS: usize = 0x3f;
/// Where a lone queue's context, and the `wq` within it, start in a command.
pub(super) const QUEUE_CONTEXT: usize = 0x20;
pub(super) const WQ: usize = 0x50;

/// What a queue outside a pair is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Send,
    Receive,
    Shared,
}

impl WorkQueue {
    /// Takes the next send descriptor of queue `number`, and returns the slots that it fills. Of
    /// one that is wrong, `bytes` gets only the control segment.
    pub(super) fn fetch(
        &mut self,
        machine: &mut Machine,
        caps: &Caps,
        (number, waiting): (u32, u16),
        bytes: &mut Vec<u8>,
    ) -> (u16, Result<(), Violation>) {
        let index = self.fetched;
        bytes.resize(SEGMENT_LEN, 0);
        let control = self.read(machine, index, bytes);
        let len = ctrl::DS.get(bytes) as usize * SEGMENT_LEN;
        let slots = len.div_ceil(self.stride()) as u16;
        let limit = caps.get(hca_cap::MAX_WQE_SZ_SQ) as usize;
        let whole = control
            .and_then(|()| check_control(bytes, (number, index), limit, slots <= waiting))
            .and_then(|()| {
                bytes.resize(len, 0);
                self.read(machine, index, bytes)
            });
        let slots = slots.clamp(1, waiting);
        self.fetched = index.wrapping_add(slots);
        (slots, whole)
    }
}

fn check_control(
    control: &[u8],
    (qpn, index): (u32, u16),
    limit: usize,
    within_record: bool,
) -> Result<(), Violation> {
    let found = (ctrl::QPN.get(control), ctrl::WQE_INDEX.get(control));
    require!(
        found == (qpn, index.into()),
        BadDescriptor,
        "it names QP {:#x} and index {}",
        found.0,
        found.1
    );
    let ds = ctrl::DS.get(control) as usize;
    let len = ds * SEGMENT_LEN;
    require!(len <= limit, OverLimit, "it has {len} bytes, over {limit}");
    require!(
        (1..=MAX_DS).contains(&ds),
        BadDescriptor,
        "ds is {ds}, outside 1..={MAX_DS}"
    );
    require!(
        within_record,
        BadDescriptor,
        "it runs past the doorbell record"
    );
    Ok(())
}

impl Mlx5 {
    /// The ring that a command's `wq` describes.
    pub(super) fn work_queue(&mut self, input: &[u8], role: Role) -> Result<WorkQueue, Violation> {
        let (context, caps) = (&input[WQ..], &self.resources.caps);
        let widest = caps.get(hca_cap::MAX_WQE_SZ_RQ).max(1).ilog2();
        // Only a shared queue is a linked list, which is type 0.
        let (name, wq_type, strides, longest) = match role {
            Role::Send => (
                "an SQ",
                1,
                LOG_BLOCK_LEN..=LOG_BLOCK_LEN,
                hca_cap::LOG_MAX_WQ_SZ,
            ),
            Role::Receive => ("an RQ", 1, 4..=widest, hca_cap::LOG_MAX_WQ_SZ),
            Role::Shared => ("an RMP", 0, 5..=widest, hca_cap::LOG_MAX_SRQ_SZ),
        };
        wq::WQ_TYPE.checked(context, &wq_type.to_string(), |found| found == wq_type)?;
        let stride = wq::LOG_WQ_STRIDE.checked(context, &format!("in {strides:?}"), |log| {
            strides.contains(&log)
        })?;
        let entries = wq::LOG_WQ_SZ.at_most(context, caps.get(longest))?;
        let records = wq::DBR_ADDR.get64(context);
        self.check_records(records, 4)?;
        let (paging, len) = (
            (context, wq::LOG_WQ_PG_SZ, wq::PAGE_OFFSET),
            1 << (entries + stride),
        );
        let buffer = self
            .pages
            .ring(&mut self.machine, paging, &input[PAGE_LIST..], len)?;
        let record = records + 4 * u64::from(role == Role::Send);
        let mut ring = WorkQueue::new(
            format!("the ring of {name}"),
            (Arc::new(buffer), 0),
            (entries, stride),
            record,
        );
        ring.in_order = role != Role::Shared;
        ring.restart(&mut self.machine)?;
        Ok(ring)
    }
}
