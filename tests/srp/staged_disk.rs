//! A device that is not memory-mapped, finishes when the test says, and holds the target to the
//! trait's rules.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::task::Poll;

use bluebell::Region;
use bluebell::srp::{BlockDevice, BlockError, BlockRequest, Ticket};

pub const STAGES: usize = 4;
pub const STAGE_BYTES: usize = 64 << 10;
pub const BLOCKS: usize = 4096;
/// Stands for a flush where a request is named by its first block.
pub const FLUSH: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Reserved,
    Executing,
    Ready,
}

/// The test's side of the device.
#[derive(Default)]
pub struct Medium {
    pub bytes: Vec<u8>,
    /// Requests that start at these blocks do not finish.
    pub stalled: HashSet<u64>,
    pub errors: HashMap<u64, BlockError>,
    pub finished: Vec<BlockRequest>,
    pub serial_number: Option<u128>,
    stages: [Option<(BlockRequest, Phase)>; STAGES],
}

impl Medium {
    pub fn new() -> Self {
        Self {
            bytes: vec![0; BLOCKS * 512],
            ..Self::default()
        }
    }

    pub fn reserved(&self) -> usize {
        self.stages.iter().flatten().count()
    }
}

pub struct StagedDisk {
    pub staging: Region,
    pub medium: Rc<RefCell<Medium>>,
}

impl BlockDevice for StagedDisk {
    fn block_size(&self) -> u32 {
        512
    }

    fn block_count(&self) -> u64 {
        BLOCKS as u64
    }

    fn most_blocks(&self) -> u32 {
        STAGE_BYTES as u32 / 512
    }

    fn serial_number(&self) -> Option<u128> {
        self.medium.borrow().serial_number
    }

    fn reserve(&mut self, request: BlockRequest) -> Option<Ticket> {
        let stages = &mut self.medium.borrow_mut().stages;
        let stage = stages.iter().position(Option::is_none)?;
        stages[stage] = Some((request, Phase::Reserved));
        Some(Ticket(stage as u64))
    }

    fn memory(&mut self, Ticket(stage): Ticket) -> (&mut Region, usize) {
        match self.medium.borrow().stages[stage as usize] {
            Some((BlockRequest::Read { .. }, Phase::Ready)) => {}
            Some((BlockRequest::Write { .. }, Phase::Reserved)) => {}
            other => panic!("memory was asked for in {other:?}"),
        }
        (&mut self.staging, stage as usize * STAGE_BYTES)
    }

    fn execute(&mut self, Ticket(stage): Ticket) -> Poll<Result<(), BlockError>> {
        let medium = &mut *self.medium.borrow_mut();
        let (request, phase) = medium.stages[stage as usize].as_mut().unwrap();
        let was = std::mem::replace(phase, Phase::Executing);
        assert_ne!(was, Phase::Ready);
        let (first, count) = match *request {
            BlockRequest::Read { first, count, .. } => (first, count),
            BlockRequest::Write { first, count, .. } => (first, count),
            BlockRequest::Flush => (FLUSH, 0),
        };
        if was == Phase::Reserved || medium.stalled.contains(&first) {
            return Poll::Pending;
        }
        *phase = Phase::Ready;
        medium.finished.push(*request);
        if let Some(&error) = medium.errors.get(&first) {
            return Poll::Ready(Err(error));
        }
        if first != FLUSH {
            let blocks = &mut medium.bytes[first as usize * 512..][..count as usize * 512];
            let at = stage as usize * STAGE_BYTES;
            match request {
                BlockRequest::Read { .. } => self.staging.write(at, blocks).unwrap(),
                _ => self.staging.read(at, blocks).unwrap(),
            }
        }
        Poll::Ready(Ok(()))
    }

    fn release(&mut self, Ticket(stage): Ticket) {
        let (_, phase) = self.medium.borrow_mut().stages[stage as usize]
            .take()
            .unwrap();
        assert_ne!(phase, Phase::Executing);
        // Data that the card had yet to send would now be wrong.
        let spoilt = vec![0xdd; STAGE_BYTES];
        let at = stage as usize * STAGE_BYTES;
        self.staging.write(at, &spoilt).unwrap();
    }
}
