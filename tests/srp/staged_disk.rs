//! A disk that is not memory-mapped, finishes when the test says, and holds the target to the
//! traits' rules.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Poll;

use bluebell::block::{Disk, DiskError, DiskInfo, DiskOperation, DiskOperations, DiskQueue, Lease};
use bluebell::{Error, Region};

pub const STAGES: usize = 4;
pub const STAGE_BYTES: usize = 64 << 10;
pub const BLOCKS: usize = 4096;
/// Stands for a flush where an operation is named by its first block.
pub const FLUSH: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Reserved,
    Submitted,
    Ended,
}

/// The test's side of the disk.
#[derive(Default)]
pub struct Medium {
    pub bytes: Vec<u8>,
    /// Operations that start at these blocks do not finish.
    pub stalled: HashSet<u64>,
    pub errors: HashMap<u64, DiskError>,
    pub finished: Vec<DiskOperation>,
    pub serial_number: Option<u128>,
    /// If not the usual ones.
    pub operations: Option<DiskOperations>,
    /// The queue of each operation that was submitted, by the order in which they were opened.
    pub queues_used: Vec<usize>,
    queues: usize,
    stages: [Option<(DiskOperation, Phase)>; STAGES],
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
    staging: Mutex<Region>,
    medium: Arc<Mutex<Medium>>,
}

impl StagedDisk {
    /// `staging` has [`STAGE_BYTES`] for each of the [`STAGES`].
    pub fn new(staging: Region, medium: Arc<Mutex<Medium>>) -> Self {
        let disk = Self {
            staging: Mutex::new(staging),
            medium,
        };
        // A card that failed may have left leases outstanding.
        disk.medium().stages = [None; STAGES];
        disk.medium().queues = 0;
        disk
    }

    fn medium(&self) -> MutexGuard<'_, Medium> {
        self.medium.lock().unwrap()
    }

    fn staging(&self) -> MutexGuard<'_, Region> {
        self.staging.lock().unwrap()
    }

    /// Carries out the operation in a stage, unless it is stalled.
    fn finish(&self, stage: usize) -> Option<Result<(), DiskError>> {
        let medium = &mut *self.medium();
        let (operation, phase) = medium.stages[stage].as_mut().unwrap();
        let (first, count) = match *operation {
            DiskOperation::Read { first, count, .. } => (first, count),
            DiskOperation::Write { first, count, .. } => (first, count),
            DiskOperation::Flush => (FLUSH, 0),
            other => panic!("the disk does not have {other:?}"),
        };
        if medium.stalled.contains(&first) {
            return None;
        }
        *phase = Phase::Ended;
        medium.finished.push(*operation);
        if let Some(&error) = medium.errors.get(&first) {
            return Some(Err(error));
        }
        if first != FLUSH {
            let blocks = &mut medium.bytes[first as usize * 512..][..count as usize * 512];
            let at = stage * STAGE_BYTES;
            match operation {
                DiskOperation::Read { .. } => self.staging().write(at, blocks).unwrap(),
                _ => self.staging().read(at, blocks).unwrap(),
            }
        }
        Some(Ok(()))
    }
}

impl Disk for StagedDisk {
    type Queue<'a> = StagedQueue<'a>;

    fn info(&self) -> DiskInfo {
        let (mut info, medium) = (DiskInfo::new(512, BLOCKS as u64), self.medium());
        info.most_blocks = STAGE_BYTES as u32 / 512;
        info.serial_number = medium.serial_number;
        info.operations = medium.operations.unwrap_or(info.operations);
        info
    }

    fn open_queue(&self) -> Result<StagedQueue<'_>, Error> {
        let queues = &mut self.medium().queues;
        *queues += 1;
        Ok(StagedQueue {
            disk: self,
            number: *queues - 1,
            submitted: Vec::new(),
        })
    }
}

/// All queues draw on the same stages.
pub struct StagedQueue<'a> {
    disk: &'a StagedDisk,
    number: usize,
    /// Each operation's id and its stage.
    submitted: Vec<(u64, usize)>,
}

impl DiskQueue for StagedQueue<'_> {
    fn reserve(&mut self, operation: DiskOperation) -> Option<Lease> {
        let stages = &mut self.disk.medium().stages;
        let stage = stages.iter().position(Option::is_none)?;
        stages[stage] = Some((operation, Phase::Reserved));
        let offset = stage * STAGE_BYTES;
        Some(Lease::new(stage as u64, &self.disk.staging(), offset))
    }

    fn take_data(
        &mut self,
        lease: &Lease,
        source: &Region,
        range: Range<usize>,
    ) -> Result<(), Error> {
        let stage = self.disk.medium().stages[lease.token() as usize];
        assert!(matches!(
            stage,
            Some((DiskOperation::Write { .. }, Phase::Reserved))
        ));
        self.disk.staging().copy_from(lease.offset(), source, range)
    }

    fn submit(
        &mut self,
        id: u64,
        operation: DiskOperation,
        lease: &Lease,
    ) -> Poll<Result<(), DiskError>> {
        let (stage, mut medium) = (lease.token() as usize, self.disk.medium());
        let was = medium.stages[stage].replace((operation, Phase::Submitted));
        assert_eq!(was, Some((operation, Phase::Reserved)));
        medium.queues_used.push(self.number);
        self.submitted.push((id, stage));
        Poll::Pending
    }

    fn poll(&mut self, mut each: impl FnMut(u64, Result<(), DiskError>)) {
        self.submitted.retain(|&(id, stage)| {
            let result = self.disk.finish(stage);
            result.inspect(|&result| each(id, result)).is_none()
        });
    }

    fn release(&mut self, lease: Lease) {
        let mut medium = self.disk.medium();
        let (_, phase) = medium.stages[lease.token() as usize].take().unwrap();
        assert_ne!(phase, Phase::Submitted);
        // Data that the card had yet to send would now be wrong.
        let spoilt = vec![0xdd; STAGE_BYTES];
        self.disk.staging().write(lease.offset(), &spoilt).unwrap();
    }
}
