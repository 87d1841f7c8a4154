//! Runs other programs so that none outlives us.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

/// A command that the kernel sends `signal` when the thread that started it ends, however it ends.
pub fn command_ended_by(program: impl AsRef<OsStr>, signal: Signal) -> Command {
    let parent = getpid();
    let mut command = Command::new(program);
    command.stdin(Stdio::null());
    // SAFETY: the closure only makes system calls, which is allowed between fork and exec.
    unsafe {
        command.pre_exec(move || {
            set_parent_process_death_signal(Some(signal))?;
            // The parent may have died before the request was made.
            match getppid() == Some(parent) {
                true => Ok(()),
                false => Err(io::ErrorKind::Interrupted.into()),
            }
        });
    }
    command
}

/// A command that is asked to end when we do.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    command_ended_by(program, Signal::TERM)
}

/// A path by which another process can open one of our files, even a deleted one.
pub fn path_of(file: &impl AsRawFd) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())
}

/// Ways of running a command that turn its failure into an error.
pub trait Run {
    /// Shows what it prints on stderr, since our stdout may be a JSON document.
    fn run(&mut self) -> Result<()>;
    /// Returns its stdout, and shows its stderr only if it fails.
    fn read(&mut self) -> Result<String>;
    /// Leaves it running.
    fn start(&mut self) -> Result<Running>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.stdout(io::stderr()).start()?.0.wait()?;
        ensure!(status.success(), "{} failed ({status})", describe(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.output().with_context(|| cannot_run(self))?;
        ensure!(
            output.status.success(),
            "{} failed ({}):\n{}",
            describe(self),
            output.status,
            String::from_utf8_lossy(&output.stderr).trim_end()
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    fn start(&mut self) -> Result<Running> {
        self.spawn().map(Running).with_context(|| cannot_run(self))
    }
}

fn cannot_run(command: &Command) -> String {
    format!("cannot run {}", command.get_program().display())
}

fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let words: Vec<_> = words.map(OsStr::to_string_lossy).collect();
    format!("`{}`", words.join(" "))
}

/// A child process that is killed when this is dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        // Both fail only if it is already gone.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
