//! An I/O core of the target's machine.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

/// A thread that takes one turn for each of the program's, at the same time as the program and the
/// cards. Left to itself it could miss seconds of their simulated time.
pub struct IoThread {
    go: Option<Sender<()>>,
    is_idle: Receiver<()>,
    thread: Option<JoinHandle<()>>,
}

impl IoThread {
    pub fn start(mut turn: impl FnMut() -> bool + Send) -> Self {
        let ((go, may_go), (idle, is_idle)) = (mpsc::channel(), mpsc::channel());
        let run = move || while idle.send(()).is_ok() && may_go.recv().is_ok() && turn() {};
        // SAFETY: `serve` drops us before what `turn` borrows, and that joins the thread.
        let thread = unsafe { thread::Builder::new().spawn_unchecked(run) };
        Self {
            go: Some(go),
            is_idle,
            thread: Some(thread.unwrap()),
        }
    }

    pub fn next_turn(&self) {
        self.is_idle.recv().expect("a poll group has ended early");
        self.go.as_ref().unwrap().send(()).unwrap();
    }
}

impl Drop for IoThread {
    fn drop(&mut self) {
        self.go = None;
        let ended = self.thread.take().unwrap().join();
        assert!(ended.is_ok() || thread::panicking());
    }
}
