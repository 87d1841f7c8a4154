//! An appliance with several cores, and a host with a queue for each.

use anyhow::Result;
use bluebell_appliance::READY;
use bluebell_model::Fault;

use super::failure::UNEXPLAINED;
use crate::interop::initiator::{SMALL_SIZES, judge_fio, on_queues};
use crate::interop::pair::Pair;

pub(super) const CORES: u16 = 4;
/// For each of fio's jobs, in each run. It is small, since the host may have fewer cores than poll.
const MIB: u64 = 2;
/// Has each of fio's jobs use both of the disks in /tmp/disks.
const BOTH_DISKS: &str = "echo $(cat /tmp/disks) | tr ' ' : >/tmp/disk";

pub(super) fn outlives_the_card(pair: &mut Pair) -> Result<()> {
    passes_fio_across(pair, |pair| {
        let mark = pair.mark()?;
        pair.inject(Fault::Dead)?;
        pair.logged(mark, READY, 1)?;
        // Only a connection that was made after the reset can give this answer.
        pair.sh(r#"disks; until [ "$(counter card_resets)" = 1 ]; do pause; done"#)
            .map(drop)
    })
}

pub(super) fn outlives_the_controller(pair: &mut Pair) -> Result<()> {
    passes_fio_across(pair, |pair| {
        pair.sh("disks; nvme reset $controller; until is_live; do pause; done")
            .map(drop)
    })
}

/// fio runs on the SSD and the RAM disk until every core has served it, before and after `upset`.
fn passes_fio_across(pair: &mut Pair, upset: fn(&mut Pair) -> Result<()>) -> Result<()> {
    pair.expecting_trouble(UNEXPLAINED, |pair| {
        pair.sh(&format!(
            "connect
            has_a_queue_for_each_processor
            {BOTH_DISKS}
            repeat '{}'
            every_core_serves",
            on_queues(CORES, MIB, SMALL_SIZES)
        ))?;
        upset(pair)?;
        pair.sh("disks; every_core_serves; stop_job")?;
        judge_both_disks(pair)?;
        pair.sh("disks
            is 0 counter namespace_1_resets
            is 0 counter namespace_1_errors
            nvme-logout")
            .map(drop)
    })
}

pub(super) fn serves_srp_channels(pair: &mut Pair) -> Result<()> {
    pair.expecting_trouble(&["I/O error", "SRP abort", "reconnect"], |pair| {
        pair.sh(&format!(
            "srp-login ch_count={CORES} >/tmp/disks
            is {CORES} cat /sys/class/scsi_host/host*/ch_count
            {BOTH_DISKS}
            {}",
            on_queues(CORES, MIB, SMALL_SIZES)
        ))?;
        judge_both_disks(pair)?;
        pair.sh("srp-logout").map(drop)
    })
}

fn judge_both_disks(pair: &mut Pair) -> Result<()> {
    judge_fio(pair, MIB)?;
    pair.sh("is 2 grep -c . /tmp/disks
        for disk in $(cat /tmp/disks); do
            echo $disk >/tmp/disk
            [ $(written) -gt 0 ] || fail nothing was written to $disk
        done")
        .map(drop)
}
