//! What a test and the target's program share, whatever the protocol.

use std::cell::Cell;
use std::future::pending;

use bluebell::sizing::Limits;
use bluebell::{Error, Nic, race, yield_now};
use bluebell_sim::Board;

use crate::Card;

#[derive(Default)]
pub struct Panel {
    /// Set to have the program drop the target, reset the card, and serve again.
    pub(crate) wants_reset: Cell<bool>,
    /// Set as well to have it serve a new, empty RAM disk, as after a power cut.
    pub(crate) loses_the_disk: Cell<bool>,
    /// The card's, while the target serves.
    pub limits: Cell<Option<Limits>>,
    /// The free memory just before the target started.
    pub free_at_start: Cell<usize>,
    /// Why the target last stopped. The program then waits for a reset.
    pub failure: Cell<Option<Error>>,
}

impl Panel {
    pub async fn serve_until_reset(&self, nic: &Nic<Card>, target: impl Future<Output = Error>) {
        self.free_at_start.set(nic.memory().free_bytes());
        let serve = async {
            self.failure.set(Some(target.await));
            pending().await
        };
        let wait = async {
            // Long enough for the target to make its CQs.
            for _ in 0..20 {
                yield_now().await;
            }
            self.limits.set(Some(nic.limits()));
            while !self.wants_reset.get() {
                yield_now().await;
            }
        };
        race(serve, wait).await;
    }

    pub(crate) async fn reset(&self, nic: Nic<Card>) -> Board {
        self.limits.set(None);
        self.wants_reset.set(false);
        nic.close().await.unwrap()
    }
}
