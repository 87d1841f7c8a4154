//! What nvme-cli asks of the controller, who may connect, and which drives are served.

use std::os::unix::fs::MetadataExt;

use anyhow::{Result, ensure};

use super::{EUI64, UNNAMED};
use crate::interop::appliance::boot::SSD_BYTES;
use crate::interop::pair::Pair;
use crate::linux::lab::Side;

pub(super) fn answers_nvme_cli(pair: &mut Pair) -> Result<()> {
    let mark = pair.mark()?;
    let script = include_str!("commands.sh");
    pair.sh(&format!("bytes={SSD_BYTES} eui64={EUI64:016x}\n{script}"))?;
    // Linux logs this as a warning whenever a user asks for a reset.
    let log = pair.lab.log(Side::Guest)?;
    let reset = (log.lines()).rfind(|line| line.ends_with(": resetting controller"));
    pair.expected_warnings.extend(reset.map(String::from));
    // Discovery, and an admin queue and two I/O queues before and after the reset.
    let lines = pair.logged(mark, "nvme: login from 192.0.2.2: depths tried", 7)?;
    let odd = lines.iter().find(|line| !line.contains("granted"));
    ensure!(odd.is_none(), "{odd:?}");
    Ok(())
}

pub(super) fn refuses_strangers(pair: &mut Pair) -> Result<()> {
    let mark = pair.mark()?;
    pair.expecting_trouble(&["I/O error", "Reconnecting"], |pair| {
        pair.sh(include_str!("strangers.sh")).map(drop)
    })?;
    pair.logged(mark, "nvme: login from 192.0.2.3 rejected", 1)
        .map(drop)
}

pub(super) fn gives_its_logs(pair: &mut Pair) -> Result<()> {
    pair.sh(include_str!("logs.sh")).map(drop)
}

/// Every disk that the host has is written to, and the drive's file still has no block at all.
pub(super) fn leaves_a_drive_alone(pair: &mut Pair) -> Result<()> {
    let ssd = pair.ssd(UNNAMED)?;
    pair.logged(0, ssd.serial(), 1)?;
    pair.sh("connect
        is 4 grep -c . /tmp/disks
        for disk in $(cat /tmp/disks); do round_trip 4096 4; done
        nvme-logout")?;
    let is_blank = ssd.content()?.iter().all(|&byte| byte == 0);
    ensure!(
        is_blank && ssd.file().metadata()?.blocks() == 0,
        "{} was written to",
        ssd.serial()
    );
    Ok(())
}
