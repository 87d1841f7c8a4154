//! The commands that Linux's host sends, and how many of them the target finds at once.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};

use crate::interop::pair::Pair;

/// Connects the host, whose keep-alives would be counted, and are timed by another clock.
pub(super) const CONNECT: &str = "connect --keep-alive-tmo 3600";
/// Long enough for an emulated host to take 32 answers, and to send 32 more commands.
const STOPPED: Duration = Duration::from_millis(50);
const RUNNING: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub(super) struct Operation {
    /// The null card's row for the same work.
    pub(super) workload: &'static str,
    /// As fio's `rw` has it.
    pattern: &'static str,
}

impl Operation {
    pub(super) const READ: Self = Self {
        workload: "nvmf_read4k",
        pattern: "randread",
    };
    /// Linux sends so short a write inside its command, to both targets.
    pub(super) const WRITE: Self = Self {
        workload: "nvmf_write4k_in_capsule",
        pattern: "randwrite",
    };
    pub(super) const READ_SSD: Self = Self {
        workload: "nvmf_read4k_ssd",
        ..Self::READ
    };
}

#[derive(Clone, Copy)]
pub(super) struct Load {
    pub(super) name: &'static str,
    /// What follows the workload in the name of the null card's row with as many commands a turn.
    pub(super) null_variant: Option<&'static str>,
    pub(super) commands: u64,
    depth: u32,
    /// Whether the target's machine is stopped while the commands gather in its CQ.
    in_bursts: bool,
}

impl Load {
    /// It is not counted, and sets what is counted apart from the login.
    pub(super) const WARM_UP: Self = Self {
        commands: 256,
        ..Self::ALL[0]
    };
    pub(super) const ALL: [Self; 3] = [
        Self {
            name: "depth=1",
            null_variant: Some("/depth=1"),
            commands: 2048,
            depth: 1,
            in_bursts: false,
        },
        Self {
            name: "depth=32",
            null_variant: None,
            commands: 8192,
            depth: 32,
            in_bursts: false,
        },
        Self {
            name: "bursts",
            null_variant: Some(""),
            commands: 3072,
            depth: 32,
            in_bursts: true,
        },
    ];

    /// Has the host send every command to its disk. `target` is the QEMU that serves them.
    pub(super) fn run(&self, pair: &mut Pair, operation: Operation, target: Pid) -> Result<()> {
        let batch = if self.in_bursts { self.depth } else { 1 };
        let fio = format!(
            "fio --name=count --filename=$(cat /tmp/disk) --allow_file_create=0 --ioengine=libaio \
                --direct=1 --bs=4k --rw={} --io_size={}k --iodepth={} \
                --iodepth_batch_submit={batch} --iodepth_batch_complete_min={batch}",
            operation.pattern,
            4 * self.commands,
            self.depth
        );
        pair.renew_deadline();
        match self.in_bursts {
            true => mostly_stopped(target, || pair.sh(&fio)).map(drop),
            false => pair.sh(&fio).map(drop),
        }
    }
}

/// Lets a process run only in short spells, until `work` is done.
fn mostly_stopped<T>(process: Pid, work: impl FnOnce() -> T) -> T {
    let (working, done) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            while done.recv_timeout(RUNNING) == Err(RecvTimeoutError::Timeout) {
                // If it has ended, `work` says why.
                _ = kill_process(process, Signal::STOP);
                thread::sleep(STOPPED);
                _ = kill_process(process, Signal::CONT);
            }
        });
        let _working = working;
        work()
    })
}
