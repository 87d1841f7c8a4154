//! How a command ends, and the exit status for that.

use std::process::ExitCode;
use std::{fmt, io};

/// How a command ended that has said all there is to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// With status 0.
    Passed,
    /// With status 1.
    Failed,
    /// With the exit status of a user's script.
    Status(u8),
}

/// Flags that parse but cannot be obeyed. Like clap's own errors, they end in exit status 2.
#[derive(Debug)]
pub struct BadFlags(pub String);

impl fmt::Display for BadFlags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadFlags {}

/// The exit status of a command. An error is printed, unless it is that the reader has gone.
pub fn exit_code(result: anyhow::Result<Verdict>) -> ExitCode {
    match result {
        Ok(Verdict::Passed) => ExitCode::SUCCESS,
        Ok(Verdict::Failed) => ExitCode::FAILURE,
        Ok(Verdict::Status(status)) => status.into(),
        Err(error) => {
            let kind = error.downcast_ref().map(io::Error::kind);
            if kind != Some(io::ErrorKind::BrokenPipe) {
                eprintln!("error: {error:#}");
            }
            ExitCode::from(if error.is::<BadFlags>() { 2 } else { 1 })
        }
    }
}
