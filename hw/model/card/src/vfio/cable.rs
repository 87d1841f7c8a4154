//! The outside wire: one Ethernet frame to a Unix datagram.
//!
//! Each direction has a thread, and neither holds the card while it waits, so two ends that both
//! send at full speed cannot block each other.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::time::Duration;

use super::shared::Shared;

/// How soon a thread that waits on the socket notices a stop.
const PATIENCE: Duration = Duration::from_millis(50);
const LONGEST_FRAME: usize = 1 << 16;

pub(super) fn bind(local: &Path) -> io::Result<UnixDatagram> {
    let socket = UnixDatagram::bind(local)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    Ok(socket)
}

pub(super) fn receive(shared: &Shared, socket: &UnixDatagram) {
    let mut frame = vec![0; LONGEST_FRAME];
    while shared.is_running() {
        if let Ok(len) = socket.recv(&mut frame) {
            shared.with(|card| card.receive(&frame[..len]));
        }
    }
}

/// A full socket is waited for. With nobody at the far end, a frame goes nowhere.
pub(super) fn send(shared: &Shared, socket: &UnixDatagram, remote: &Path) {
    let full =
        |error: io::Error| matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted);
    while shared.is_running() {
        for frame in shared.next_frames() {
            while shared.is_running() && socket.send_to(&frame, remote).is_err_and(full) {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Profile;
    use crate::vfio::{CABLED, Server};

    #[test]
    fn a_peer_that_is_slow_to_read_holds_the_card_up_and_loses_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let [card, local, remote] = ["card", "a", "b"].map(|name| folder.path().join(name));
        let profile = Profile::load("connectx5").unwrap();
        let mut server = Server::start(&card, &profile, &[], None).unwrap();
        let peer = UnixDatagram::bind(&remote).unwrap();
        server.plug(&local, &remote).unwrap();
        let frames = Vec::from_iter((0..2000u32).map(|n| n.to_be_bytes().repeat(250)));
        server.shared.with(|card| {
            let port = &mut card.machine_mut().ports[CABLED];
            assert!(
                frames
                    .iter()
                    .all(|frame| port.transmit_raw(Duration::ZERO, frame))
            );
            assert!(port.is_congested());
        });
        // The sender's timeouts pass, and the card still takes frames meanwhile.
        std::thread::sleep(3 * PATIENCE);
        for frame in &frames {
            peer.send_to(frame, &local).unwrap();
        }
        let mut buffer = [0; 1000];
        for frame in &frames {
            peer.recv(&mut buffer).unwrap();
            assert_eq!(buffer[..], frame[..]);
        }
    }
}
