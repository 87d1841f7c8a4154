//! The appliance's disk, while its link, its card and its power fail, and while Linux resets it.

use anyhow::Result;
use bluebell_appliance::READY;
use bluebell_model::Fault;

use crate::interop::initiator::{SMALL_SIZES, UNEXPLAINED, fio_command, judge_fio};
use crate::interop::pair::Pair;

/// For each run of fio.
const MIB: u64 = 16;

/// fio reads every write back at the end of a run, so it checks those from before each fault.
pub(super) fn passes_fio(pair: &mut Pair) -> Result<()> {
    with_reconnects(pair, |pair| {
        let mark = pair.mark()?;
        let fio = fio_command(MIB, SMALL_SIZES);
        pair.sh(&format!("repeat '{fio}'\nwrites_more"))?;
        flap(pair, "nudge")?;
        pair.sh("writes_more")?;
        pair.inject(Fault::Dead)?;
        pair.logged(mark, READY, 1)?;
        pair.sh("nudge; reconnects 2; writes_more; stop_job")?;
        judge_fio(pair, MIB)?;
        pair.logged(mark, "card_failures: 1, card_resets: 1,", 1)
            .map(drop)
    })
}

/// With one request in its queue, Linux notices only by running out of retries.
pub(super) fn keeps_idle_data(pair: &mut Pair) -> Result<()> {
    with_reconnects(pair, |pair| {
        pair.sh("disk=$(cat /tmp/disk); round_trip 4096 1; rm /tmp/read")?;
        let read = "start dd if=$(cat /tmp/disk) of=/tmp/read bs=4096 count=1 iflag=direct";
        flap(pair, read)?;
        pair.sh("job_passes; cmp /tmp/written /tmp/read").map(drop)
    })
}

/// Linux does not end the commands that a reset aborts: one with no answer waits to time out.
pub(super) fn passes_fio_with_resets(pair: &mut Pair) -> Result<()> {
    pair.expecting_trouble(UNEXPLAINED, |pair| {
        // Long writes spend most of their time waiting for their data, where a reset finds them.
        let fio = fio_command(MIB, "4k/50:260k/50");
        pair.sh(&format!(
            "log_in
            echo $disk >/tmp/disk
            repeat '{fio}'
            for reset in 1 2 3; do writes_more; sg_reset --device --no-esc $disk; done
            stop_job
            srp-logout"
        ))?;
        judge_fio(pair, MIB)
    })
}

pub(super) fn fails_a_lost_disk(pair: &mut Pair) -> Result<()> {
    pair.expecting_trouble(&[], |pair| {
        pair.sh("log_in_patiently")?;
        pair.sh(include_str!("restart.sh"))?;
        pair.sh("srp-logout").map(drop)
    })
}

/// Runs `check` on a login that Linux may give up and make again.
fn with_reconnects(pair: &mut Pair, check: fn(&mut Pair) -> Result<()>) -> Result<()> {
    pair.expecting_trouble(UNEXPLAINED, |pair| {
        pair.sh("log_in_patiently")?;
        check(pair)?;
        pair.sh("srp-logout").map(drop)
    })
}

/// Cuts the link until Linux, made to send by `request`, gives up. Returns once it has reconnected.
fn flap(pair: &mut Pair, request: &str) -> Result<()> {
    let mark = pair.mark()?;
    pair.inject(Fault::LinkDown)?;
    pair.logged(mark, "the link is down", 1)?;
    pair.logged(mark, "link_losses: ", 1)?;
    pair.sh(&format!("{request}\nis_cut_off"))?;
    pair.inject(Fault::LinkUp)?;
    pair.sh("reconnects 1").map(drop)
}
