//! A send ring. It has no doorbell record: the card reads on for as long as it owns the next slot,
//! and prefetches past that.

use std::sync::Arc;
use std::time::Duration;

use super::layout::{ctrl, qpc};
use super::qp;
use crate::common::buffer::Buffer;
use crate::common::segment::SEGMENT_LEN;
use crate::machine::Machine;
use crate::violation::{Violation, require};

/// The card fetches a ring in pieces of this size, and judges each by its first word.
pub(super) const CHUNK: usize = 64;
const PREFETCH: usize = 2048;
const OWNER: u32 = 1 << 31;
/// At this stride, the size that Linux and rdma-core stamp a new ring by overflows its six bits,
/// and they leave zeros. So zeros pass.
const UNSTAMPED_STRIDE: usize = 1024;
/// A guest goes on writing while the card reads, so a bad chunk counts only if it lasts this long.
const PATIENCE: Duration = Duration::from_millis(500);

/// A stamp has every bit set, but for the ownership bit, which may be either.
pub(super) fn is_stamp(word: u32) -> bool {
    word | OWNER == u32::MAX
}

pub(super) fn first_word(chunk: &[u8]) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|at| chunk[at]))
}

/// A descriptor that the card owns.
pub(super) struct Fetched {
    pub(super) index: u16,
    pub(super) slots: u16,
    pub(super) bytes: Vec<u8>,
}

pub(super) struct SendRing {
    pub(super) qpn: u32,
    buffer: Arc<Buffer>,
    start: u64,
    log_entries: u32,
    log_stride: u32,
    prefetches: bool,
    /// Whether a descriptor may run over the end, as those of Linux's Ethernet driver do.
    wraps: bool,
    /// Whether a descriptor has filled several slots. Any slot may then be the middle of one.
    spans: bool,
    /// The next slot that the card will read.
    pub(super) fetched: u16,
    /// One past the last slot that a CQE has given back.
    pub(super) freed: u16,
    pub(super) second_look: Option<Duration>,
}

impl SendRing {
    pub(super) fn new(
        qpn: u32,
        context: &[u8],
        (buffer, start): (Arc<Buffer>, u64),
        (log_entries, log_stride): (u32, u32),
    ) -> Self {
        Self {
            qpn,
            buffer,
            start,
            log_entries,
            log_stride,
            prefetches: !qpc::SQ_NO_PREFETCH.flag(context),
            wraps: qp::is_raw(context),
            spans: false,
            fetched: 0,
            freed: 0,
            second_look: None,
        }
    }

    pub(super) fn entries(&self) -> usize {
        1 << self.log_entries
    }

    pub(super) fn stride(&self) -> usize {
        1 << self.log_stride
    }

    /// Reads from a slot onward, wrapping at the ring's end.
    pub(super) fn read(
        &self,
        machine: &mut Machine,
        index: u16,
        bytes: &mut [u8],
    ) -> Result<(), Violation> {
        let ring = self.start..self.start + (self.entries() * self.stride()) as u64;
        (self.buffer).read_around(machine, ring, u64::from(index) << self.log_stride, bytes)
    }

    /// The ownership bit is clear on the first pass over the ring, and flips on each.
    fn owns(&self, index: u16, word: u32) -> bool {
        (word & OWNER != 0) == (usize::from(index) & self.entries() != 0)
    }

    /// The descriptor at a slot, if the card owns it. One of no size comes as its control segment.
    pub(super) fn peek(
        &self,
        machine: &mut Machine,
        index: u16,
    ) -> Result<Option<Fetched>, Violation> {
        let slot = (usize::from(index) % self.entries() * self.stride()) as u64;
        if !self.owns(
            index,
            machine.read_record(self.buffer.address(self.start + slot), 0)?,
        ) {
            return Ok(None);
        }
        let mut bytes = vec![0; SEGMENT_LEN];
        self.read(machine, index, &mut bytes)?;
        bytes.resize(ctrl::DS.get(&bytes).max(1) as usize * SEGMENT_LEN, 0);
        self.read(machine, index, &mut bytes)?;
        Ok(Some(Fetched {
            index,
            slots: bytes.len().div_ceil(self.stride()) as u16,
            bytes,
        }))
    }

