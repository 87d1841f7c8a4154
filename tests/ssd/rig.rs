//! A card and a drive on one memory, and shorthand for what every test does.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::task::Poll;
use std::time::Duration;

use bluebell::block::ssd::{Namespace, Settings, Ssd, SsdError, SsdQueue};
use bluebell::block::{Disk, DiskError, DiskOperation, DiskQueue, Lease};
use bluebell::{Access, Block, ConnectX, Domain, LogHook, MIB, Memory, Nic, Region, block_on};
use bluebell_sim::ssd::{Fault, Spec, SsdBoard, SsdSim};
use bluebell_sim::{Board, Profile, Sim};

pub type Drive = Ssd<SsdBoard>;
pub type Volume<'d> = Namespace<'d, SsdBoard>;
pub type Outcome = Result<(), DiskError>;

pub fn spec() -> Spec {
    Spec::new("SSD0", 8 << 30)
}

pub fn spec_with(change: impl FnOnce(&mut Spec)) -> Spec {
    let mut spec = spec();
    change(&mut spec);
    spec
}

pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn read(first: u64, count: u32) -> DiskOperation {
    let fua = false;
    DiskOperation::Read { first, count, fua }
}

pub fn write(first: u64, count: u32) -> DiskOperation {
    let fua = false;
    DiskOperation::Write { first, count, fua }
}

thread_local! {
    static LOG: RefCell<String> = const { RefCell::new(String::new()) };
}

/// What this thread has logged since the last call.
pub fn take_log() -> String {
    LOG.take()
}

/// The test's side of a drive. It checks, when the test ends, that the model has no complaint.
pub struct Judge(pub SsdSim);

impl Judge {
    pub fn new(spec: Spec) -> (Self, SsdBoard) {
        static KEEP: LogHook = |_, _, text| LOG.with_borrow_mut(|log| *log += &format!("{text}\n"));
        bluebell::set_log_hook(&KEEP);
        let (sim, board) = SsdSim::new(spec);
        sim.drive().take_history();
        (Self(sim), board)
    }
}

impl std::ops::Deref for Judge {
    type Target = SsdSim;

    fn deref(&self) -> &SsdSim {
        &self.0
    }
}

impl Drop for Judge {
    fn drop(&mut self) {
        let violations = self.0.drive().violations().to_vec();
        if std::thread::panicking() {
            eprintln!("violations: {violations:#?}\n{}", take_log());
        } else {
            assert!(violations.is_empty(), "{violations:#?}");
        }
    }
}

pub struct Card {
    pub nic: Nic<ConnectX<Board>>,
    pub domain: Domain,
}

impl Card {
    pub fn new() -> Self {
        let mut profile = Profile::load("connectx5").unwrap();
        // Fewer pages than a real card's keep the tests quick.
        for figure in ["init_pages", "later_pages"] {
            profile.set(figure, "8").unwrap();
        }
        let memory = bluebell_sim::memory(48 * MIB).unwrap();
        Self::open(Sim::new(&profile).unwrap().1, memory)
    }

    fn open(board: Board, memory: Memory) -> Self {
        let nic = block_on(Nic::open(board, memory)).unwrap();
        let domain = block_on(nic.create_domain()).unwrap();
        Self { nic, domain }
    }

    pub fn reset(self) -> Self {
        let memory = self.memory();
        Self::open(block_on(self.nic.close()).unwrap(), memory)
    }

    pub fn memory(&self) -> Memory {
        self.nic.memory()
    }

    pub fn start(&self, board: SsdBoard, settings: Settings) -> Drive {
        let mut drive = block_on(Ssd::open(board, self.memory())).unwrap();
        block_on(drive.start(settings)).unwrap();
        drive
    }

    pub fn namespace<'d>(&self, drive: &'d Drive, id: u32) -> Result<Volume<'d>, SsdError> {
        block_on(Namespace::new(drive, id, &self.nic, &self.domain))
    }

    /// A region in static memory, as a target's receive buffers are.
    pub fn region(&self, len: usize) -> Region {
        self.register(self.memory().block(len).unwrap())
    }

    /// One that the drive cannot reach, whose bytes must be copied to the staging memory.
    pub fn far_region(&self, len: usize) -> Region {
        self.register(vec![0; len].leak().into())
    }

    fn register(&self, block: Block) -> Region {
        block_on(self.nic.register(&self.domain, block, Access::LOCAL)).unwrap()
    }
}

pub struct Rig {
    pub drive: Drive,
    pub card: Card,
    pub sim: Judge,
}

impl Rig {
    pub fn new(spec: Spec, settings: Settings) -> Self {
        let (card, (sim, board)) = (Card::new(), Judge::new(spec));
        let drive = card.start(board, settings);
        Self { drive, card, sim }
    }

