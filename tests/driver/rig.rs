//! An open card with a domain and an address, and shorthand for what every test does.

use std::net::Ipv4Addr;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use bluebell::{
    Access, Address, Buffer, Completion, Connected, Connection, Cq, Domain, Event, Link, MIB,
    Memory, Nic, Pair, PairType, Rc, Region, Request, Route, Source, Status, block_on,
};
use bluebell_sim::{Board, Counts, Fault, Profile, Sim};

pub use crate::family::Card;
use crate::family::{DEVICE, FEW_PAGES, SPARE};

pub const N: usize = 256;
pub type Done = Completion<N>;
/// Figures of a profile, and their new values.
pub type Changes = &'static [(&'static str, &'static str)];
pub const SMALL: Request = Request::new().depth(16).recv_depth(16);
/// A depth that fills a ring of 64 plain requests, so that just as many are granted.
pub const EXACT: u32 = 64 - SPARE;
pub const IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// Checks, when the test ends, that the model has no complaint.
pub struct Judge(pub Sim);

impl Drop for Judge {
    fn drop(&mut self) {
        let violations = Vec::from_iter(self.0.card().violations().iter().map(ToString::to_string));
        if std::thread::panicking() {
            eprintln!("violations: {violations:#?}");
        } else {
            assert!(violations.is_empty(), "{violations:#?}");
        }
    }
}

pub fn profile(settings: &[(&str, &str)]) -> Profile {
    let mut profile = Profile::load(DEVICE).unwrap();
    // Fewer pages than a real card's keep the tests quick.
    for (name, value) in FEW_PAGES.iter().chain(settings) {
        profile.set(name, value).unwrap();
    }
    profile
}

/// A card on which a missing read barrier shows.
pub fn power_on(profile: &Profile) -> (Judge, Board) {
    let (sim, board) = Sim::new(profile).unwrap();
    sim.card().set_weak_ordering(true);
    (Judge(sim), board)
}

pub fn pattern(seed: u8, len: usize) -> Vec<u8> {
    (0..len)
        .map(|at| seed.wrapping_add((at % 251) as u8))
        .collect()
}

