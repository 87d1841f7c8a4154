//! What our own firmwares say in their logs.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use bluebell_appliance::{AWAITING_LEASE, PASSED, READY};
use bluebell_plan::answer;
use bluebell_selftest::report::PREFIX;
use bluebell_tool::qemu::watch::{Message, follow};
use serde_json::Value;

use super::machine::Machine;

/// One that is getting anywhere logs at least once a second.
pub(super) const SECONDS_OF_A_HANG: &str = "10";

/// Copies the firmware's log to `log` and its report into `report`. Succeeds if it passes,
/// or is an appliance and gets ready.
pub(crate) fn until_the_end(
    machine: &mut Machine,
    elf: &[u8],
    log: &mut dyn Write,
    report: &mut Value,
) -> Result<()> {
    let hang = Some(Duration::from_secs(SECONDS_OF_A_HANG.parse()?));
    follow(machine, elf, hang, log, |message| judge(message, report))
}

pub(super) fn judge(message: &str, report: &mut Value) -> Result<Message> {
    if let Some(json) = message.strip_prefix(PREFIX) {
        let fields = serde_json::from_str(json).context("the report is garbled")?;
        answer::extend(report, fields);
        return Ok(Message::Hidden);
    }
    if let Some(checked) = message.strip_prefix(PASSED) {
        report["self_test"] = checked.into();
    }
    Ok(match message {
        READY => Message::Last,
        // The machine has no network, so this is as far as it can get.
        _ if message.starts_with(AWAITING_LEASE) => Message::Last,
        _ => Message::Plain,
    })
}
