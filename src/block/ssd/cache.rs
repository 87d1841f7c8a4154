//! Whether a flush can still keep its promise.
//!
//! A drive that lost its power or crashed may have lost writes that it had already answered, and
//! will answer the next flush as if it had not. So the driver records whether any write was still
//! unflushed at that moment. If one was, every later flush fails.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crate::{Array, Memory, MemoryError};

/// What one queue has put in the drive's cache. Another core writes it only as a flush ends.
#[repr(align(64))]
pub(super) struct Writer {
    /// The number of the first flush that covers all its writes, or zero.
    needs_flush: AtomicU64,
    /// The drive's count of cache losses when it made them.
    losses: AtomicU32,
    /// The latest flush that the drive answered before it had lost its cache again.
    last_flushed: AtomicU64,
}

pub(super) struct CacheRecord {
    writers: Array<Writer>,
    /// Flushes are numbered from 1, as they are sent to the drive.
    next_flush: AtomicU64,
    has_lost_writes: AtomicBool,
}

impl CacheRecord {
    pub(super) fn new(memory: Memory, queues: usize) -> Result<Self, MemoryError> {
        Ok(Self {
            writers: memory.array(queues, |_| Writer {
                needs_flush: AtomicU64::new(0),
                losses: AtomicU32::new(0),
                last_flushed: AtomicU64::new(0),
            })?,
            next_flush: AtomicU64::new(1),
            has_lost_writes: AtomicBool::new(false),
        })
    }

    /// A write without FUA has ended on `queue`, and its caller has yet to be told.
    #[inline]
    pub(super) fn on_write(&self, queue: usize) {
        let next = self.next_flush.load(Acquire);
        self.writers[queue].needs_flush.store(next, Release);
    }

    /// A queue calls this before it sends anything to a drive that has been reset.
    pub(super) fn catch_up(&self, queue: usize, losses: u32) {
        self.judge(&self.writers[queue], losses);
        self.writers[queue].losses.store(losses, Release);
    }

    fn judge(&self, writer: &Writer, losses: u32) {
        // In this order, a write that came after the loss is seen with the count that it came under.
        let is_unflushed = writer.needs_flush.load(Acquire) > writer.last_flushed.load(Acquire);
        if is_unflushed && writer.losses.load(Acquire) < losses {
            self.has_lost_writes.store(true, Release);
        }
    }

    /// The number of a flush that is about to be sent.
    pub(super) fn begin_flush(&self) -> u64 {
        self.next_flush.fetch_add(1, AcqRel)
    }

    /// The drive has answered a flush. Returns whether every earlier write is now durable.
    pub(super) fn end_flush(&self, number: u64, losses: u32) -> bool {
        for writer in self.writers.iter() {
            self.judge(writer, losses);
            // A queue that has not caught up may be about to record a write from before the loss.
            if writer.losses.load(Acquire) >= losses {
                writer.last_flushed.fetch_max(number, AcqRel);
            }
        }
        !self.has_lost_writes()
    }

    pub(super) fn has_lost_writes(&self) -> bool {
        self.has_lost_writes.load(Acquire)
    }
}