    pub fn disk(&self) -> Volume<'_> {
        self.card.namespace(&self.drive, 1).unwrap()
    }

    pub fn user<'a>(&'a self, disk: &'a Volume<'a>) -> User<'a> {
        User::new(&self.card, &self.sim, disk)
    }

    pub fn inject(&self, fault: Fault) {
        self.sim.drive().inject(fault);
    }
}

/// Runs a test on one queue of namespace 1, which uses the drive's cache.
pub fn on(spec: Spec, test: impl FnOnce(&Rig, &mut User)) {
    let rig = Rig::new(spec, Settings::new().write_back(true));
    test(&rig, &mut rig.user(&rig.disk()));
}

/// A queue, used as a target uses one.
pub struct User<'a> {
    pub queue: SsdQueue<'a, SsdBoard>,
    pub disk: &'a Volume<'a>,
    pub ended: BTreeMap<u64, Outcome>,
    buffer: Region,
    sim: SsdSim,
}

impl<'a> User<'a> {
    pub fn new(card: &Card, sim: &SsdSim, disk: &'a Volume<'a>) -> Self {
        Self {
            queue: disk.open_queue().unwrap(),
            disk,
            ended: BTreeMap::new(),
            buffer: card.far_region(MIB),
            sim: sim.clone(),
        }
    }

    fn blocks(&self, bytes: usize) -> u32 {
        bytes as u32 / self.disk.info().block_size
    }

    /// Submits an operation under its lease's token. A write's data goes through the staging memory.
    pub fn try_begin(&mut self, operation: DiskOperation, data: &[u8]) -> Option<Lease> {
        let lease = self.queue.reserve(operation)?;
        if !data.is_empty() {
            self.buffer.write(0, data).unwrap();
            (self.queue.take_data(&lease, &self.buffer, 0..data.len())).unwrap();
        }
        self.submit(operation, &lease);
        Some(lease)
    }

    pub fn begin(&mut self, operation: DiskOperation, data: &[u8]) -> Lease {
        self.try_begin(operation, data).unwrap()
    }

    pub fn submit(&mut self, operation: DiskOperation, lease: &Lease) {
        if let Poll::Ready(outcome) = self.queue.submit(lease.token(), operation, lease) {
            self.ended.insert(lease.token(), outcome);
        }
    }

    pub fn poll(&mut self) {
        let ended = &mut self.ended;
        (self.queue).poll(|id, outcome| assert!(ended.insert(id, outcome).is_none()));
    }

    /// A turn of the poll group and of the control core, after some time.
    pub fn turn(&mut self, after: Duration) {
        self.sim.advance(after);
        self.poll();
        self.disk.drive().poll();
    }

    /// Takes turns until `check` answers, with the clock going ever faster.
    pub fn until<T>(&mut self, mut check: impl FnMut(&mut Self) -> Option<T>) -> T {
        for turn in 0..20_000 {
            if let Some(answer) = check(self) {
                return answer;
            }
            self.turn(Duration::from_millis(if turn < 2000 { 0 } else { 100 }));
        }
        panic!("it has not happened in half an hour of the drive's time");
    }

    pub fn wait(&mut self, lease: &Lease) -> Outcome {
        self.until(|user| user.ended.remove(&lease.token()))
    }

    pub fn finish(&mut self, lease: Lease) -> Outcome {
        let outcome = self.wait(&lease);
        self.queue.release(lease);
        outcome
    }

    pub fn run(&mut self, operation: DiskOperation) -> Outcome {
        let lease = self.begin(operation, &[]);
        self.finish(lease)
    }

    pub fn write(&mut self, first: u64, data: &[u8]) -> Outcome {
        let lease = self.begin(write(first, self.blocks(data.len())), data);
        self.finish(lease)
    }

    /// Whether a read that has ended brought these bytes.
    pub fn brought(&mut self, lease: &Lease, data: &[u8]) -> bool {
        self.buffer.write(0, data).unwrap();
        (self.queue.compare(lease, &self.buffer, 0..data.len())).unwrap()
    }

    /// Whether the disk holds these bytes.
    pub fn holds(&mut self, first: u64, data: &[u8]) -> bool {
        let lease = self.begin(read(first, self.blocks(data.len())), &[]);
        self.wait(&lease).unwrap();
        let is_same = self.brought(&lease, data);
        self.queue.release(lease);
        is_same
    }

    pub fn assert_works(&mut self) {
        let data = pattern(self.sim.drive().counts().writes, 16384);
        assert_eq!(self.write(4000, &data), Ok(()));
        assert!(self.holds(4000, &data));
    }
}
