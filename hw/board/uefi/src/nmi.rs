//! Non-maskable interrupts, which a PC raises for many reasons that are not fatal. The handler only
//! counts them, since it may interrupt the log.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::uptime;

pub(crate) static RAISED: AtomicU64 = AtomicU64::new(0);
static REPORTED: AtomicU64 = AtomicU64::new(0);
/// The second of uptime from which the next report may be made.
static NEXT_REPORT: AtomicU64 = AtomicU64::new(0);

/// Logs new ones at most once a second, so that a storm leaves time for work.
pub(crate) fn report() {
    if RAISED.load(Relaxed) != REPORTED.load(Relaxed)
        && uptime().as_secs() >= NEXT_REPORT.load(Relaxed)
    {
        report_now();
    }
}

pub(crate) fn report_now() {
    let raised = RAISED.load(Relaxed);
    if REPORTED.fetch_max(raised, Relaxed) < raised {
        NEXT_REPORT.store(uptime().as_secs() + 1, Relaxed);
        defmt::warn!("non-maskable interrupts so far: {=u64}; going on", raised);
    }
}
