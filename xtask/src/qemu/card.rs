//! The modelled card, served on threads of this process.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Result, bail};
use bluebell_model::{Fault, Profile, Server, Violation};
use rustix::fs::{Mode, OFlags};

use super::machine::path_of;

pub(super) struct Card {
    server: Server,
    /// The socket has lost its name, so that it cannot be left behind. This still leads to it.
    socket: OwnedFd,
    /// The server's own path to the socket goes through this.
    _folder: File,
}

impl Card {
    pub(super) fn serve(profile: &Profile, faults: &[Fault], pcap: Option<&Path>) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        // A socket's path has at most 107 bytes, and the temporary folder's alone may be longer.
        let opened = File::open(&folder)?;
        let path = Path::new(&path_of(&opened)).join("card");
        let server = Server::start(&path, profile, faults, pcap)?;
        let socket = rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self {
            server,
            socket,
            _folder: opened,
        })
    }

    /// Where QEMU finds it.
    pub(super) fn socket(&self) -> String {
        path_of(&self.socket)
    }

    /// Closes the capture, and fails if the firmware broke a rule. End QEMU first.
    pub(super) fn stop(self) -> Result<()> {
        match &self.server.stop()?[..] {
            [] => Ok(()),
            [first, rest @ ..] => bail!("model violation: {first}{}", more(rest)),
        }
    }
}

fn more(violations: &[Violation]) -> String {
    match violations.len() {
        0 => String::new(),
        count => format!(" (and {count} more)"),
    }
}
