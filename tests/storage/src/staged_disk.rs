//! A disk that is not memory-mapped, finishes when the test says, and holds the target to the
//! traits' rules.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Poll;

use bluebell::block::{
    Disk, DiskError, DiskInfo, DiskOperation, DiskOperations, DiskQueue, Incarnation, Lease,
};
use bluebell::{Error, Region};

pub const STAGES: usize = 4;
pub const STAGE_BYTES: usize = 64 << 10;
pub const BLOCKS: usize = 4096;
pub const MOST_DEALLOCATED: u32 = 100;
pub const MOST_ZEROED: u32 = 70;
/// What deallocated blocks read as.
pub const FORGOTTEN: u8 = 0xde;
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
    pub block_size: usize,
    /// Operations that start at these blocks do not finish.
    pub stalled: HashSet<u64>,
    pub errors: HashMap<u64, DiskError>,
    pub finished: Vec<DiskOperation>,
    pub serial_number: Option<u128>,
    /// If not all.
    pub operations: Option<DiskOperations>,
    pub cannot_compare: bool,
    /// The queue of each operation that was submitted, by the order in which they were opened.
    pub queues_used: Vec<usize>,
    queues: usize,
    stages: [Option<(DiskOperation, Phase)>; STAGES],
}

impl Medium {
    pub fn new() -> Self {
        Self {
            bytes: vec![0; BLOCKS * 512],
            block_size: 512,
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
    pub incarnation: Option<Incarnation>,
}

impl StagedDisk {
    /// `staging` has [`STAGE_BYTES`] for each of the [`STAGES`].
    pub fn new(staging: Region, medium: Arc<Mutex<Medium>>) -> Self {
        let disk = Self {
            staging: Mutex::new(staging),
            medium,
            incarnation: None,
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
        let (first, count) = blocks_of(*operation);
        if medium.stalled.contains(&first) {
            return None;
        }
        *phase = Phase::Ended;
        medium.finished.push(*operation);
        if let Some(&error) = medium.errors.get(&first) {
            return Some(Err(error));
        }
        if first != FLUSH {
            let size = medium.block_size;
            let blocks = &mut medium.bytes[first as usize * size..][..count as usize * size];
            let at = stage * STAGE_BYTES;
            match operation {
                DiskOperation::Read { .. } => self.staging().write(at, blocks).unwrap(),
                DiskOperation::Deallocate { .. } => blocks.fill(FORGOTTEN),
                DiskOperation::WriteZeroes { .. } => blocks.fill(0),
                _ => self.staging().read(at, blocks).unwrap(),
            }
        }
        Some(Ok(()))
    }
}

/// An operation's first block, and how many it has.
pub fn blocks_of(operation: DiskOperation) -> (u64, u32) {
    match operation {
        DiskOperation::Read { first, count, .. }
        | DiskOperation::Write { first, count, .. }
        | DiskOperation::Deallocate { first, count }
        | DiskOperation::WriteZeroes { first, count, .. } => (first, count),
        DiskOperation::Flush => (FLUSH, 0),
        other => panic!("the disk does not have {other:?}"),
    }
}

fn assert_within(info: DiskInfo, operation: DiskOperation) {
    let (kind, most) = match operation {
        DiskOperation::Flush => return assert!(info.operations.contains(DiskOperations::FLUSH)),
        DiskOperation::Read { .. } => (DiskOperations::READ, info.most_blocks),
        DiskOperation::Write { .. } => (DiskOperations::WRITE, info.most_blocks),
        DiskOperation::Deallocate { .. } => (DiskOperations::DEALLOCATE, MOST_DEALLOCATED),
        _ => (DiskOperations::WRITE_ZEROES, MOST_ZEROED),
    };
    let (first, count) = blocks_of(operation);
    assert!(info.operations.contains(kind), "{operation:?}");
    assert!((1..=most).contains(&count), "{operation:?}");
    assert!(
        first <= info.block_count - u64::from(count),
        "{operation:?}"
    );
}

impl Disk for StagedDisk {
    type Queue<'a> = StagedQueue<'a>;

    fn info(&self) -> DiskInfo {
        let medium = self.medium();
        let (size, bytes) = (medium.block_size, medium.bytes.len());
        let mut info = DiskInfo::new(size as u32, (bytes / size) as u64);
        info.most_blocks = (STAGE_BYTES / size) as u32;
        (info.most_deallocated_blocks, info.most_zeroed_blocks) = (MOST_DEALLOCATED, MOST_ZEROED);
        info.serial_number = medium.serial_number;
        let rare = DiskOperations::DEALLOCATE.and(DiskOperations::WRITE_ZEROES);
        info.operations = medium.operations.unwrap_or(info.operations.and(rare));
        info
    }

    fn incarnation(&self) -> Option<&Incarnation> {
        self.incarnation.as_ref()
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
        assert_within(self.disk.info(), operation);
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

    fn compare(
        &mut self,
        lease: &Lease,
        expected: &Region,
        range: Range<usize>,
    ) -> Result<bool, DiskError> {
        let medium = self.disk.medium();
        let stage = medium.stages[lease.token() as usize];
        let Some((DiskOperation::Read { count, .. }, Phase::Ended)) = stage else {
            panic!("{stage:?} has nothing to compare");
        };
        assert_eq!(range.len(), count as usize * medium.block_size);
        if medium.cannot_compare {
            return Err(DiskError::Unsupported);
        }
        let matches = self.disk.staging().matches(lease.offset(), expected, range);
        Ok(matches.unwrap())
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
