//! The Linux machine that uses a disk of ours: its shell functions, and fio.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::pair::Pair;
use crate::linux::lab::Side;

/// One list for all the rows, so that one guest is fetched for them.
pub(crate) const TOOLS: &[&str] = &[
    "e2fsprogs",
    "fio",
    "mdadm",
    "nvme-cli",
    "sg3-utils",
    "socat",
];
pub(crate) const MODULES: [&str; 8] = [
    "crc32c_generic",
    "ext4",
    "ib_srp",
    "nvme",
    "nvme_rdma",
    "raid1",
    "sd_mod",
    "sg",
];
/// Small, so that fio takes long enough for a fault to meet it.
pub(super) const SMALL_SIZES: &str = "512/20:4k/40:12800/30:64k/10";
/// What no reconnect or reset explains. An abort means that Linux waited for a request to time out.
pub(super) const UNEXPLAINED: &[&str] = &["I/O error", "SRP abort"];

impl Pair<'_> {
    /// The disk is the appliance's, or else the guest serves it.
    fn initiator(&self) -> Side {
        match self.lab.appliance {
            Some(_) => Side::Guest,
            None => Side::Peer,
        }
    }

    pub(super) fn define_functions(&mut self, side: Side) -> Result<()> {
        let functions = concat!(
            include_str!("functions.sh"),
            include_str!("recovery.sh"),
            include_str!("nvme.sh")
        );
        let script = format!("cat >/run/functions <<'END'\n{functions}END");
        self.run(side, &script).map(drop)
    }

    /// Runs a script with the shell functions that the rows share.
    pub(super) fn sh_on(&mut self, side: Side, script: &str) -> Result<String> {
        self.run(side, &format!(". /run/functions; {script}"))
    }

    /// The same, on the initiator.
    pub(crate) fn sh(&mut self, script: &str) -> Result<String> {
        self.sh_on(self.initiator(), script)
    }
}

pub(super) fn fio_command(mib: u64, sizes: &str) -> String {
    format!(
        "fio --name=disk --filename=$(cat /tmp/disk) --allow_file_create=0 --size={mib}M \
            --ioengine=libaio --direct=1 --iodepth=32 --rw=randrw --randseed=$$ --bssplit={sizes} \
            --verify=crc32c --verify_fatal=1 --verify_state_save=0 \
            --output-format=json --output=/tmp/fio.json"
    )
}

/// A job on each processor, and so on each queue, over a part of the disk of its own.
pub(super) fn on_queues(queues: u16, mib: u64, sizes: &str) -> String {
    format!(
        "{} --numjobs={queues} --offset_increment={mib}M \
            --cpus_allowed=0-{} --cpus_allowed_policy=split",
        fio_command(mib, sizes),
        queues - 1
    )
}

pub(super) fn judge_fio(pair: &mut Pair, mib: u64) -> Result<()> {
    // With several jobs, a notice comes before the report, even if they write to different places.
    let report: Value = serde_json::from_str(&pair.sh("sed -n '/^{/,$p' /tmp/fio.json")?)
        .context("fio's report")?;
    let jobs = report["jobs"].as_array().filter(|jobs| !jobs.is_empty());
    let mut jobs = jobs.context("fio ran no job")?.iter();
    jobs.try_for_each(|job| judge_job(job, mib))
}

fn judge_job(job: &Value, mib: u64) -> Result<()> {
    let bytes = |direction: &str| job[direction]["io_bytes"].as_u64().unwrap_or(0);
    let (read, written) = (bytes("read"), bytes("write"));
    ensure!(
        job["error"] == 0 && written >= mib << 17 && read > written,
        "fio wrote {written} bytes and read {read}, with error {}",
        job["error"]
    );
    let at_full_depth = job["iodepth_level"]["32"].as_f64().unwrap_or(0.0);
    ensure!(at_full_depth > 0.0, "fio never had 32 requests in flight");
    Ok(())
}
