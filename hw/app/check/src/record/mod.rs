//! Recording what passes between the driver and a card, from outside the library.

mod board;
mod identity;
mod journal;

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::Arc;

use bluebell::Memory;
use bluebell::platform::Platform;
use parking_lot::Mutex;

pub use board::{Recorded, RecordedWindow};
use journal::Journal;

use crate::report::{Entry, FORMAT, Header, Options, Report};

/// Makes one [`Report`], and writes each line of it as it happens. Clones share that report.
#[derive(Clone)]
pub struct Recorder(Arc<Mutex<Journal>>);

impl Recorder {
    /// A recorder that writes to `out`, from the time that it is given a card. It flushes `out`
    /// before the card sees each command, and at the end.
    pub fn new(out: impl Write + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(Journal::new(Box::new(out)))))
    }

    /// Starts the report, and returns the board to open the card with. `memory` is all free.
    pub fn watch<P: Platform>(&self, board: P, memory: Memory, options: &Options) -> Recorded<P> {
        let header = Header {
            bluebell_report: FORMAT,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            arch: std::env::consts::ARCH.to_owned(),
            device_id: board.device_id(),
            usable_memory: memory.free_bytes() as u64,
            options: *options,
        };
        let now = board.now();
        self.0.lock().start(header, now);
        Recorded::new(board, self.clone())
    }

    /// Adds a line of the library's log.
    pub fn log(&self, line: impl Display) {
        self.add(Entry::Log(line.to_string()));
    }

    pub(crate) fn add(&self, entry: Entry) {
        self.0.lock().add(entry);
    }

    /// The report so far. `None` until the recorder has been given a card.
    pub fn report(&self) -> Option<Report> {
        self.0.lock().report().cloned()
    }

    /// The error at which writing stopped, if it did. The recording itself goes on.
    pub fn take_write_error(&self) -> Option<io::Error> {
        self.0.lock().take_write_error()
    }
}

impl Default for Recorder {
    /// A recorder that writes nowhere.
    fn default() -> Self {
        Self::new(io::sink())
    }
}
