//! A machine whose cores are threads. They keep step with the first, so that no test depends on when
//! Linux runs which.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;

use bluebell::{LogBacklog, LogHook};
use bluebell_appliance::Machine;

/// The other cores get a turn for so many of the control path's.
const STRIDE: u64 = 8;

/// Either end of the line between the first core and another.
struct Line(Sender<()>, Receiver<()>);

/// What an appliance has logged, on any of its cores.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<String>>>);

thread_local! {
    static TO_FIRST_CORE: OnceCell<Line> = const { OnceCell::new() };
    static TICKS: Cell<u64> = const { Cell::new(0) };
    static LOG: RefCell<Log> = RefCell::default();
}

impl Log {
    /// Takes this thread's lines from now on.
    pub fn of_this_thread() -> Self {
        static HOOK: LogHook = |_, _, text| {
            LOG.with_borrow(|log| log.0.lock().unwrap().push(text.to_string()));
        };
        bluebell::set_log_hook(&HOOK);
        LOG.set(Self::default());
        LOG.with_borrow(Self::clone)
    }

    pub fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    /// The rest of the last line that starts so.
    pub fn last(&self, start: &str) -> Option<String> {
        let lines = self.0.lock().unwrap();
        (lines.iter().rev()).find_map(|line| Some(line.strip_prefix(start)?.to_owned()))
    }
}

pub struct Threads<'a> {
    cores: u32,
    should_stop: &'a dyn Fn() -> bool,
    meanwhile: &'a dyn Fn(),
    turns: Cell<u64>,
    to_others: RefCell<Vec<Line>>,
    /// How many lines of the log have been sent.
    sent: Cell<usize>,
}

impl<'a> Threads<'a> {
    /// One core, with nothing else to do.
    pub fn until(should_stop: &'a dyn Fn() -> bool) -> Self {
        Self::new(1, should_stop, &|| ())
    }

    /// `meanwhile` is called after each turn of the control path.
    pub fn new(cores: u32, should_stop: &'a dyn Fn() -> bool, meanwhile: &'a dyn Fn()) -> Self {
        Self {
            cores,
            should_stop,
            meanwhile,
            turns: Cell::new(0),
            to_others: RefCell::default(),
            sent: Cell::new(0),
        }
    }
}

/// Lets the other cores run freely to their end, even if a test has panicked.
struct Release<'a>(&'a RefCell<Vec<Line>>);

impl Drop for Release<'_> {
    fn drop(&mut self) {
        self.0.take();
    }
}

/// A datagram is one line, as text.
impl LogBacklog for Threads<'_> {
    fn peek(&self, datagram: &mut [u8]) -> usize {
        let line = LOG.with_borrow(|log| log.0.lock().unwrap().get(self.sent.get()).cloned());
        let line = line.unwrap_or_default();
        datagram[..line.len()].copy_from_slice(line.as_bytes());
        line.len()
    }

    fn consume(&self) {
        self.sent.update(|sent| sent + 1);
    }
}

impl Machine for Threads<'_> {
    fn start_cores(&self, most: u32) -> u32 {
        most.min(self.cores)
    }

    fn on_cores<T>(
        &self,
        others: impl Iterator<Item = impl FnOnce() + Send>,
        first: impl FnOnce() -> T,
    ) -> T {
        thread::scope(|scope| {
            let _release = Release(&self.to_others);
            for work in others {
                let ((go, wait), (done, hear)) = (channel(), channel());
                self.to_others.borrow_mut().push(Line(go, hear));
                let log = LOG.with_borrow(Log::clone);
                scope.spawn(move || {
                    LOG.set(log);
                    let _ = wait.recv();
                    TO_FIRST_CORE.with(|line| _ = line.set(Line(done, wait)));
                    work();
                });
            }
            assert!(self.to_others.borrow().len() < self.cores as usize);
            first()
        })
    }

    fn should_stop(&self) -> bool {
        (self.should_stop)()
    }

    fn tend(&self) {
        (self.meanwhile)();
        if self
            .turns
            .replace(self.turns.get() + 1)
            .is_multiple_of(STRIDE)
        {
            let others = self.to_others.borrow();
            others.iter().for_each(|line| _ = line.0.send(()));
            others.iter().for_each(|line| _ = line.1.recv());
        }
    }

    fn log_backlog(&self) -> Option<&dyn LogBacklog> {
        Some(self)
    }

    fn ticks() -> u64 {
        TICKS.replace(TICKS.get() + 1)
    }

    fn ticks_per_second() -> u64 {
        100
    }

    fn pause() {
        TO_FIRST_CORE.with(|line| {
            let Line(done, wait) = line.get().expect("the first core never pauses");
            let _ = done.send(());
            let _ = wait.recv();
        });
    }
}