    /// Takes the next descriptor. On a failure, the card goes no further in the ring.
    pub(super) fn fetch(&mut self, machine: &mut Machine) -> Result<Option<Fetched>, Violation> {
        let Some(next) = self.peek(machine, self.fetched)? else {
            return Ok(None);
        };
        require!(
            next.bytes[..SEGMENT_LEN] != [0; SEGMENT_LEN] && !is_stamp(first_word(&next.bytes)),
            MissingStamp,
            "slot {} holds no descriptor, but its ownership bit says that it does",
            next.index
        );
        let (end, entries) = (next.index.wrapping_add(next.slots), self.entries());
        let held = usize::from(end.wrapping_sub(self.freed));
        require!(
            held <= entries,
            RingOverrun,
            "descriptors reach {end}, completions have freed up to {}, and the ring has {entries} \
             slots",
            self.freed
        );
        self.spans |= next.slots > 1;
        self.fetched = end;
        Ok(Some(next))
    }

    pub(super) fn check_shape(&self, descriptor: &Fetched, limit: usize) -> Result<(), Violation> {
        let (bytes, len) = (&descriptor.bytes, descriptor.bytes.len());
        require!(
            ctrl::DS.flag(bytes) || !ctrl::FENCE.flag(bytes),
            OverLimit,
            "its size is 0x40: 1024 bytes, over {limit}, which spill into the fence bit"
        );
        require!(ctrl::DS.flag(bytes), BadDescriptor, "ds is 0");
        require!(len <= limit, OverLimit, "it has {len} bytes, over {limit}");
        let left = self.entries() - usize::from(descriptor.index) % self.entries();
        require!(
            self.wraps || usize::from(descriptor.slots) <= left,
            MissingNop,
            "it fills {} slots, and the ring ends after {left}",
            descriptor.slots
        );
        Ok(())
    }

    /// Call after each fetch, before the descriptor can complete.
    pub(super) fn check_headroom(&self) -> Result<(), Violation> {
        let free = self.entries() - usize::from(self.fetched.wrapping_sub(self.freed));
        require!(
            !self.prefetches || free * self.stride() >= PREFETCH,
            MissingHeadroom,
            "only {} bytes after it are free, and the card prefetches {PREFETCH}",
            free * self.stride()
        );
        Ok(())
    }

    fn check_stamps(&self, machine: &mut Machine) -> Result<(), Violation> {
        let free = self.entries() - usize::from(self.fetched.wrapping_sub(self.freed));
        let mut ahead = vec![0; PREFETCH.min(free * self.stride())];
        self.read(machine, self.fetched, &mut ahead)?;
        for (offset, chunk) in (0..).step_by(CHUNK).zip(ahead.chunks(CHUNK)) {
            let slot = self
                .fetched
                .wrapping_add((offset >> self.log_stride) as u16);
            let (word, within) = (first_word(chunk), offset % self.stride());
            let disowned = !self.owns(slot, word);
            let harmless = match within {
                0 => disowned && (is_stamp(word) || !self.spans),
                _ if word == 0 => self.stride() >= UNSTAMPED_STRIDE,
                _ => word == u32::MAX || (disowned && is_stamp(word)),
            };
            require!(
                harmless,
                MissingStamp,
                "QP {:#x}: the card prefetches {word:#010x} at byte {within} of slot {slot}, \
                 {offset} bytes past the last descriptor",
                self.qpn
            );
        }
        Ok(())
    }

    /// Reads past the last descriptor, as the card does.
    pub(super) fn prefetch(&mut self, machine: &mut Machine) {
        if !self.prefetches {
            return;
        }
        match self.check_stamps(machine) {
            Err(violation) if machine.sees_barriers => machine.report(violation),
            checked => self.second_look = checked.err().map(|_| machine.now + PATIENCE),
        }
    }

    pub(super) fn look_again(&mut self, machine: &mut Machine) {
        let due = self.second_look.take_if(|at| *at <= machine.now).is_some();
        if due && let Ok(None) = self.peek(machine, self.fetched) {
            let checked = self.check_stamps(machine);
            machine.note(checked);
        }
    }
}
