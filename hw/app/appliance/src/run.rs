//! The appliance from power-on, through each life of its card.

use core::time::Duration;

use bluebell::platform::Platform;
use bluebell::{Block, Driver, Memory, Nic, race, sleep};

use crate::budget::poll_groups;
use crate::control_path::{ControlPath, stop, wait};
use crate::cores::start_cores;
use crate::disks::{Disks, NOTHING_TO_SERVE, set_aside};
use crate::drives::Drives;
use crate::failure::During;
use crate::serve::{History, serve};
use crate::{Failure, Machine, Problem, Settings};

/// Each attempt waits this much longer than the last.
const PAUSE: Duration = Duration::from_secs(5);
/// After so many in a row, only a restart of the machine is left to try.
const ATTEMPTS: u32 = 10;

const NOT_SHUT_DOWN: Failure = Failure {
    step: "shut every SSD down",
    problem: Problem::Other("writes that were not flushed may be lost"),
};

/// Opens the card, and those of the board's NVMe `drives` that the settings name, and serves on the
/// machine's cores. Whatever fails after that, it resets the card and serves the same disks again. It
/// fails if it never came to serve, or if the card does not come back.
///
/// Once the machine asks it to stop, it disconnects its hosts, closes the card and returns. Either way
/// it first shuts the drives down.
// Never inlined, so that its tables are not on the stack while its caller reads the settings.
#[inline(never)]
pub fn run<D: Driver>(
    board: D::Platform,
    drives: impl IntoIterator<Item: Platform + Sync>,
    memory: Memory,
    settings: &Settings,
    machine: &impl Machine,
) -> Result<(), Failure> {
    let block = set_aside(memory, settings)?;
    let functions = drives.into_iter().take_while(|_| !machine.should_stop());
    let mut drives = Drives::named_in(settings);
    wait(machine, || drives.find(functions, memory));
    let outcome = match machine.should_stop() {
        true => Ok(()),
        false => start::<D>(board, &mut drives, block, memory, settings, machine),
    };
    match wait(machine, || drives.shut_down()) {
        true => outcome,
        false => outcome.and(Err(NOT_SHUT_DOWN)),
    }
}

/// The card is opened before the drives are started, since its limits decide how many cores and poll
/// groups there are, and so how many queues each drive needs.
fn start<D: Driver>(
    board: D::Platform,
    drives: &mut Drives<'_, impl Platform + Sync>,
    block: Option<Block>,
    memory: Memory,
    settings: &Settings,
    machine: &impl Machine,
) -> Result<(), Failure> {
    let queues = wait(machine, || drives.count_queues());
    if block.is_none() && queues.is_empty() {
        return Err(NOTHING_TO_SERVE);
    }
    let nic = wait(machine, || open::<D>(board, memory)).map_err(|(_, failure)| failure)?;
    let (limits, bytes) = (nic.limits(), memory.total_bytes() as u64);
    let cores = start_cores(machine, limits, settings, bytes, &queues);
    let groups = poll_groups(limits, settings, cores);
    wait(machine, || drives.start(settings, groups));
    let mut disks = Disks::new(drives, block, memory, settings)?;
    let control = ControlPath { machine, drives };
    run_card(&control, nic, settings, cores, &mut disks)
}

fn run_card<D: Driver, P: Platform + Sync>(
    control: &ControlPath<'_, impl Machine, P>,
    nic: Nic<D>,
    settings: &Settings,
    cores: u32,
    disks: &mut Disks<'_, P>,
) -> Result<(), Failure> {
    let (memory, machine) = (nic.memory(), control.machine);
    let mut opened = Ok(nic);
    let mut history = History::default();
    let mut attempts = ATTEMPTS;
    loop {
        let (board, failure) = match opened {
            Ok(nic) => {
                let served = serve(control, &nic, settings, cores, disks, &mut history);
                if let Err(failure) = served {
                    log!(error, "{}", failure);
                }
                let board = control.wait(|| nic.close()).during("reset the card")?;
                let Err(failure) = served else {
                    log!(info, "the card is closed");
                    return Ok(());
                };
                (board, failure)
            }
            Err(refused) => refused,
        };
        if core::mem::take(&mut history.has_served) {
            attempts = 0;
        }
        if attempts == ATTEMPTS {
            return Err(failure);
        }
        let pause = sleep(&board, PAUSE * attempts);
        attempts += 1;
        log!(
            warn,
            "starting the card again, with the disk kept: attempt {}",
            attempts
        );
        control.wait(|| race(pause, stop(machine)));
        if machine.should_stop() {
            return Ok(());
        }
        opened = control.wait(|| open(board, memory));
    }
}

async fn open<D: Driver>(
    board: D::Platform,
    memory: Memory,
) -> Result<Nic<D>, (D::Platform, Failure)> {
    Nic::open(board, memory).await.map_err(|refused| {
        let step = refused.step.unwrap_or("open the card");
        let problem = refused.error.into();
        (refused.value, Failure { step, problem })
    })
}
