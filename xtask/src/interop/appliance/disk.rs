//! Using the appliance's disk.

use anyhow::{Result, ensure};
use bluebell_model::Fault;

use crate::appliance::guest::WITHOUT_REGISTRATION;
use crate::interop::initiator::{fio_command, judge_fio};
use crate::interop::pair::Pair;

/// Linux splits a request at 512 KiB unless it is told otherwise.
const WHOLE_MIB: &str = "max_sect=2048";

pub(super) fn keeps_data(pair: &mut Pair) -> Result<()> {
    let script = format!(
        "log_in {WHOLE_MIB}
        round_trip 512 16
        round_trip 1048576 4
        srp-logout
        log_in
        head -c 4M $disk | cmp - /tmp/written
        srp-logout"
    );
    pair.sh(&script).map(drop)
}

pub(super) fn keeps_ext4(pair: &mut Pair) -> Result<()> {
    pair.sh(include_str!("ext4.sh")).map(drop)
}

pub(super) fn answers_queries(pair: &mut Pair) -> Result<()> {
    pair.sh(include_str!("queries.sh")).map(drop)
}

/// Linux uses immediate data for a write of up to 8 KiB, and then the target has nothing to READ.
pub(super) fn takes_immediate(pair: &mut Pair) -> Result<()> {
    pair.inject(Fault::LinkUp)?;
    pair.sh(include_str!("immediate.sh")).map(drop)
}

pub(super) fn passes_fio(pair: &mut Pair) -> Result<()> {
    pair.sh(&format!("log_in {WHOLE_MIB}\necho $disk >/tmp/disk"))?;
    fio(pair, 24)?;
    pair.sh("srp-logout").map(drop)
}

pub(super) fn passes_fio_with_loss(pair: &mut Pair) -> Result<()> {
    let lose = |pair: &Pair, percent| pair.inject(Fault::Loss { percent, seed: 1 });
    pair.sh(&format!(
        "modprobe -r ib_srp
        modprobe ib_srp {WITHOUT_REGISTRATION}
        log_in {WHOLE_MIB}
        echo $disk >/tmp/disk"
    ))?;
    let before = gaps(pair)?;
    lose(pair, 2.0)?;
    fio(pair, 8)?;
    lose(pair, 0.0)?;
    let gaps = gaps(pair)? - before;
    ensure!(gaps >= 20, "Soft-RoCE saw only {gaps} signs of loss");
    pair.sh("srp-logout\nmodprobe -r ib_srp").map(drop)
}

/// How often Soft-RoCE has seen a packet missing or repeated.
fn gaps(pair: &mut Pair) -> Result<u64> {
    let script = "cd /sys/class/infiniband/$RDMA_DEVICE/ports/1/hw_counters
        cat out_of_seq_request duplicate_request rcvd_seq_err";
    let counters = pair.sh(script)?;
    let counters = counters.lines().map(str::parse::<u64>);
    Ok(counters.sum::<Result<_, _>>()?)
}

/// Random reads and writes over so many MiB. Every write is read back and checked.
fn fio(pair: &mut Pair, mib: u64) -> Result<()> {
    let sizes = "512/25:1536/15:4k/20:12800/15:64k/10:260k/10:1M/5";
    pair.sh(&fio_command(mib, sizes))?;
    judge_fio(pair, mib)
}
