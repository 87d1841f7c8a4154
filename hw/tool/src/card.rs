//! The modelled card, served on threads of this process.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use bluebell_model::{Fault, Profile, Server};
use rustix::fs::{Mode, OFlags};
use tempfile::TempDir;

use crate::process::path_of;

/// Long enough to catch a guest that does not wait, and short since every boot pays for it.
const LINK_TRAINING: Duration = Duration::from_millis(500);

/// The help of a `--fault` flag.
pub(crate) fn fault_help() -> String {
    let forms = Fault::FORMS.join(", ");
    format!("Make something go wrong (repeatable): {forms}")
}

/// Its sockets lose their names at once, so that they cannot be left behind.
pub struct Card {
    /// The model.
    pub server: Server,
    socket: OwnedFd,
    /// What the server's paths to its sockets go through.
    held: Vec<OwnedFd>,
}

impl Card {
    /// Starts it, with no cable. `pcap` records its wire.
    pub fn serve(profile: &Profile, faults: &[Fault], pcap: Option<&Path>) -> Result<Self> {
        let mut held = Vec::new();
        let (_folder, path) = short_lived_folder(&mut held)?;
        let faults = [&[Fault::LinkTraining(LINK_TRAINING)], faults].concat();
        let server = Server::start(&path.join("card"), profile, &faults, pcap)?;
        let socket = hold(&path.join("card"))?;
        Ok(Self {
            server,
            socket,
            held,
        })
    }

    /// Where QEMU finds it.
    pub fn socket(&self) -> String {
        path_of(&self.socket)
    }

    /// Plugs a cable into its port, and returns the other end.
    pub fn plug(&mut self) -> Result<UnixDatagram> {
        let end = FarEnd::new()?;
        self.lead_to(&end)?;
        Ok(end.socket)
    }

    /// Cables its port to `end`, which may have led to another card before.
    pub(crate) fn lead_to(&mut self, end: &FarEnd) -> Result<()> {
        let (_folder, path) = short_lived_folder(&mut self.held)?;
        let (near, way_there) = (path.join("near"), end.way_there.try_clone()?);
        self.server.plug(&near, path_of(&way_there).as_ref())?;
        self.held.push(way_there);
        Ok(end.socket.connect(near)?)
    }

    /// Closes the capture, and fails if the driver broke a rule. End QEMU first.
    pub fn stop(self) -> Result<()> {
        match &self.server.stop()?[..] {
            [] => Ok(()),
            [only] => bail!("model violation: {only}"),
            [first, rest @ ..] => bail!("model violation: {first} (and {} more)", rest.len()),
        }
    }
}

/// The end of a cable that is away from the card.
pub(crate) struct FarEnd {
    pub(crate) socket: UnixDatagram,
    way_there: OwnedFd,
}

impl FarEnd {
    pub(crate) fn new() -> Result<Self> {
        let mut held = Vec::new();
        let (_folder, path) = short_lived_folder(&mut held)?;
        let path = path.join("far");
        Ok(Self {
            socket: UnixDatagram::bind(&path)?,
            way_there: hold(&path)?,
        })
    }
}

/// A socket's path has at most 107 bytes, and a temporary folder's own may be longer.
fn short_lived_folder(held: &mut Vec<OwnedFd>) -> Result<(TempDir, PathBuf)> {
    let folder = tempfile::tempdir()?;
    let opened = File::open(&folder)?;
    let path = path_of(&opened).into();
    held.push(opened.into());
    Ok((folder, path))
}

fn hold(socket: &Path) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok(rustix::fs::open(socket, flags, Mode::empty())?)
}
