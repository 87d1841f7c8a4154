//! Reading, writing and discarding, checked at the host and in the drive's own file.

use std::os::unix::fs::MetadataExt;

use anyhow::{Result, ensure};
use bluebell_model::Tally;
use sha2::{Digest, Sha256};

use super::{NARROW, PLAIN};
use crate::interop::appliance::boot::SSD_BYTES;
use crate::interop::initiator::{judge_fio, on_queues};
use crate::interop::pair::{Pair, expect};

/// For each of fio's two jobs.
const MIB: u64 = 12;

pub(super) fn passes_fio(pair: &mut Pair) -> Result<()> {
    let before = invalidations(pair)?;
    let sizes = "512/25:1536/15:4k/20:12800/15:64k/10:260k/10:1M/5";
    fio(pair, PLAIN, "$disk", sizes)?;
    let sent = invalidations(pair)? - before;
    ensure!(sent >= 50, "only {sent} answers invalidated a key");
    Ok(())
}

pub(super) fn passes_fio_when_narrow(pair: &mut Pair) -> Result<()> {
    fio(pair, NARROW, "$narrow", "4k/35:12k/25:20k/15:260k/15:1M/10")
}

fn invalidations(pair: &Pair) -> Result<u64> {
    let usage = pair.appliance()?.card.server.usage();
    Ok(usage
        .get("descriptor SEND_INVAL (RC)")
        .map_or(0, Tally::uses))
}

fn fio(pair: &mut Pair, place: usize, device: &str, sizes: &str) -> Result<()> {
    pair.sh(&format!(
        "connect
        echo {device} >/tmp/disk
        has_a_queue_for_each_processor
        {}",
        on_queues(2, MIB, sizes)
    ))?;
    judge_fio(pair, MIB)?;
    // Whole MiBs, which fio draws only now and then.
    pair.sh(&format!("disks; disk={device}; round_trip 1048576 2"))?;
    has_on_the_drive(pair, place, "/tmp/written", 2 << 20)?;
    pair.sh("nvme-logout").map(drop)
}

/// Fails unless the drive starts with the `len` bytes of the guest's `file`.
fn has_on_the_drive(pair: &mut Pair, place: usize, file: &str, len: usize) -> Result<()> {
    let digest = Sha256::digest(&pair.ssd(place)?.content()?[..len]);
    let in_the_guest = pair.sh(&format!("sha256sum <{file}"))?;
    expect(&in_the_guest, &format!("{digest:x}"))
}

pub(super) fn discards(pair: &mut Pair) -> Result<()> {
    pair.sh("connect")?;
    for (place, device) in [(PLAIN, "$disk"), (NARROW, "$narrow")] {
        pair.sh(&format!(
            "disks; disk={device}\n{}",
            include_str!("discard.sh")
        ))?;
        has_on_the_drive(pair, place, "/tmp/written", 2 << 20)?;
    }

    const MARK: &str = "to-be-trimmed";
    let ssd = pair.ssd(PLAIN)?;
    let state = || {
        let is_marked = |block: &&[u8]| String::from_utf8_lossy(&block[..32]).contains(MARK);
        let marked = ssd.content()?.chunks(4096).filter(is_marked).count();
        anyhow::Ok((marked, ssd.file().metadata()?.blocks()))
    };
    pair.sh(&format!(
        "disks
        new_ext4 $disk
        cp /tmp/written /tmp/mount/kept
        yes {MARK} | head -c 1M >/tmp/mount/deleted
        sync
        rm /tmp/mount/deleted
        sync"
    ))?;
    let (marked, sectors) = state()?;
    pair.sh("disks
        fstrim /tmp/mount
        get /tmp/mount/kept 1M 0 2 | cmp - /tmp/written
        umount /tmp/mount
        e2fsck -f -n $disk
        nvme-logout")?;
    let (still_marked, sectors_left) = state()?;
    ensure!(
        (marked, still_marked) == (256, 0) && sectors_left < sectors,
        "fstrim took the deleted file from {marked} blocks to {still_marked}, and the drive's \
         file from {sectors} sectors to {sectors_left}"
    );
    Ok(())
}

pub(super) fn shares_with_srp(pair: &mut Pair) -> Result<()> {
    pair.sh(&format!("bytes={SSD_BYTES}\n{}", include_str!("srp.sh")))?;
    has_on_the_drive(pair, NARROW, "/tmp/written", 256 << 10)
}
