//! A send or receive ring with its doorbell record, and the check of the driver's barriers.
//!
//! At each write barrier the card copies the bytes just past the record. When the record moves,
//! the entries that it now covers must still equal that copy; if not, they were written with no
//! barrier after them. A barrier on another thread only makes the copy newer.

use std::sync::Arc;

use super::Mlx5;
use super::buffer::Buffer;
use super::caps::Caps;
use super::command::PAGE_LIST;
use super::descriptor::SEGMENT_LEN;
use super::layout::{ctrl, hca_cap, wq};
use super::qp::LOG_BLOCK_LEN;
use crate::Violation;
use crate::machine::Machine;
use crate::violation::{require, violation};

/// How much of each post is checked.
const WINDOW: usize = 256;

/// `ds` is documented as six bits, but rdma-core writes 0x40 for 1024 bytes.
const MAX_DS: usize = 0x40;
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

pub(super) struct WorkQueue {
    name: String,
    buffer: Arc<Buffer>,
    /// Where the ring starts in the buffer.
    start: u64,
    log_entries: u32,
    log_stride: u32,
    record_address: u64,
    /// Whether the record covers entries in the order of the ring, so that barriers can be checked.
    in_order: bool,
    /// The record as last read.
    record: u32,
    /// The record at the last doorbell barrier.
    fenced: u32,
    /// The bytes past the record, at the last write barrier or when the record last moved.
    window: [u8; WINDOW],
    /// The next entry that the card will read.
    pub(super) fetched: u16,
    /// One past the last entry that a CQE has given back.
    pub(super) freed: u16,
}

impl WorkQueue {
    pub(super) fn new(
        name: String,
        (buffer, start): (Arc<Buffer>, u64),
        (log_entries, log_stride): (u32, u32),
        record_address: u64,
    ) -> Self {
        Self {
            name,
            buffer,
            start,
            log_entries,
            log_stride,
            record_address,
            in_order: true,
            record: 0,
            fenced: 0,
            window: [0; WINDOW],
            fetched: 0,
            freed: 0,
        }
    }

    pub(super) fn stride(&self) -> usize {
        1 << self.log_stride
    }

    pub(super) fn posted(&self) -> u16 {
        self.record as u16
    }

    /// Starts again from entry 0.
    pub(super) fn restart(&mut self, machine: &mut Machine) -> Result<(), Violation> {
        (self.record, self.fenced, self.fetched, self.freed) = (0, 0, 0, 0);
        self.copy_window(machine)
    }

    /// Reads from an entry onward, wrapping at the ring's end.
    pub(super) fn read(
        &self,
        machine: &mut Machine,
        index: u16,
        mut bytes: &mut [u8],
    ) -> Result<(), Violation> {
        let size = 1 << (self.log_entries + self.log_stride);
        let mut offset = (usize::from(index) << self.log_stride) % size;
        while !bytes.is_empty() {
            let (piece, rest) = bytes.split_at_mut(bytes.len().min(size - offset));
            (self.buffer).read(machine, self.start + offset as u64, piece)?;
            (bytes, offset) = (rest, 0);
        }
        Ok(())
    }

    fn copy_window(&mut self, machine: &mut Machine) -> Result<(), Violation> {
        if machine.sees_barriers {
            let mut window = [0; WINDOW];
            self.read(machine, self.posted(), &mut window)?;
            self.window = window;
        }
        Ok(())
    }

    /// Reads the record. Returns whether it moved.
    fn observe(&mut self, machine: &mut Machine) -> Result<bool, Violation> {
        let (before, record) = (self.posted(), self.record);
        self.record = machine.read_record(self.record_address, record)?;
        if self.record == record {
            return Ok(false);
        }
        // A record that moves back is a driver clearing it for a queue pair that it has reset.
        let added = usize::from(self.posted().wrapping_sub(before));
        if machine.sees_barriers
            && self.in_order
            && added <= 1 << self.log_entries
            && self.record != 0
        {
            let mut now = [0; WINDOW];
            let now = &mut now[..WINDOW.min(added << self.log_stride)];
            self.read(machine, before, now)?;
            if !self.window.starts_with(now) {
                machine.report(violation!(
                    MissingWriteBarrier,
                    "{}: the record moved from {before} to {} over entries written since the \
                     last barrier",
                    self.name,
                    self.posted()
                ));
            }
        }
        self.copy_window(machine)?;
        Ok(true)
    }

    pub(super) fn write_barrier(&mut self, machine: &mut Machine) -> Result<(), Violation> {
        match self.observe(machine)? {
            true => Ok(()),
            false => self.copy_window(machine),
        }
    }

    pub(super) fn doorbell_barrier(&mut self, machine: &mut Machine) -> Result<(), Violation> {
        self.observe(machine)?;
        self.fenced = self.record;
        Ok(())
    }

    /// Reads the record, and returns how many entries wait to be fetched.
    pub(super) fn waiting(&mut self, machine: &mut Machine) -> Result<u16, Violation> {
        self.observe(machine)?;
        let (held, entries) = (
            self.posted().wrapping_sub(self.freed),
            1 << self.log_entries,
        );
        let waiting = self.posted().wrapping_sub(self.fetched);
        require!(
            u32::from(held) <= entries && waiting <= held,
            RingOverrun,
            "{}: the record is at {}, completions have freed up to {}, and the ring has {entries} \
             entries",
            self.name,
            self.posted(),
            self.freed
        );
        Ok(waiting)
    }

    /// Takes the next receive descriptor, if one is posted.
    pub(super) fn take(&mut self, machine: &mut Machine) -> Option<Vec<u8>> {
        let waiting = self.waiting(machine);
        machine.note(waiting).filter(|&waiting| waiting > 0)?;
        let mut descriptor = vec![0; self.stride()];
        let read = self.read(machine, self.fetched, &mut descriptor);
        machine.note(read)?;
        self.fetched = self.fetched.wrapping_add(1);
        Some(descriptor)
    }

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

    /// Call on a doorbell, after [`waiting`](Self::waiting).
    pub(super) fn check_fenced(&self, machine: &mut Machine) {
        if machine.sees_barriers && self.fenced != self.record {
            machine.report(violation!(
                MissingDoorbellBarrier,
                "{}: the record was written after the last barrier",
                self.name
            ));
        }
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
    require!((1..=MAX_DS).contains(&ds), BadDescriptor, "ds is {ds}");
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
        let buffer = Buffer::ring(
            &mut self.machine,
            &self.pages,
            paging,
            &input[PAGE_LIST..],
            len,
        )?;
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
