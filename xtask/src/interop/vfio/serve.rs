//! `bluebell serve`, with Linux's SRP initiator on the peer.

use anyhow::{Result, ensure};
use bluebell_appliance::READY;
use bluebell_model::Fault;

use crate::interop::driver;
use crate::interop::initiator::{SMALL_SIZES, UNEXPLAINED, fio_command, judge_fio};
use crate::interop::pair::Pair;
use crate::linux::lab::Side;

const SETTINGS: &str = r#"[network]
address = "192.0.2.2/24"
[srp]
allow = ["192.0.2.1"]"#;
/// For each run of fio.
const MIB: u64 = 8;
/// What the process holds of the kernel's: locked memory, mappings and files.
const HELD: &str = "cd /proc/$(pidof bluebell); grep VmLck status; wc -l <maps; ls fd";
/// Each of the two CPUs has one thread that may run nowhere else.
const IS_PINNED: &str = r#"pinned() { cat /proc/$(pidof bluebell)/task/*/status | grep -c "^Cpus_allowed_list:.$1$"; }
    for cpu in 0 1; do until [ "$(pinned $cpu)" = 1 ]; do pause; done; done"#;

/// fio reads every write back at the end of a run, so it checks those from before the reset.
pub(super) fn passes_fio_and_stops(pair: &mut Pair) -> Result<()> {
    pair.sh_on(
        Side::Guest,
        &format!(
            "echo '{SETTINGS}' >/tmp/appliance.toml
            start as-user bluebell serve --config /tmp/appliance.toml
            job_logs 1 '{READY}'
            refuses 'is in use: end the process' bluebell unbind $CARD"
        ),
    )?;
    pair.sh_on(Side::Guest, IS_PINNED)?;
    let held = pair.run(Side::Guest, HELD)?;
    pair.tell_the_peer(SETTINGS)?;
    let fio = fio_command(MIB, SMALL_SIZES);
    pair.sh(&format!("log_in_patiently; repeat '{fio}'\nwrites_more"))?;

    pair.card()?.1.inject(Fault::Dead);
    let restarts = format!("job_logs 2 '{READY}'; job_logs 1 'card_failures: 1, card_resets: 1,'");
    pair.sh_on(Side::Guest, &restarts)?;
    pair.sh("nudge; reconnects 1; writes_more; stop_job")?;
    judge_fio(pair, MIB)?;
    let log = pair.lab.log(Side::Peer)?;
    let trouble = UNEXPLAINED.iter().find(|&words| log.contains(words));
    ensure!(trouble.is_none(), "the peer logged {trouble:?}");
    pair.sh_on(Side::Guest, IS_PINNED)?;
    let now_held = pair.run(Side::Guest, HELD)?;
    ensure!(now_held == held, "it held:\n{held}\nand now:\n{now_held}");

    // A logout would wait over a minute for a reconnect that had begun.
    pair.sh("echo 600 >$(port)/reconnect_delay; dmesg -c")?;
    pair.sh_on(
        Side::Guest,
        "kill -TERM $(pidof bluebell)
        job_passes
        has 'the card is closed' tail -n 1 /tmp/job.log
        ! grep 'did not answer' /tmp/job.log",
    )?;
    let left = pair.card()?.1.counts();
    ensure!(driver::held(left) == 0, "the card still has {left:?}");
    // An idle initiator sends nothing, so only a disconnection tells it.
    pair.sh("has 'received DREQ' dmesg; srp-logout").map(drop)
}
