//! The drive, as a test sees it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::medium::Medium;
use crate::queues::Queues;
use crate::registers::Registers;
use crate::{Fault, Spec, Submission};

/// The memory that a drive can reach. Each call returns whether all of the range is mapped for it.
pub trait HostMemory: Send {
    /// Fills `bytes` from `address`.
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> bool;

    /// Writes `bytes` at `address`.
    fn write(&mut self, address: u64, bytes: &[u8]) -> bool;
}

/// Something that the driver did and the specification forbids.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation(pub String);

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// How often each thing has happened since the drive was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Counts {
    pub register_reads: u64,
    pub submission_doorbells: u64,
    pub completion_doorbells: u64,
    pub admin_commands: u64,
    pub reads: u64,
    pub writes: u64,
    pub flushes: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub media_errors: u64,
    pub controller_resets: u64,
    pub function_resets: u64,
    /// Some real drives do not survive these.
    pub function_resets_while_enabled: u64,
    pub shutdowns: u64,
    pub power_cycles: u64,
    pub unsafe_shutdowns: u64,
}

/// A software NVMe SSD.
pub struct Drive {
    pub(crate) spec: Spec,
    pub(crate) memory: Box<dyn HostMemory>,
    pub(crate) registers: Registers,
    pub(crate) queues: Queues,
    pub(crate) media: BTreeMap<u32, Medium>,
    pub(crate) faults: Vec<Fault>,
    pub(crate) counts: Counts,
    pub(crate) random: fastrand::Rng,
    pub(crate) now: Duration,
    pub(crate) history: Option<Vec<Submission>>,
    /// It has not been enabled since it was made, or since it finished a shutdown.
    pub(crate) is_shut_down: bool,
    /// Its configuration space has been set up since it last had power and a link.
    is_configured: bool,
    pub(crate) is_bus_master: bool,
    has_power: bool,
    violations: Vec<Violation>,
}

impl Drive {
    /// A drive that has just been powered on, whose blocks are zeros. It reaches `memory` once its
    /// function has been reset.
    pub fn new(spec: Spec, memory: impl HostMemory + 'static) -> Self {
        Self {
            random: fastrand::Rng::with_seed(spec.seed),
            spec,
            memory: Box::new(memory),
            registers: Registers::default(),
            queues: Queues::default(),
            media: BTreeMap::new(),
            faults: Vec::new(),
            counts: Counts {
                power_cycles: 1,
                ..Counts::default()
            },
            now: Duration::ZERO,
            history: None,
            is_shut_down: true,
            is_configured: true,
            is_bus_master: false,
            has_power: true,
            violations: Vec::new(),
        }
    }

    /// What it is like.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// Changes what it is like, as if it had been swapped or formatted behind the driver's back.
    pub fn spec_mut(&mut self) -> &mut Spec {
        &mut self.spec
    }

    /// The driver's mistakes so far.
    pub fn violations(&self) -> &[Violation] {
        &self.violations
    }

    /// Hands over the driver's mistakes so far, for a test that expects some.
    pub fn take_violations(&mut self) -> Vec<Violation> {
        std::mem::take(&mut self.violations)
    }

    pub(crate) fn violate(&mut self, what: impl Into<String>) {
        self.violations.push(Violation(what.into()));
    }

    /// What it has done so far.
    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// The commands fetched since the last call. None is kept before the first.
    pub fn take_history(&mut self) -> Vec<Submission> {
        self.history.replace(Vec::new()).unwrap_or_default()
    }

    /// The commands that it has fetched and not carried out.
    pub fn in_flight(&self) -> usize {
        self.queues.fetched.len()
    }

    /// Whether its power can go with no unsafe shutdown.
    pub fn is_shut_down(&self) -> bool {
        self.is_shut_down
    }

    /// Its clock.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// Moves its clock, and does what has come due.
    pub fn advance(&mut self, by: Duration) {
        self.now += by;
        self.settle();
        self.work();
    }

    /// Starts a fault.
    pub fn inject(&mut self, fault: Fault) {
        match fault {
            Fault::Fatal => self.lose_caches(),
            Fault::Vanish => self.leave_bus(),
            _ => {}
        }
        self.faults.push(fault);
    }

    /// Ends every fault but a fatal status, which only a reset ends.
    pub fn mend(&mut self) {
        self.faults.retain(|&fault| fault == Fault::Fatal);
        self.work();
    }

