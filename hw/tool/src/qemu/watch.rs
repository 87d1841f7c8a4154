//! Follows a machine's log until it ends, one way or another.

use std::io::Write;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use anyhow::{Result, bail};
use bluebell_handoff::{FIRMWARE_FAILED, FIRMWARE_PASSED, LOADER_FAILED, LOADER_NOTE, quirks};

use super::machine::{Machine, RESET_ITSELF};
use crate::log::serial::{self, CUT_SHORT, Decoder, Line};

/// Silence is counted in these, so that a suspended run does not take its own pause for a hang.
const TICK: Duration = Duration::from_millis(100);
/// UEFI takes a few seconds, and says little.
const SILENCE_AT_BOOT: Duration = Duration::from_secs(60);
/// A firmware that has crashed restarts its machine well within this.
const TIME_TO_RESTART: Duration = Duration::from_secs(10);
/// A triple fault would have come sooner.
const SILENCE_OF_A_WATCHDOG: Duration = Duration::from_secs(1);

/// What a message in the log is to whoever watches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Message {
    /// One to show.
    Plain,
    /// One that is not for people to read.
    Hidden,
    /// The one that was waited for.
    Last,
}

/// Copies the firmware's log to `log`, until it passes or `judge` has seen enough.
///
/// A silence as long as `hang` is a failure. With none, a firmware may idle for ever.
pub fn follow(
    machine: &mut Machine,
    elf: &[u8],
    hang: Option<Duration>,
    log: &mut dyn Write,
    mut judge: impl FnMut(&str) -> Result<Message>,
) -> Result<()> {
    let table = serial::table(elf)?;
    let mut decoder = Decoder::new(&table);
    let hang = hang.unwrap_or(Duration::MAX);
    let (mut last_words, mut patience) = (String::new(), hang.max(SILENCE_AT_BOOT));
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
                Line::Garbled => writeln!(log, "{CUT_SHORT}")?,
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
                    patience = hang;
                    machine.disturb()?;
                    if message.starts_with(FIRMWARE_FAILED) {
                        // A fault in the firmware's own code is the one failure that a restart may cure.
                        let is_crash = ["panic", "CPU exception"]
                            .iter()
                            .any(|word| message.contains(word));
                        if is_crash && machine.restarts_within(TIME_TO_RESTART)? {
                            bail!("{message}; the machine then restarted");
                        }
                        bail!(message);
                    } else if message == FIRMWARE_PASSED {
                        return Ok(());
                    }
                    let kind = judge(&message)?;
                    if kind != Message::Hidden {
                        writeln!(log, "{shown}")?;
                        last_words = message;
                    }
                    if kind == Message::Last {
                        return Ok(());
                    }
                }
            }
        }
    }
    let seconds = patience.as_secs();
    bail!("hang: the machine made no progress for {seconds} s after {last_words:?}")
}
