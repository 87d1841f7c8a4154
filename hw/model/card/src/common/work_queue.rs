//! A send or receive ring with its doorbell record, and the check of the driver's barriers.
//!
//! At each write barrier the card copies the bytes just past the record. When the record moves,
//! the entries that it now covers must still equal that copy; if not, they were written with no
//! barrier after them. A barrier on another thread only makes the copy newer.
//!
//! A ring that has missed barriers is not judged until it has taken a new copy.

use std::sync::Arc;

use super::buffer::Buffer;
use super::segment::{SEGMENT_LEN, scatter_list, srq_next};
use crate::machine::Machine;
use crate::transport::Segments;
use crate::violation::{Violation, require, violation};

/// How much of each post is checked.
const WINDOW: usize = 256;

pub(crate) struct WorkQueue {
    name: String,
    buffer: Arc<Buffer>,
    /// Where the ring starts in the buffer.
    start: u64,
    log_entries: u32,
    log_stride: u32,
    record_address: u64,
    /// Whether the record covers entries in the order of the ring, so that barriers can be checked.
    pub(crate) in_order: bool,
    is_watched: bool,
    has_missed_barriers: bool,
    /// The record as last read.
    record: u32,
    /// The record at the last doorbell barrier.
    fenced: u32,
    /// The bytes past the record, at the last write barrier or when the record last moved.
    window: [u8; WINDOW],
    /// The next entry that the card will read.
    pub(crate) fetched: u16,
    /// One past the last entry that a CQE has given back.
    pub(crate) freed: u16,
    /// The entry of a shared queue that is taken next.
    next: u16,
}

impl WorkQueue {
    pub(crate) fn new(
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
            is_watched: true,
            has_missed_barriers: false,
            record: 0,
            fenced: 0,
            window: [0; WINDOW],
            fetched: 0,
            freed: 0,
            next: 0,
        }
    }

    pub(crate) fn stride(&self) -> usize {
        1 << self.log_stride
    }

    pub(crate) fn posted(&self) -> u16 {
        self.record as u16
    }

    pub(crate) fn set_watched(&mut self, is_watched: bool) {
        self.is_watched = is_watched;
        self.has_missed_barriers |= !is_watched;
    }

    /// Starts again from entry 0.
    pub(crate) fn restart(&mut self, machine: &mut Machine) -> Result<(), Violation> {
        (self.record, self.fenced, self.fetched, self.freed) = (0, 0, 0, 0);
        self.copy_window(machine)
    }

    /// Reads from an entry onward, wrapping at the ring's end.
    pub(crate) fn read(
        &self,
        machine: &mut Machine,
        index: u16,
        bytes: &mut [u8],
    ) -> Result<(), Violation> {
        let ring = self.start..self.start + (1 << (self.log_entries + self.log_stride));
        (self.buffer).read_around(machine, ring, u64::from(index) << self.log_stride, bytes)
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
        if self.has_missed_barriers {
            (self.fenced, self.has_missed_barriers) = (self.record, !self.is_watched);
            return self.copy_window(machine).map(|()| true);
        }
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

    pub(crate) fn write_barrier(&mut self, machine: &mut Machine) -> Result<(), Violation> {
        match self.observe(machine)? {
            true => Ok(()),
            false => self.copy_window(machine),
        }
    }

    pub(crate) fn doorbell_barrier(&mut self, machine: &mut Machine) -> Result<(), Violation> {
        self.observe(machine)?;
        self.fenced = self.record;
        Ok(())
    }

    /// Reads the record, and returns how many entries wait to be fetched.
    pub(crate) fn waiting(&mut self, machine: &mut Machine) -> Result<u16, Violation> {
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
    pub(crate) fn take(&mut self, machine: &mut Machine) -> Option<Vec<u8>> {
        let waiting = self.waiting(machine);
        machine.note(waiting).filter(|&waiting| waiting > 0)?;
        let mut descriptor = vec![0; self.stride()];
        let read = self.read(machine, self.fetched, &mut descriptor);
        machine.note(read)?;
        self.fetched = self.fetched.wrapping_add(1);
        Some(descriptor)
    }

    /// Takes an entry of a shared queue, whose entries complete in any order and so each name
    /// the next. Returns its index, its scatter list and how many are left.
    pub(crate) fn take_linked(&mut self, machine: &mut Machine) -> Option<(u16, Segments, u16)> {
        let waiting = self.waiting(machine);
        let left = machine.note(waiting)?.checked_sub(1)?;
        let (index, mut entry) = (self.next, vec![0; self.stride()]);
        let read = self.read(machine, index, &mut entry);
        machine.note(read)?;
        self.fetched = self.fetched.wrapping_add(1);
        (self.freed, self.next) = (self.fetched, srq_next::NEXT_WQE_INDEX.get(&entry) as u16);
        Some((index, scatter_list(&entry[SEGMENT_LEN..]), left))
    }

    /// Call on a doorbell, after [`waiting`](Self::waiting).
    pub(crate) fn check_fenced(&self, machine: &mut Machine) {
        if machine.sees_barriers && self.fenced != self.record {
            machine.report(violation!(
                MissingDoorbellBarrier,
                "{}: the record was written after the last barrier",
                self.name
            ));
        }
    }
}
