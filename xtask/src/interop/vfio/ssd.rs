//! `bluebell serve` with an SSD, and Linux's NVMe host on the peer.

use anyhow::{Result, ensure};
use bluebell_appliance::READY;

use crate::interop::initiator::{SMALL_SIZES, judge_fio, on_queues};
use crate::interop::pair::{Pair, expect};
use crate::linux::lab::Side;
use crate::ssd::SHUTDOWN_EVENT;

const SETTINGS: &str = r#"[network]
address = "192.0.2.2/24"
[[ssd]]
serial = "SSD0"
[nvme]
allow = ["192.0.2.1"]"#;
/// For each of fio's two jobs, in each run.
const MIB: u64 = 4;

/// Linux's own driver has the drive before and after, and reads what the peer wrote.
pub(super) fn serves_and_shuts_down(pair: &mut Pair) -> Result<()> {
    pair.sh_on(Side::Guest, include_str!("take-ssd.sh"))?;
    pair.sh_on(
        Side::Guest,
        &format!(
            "echo '{SETTINGS}' >/tmp/appliance.toml
            start as-user bluebell serve --config /tmp/appliance.toml
            job_logs 1 '{READY}'"
        ),
    )?;
    pair.tell_the_peer(SETTINGS)?;
    let fio = on_queues(2, MIB, SMALL_SIZES);
    pair.sh(&format!(
        "connect; repeat '{fio}'; every_core_serves; stop_job"
    ))?;
    judge_fio(pair, MIB)?;
    let digest = pair.sh("disks; round_trip 1048576 1; nvme-logout; md5sum </tmp/written")?;

    let before = shutdowns(pair)?;
    pair.sh_on(Side::Guest, "kill -TERM $(pidof bluebell); job_passes")?;
    let count = shutdowns(pair)? - before;
    ensure!(count == 1, "the drive got {count} shutdown notifications");

    let read = pair.sh_on(
        Side::Guest,
        "has 'is bound to nvme' bluebell unbind $(cat /tmp/drive)
        until [ -b /dev/nvme?n1 ]; do sleep 0.1; done
        get /dev/nvme?n1 1M 0 1 | md5sum",
    )?;
    expect(&read, &digest)
}

/// By QEMU's own account.
fn shutdowns(pair: &Pair) -> Result<usize> {
    Ok(pair.lab.log(Side::Guest)?.matches(SHUTDOWN_EVENT).count())
}
