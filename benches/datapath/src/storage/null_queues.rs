//! The null card's side of one CQ and its pairs: it follows their doorbells, and writes CQ entries.

use bluebell::{Array, Memory, MemoryError};

use super::board::NullBoard;
use super::cases::Family;
use super::null_pair::{PairState, Posted};
use super::registers::Journal;
use crate::null_card::{At, Firmware, NullPair};
use crate::null_mlx4::ConnectX3;
use crate::null_mlx5::ConnectX5;

const CQ_ENTRY_BYTES: usize = 64;

struct CqRing {
    family: Family,
    start: At,
    entries: u64,
    written: u64,
}

impl CqRing {
    fn complete(&mut self, pair: NullPair, counter: u16, received: Option<u32>) {
        let (index, lap) = (self.written % self.entries, self.written / self.entries % 2);
        let entry = self.start.plus(index as usize * CQ_ENTRY_BYTES);
        match self.family {
            Family::Mlx5 => ConnectX5::complete(entry, pair, lap as u32, counter, received),
            Family::Mlx4 => ConnectX3::complete(entry, pair, lap as u32, counter, received),
        }
        self.written += 1;
    }
}

pub(super) struct NullQueues {
    pub(super) cq_number: u32,
    cq: CqRing,
    /// In the order of their creation.
    pairs: Array<Option<PairState>>,
    pair_count: usize,
    /// That of the pairs' doorbell page, once there is a pair.
    journal: Option<Journal>,
    doorbells: u64,
}

impl NullQueues {
    /// The CQ that was created last, with room for so many pairs.
    pub(super) fn newest(
        board: &NullBoard,
        memory: Memory,
        pairs: u32,
    ) -> Result<Self, MemoryError> {
        let (cq_number, start, entries) = board.newest_cq();
        Ok(Self {
            cq_number,
            cq: CqRing {
                family: board.family(),
                start,
                entries: entries.into(),
                written: 0,
            },
            pairs: memory.array(pairs as usize, |_| None)?,
            pair_count: 0,
            journal: None,
            doorbells: 0,
        })
    }

    /// Adds the pair that was created last, and returns its index. Only QP1 has no `id`.
    pub(super) fn add_newest_pair(&mut self, board: &NullBoard, id: Option<u16>) -> usize {
        let (_, context) = board.newest_pair();
        let journal = board.journal(context.doorbells);
        assert_eq!(context.cq_number, self.cq_number);
        assert!(*self.journal.get_or_insert(journal) == journal);
        self.pairs[self.pair_count] = Some(PairState::newest(board, id));
        self.pair_count += 1;
        self.pair_count - 1
    }

    pub(super) fn pair_count(&self) -> usize {
        self.pair_count
    }

    /// The doorbells that it has followed.
    pub(super) fn doorbells(&self) -> u64 {
        self.doorbells
    }

    /// The CQ entries that it has written.
    pub(super) fn cq_entries(&self) -> u64 {
        self.cq.written
    }

    /// Has `fill` write a message of `len` bytes, which are zeros at first, into a pair's next receive.
    pub(super) fn deliver(&mut self, pair: usize, len: usize, fill: impl FnOnce(&mut [u8])) {
        let pair = self.pairs[pair].as_mut().expect("it has been added");
        let (counter, buffer) = pair.take_receive();
        buffer.with(|bytes| {
            bytes[..len].fill(0);
            fill(&mut bytes[..len]);
        });
        self.cq.complete(pair.names, counter, Some(len as u32));
    }

    /// Runs and completes the requests whose doorbells have been rung. `each` is given each one, after
    /// its pair's index and id.
    pub(super) fn run_sends(&mut self, mut each: impl FnMut(usize, u16, Posted<'_>)) {
        let Some(journal) = self.journal else { return };
        while self.doorbells < journal.count() {
            let doorbell = journal.get(self.doorbells);
            self.doorbells += 1;
            let number = match self.cq.family {
                Family::Mlx5 => doorbell.to_be() as u32 >> 8,
                Family::Mlx4 => (doorbell as u32).to_be() >> 8,
            };
            let mut pairs = self.pairs.iter_mut().flatten().enumerate();
            let named = pairs.find(|(_, pair)| pair.names.number == number);
            let (index, pair) = named.expect("a doorbell names a pair of its CQ");
            let (names, id) = (pair.names, pair.id);
            pair.run_sends(
                doorbell,
                |posted| each(index, id, posted),
                |counter| self.cq.complete(names, counter, None),
            );
        }
    }
}
