//! The card as the server's threads share it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};

use super::{CABLED, TICK, lock};
use crate::card::Card;

pub(super) struct Shared {
    card: Mutex<Card>,
    has_frames: Condvar,
    /// The eventfd of each MSI-X vector that the client has assigned.
    pub(super) vectors: Mutex<BTreeMap<u32, File>>,
    stopping: AtomicBool,
}

impl Shared {
    pub(super) fn new(card: Card) -> Self {
        Self {
            card: Mutex::new(card),
            has_frames: Condvar::new(),
            vectors: Mutex::default(),
            stopping: AtomicBool::new(false),
        }
    }

    /// Uses the card, then passes on the interrupts and frames that this caused.
    pub(super) fn with<T>(&self, access: impl FnOnce(&mut Card) -> T) -> T {
        let mut card = lock(&self.card);
        let result = access(&mut card);
        let interrupts = card.take_interrupts();
        let ports = &mut card.machine_mut().ports;
        for unplugged in ports.0.iter_mut().filter(|port| !port.paced) {
            unplugged.outgoing.clear();
        }
        let has_frames = !ports[CABLED].outgoing.is_empty();
        drop(card);
        if has_frames {
            self.has_frames.notify_one();
        }
        for vector in interrupts {
            if let Some(mut eventfd) = lock(&self.vectors).get(&vector) {
                // It fails only when the client has gone.
                _ = eventfd.write(&1u64.to_ne_bytes());
            }
        }
        result
    }

    /// Waits a moment for frames to send. Taking them lets the card send more.
    pub(super) fn next_frames(&self) -> Vec<Vec<u8>> {
        let idle = |card: &mut Card| card.machine_mut().ports[CABLED].outgoing.is_empty();
        let waited = (self.has_frames).wait_timeout_while(lock(&self.card), 50 * TICK, idle);
        drop(waited.unwrap_or_else(PoisonError::into_inner));
        self.with(Card::take_outgoing)
    }

    pub(super) fn stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_running(&self) -> bool {
        !self.stopping.load(Ordering::Relaxed)
    }
}
