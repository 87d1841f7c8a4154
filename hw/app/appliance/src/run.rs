//! The appliance from power-on, through each life of its card.

use core::pin::pin;
use core::time::Duration;

use bluebell::platform::Platform;
use bluebell::{Driver, Memory, Nic, race};

use crate::clock::{timer, until};
use crate::disks::{Disks, NOTHING_TO_SERVE, set_aside};
use crate::drives::Drives;
use crate::failure::During;
use crate::serve::serve;
use crate::{Failure, Problem, Settings};

/// Each attempt waits this much longer than the last.
const PAUSE: Duration = Duration::from_secs(5);
/// After so many in a row, only a restart of the machine is left to try.
const ATTEMPTS: u32 = 10;

const NOT_SHUT_DOWN: Failure = Failure {
    step: "shut every SSD down",
    problem: Problem::Other("writes that were not flushed may be lost"),
};

/// Opens the card, and those of the board's NVMe `drives` that the settings name, and serves.
/// Whatever fails after that, it resets the card and serves the same disks again. It fails if it
/// never came to serve, or if the card does not come back.
///
/// Once `should_stop` says so, it disconnects its hosts, closes the card and returns. Either way it
/// first shuts the drives down.
pub async fn run<D: Driver>(
    board: D::Platform,
    drives: impl IntoIterator<Item: Platform>,
    memory: Memory,
    settings: &Settings,
    should_stop: &impl Fn() -> bool,
) -> Result<(), Failure> {
    let block = set_aside(memory, settings)?;
    let functions = drives.into_iter().take_while(|_| !should_stop());
    let mut drives = Drives::named_in(settings);
    drives.find(functions, memory).await;
    let outcome = match should_stop() {
        true => Ok(()),
        false => {
            drives.start(settings).await;
            if block.is_none() && drives.iter().next().is_none() {
                return Err(NOTHING_TO_SERVE);
            }
            let mut disks = Disks::new(&drives, block);
            let card = pin!(run_card::<D>(
                board,
                memory,
                settings,
                &mut disks,
                should_stop
            ));
            race(card, drives.watch()).await
        }
    };
    match drives.shut_down().await {
        true => outcome,
        false => outcome.and(Err(NOT_SHUT_DOWN)),
    }
}

async fn run_card<D: Driver>(
    mut board: D::Platform,
    memory: Memory,
    settings: &Settings,
    disks: &mut Disks<'_, impl Platform>,
    should_stop: &impl Fn() -> bool,
) -> Result<(), Failure> {
    let mut has_served = false;
    let mut attempts = ATTEMPTS;
    loop {
        let failure;
        (board, failure) = match Nic::<D>::open(board, memory).await {
            Ok(nic) => {
                let served = serve(&nic, settings, disks, &mut has_served, should_stop).await;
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
        if core::mem::take(&mut has_served) {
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
