//! The appliance from power-on, through each life of its card.

use core::time::Duration;

use bluebell::{Driver, Memory, Nic};

use crate::clock::{timer, until};
use crate::failure::During;
use crate::serve::{Kept, serve};
use crate::{Failure, Settings};

/// Each attempt waits this much longer than the last.
const PAUSE: Duration = Duration::from_secs(5);
/// After so many in a row, only a restart of the machine is left to try.
const ATTEMPTS: u32 = 10;

/// Opens the card and serves. Whatever fails after that, it resets the card and serves the same disk
/// again. It fails if it never came to serve, or if the card does not come back.
///
/// Once `should_stop` says so, it disconnects its hosts, closes the card and returns.
pub async fn run<D: Driver>(
    mut board: D::Platform,
    memory: Memory,
    settings: &Settings,
    should_stop: &impl Fn() -> bool,
) -> Result<(), Failure> {
    // First, while the memory is in one piece.
    let block = (memory.block(settings.disk.unwrap_or_default().bytes as usize))
        .during("set the disk aside")?;
    let mut kept = Kept {
        block: Some(block),
        disk: None,
        has_served: false,
    };
    let mut attempts = ATTEMPTS;
    loop {
        let failure;
        (board, failure) = match Nic::<D>::open(board, memory).await {
            Ok(nic) => {
                let served = serve(&nic, settings, &mut kept, should_stop).await;
                if let Err(failure) = served {
                    log!(error, "{}", failure);
                }
                let board = nic.close().await.during("reset the card")?;
                let Err(failure) = served else {
                    log!(info, "the card is closed");
                    return Ok(());
                };
                (board, failure)
            }
            Err(refused) => {
                let step = refused.step.unwrap_or("open the card");
                let problem = refused.error.into();
                (refused.value, Failure { step, problem })
            }
        };
        if core::mem::take(&mut kept.has_served) {
            attempts = 0;
        }
        if attempts == ATTEMPTS {
            return Err(failure);
        }
        let has_paused = timer(&board, PAUSE * attempts);
        attempts += 1;
        log!(
            warn,
            "starting the card again, with the disk kept: attempt {}",
            attempts
        );
        until(|| has_paused() || should_stop()).await;
        if should_stop() {
            return Ok(());
        }
    }
}
