//! Follows a machine's log until it ends, one way or another.

use std::io::Write;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bluebell_appliance::{PASSED, READY};
use bluebell_handoff::{FIRMWARE_FAILED, FIRMWARE_PASSED, LOADER_FAILED, LOADER_NOTE, quirks};
use bluebell_plan::answer;
use bluebell_selftest::report::PREFIX;
use defmt_decoder::Table;
use serde_json::Value;

use super::machine::{Machine, RESET_ITSELF};
use super::serial::{Decoder, Line};

/// Silence is counted in these, so that a suspended xtask does not take its own pause for a hang.
const TICK: Duration = Duration::from_millis(100);
/// UEFI takes a few seconds, and says little.
const SILENCE_AT_BOOT: Duration = Duration::from_secs(60);
/// A firmware that is getting anywhere logs at least once a second.
const SILENCE_OF_A_HANG: Duration = Duration::from_secs(10);

/// A triple fault would have come sooner.
const SILENCE_OF_A_WATCHDOG: Duration = Duration::from_secs(1);

/// Copies the firmware's log to `log` and its report into `report`. Succeeds if it passes,
/// or is an appliance and gets ready.
pub(crate) fn until_the_end(
    machine: &mut Machine,
    elf: &[u8],
    log: &mut dyn Write,
    report: &mut Value,
) -> Result<()> {
    let table = Table::parse(elf)?.context("the firmware has no defmt table")?;
    let mut decoder = Decoder::new(&table);
    let (mut last_words, mut patience) = (String::new(), SILENCE_AT_BOOT);
    let mut silence = Duration::ZERO;
    while silence < patience {
        let bytes = match machine.serial.recv_timeout(TICK) {
            Ok(bytes) => bytes,
            Err(RecvTimeoutError::Disconnected) => match machine.last_words()? {
                end if end == RESET_ITSELF && silence >= SILENCE_OF_A_WATCHDOG => bail!(
                    "hang: the machine restarted {:.0?} after {last_words:?}",
                    silence
                ),
                end => bail!(end),
            },
            Err(RecvTimeoutError::Timeout) => {
                silence += TICK;
                continue;
            }
        };
        for line in decoder.feed(&bytes) {
            silence = Duration::ZERO;
            match line {
                Line::Garbled => writeln!(log, "(a log frame was cut short)")?,
                Line::Console(text) if text.is_empty() => {}
                Line::Console(text) => match text.find(LOADER_FAILED).or(text.find(quirks::FAILED))
                {
                    Some(start) => bail!("{}", &text[start..]),
                    None => {
                        if text.contains(LOADER_NOTE) {
                            writeln!(log, "{text}")?;
                        }
                        last_words = text;
                    }
                },
                Line::Log { shown, message } => {
                    patience = SILENCE_OF_A_HANG;
                    machine.disturb()?;
                    if let Some(json) = message.strip_prefix(PREFIX) {
                        let fields = serde_json::from_str(json).context("the report is garbled")?;
                        answer::extend(report, fields);
                    } else if message.starts_with(FIRMWARE_FAILED) {
                        // A fault in the firmware's own code is the one failure that a restart may cure.
                        let is_crash = ["panic", "CPU exception"]
                            .iter()
                            .any(|word| message.contains(word));
                        if is_crash && machine.restarts_within(SILENCE_OF_A_HANG)? {
                            bail!("{message}; the machine then restarted");
                        }
                        bail!(message);
                    } else if message == FIRMWARE_PASSED || message == READY {
                        return Ok(());
                    } else {
                        if let Some(checked) = message.strip_prefix(PASSED) {
                            report["self_test"] = checked.into();
                        }
                        writeln!(log, "{shown}")?;
                        last_words = message;
                    }
                }
            }
        }
    }
    let seconds = patience.as_secs();
    bail!("hang: the machine made no progress for {seconds} s after {last_words:?}")
}