    pub(crate) fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    /// Ends the first fault of which `pick` makes something.
    pub(crate) fn take_fault<T>(&mut self, pick: impl Fn(Fault) -> Option<T>) -> Option<T> {
        let index = self.faults.iter().position(|&it| pick(it).is_some())?;
        pick(self.faults.remove(index))
    }

    /// Cuts its power. A seeded choice of the cached blocks, and of the writes in flight, survives.
    pub fn lose_power(&mut self) {
        if !self.has_power {
            return;
        }
        self.tear_writes();
        self.lose_caches();
        self.leave_bus();
        self.counts.unsafe_shutdowns += u64::from(!self.is_shut_down);
        (self.has_power, self.is_shut_down) = (false, true);
    }

    /// Gives it power again. It answers once its function has been reset, or its machine restarted.
    pub fn restore_power(&mut self) {
        self.counts.power_cycles += u64::from(!self.has_power);
        self.has_power = true;
    }

    /// Restarts its machine, which has new memory, and powers the drive if it was off.
    pub fn restart(&mut self, memory: impl HostMemory + 'static) {
        self.restore_power();
        self.leave_bus();
        (self.memory, self.is_configured) = (Box::new(memory), true);
    }

    fn lose_caches(&mut self) {
        for medium in self.media.values_mut() {
            medium.lose_cache(&mut self.random);
        }
    }

    fn leave_bus(&mut self) {
        self.forget_host();
        self.registers = Registers::default();
        (self.is_configured, self.is_bus_master) = (false, false);
    }

    /// What every kind of reset does.
    pub(crate) fn forget_host(&mut self) {
        self.queues = Queues::default();
        (self.faults).retain(|fault| !matches!(fault, Fault::Hang | Fault::Fatal));
    }

    /// Whether its configuration space answers.
    pub fn is_present(&self) -> bool {
        self.has_power && !self.has(Fault::Vanish)
    }

    pub(crate) fn answers(&self) -> bool {
        self.is_present() && self.is_configured
    }

    /// Sets its function's bus master bit, without which it reaches no memory.
    pub fn set_bus_master(&mut self, is_on: bool) {
        self.is_bus_master = is_on && self.is_present();
        self.is_configured |= self.is_bus_master;
    }

    /// A function-level reset. Returns whether it is there and has one.
    pub fn reset_function(&mut self) -> bool {
        let can = self.is_present() && self.spec.has_function_reset;
        if can {
            self.counts.function_resets_while_enabled += u64::from(self.is_enabled());
            self.leave_bus();
            self.counts.function_resets += 1;
        }
        can
    }

    /// What a host would read from `count` blocks of a namespace.
    pub fn read_blocks(&self, namespace: u32, first: u64, count: u64) -> Vec<u8> {
        self.gather(namespace, first, count, Medium::read)
    }

    /// What is on the medium, whatever the cache holds.
    pub fn read_durable(&self, namespace: u32, first: u64, count: u64) -> Vec<u8> {
        self.gather(namespace, first, count, Medium::read_durable)
    }

    fn gather(
        &self,
        namespace: u32,
        first: u64,
        count: u64,
        read: fn(&Medium, u64) -> Option<&[u8]>,
    ) -> Vec<u8> {
        let (size, medium) = (self.block_size(namespace), self.media.get(&namespace));
        let mut bytes = vec![0; count as usize * size];
        for (block, into) in (first..).zip(bytes.chunks_mut(size)) {
            if let Some(stored) = medium.and_then(|medium| read(medium, block)) {
                into.copy_from_slice(stored);
            }
        }
        bytes
    }

    /// Puts whole blocks on the medium, as another machine might have.
    pub fn write_blocks(&mut self, namespace: u32, first: u64, bytes: &[u8]) {
        self.store(namespace, first, bytes, true);
    }

    pub(crate) fn store(&mut self, namespace: u32, first: u64, bytes: &[u8], is_durable: bool) {
        let size = self.block_size(namespace);
        let medium = self.media.entry(namespace).or_default();
        for (block, bytes) in (first..).zip(bytes.chunks_exact(size)) {
            medium.write(block, bytes);
        }
        if is_durable {
            medium.commit(first..first + (bytes.len() / size) as u64);
        }
    }

    /// The blocks, of all namespaces, that a loss of power could take.
    pub fn cached_blocks(&self) -> usize {
        self.media.values().map(Medium::cached_blocks).sum()
    }

    fn block_size(&self, namespace: u32) -> usize {
        let namespace = self.spec.namespace(namespace);
        namespace.expect("the namespace is active").block_size as usize
    }
}
