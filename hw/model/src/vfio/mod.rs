//! Serving a card to QEMU over vfio-user.

mod config;
mod function;
mod memory;

use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::{Card, Counts, Fault, ModelError, Profile, Violation};
use function::Function;
use memory::GuestRam;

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
/// frames for other MAC addresses go only to the capture. Dropping it stops it.
pub struct Server {
    card: Arc<Mutex<Card>>,
    path: PathBuf,
    /// The listening socket, as the type that can shut it down and so wake `accept`.
    listener: UnixStream,
    stopping: Arc<AtomicBool>,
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
        let memory = GuestRam::default();
        let mut card = Card::new(profile, memory.clone())?;
        card.machine().sees_barriers = false;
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
        let card = Arc::new(Mutex::new(card));
        let stopping = Arc::new(AtomicBool::new(false));
        let mut function = Function::new(card.clone(), memory, profile.pci_id(), faults);
        let (interrupts, regions) = (function::interrupts(), function::regions());
        let server = vfio_user::Server::from_owned_fd(served, true, interrupts, regions);
        let (ticked, done, disconnected) = (card.clone(), stopping.clone(), stopping.clone());
        let threads = vec![
            thread::spawn(move || keep_time(&ticked, &done)),
            thread::spawn(move || {
                // A client that was killed ends the session with an error, like any other exit.
                _ = server.run(&mut function);
                disconnected.store(true, Ordering::Relaxed);
            }),
        ];
        Ok(Self {
            card,
            path,
            listener: listener.into(),
            stopping,
            threads,
        })
    }

    /// The guest's mistakes so far.
    pub fn violations(&self) -> Vec<Violation> {
        lock(&self.card).violations().to_vec()
    }

    /// Objects held and work done so far.
    pub fn counts(&self) -> Counts {
        lock(&self.card).counts()
    }

    /// Injects a fault now.
    pub fn inject(&self, fault: Fault) {
        lock(&self.card).inject(fault);
    }

    /// Joins the threads, removes the socket, closes the capture and returns the violations.
    ///
    /// End the client first: one that stays connected keeps its thread until it leaves.
    pub fn stop(mut self) -> Result<Vec<Violation>, ModelError> {
        if let Err(panic) = self.halt() {
            std::panic::resume_unwind(panic);
        }
        lock(&self.card).finish_capture()?;
        Ok(self.violations())
    }

    fn halt(&mut self) -> thread::Result<()> {
        if self.threads.is_empty() {
            return Ok(());
        }
        self.stopping.store(true, Ordering::Relaxed);
        // Neither failure would leave anything to do.
        _ = self.listener.shutdown(Shutdown::Both);
        _ = std::fs::remove_file(&self.path);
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

fn keep_time(card: &Mutex<Card>, stopping: &AtomicBool) {
    let mut last = Instant::now();
    while !stopping.load(Ordering::Relaxed) {
        thread::sleep(TICK);
        let now = Instant::now();
        let mut card = lock(card);
        card.advance((now - last).min(LONGEST_TICK));
        card.take_outgoing();
        last = now;
    }
}
