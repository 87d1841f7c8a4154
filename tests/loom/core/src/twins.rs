//! The loom objects that stand for the atomics and the memory at each address.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, Relaxed};

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;

/// The most atomics, and the most other places, that the cores of one check may use.
const MOST_TWINS: usize = 64;

thread_local! {
    /// Loom's threads are coroutines, so they share this.
    static TWINS: RefCell<Option<Twins>> = const { RefCell::new(None) };
}

/// Loom takes an object's making for a write, so all are made before the cores start.
struct Twins {
    atomics: Stock<Atomic>,
    cells: Stock<UnsafeCell<()>>,
}

struct Stock<T> {
    unused: Vec<T>,
    by_address: BTreeMap<usize, Rc<T>>,
}

impl<T: Default> Stock<T> {
    fn new() -> Self {
        Self {
            unused: (0..MOST_TWINS).map(|_| T::default()).collect(),
            by_address: BTreeMap::new(),
        }
    }

    fn at(&mut self, address: usize) -> Rc<T> {
        let unused = || Rc::new(self.unused.pop().expect("`MOST_TWINS` is too low"));
        self.by_address
            .entry(address)
            .or_insert_with(unused)
            .clone()
    }
}

/// Loom watches every access that `run` makes.
pub(crate) fn during(run: impl FnOnce()) {
    TWINS.set(Some(Twins {
        atomics: Stock::new(),
        cells: Stock::new(),
    }));
    run();
    TWINS.set(None);
}

pub(crate) fn exist() -> bool {
    TWINS.with_borrow(Option::is_some)
}

pub(crate) fn of_cell(address: usize) -> Option<Rc<UnsafeCell<()>>> {
    TWINS.with_borrow_mut(|twins| Some(twins.as_mut()?.cells.at(address)))
}

/// Returns when it is this core's turn at the atomic, whose value in memory is `newest`.
pub(crate) fn of_atomic(address: usize, newest: impl Fn() -> u64) -> Option<Twin> {
    let twin = TWINS.with_borrow_mut(|twins| Some(twins.as_mut()?.atomics.at(address)))?;
    twin.first.get_or_init(&newest);
    twin.turn.swap(0, Relaxed);
    let is_in_step = twin.flip(twin.last_change.get()) == newest();
    assert!(is_in_step, "an atomic was overwritten as plain memory");
    Some(twin)
}

pub(crate) type Twin = Rc<Atomic>;

#[derive(Default)]
pub(crate) struct Atomic {
    /// The value when the cores started.
    first: OnceCell<u64>,
    /// The bits that differ from that, so that any twin can start at zero.
    changes: AtomicU64,
    last_change: Cell<u64>,
    /// Each access writes this first. Loom remembers only an atomic's latest load, and so would not
    /// try a store before another core's load if the storing core had loaded since.
    turn: AtomicU64,
}

impl Atomic {
    fn flip(&self, word: u64) -> u64 {
        word ^ self.first.get().expect("it is set with the first turn")
    }

    /// Loom tries each value that the ordering lets this core see.
    pub(crate) fn load(&self, order: Ordering) -> u64 {
        self.flip(self.changes.load(order))
    }

    /// A load that cannot be out of date, which is an exchange that fails.
    pub(crate) fn load_newest(&self, order: Ordering) {
        const NEVER: u64 = 0x5eed_5eed_5eed_5eed;
        let found = in_this_turn(|| self.changes.compare_exchange(NEVER, NEVER, order, order));
        assert!(found.is_err());
    }

    /// Without the load, loom would let another core's earlier swap overwrite this store, though that
    /// swap did not see it. No CPU does that, and a spin lock would stay locked.
    pub(crate) fn store(&self, value: u64, order: Ordering) {
        self.load_newest(Relaxed);
        self.last_change.set(self.flip(value));
        in_this_turn(|| self.changes.store(self.flip(value), order));
    }

    pub(crate) fn swap(&self, value: u64, order: Ordering) {
        self.last_change.set(self.flip(value));
        in_this_turn(|| self.changes.swap(self.flip(value), order));
    }
}

/// The other core does not run meanwhile.
fn in_this_turn<T>(access: impl FnOnce() -> T) -> T {
    loom::stop_exploring();
    let result = access();
    loom::explore();
    result
}
