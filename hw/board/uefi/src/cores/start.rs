//! Starting the other cores, one at a time.

use core::hint::black_box;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};
use core::time::Duration;

use bluebell::platform::PlatformError;

use super::area::{Area, BYTES_EACH};
use super::{core_count, current, scope};
use crate::arch::startup::Starter;
use crate::arch::{self, cpu};
use crate::{clock, machine};

/// A core takes microseconds. A hypervisor may be slow to run it.
const TIME_TO_START: Duration = Duration::from_secs(5);
const SILENT: PlatformError = PlatformError("it did not answer");

/// What a core's cycle counter read as it arrived, or zero until it has.
pub(super) struct Arrival(AtomicU64);

impl Arrival {
    pub(super) const fn new() -> Self {
        Self(AtomicU64::new(0))
    }
}

/// Starts other cores until `most` run, this one included, or the machine has no more. It returns
/// how many run. Only the first call starts any.
///
/// A core that does not start is logged and left out. The rest sleep until [`scope()`] gives them
/// a function.
pub fn start_cores(most: usize) -> usize {
    static CALLED: AtomicBool = AtomicBool::new(false);
    black_box(&BYTES_EACH);
    let others = machine::get().processors.others().len();
    if !CALLED.swap(true, Relaxed) && most > 1 && others > 0 {
        if let Err(PlatformError(cause)) = start_some(most, others) {
            defmt::warn!("no more cores can be started: {=str}", cause);
        }
        let (running, listed) = (core_count(), others + 1);
        defmt::info!("cores running: {=usize} of {=usize}", running, listed);
    }
    core_count()
}

fn start_some(most: usize, others: usize) -> Result<(), PlatformError> {
    // SAFETY: this runs once, and so while there is only the first core.
    let starter = unsafe { Starter::new() }?;
    let mut was_silent = false;
    for _ in 0..others {
        let number = core_count();
        if number == most {
            break;
        }
        // SAFETY: as above.
        let area = unsafe { Area::prepare_next() }?;
        let id = area.processor();
        let outcome = start(&starter, area);
        let is_silent = outcome == Err(SILENT);
        match outcome {
            Ok(()) => area.core().number.store(number, Release),
            Err(PlatformError(cause)) => {
                defmt::warn!("processor {=u64:#x} is left out: {=str}", id, cause);
            }
        }
        // Waiting for each of a large machine's would take many minutes.
        if was_silent && is_silent {
            return Err(PlatformError("two processors in a row did not answer"));
        }
        was_silent = is_silent;
    }
    Ok(())
}

fn start(starter: &Starter, area: Area) -> Result<(), PlatformError> {
    let id = area.processor();
    let arrival = || area.core().arrival.0.load(Acquire);
    // SAFETY: the processor has not been started, and the stack is its own for good.
    let before = unsafe { starter.start(id, area.stack().end) }?;
    let cause = if !clock::wait_until(TIME_TO_START, || arrival() != 0) {
        SILENT
    } else if !(before..=cpu::ticks_in_order()).contains(&arrival()) {
        // Time would go back for whatever moved between cores.
        PlatformError("its clock is out of step with the first core's")
    } else {
        return Ok(());
    };
    // SAFETY: it has no number, so it can be given no function.
    unsafe { starter.give_up(id) };
    Err(cause)
}

/// Where each architecture leads a core that has started. One that comes too late gets no number,
/// so it sleeps for good.
///
/// # Safety
///
/// The core is new, has interrupts off and our page tables, and is on the stack of its area.
pub(crate) unsafe extern "C" fn arrive() -> ! {
    let area = Area::current().expect("only the first core has no area");
    // SAFETY: the caller's promise, and the area is this core's alone.
    unsafe { arch::init(area.exceptions()) };
    current().arrival.0.store(cpu::ticks().max(1), Release);
    scope::serve()
}
