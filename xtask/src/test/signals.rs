//! Ends an xtask in mid-run, and looks for what it left behind.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::process::Run;

/// `command` must print a line once its QEMU runs, and then wait.
pub(super) fn leaves_nothing(mut command: Command, signal: Signal) -> Result<()> {
    let temporary = tempfile::tempdir()?;
    command.env("TMPDIR", temporary.path());
    // SAFETY: `signal` may be called between fork and exec.
    unsafe {
        // A shell's background job inherits an order to ignore Ctrl-C.
        command.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            Ok(())
        });
    }
    let mut running = command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .start()?;
    let mut log = BufReader::new(running.0.stdout.take().expect("stdout is piped"));
    ensure!(
        log.read_line(&mut String::new())? > 0,
        "the machine did not start"
    );

    let id = running.0.id();
    let children = children_of(id)?;
    ensure!(!children.is_empty(), "xtask has started no QEMU");
    // Only xtask gets the signal. A terminal would send it to QEMU too, which proves less.
    kill_process(Pid::from_child(&running.0), signal)?;
    ensure!(
        running.0.wait()?.code().is_none(),
        "xtask outlived the signal"
    );

    let left = fs::read_dir(temporary.path())?.count();
    ensure!(left == 0, "{left} temporary files are left");
    for _ in 0..100 {
        if !children
            .iter()
            .any(|&child| parent_if_alive(child).is_some())
        {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(100));
    }
    bail!("one of the processes {children:?} outlived xtask")
}

fn children_of(parent: u32) -> Result<Vec<u32>> {
    let ids =
        fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Ok(ids
        .filter(|&id| parent_if_alive(id) == Some(parent))
        .collect())
}

fn parent_if_alive(id: u32) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    let field = |name| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .map(str::trim)
    };
    let zombie = field("State:")?.starts_with('Z');
    field("PPid:").filter(|_| !zombie)?.parse().ok()
}
