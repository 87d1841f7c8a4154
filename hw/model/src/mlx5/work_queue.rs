//! A send or receive ring with its doorbell record, and the check of the driver's barriers.
//!
//! At each write barrier the card copies the bytes just past the record. When the record moves,
//! the entries that it now covers must still equal that copy; if not, they were written with no
//! barrier after them. A barrier on another thread only makes the copy newer.

use std::sync::Arc;

use super::buffer::Buffer;
use crate::Violation;
use crate::machine::Machine;
use crate::violation::{require, violation};

/// How much of each post is checked.
const WINDOW: usize = 256;

pub(super) struct WorkQueue {
    name: String,
    buffer: Arc<Buffer>,
    /// Where the ring starts in the buffer.
    start: u64,
    log_entries: u32,
    log_stride: u32,
    record_address: u64,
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
        if machine.sees_barriers && added <= 1 << self.log_entries && self.record != 0 {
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
