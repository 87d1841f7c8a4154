//! The null card's side of one queue pair and its CQ: it reads descriptors, and writes CQ entries.

use core::{ptr, slice};

use bluebell::{Grant, Remote, RemoteKey};

use crate::null_card::{At, Firmware, NullCard, NullPair};

/// With the null card's entropy, a region's address is these bits of the CPU's.
const REGION_ADDRESS_BITS: usize = (1 << 30) - 1;
const CQ_ENTRY_BYTES: usize = 64;

/// The memory that a data segment names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Local {
    pub(super) start: usize,
    pub(super) len: usize,
}

impl Local {
    /// Lets `access` do what the card would do to the bytes.
    pub(super) fn with<T>(self, access: impl FnOnce(&mut [u8]) -> T) -> T {
        let start = ptr::with_exposed_provenance_mut(self.start);
        // SAFETY: the library has handed the bytes to the card, and is not running.
        access(unsafe { slice::from_raw_parts_mut(start, self.len) })
    }
}

/// A request of the send queue.
#[derive(Debug, PartialEq)]
pub(super) enum Posted {
    Write(Local, Remote),
    Read(Local, Remote),
    Send(Local),
}

pub(super) struct NullQueues<'a, F> {
    card: &'a NullCard<F>,
    pair: NullPair,
    grant: Grant,
    cq: At,
    cq_entries: u32,
    /// Any address in the static memory.
    nearby: usize,
    completions: u32,
    sends: u64,
    receives: u64,
}

impl<'a, F: Firmware> NullQueues<'a, F> {
    /// The pair and the CQ that were created last. No other pair of that CQ gets any entry.
    pub(super) fn newest(card: &'a NullCard<F>, grant: Grant, nearby: usize) -> Self {
        Self {
            card,
            pair: card.newest_pair.get(),
            grant,
            cq: card.cq.get(),
            cq_entries: card.cq_entries.get(),
            nearby,
            completions: 0,
            sends: 0,
            receives: 0,
        }
    }

    fn segment(&self, segment: At) -> Local {
        // The static memory is far shorter than the addresses that those bits tell apart.
        let lowest = self.nearby.wrapping_sub(REGION_ADDRESS_BITS / 2);
        let offset = (segment.wide(8) as usize).wrapping_sub(lowest) & REGION_ADDRESS_BITS;
        Local {
            start: lowest.wrapping_add(offset),
            len: segment.get(0) as usize,
        }
    }

    fn complete(&mut self, counter: u64, received: Option<u32>) {
        let (index, lap) = (
            self.completions % self.cq_entries,
            self.completions / self.cq_entries % 2,
        );
        let entry = self.cq.plus(index as usize * CQ_ENTRY_BYTES);
        F::complete(entry, self.pair, lap, counter as u16, received);
        self.completions += 1;
    }

    /// Has `fill` write a message of `len` bytes into the next receive, which must be posted.
    pub(super) fn deliver(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        let ring = self.grant.recv;
        let index = (self.receives % u64::from(ring.ring_entries)) as usize;
        let offset = F::ring_offsets(&self.grant).1 + index * ring.stride as usize;
        let descriptor = self.pair.rings.plus(offset);
        let buffer = self.segment(descriptor);
        assert!(buffer.len >= len, "no receive is posted");
        // So that the ring's next lap cannot pass for posted.
        descriptor.set(0, 0);
        buffer.with(|bytes| {
            bytes[..len].fill(0);
            fill(&mut bytes[..len]);
        });
        self.complete(self.receives, Some(len as u32));
        self.receives += 1;
    }

    /// Gives `each` the requests that have been posted, and completes them.
    pub(super) fn run_sends(&mut self, mut each: impl FnMut(Posted)) {
        let (ring, mut last) = (self.grant.send, None);
        let entries = u64::from(ring.ring_entries);
        loop {
            let offset = (self.sends % entries) as usize * ring.stride as usize;
            let descriptor = (self.pair.rings).plus(F::ring_offsets(&self.grant).0 + offset);
            let opcode = descriptor.get(0) as u8;
            if opcode == 0 || !F::is_posted(descriptor, self.sends, entries) {
                break;
            }
            let remote = Remote {
                address: descriptor.wide(16),
                key: RemoteKey(descriptor.get(24)),
            };
            each(match opcode {
                0x08 => Posted::Write(self.segment(descriptor.plus(32)), remote),
                0x10 => Posted::Read(self.segment(descriptor.plus(32)), remote),
                0x0a => Posted::Send(self.segment(descriptor.plus(16))),
                _ => panic!("a descriptor has the opcode {opcode:#x}"),
            });
            if descriptor.get(8) & F::SIGNALLED != 0 {
                self.complete(self.sends, None);
            }
            (self.sends, last) = (self.sends + 1, Some(descriptor));
        }
        if let Some(last) = last {
            assert!(last.get(8) & F::SIGNALLED != 0, "a batch never completes");
            assert!(F::has_rung(self.card, self.pair, last));
        }
    }
}
