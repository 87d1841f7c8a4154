//! Serving a card to QEMU over vfio-user.

mod cable;
mod config;
mod function;
mod memory;
mod shared;

use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::card::Card;
use crate::error::ModelError;
use crate::fault::Fault;
use crate::profile::Profile;
use crate::state::{Counts, HostState};
use crate::usage::Usage;
use crate::violation::Violation;
use crate::wire::PortId;
use function::Function;
use memory::GuestRam;
use shared::Shared;

/// The port that [`Server::plug`] cables.
const CABLED: PortId = PortId::First;
const TICK: Duration = Duration::from_millis(1);
/// On a busy host the card's clock falls behind, so that its timeouts do not all fire at once.
const LONGEST_TICK: Duration = Duration::from_millis(20);
/// How long a stop waits for a client that is going away.
const GRACE: Duration = Duration::from_secs(1);

/// A panic on one of the server's threads is raised by [`Server::stop`].
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A card served on a Unix socket to one vfio-user client, on threads of this process.
///
/// Its clock follows real time. Barriers cannot be seen over the socket and are not checked, and
/// until [`plug`](Self::plug), frames for other MAC addresses go only to the capture. Dropping it
/// stops it.
pub struct Server {
    shared: Arc<Shared>,
    /// The sockets to remove at the end.
    paths: Vec<PathBuf>,
    /// The listening socket, as the type that can shut it down and so wake `accept`.
    listener: UnixStream,
    threads: Vec<JoinHandle<()>>,
}

impl Server {
    /// Listens on `socket`, which must not exist. Every reset of the card arms `faults` anew.
    pub fn start(
        socket: &Path,
        profile: &Profile,
        faults: &[Fault],
        pcap: Option<&Path>,
    ) -> Result<Self, ModelError> {
        let family = profile.family();
        if let Some(fault) = faults.iter().find(|fault| !fault.applies_to(family)) {
            let fault = fault.clone();
            return Err(ModelError::ForeignFault { fault, family });
        }
        let memory = GuestRam::default();
        let mut card = Card::new(profile, memory.clone())?;
        card.machine_mut().sees_barriers = false;
        if let Some(pcap) = pcap {
            card.capture(pcap)?;
        }
        let path = socket.to_owned();
        let listen = || {
            let listener = OwnedFd::from(UnixListener::bind(socket)?);
            Ok((listener.try_clone()?, listener))
        };
        let (served, listener) = match listen() {
            Ok(sockets) => sockets,
            Err(cause) => return Err(ModelError::Socket { path, cause }),
        };
        let shared = Arc::new(Shared::new(card));
        let mut function = Function::new(shared.clone(), memory, profile, faults);
        let (interrupts, regions) = (function::interrupts(family), function::regions(family));
        let server = vfio_user::Server::from_owned_fd(served, true, interrupts, regions);
        let (ticked, disconnected) = (shared.clone(), shared.clone());
        let threads = vec![
            thread::spawn(move || keep_time(&ticked)),
            thread::spawn(move || {
                // A client that was killed ends the session with an error, like any other exit.
                _ = server.run(&mut function);
                disconnected.stop();
            }),
        ];
        Ok(Self {
            shared,
            paths: vec![path],
            listener: listener.into(),
            threads,
        })
    }

    /// Cables port 1 to a peer, with one Ethernet frame to a Unix datagram, as QEMU's
    /// `-netdev dgram` has it. The card receives on `local`, which must not exist, and sends to
    /// `remote`, which may come later. While the peer's socket is full, the card waits.
    pub fn plug(&mut self, local: &Path, remote: &Path) -> Result<(), ModelError> {
        let (path, remote) = (local.to_owned(), remote.to_owned());
        let bound = match self
            .shared
            .with(|card| card.machine_mut().ports[CABLED].paced)
        {
            true => Err(std::io::Error::other("the port is already plugged in")),
            false => cable::bind(local),
        };
        let socket = match bound {
            Ok(socket) => Arc::new(socket),
            Err(cause) => return Err(ModelError::Socket { path, cause }),
        };
        self.paths.push(path);
        self.shared
            .with(|card| card.machine_mut().ports[CABLED].paced = true);
        let (inward, outward) = ((self.shared.clone(), socket.clone()), self.shared.clone());
        self.threads.extend([
            thread::spawn(move || cable::receive(&inward.0, &inward.1)),
            thread::spawn(move || cable::send(&outward, &socket, &remote)),
        ]);
        Ok(())
    }

    /// The commands, fields, descriptors and registers that the guest has used so far.
    pub fn usage(&self) -> Usage {
        self.shared.with(|card| card.usage())
    }

    /// The guest's mistakes so far.
    pub fn violations(&self) -> Vec<Violation> {
        self.shared.with(|card| card.violations().to_vec())
    }

    /// As [`violations`](Self::violations), and forgets them, which makes room for as many again.
    pub fn take_violations(&self) -> Vec<Violation> {
        (self.shared).with(|card| std::mem::take(&mut card.machine_mut().violations))
    }

    /// Objects held and work done so far.
    pub fn counts(&self) -> Counts {
        self.shared.with(|card| card.counts())
    }

    /// The state of a BlueField's host.
    pub fn host_state(&self) -> HostState {
        self.shared.with(|card| card.host_state())
    }

    /// Sets port 1's permanent MAC address. Do so before a driver reads it.
    pub fn set_mac(&self, mac: [u8; 6]) {
        self.shared.with(|card| card.set_mac(mac));
    }

    /// Injects a fault now.
    pub fn inject(&self, fault: Fault) {
        self.shared.with(|card| card.inject(fault));
    }

    /// Joins the threads, removes the socket, closes the capture and returns the violations.
    ///
    /// End the client first: one that stays connected keeps its thread until it leaves.
    pub fn stop(mut self) -> Result<Vec<Violation>, ModelError> {
        if let Err(panic) = self.halt() {
            std::panic::resume_unwind(panic);
        }
        self.shared.with(Card::finish_capture)?;
        Ok(self.violations())
    }

    fn halt(&mut self) -> thread::Result<()> {
        if self.threads.is_empty() {
            return Ok(());
        }
        self.shared.stop();
        // Neither failure would leave anything to do.
        _ = self.listener.shutdown(Shutdown::Both);
        for path in &self.paths {
            _ = std::fs::remove_file(path);
        }
        let deadline = Instant::now() + GRACE;
        while !self.threads.iter().all(JoinHandle::is_finished) && Instant::now() < deadline {
            thread::sleep(TICK);
        }
        let mut finished = self.threads.drain(..).filter(JoinHandle::is_finished);
        finished.try_for_each(JoinHandle::join)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.halt();
    }
}

fn keep_time(shared: &Shared) {
    let mut last = Instant::now();
    while shared.is_running() {
        thread::sleep(TICK);
        let now = Instant::now();
        shared.with(|card| card.advance((now - last).min(LONGEST_TICK)));
        last = now;
    }
}