pub struct Rig {
    pub nic: Nic<Card>,
    pub domain: Domain,
    pub source: Source,
    pub sim: Sim,
    pub _judge: Judge,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(&profile(&[]), 32 * MIB)
    }

    pub fn with(profile: &Profile, memory: usize) -> Self {
        let (judge, board) = power_on(profile);
        Self::open(judge, board, bluebell_sim::memory(memory).unwrap(), IP)
    }

    pub fn open(judge: Judge, board: Board, memory: Memory, ip: Ipv4Addr) -> Self {
        let nic = block_on(Card::open(board, memory)).unwrap();
        // A port that was down until the driver started it says that it is up.
        while let Some(event) = nic.poll_event() {
            assert!(
                matches!(event, Event::Link { is_up: true, .. }),
                "{event:?}"
            );
        }
        let domain = block_on(nic.create_domain()).unwrap();
        let source = block_on(nic.add_address(Address::new(ip))).unwrap();
        Self {
            nic,
            domain,
            source,
            sim: judge.0.clone(),
            _judge: judge,
        }
    }

    pub fn inject(&self, fault: Fault) {
        self.sim.card().inject(fault);
    }

    /// A fault in the form that the command line takes, which knows commands by name.
    pub fn inject_named(&self, fault: &str) {
        self.inject(fault.parse().unwrap());
    }

    pub fn counts(&self) -> Counts {
        self.sim.card().counts()
    }

    /// All that a leak would change.
    pub fn holdings(&self) -> [usize; 7] {
        let counts = self.counts();
        [
            self.nic.memory().free_bytes(),
            counts.qps,
            counts.cqs,
            counts.uars,
            counts.mkeys,
            counts.pds,
            counts.addresses,
        ]
    }

    pub fn route(&self) -> Route {
        self.source
            .route(self.source.gid(), self.source.mac())
            .unwrap()
    }

    pub fn link<T: PairType>(&self, kind: T, request: Request) -> Link<Card, T, N> {
        block_on(self.nic.create_link(kind, &self.domain, request))
            .unwrap()
            .0
    }

    pub fn pair(&self, cq: &Cq<Card, N>, request: Request) -> Pair<Card, Rc, N> {
        block_on(self.nic.create_pair(Rc, &self.domain, cq, request))
            .unwrap()
            .0
    }

    pub fn join_with<T: Connected>(
        &self,
        a: &mut Pair<Card, T, N>,
        b: &mut Pair<Card, T, N>,
        adjust: impl Fn(Connection) -> Connection,
    ) {
        block_on(
            self.nic
                .connect(a, adjust(Connection::new(self.route(), b.endpoint()))),
        )
        .unwrap();
        block_on(
            self.nic
                .connect(b, adjust(Connection::new(self.route(), a.endpoint()))),
        )
        .unwrap();
    }

    pub fn join<T: Connected>(&self, a: &mut Pair<Card, T, N>, b: &mut Pair<Card, T, N>) {
        self.join_with(a, b, |connection| connection);
    }

    pub fn connected<T: Connected>(
        &self,
        kind: T,
        request: Request,
    ) -> (Link<Card, T, N>, Link<Card, T, N>) {
        let (mut a, mut b) = (self.link(kind, request), self.link(kind, request));
        self.join(&mut a.pair, &mut b.pair);
        (a, b)
    }

    /// A buffer that starts with `bytes`. Its pool is freed with it.
    pub fn buffer(&self, bytes: &[u8]) -> Buffer<N> {
        let mut buffer = self.nic.memory().buffers::<N>(1).unwrap().get().unwrap();
        buffer[..bytes.len()].copy_from_slice(bytes);
        buffer
    }

    pub fn region(&self, bytes: &[u8], access: Access) -> Region {
        let mut block = self.nic.memory().block(bytes.len()).unwrap();
        block.copy_from_slice(bytes);
        block_on(self.nic.register(&self.domain, block, access)).unwrap()
    }

    /// Exactly `count` completions, with the card's clock running until they have come.
    pub fn reap(&self, cq: &mut Cq<Card, N>, count: usize) -> Vec<Done> {
        let mut all = Vec::new();
        for _ in 0..10_000 {
            while cq.poll(|done| all.push(done)).unwrap() > 0 {}
            if all.len() >= count {
                break;
            }
            self.sim.advance(Duration::from_millis(1));
        }
        assert_eq!(all.len(), count, "{all:?}");
        all
    }

    /// The same, and they all succeeded.
    pub fn reap_ok(&self, cq: &mut Cq<Card, N>, count: usize) -> Vec<Done> {
        let all = self.reap(cq, count);
        assert!(all.iter().all(Done::is_ok), "{all:?}");
        all
    }

    pub fn one(&self, cq: &mut Cq<Card, N>) -> Done {
        self.reap_ok(cq, 1).remove(0)
    }

    pub fn statuses(&self, cq: &mut Cq<Card, N>, count: usize) -> Vec<Status> {
        self.reap(cq, count).iter().map(Done::status).collect()
    }
}

pub fn contents(region: &Region) -> Vec<u8> {
    let mut bytes = vec![0; region.len()];
    region.read(0, &mut bytes).unwrap();
    bytes
}

pub fn ids(all: &[Done]) -> Vec<u64> {
    all.iter().map(Done::id).collect()
}

/// The bytes that a receive put in its buffer.
pub fn message(done: Done) -> Vec<u8> {
    let len = done.bytes();
    done.into_buffer().unwrap()[..len].to_vec()
}

/// Panics, and leaves no report in the log of a test that passes.
pub fn unwind<T>() -> T {
    resume_unwind(Box::new(()))
}

pub fn panics<T>(call: impl FnOnce() -> T) -> bool {
    catch_unwind(AssertUnwindSafe(call)).is_err()
}
