//! Joins the free ends of several cables.

use std::net::Shutdown;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::thread;

/// Carries each frame to every other end, until it is dropped.
pub(crate) struct Hub(Arc<[UnixDatagram]>);

impl Hub {
    pub(crate) fn new(ends: Vec<UnixDatagram>) -> Self {
        let ends: Arc<[_]> = ends.into();
        for from in 0..ends.len() {
            let ends = ends.clone();
            thread::spawn(move || {
                let mut frame = vec![0; 1 << 16];
                while let Ok(len @ 1..) = ends[from].recv(&mut frame) {
                    for to in (0..ends.len()).filter(|&to| to != from) {
                        // A card that has no power loses the frame.
                        let _ = ends[to].send(&frame[..len]);
                    }
                }
            });
        }
        Self(ends)
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        for end in self.0.iter() {
            // It fails only if the other end has gone already.
            let _ = end.shutdown(Shutdown::Both);
        }
    }
}
