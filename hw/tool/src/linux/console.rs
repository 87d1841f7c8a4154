//! Shows what the guests' scripts print, and what the model has to complain of.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::lab::{Event, Lab, Side};
use super::violations::Tally;

/// How long the peer's script may outlast the guest's. It may be a server that never ends.
const GRACE: Duration = Duration::from_secs(10);

/// Streams the scripts' output, and returns the guest's status, or if that is 0, the peer's.
pub fn follow(lab: &mut Lab) -> Result<u8> {
    let mut console = Console::default();
    let status = loop {
        match lab.status(Side::Guest) {
            Some(status) => break status,
            None => console.show_next(lab)?,
        }
    };
    if lab.sides().count() == 1 {
        return Ok(status);
    }
    let start = Instant::now();
    while lab.status(Side::Peer).is_none() && start.elapsed() < GRACE {
        console.show_next(lab)?;
    }
    console.end_peer_line();
    let peer = lab.status(Side::Peer);
    match peer {
        None => eprintln!("The peer's script was still running, and has been ended"),
        Some(0) => {}
        Some(peer) => eprintln!("The peer's script failed with status {peer}"),
    }
    Ok(if status == 0 {
        peer.unwrap_or(0)
    } else {
        status
    })
}

/// The guest's output passes as it is. The peer's goes to stderr, a labelled line at a time.
#[derive(Default)]
pub(super) struct Console {
    peer_line: Vec<u8>,
    violations: Tally,
    violations_seen: usize,
}

impl Console {
    pub(super) fn show_next(&mut self, lab: &mut Lab) -> Result<()> {
        match lab.next_event()? {
            Some(Event::Stdout(Side::Guest, bytes) | Event::Terminal(bytes)) => {
                io::stdout().write_all(&bytes)?;
                io::stdout().flush()?;
            }
            Some(Event::Stderr(Side::Guest, bytes)) => io::stderr().write_all(&bytes)?,
            Some(Event::Stdout(Side::Peer, bytes) | Event::Stderr(Side::Peer, bytes)) => {
                for byte in bytes {
                    self.peer_line.push(byte);
                    if byte == b'\n' {
                        self.end_peer_line();
                    }
                }
            }
            None => {}
        }
        let violations = lab.cards().flat_map(|card| card.server.violations());
        for violation in violations.skip(self.violations_seen) {
            self.violations_seen += 1;
            if self.violations.add(&violation) {
                eprintln!("model violation: {violation}");
            }
        }
        Ok(())
    }

    fn end_peer_line(&mut self) {
        if !self.peer_line.is_empty() {
            let line = String::from_utf8_lossy(&self.peer_line);
            eprintln!("peer: {}", line.trim_end());
            self.peer_line.clear();
        }
    }
}
