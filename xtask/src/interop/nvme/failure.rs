//! The host's disks, while the link, the card, a drive and the whole appliance fail.

use anyhow::{Context, Result, ensure};
use bluebell_appliance::READY;
use bluebell_model::Fault;

use super::{FAULTY, PLAIN, UNREADABLE, UNWRITABLE};
use crate::interop::initiator::{MODULES, SMALL_SIZES, TOOLS, judge_fio, on_queues};
use crate::interop::pair::Pair;
use crate::linux::lab::{Plan, Side};
use crate::ssd::SECTOR;

/// For each of fio's two jobs, in each run.
const MIB: u64 = 8;
/// What no reconnect explains: a request that failed, or a disk that Linux no longer knows.
pub(super) const UNEXPLAINED: &[&str] = &[
    "I/O error",
    "medium error",
    "EXT4-fs error",
    "identifiers changed",
];

/// fio reads every write back at the end of a run, so it checks those from before each fault.
pub(super) fn passes_fio(pair: &mut Pair) -> Result<()> {
    pair.expecting_trouble(UNEXPLAINED, |pair| {
        let (mark, fio) = (pair.mark()?, on_queues(2, MIB, SMALL_SIZES));
        pair.sh(&format!("connect; dmesg -c; repeat '{fio}'\nwrites_more"))?;
        // Setting flow control trains the link again, which is a loss too if a slow start had let it come up.
        pair.sh("disks; counter link_losses >/tmp/losses")?;
        pair.inject(Fault::LinkDown)?;
        pair.logged(mark, "the link is down", 1)?;
        pair.sh("disks; while is_live; do pause; done")?;
        pair.inject(Fault::LinkUp)?;
        pair.sh("comes_back 1; writes_more")?;
        pair.sh("disks; is $(($(cat /tmp/losses) + 1)) counter link_losses")?;
        pair.inject(Fault::Dead)?;
        pair.logged(mark, READY, 1)?;
        pair.sh("comes_back 2; writes_more; stop_job")?;
        judge_fio(pair, MIB)?;
        pair.sh("disks
            is 1 counter card_resets
            is 0 counter namespace_1_resets
            is 0 counter namespace_1_errors
            nvme-logout")
            .map(drop)
    })
}

pub(super) fn reports_a_media_error(pair: &mut Pair) -> Result<()> {
    let ssd = pair.ssd(FAULTY)?;
    let before = ssd.content()?;
    let script = include_str!("media.sh");
    pair.expecting_trouble(
        &["Reconnecting", "resetting", "timeout", "SRP abort"],
        |pair| {
            let sectors = format!("unreadable={UNREADABLE} unwritable={UNWRITABLE}");
            pair.sh(&format!("{sectors}\n{script}")).map(drop)
        },
    )?;
    let after = ssd.content()?;
    let sectors = (0..).zip(
        before
            .chunks(SECTOR as usize)
            .zip(after.chunks(SECTOR as usize)),
    );
    let changed = Vec::from_iter(sectors.filter_map(|(at, (old, new))| (old != new).then_some(at)));
    let written = [
        UNREADABLE - 1,
        UNREADABLE + 1,
        UNWRITABLE - 1,
        UNWRITABLE + 1,
    ];
    ensure!(changed == written, "the sectors {changed:?} have changed");
    Ok(())
}

pub(super) fn keeps_names(pair: &mut Pair) -> Result<()> {
    // The RAM disk's requests do fail.
    pair.expecting_trouble(&["identifiers changed"], |pair| {
        pair.sh(include_str!("names.sh")).map(drop)
    })
}

pub(super) fn keeps_ext4(pair: &mut Pair) -> Result<()> {
    pair.expecting_trouble(UNEXPLAINED, |pair| {
        pair.sh(include_str!("ext4.sh")).map(drop)
    })?;
    let digest = pair.sh("sums /tmp/files")?;
    let ssd = pair.ssd(PLAIN)?;
    let appliance = pair.lab.appliance.take();
    appliance.context("there is no appliance")?.stop()?;

    let plan = Plan {
        ssds: &[ssd],
        no_driver: true,
        packages: TOOLS,
        modules: &MODULES,
        ..Plan::default()
    };
    let script = format!(
        "modprobe -a nvme crc32c_generic ext4
        until [ -b /dev/nvme0n1 ]; do sleep 0.1; done
        holds_the_files /dev/nvme0n1 '{}'",
        digest.trim()
    );
    let mut other = Pair::boot(&plan, None)?;
    other.sh_on(Side::Guest, &script).map(drop)
}

/// md reads from its first member when it can, so that is the one to lose.
pub(super) fn keeps_a_mirror(pair: &mut Pair) -> Result<()> {
    pair.expecting_trouble(&["EXT4-fs error", "dev md0"], |pair| {
        pair.sh(include_str!("mirror.sh"))?;
        let lost = pair.lab.second_appliance.take();
        lost.context("there is no second appliance")?.stop()?;
        pair.sh(r#"until grep -q '\[_U\]' /proc/mdstat; do pause; done
            saves_more
            stop_job
            umount /tmp/mount
            echo 3 >/proc/sys/vm/drop_caches
            holds_the_files /dev/md0 "$(sums /tmp/files)""#)
            .map(drop)
    })
}
