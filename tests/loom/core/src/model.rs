//! What a check uses: two cores, memory that must not be raced for, and a weakened ordering.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::panic::Location;
use std::sync::atomic::Ordering;
use std::{fs, mem, ptr};

use loom::thread::{Builder, JoinHandle};

use crate::twins;

/// How often loom may stop a core that could go on, unless `LOOM_MAX_PREEMPTIONS` says.
const PREEMPTIONS: usize = 2;
const MOST_STEPS: usize = 20_000;
const STACK_WORDS: usize = 1 << 17;

/// The orderings in a `file` whose line, or whose function's first line, contains `text`.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    /// A part of its path.
    pub file: &'static str,
    /// Such as `fn fill(` or `is_full.store`.
    pub text: &'static str,
}

impl Site {
    fn contains(self, access: &Location) -> bool {
        if !access.file().contains(self.file) {
            return false;
        }
        // The compiler names a file from the workspace's root.
        let path = format!("{}/../../../{}", env!("CARGO_MANIFEST_DIR"), access.file());
        let source = fs::read_to_string(&path).expect(&path);
        let lines = Vec::from_iter(source.lines().take(access.line() as usize));
        let function = lines.iter().rfind(|line| line.contains("fn "));
        (lines.last().into_iter().chain(function)).any(|line| line.contains(self.text))
    }
}

thread_local! {
    static WEAKENED: Cell<Option<Site>> = const { Cell::new(None) };
    static IS_WEAKENED: RefCell<HashMap<&'static Location<'static>, bool>> = RefCell::default();
}

/// The ordering that the caller's access has in this exploration.
#[track_caller]
pub(crate) fn in_force(order: Ordering) -> Ordering {
    let access = Location::caller();
    let look = || WEAKENED.get().is_some_and(|site| site.contains(access));
    match IS_WEAKENED.with_borrow_mut(|known| *known.entry(access).or_insert_with(look)) {
        true => Ordering::Relaxed,
        false => order,
    }
}

/// Runs `check` once for each way in which its cores can take turns and see each other's stores,
/// with the `weakened` orderings as `Relaxed`. It is for one use in a process: a failure may leave
/// the library's statics locked.
pub fn explore(check: fn(), weakened: Option<Site>) {
    WEAKENED.set(weakened);
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(PREEMPTIONS);
    (model.max_branches, model.location) = (MOST_STEPS, true);
    // Loom's first thread has too small a stack to open a card.
    model.check(move || spawn(check).join().unwrap());
}

fn spawn(run: impl FnOnce() + 'static) -> JoinHandle<()> {
    /// Loom runs all its threads on one of the system's.
    struct OnThisThread<T>(T);
    // SAFETY: so it never leaves this one.
    unsafe impl<T> Send for OnThisThread<T> {}

    let run = OnThisThread(run);
    let builder = Builder::new().stack_size(STACK_WORDS);
    builder.spawn(move || { run }.0()).unwrap()
}

/// Runs both to their ends. All that came before is visible to both, and all they did is afterwards.
pub fn on_two_cores(first: impl FnOnce(), second: impl FnOnce()) {
    let second: Box<dyn FnOnce() + '_> = Box::new(second);
    // SAFETY: it is joined below, and after a panic loom runs no thread again.
    let second: Box<dyn FnOnce()> = unsafe { mem::transmute(second) };
    twins::during(|| {
        let second = spawn(second);
        first();
        second.join().unwrap();
    });
}

/// Counts as a write to `place`: the check fails unless the other core's last one happens before it.
#[track_caller]
pub fn touch<T: ?Sized>(place: &T) {
    if let Some(cell) = twins::of_cell(ptr::from_ref(place).addr()) {
        cell.with_mut(|_| ());
    }
}

/// Lets the other core run, and lets this one see what it has stored.
pub fn spin_loop() {
    if twins::exist() {
        loom::thread::yield_now();
    }
}

/// Spins until `look` finds something.
pub fn wait_for<T>(mut look: impl FnMut() -> Option<T>) -> T {
    loop {
        match look() {
            Some(found) => return found,
            None => spin_loop(),
        }
    }
}

/// Spins until it is so.
pub fn wait_until(mut is_so: impl FnMut() -> bool) {
    wait_for(|| is_so().then_some(()));
}
