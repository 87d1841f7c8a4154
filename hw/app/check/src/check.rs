//! The check itself: bring-up and the full self-test, with all of it recorded.

use std::cell::RefCell;
use std::fmt::Display;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Poll;

use bluebell::platform::Platform;
use bluebell::{ConnectX, Memory, block_on, race};
use bluebell_selftest::{Loopback, Observer, run_on_port};
use serde_json::Value;

use crate::interface::family_of;
use crate::record::Recorder;
use crate::report::{Ending, Entry, Opened, Options, Report};

/// How a check is getting on.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    /// The card has come up, the pair is sized or connected, or a check has passed.
    Reached(&'a Entry),
    /// The link is still down.
    WaitingForLink {
        /// For so long.
        seconds: u32,
        /// It is awaited for this long at most.
        limit: u32,
    },
    /// A long check is under way. This comes about once a second.
    Running {
        /// Its name.
        check: &'static str,
        /// The messages that it has got through.
        done: u32,
        /// All of its messages.
        count: u32,
    },
}

/// Brings the card up, runs the full self-test on it, and closes it. The report says how that ended.
///
/// `memory` is all free, and has [`Options::static_memory`] bytes. Once `is_interrupted` says so, the
/// check stops and resets the card. So does a panic.
pub fn check(
    board: impl Platform,
    memory: Memory,
    options: &Options,
    recorder: &Recorder,
    progress: impl FnMut(Progress<'_>),
    is_interrupted: impl Fn() -> bool,
) -> Report {
    let family = family_of(board.device_id());
    let board = recorder.watch(board, memory, options);
    let progress = RefCell::new(progress);
    let mut witness = Witness {
        recorder,
        progress: &progress,
    };
    let test = async {
        // The self-test keeps the error, but not the step of bring-up that it came from.
        let (mut refusal, early) = (None, witness);
        let open = async |memory| {
            let nic = ConnectX::open(board, memory).await;
            let nic = nic.inspect_err(|refused| refusal = Some(refused.to_string()))?;
            early.reach(Entry::Opened(Opened::of(&nic)));
            Ok(nic)
        };
        let Options { port, settings } = options;
        match run_on_port(open, family, *port, memory, settings, &mut witness).await {
            Ok(summary) => Ending::Passed {
                verified: summary.verified,
                held_until_closed: summary.held_until_closed,
            },
            Err(failure) => Ending::Failed(refusal.unwrap_or_else(|| failure.to_string())),
        }
    };
    let ending = catch_unwind(AssertUnwindSafe(|| unless(is_interrupted, test)));
    recorder.add(Entry::End(match ending {
        Ok(ending) => ending.unwrap_or(Ending::Interrupted),
        Err(panic) => {
            let message = (panic.downcast_ref::<String>().map(String::as_str))
                .or_else(|| panic.downcast_ref::<&str>().copied());
            Ending::Panicked(message.unwrap_or("it gave no message").to_owned())
        }
    }));
    recorder.report().expect("it was given a card")
}

/// Runs `work` to its end, or drops it once `is_interrupted`.
pub(crate) fn unless<T>(
    is_interrupted: impl Fn() -> bool,
    work: impl Future<Output = T>,
) -> Option<T> {
    let interruption = poll_fn(|_| match is_interrupted() {
        true => Poll::Ready(None),
        false => Poll::Pending,
    });
    block_on(race(interruption, async { Some(work.await) }))
}

#[derive(Clone, Copy)]
struct Witness<'a> {
    recorder: &'a Recorder,
    progress: &'a RefCell<dyn FnMut(Progress<'_>) + 'a>,
}

impl Witness<'_> {
    fn tell(self, progress: Progress<'_>) {
        self.progress.borrow_mut()(progress);
    }

    fn reach(self, entry: Entry) {
        self.recorder.add(entry.clone());
        self.tell(Progress::Reached(&entry));
    }
}

impl Observer for Witness<'_> {
    fn report(&mut self, json: &dyn Display) {
        let answer: Value = json.to_string().parse().expect("the self-test writes JSON");
        // Its other reports say what the ending does.
        if answer.get("tried").is_some() {
            self.reach(Entry::Sizing(answer));
        }
    }

    fn waiting_for_link(&mut self, seconds: u32, limit: u32) {
        self.tell(Progress::WaitingForLink { seconds, limit });
    }

    fn connected(&mut self, loopback: Loopback) {
        let link = loopback == Loopback::Port;
        self.reach(Entry::Connected { link });
    }

    fn progress(&mut self, check: &'static str, done: u32, count: u32) {
        self.tell(Progress::Running { check, done, count });
    }

    fn passed(&mut self, check: &'static str, operations: u32) {
        let check = check.to_owned();
        self.reach(Entry::Passed { check, operations });
    }
}
