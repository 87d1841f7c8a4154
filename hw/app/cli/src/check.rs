//! `bluebell check`: bring-up, the limits, the link and the whole self-test.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use bluebell::sizing::Cause;
use bluebell::{Family, LogHook, LogLevel};
use bluebell_check::report::{Ending, Entry, ReportFile};
use bluebell_check::{Options, Progress, Recorder, Report};
use bluebell_linux::Card;
use bluebell_plan::answer::{self, count};
use bluebell_plan::flags::RequestFlags;
use bluebell_plan::{BadFlags, Verdict};
use clap::Args;
use serde_json::{Value, json};

use crate::card::CardAddress;
use crate::output::{Format, print_json};
use crate::signals;

#[derive(Args)]
#[command(
    after_help = "The card is reset. Without --memory it and the pair may take 256 MiB, \
    and the self-test always takes 16 MiB more."
)]
pub(crate) struct Flags {
    #[command(flatten)]
    card: CardAddress,
    /// Save every command and reply, with MACs and GUIDs replaced, to send if the check fails
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// The port to test, on a ConnectX-3 that has two
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=2))]
    port: u8,
    #[command(flatten)]
    request: RequestFlags,
}

/// The library starts its line for each step of bring-up with this.
const STEP: &str = "bring-up: ";
const INTERRUPTED: &str = "the check was interrupted";

static RECORDING: OnceLock<(Recorder, Format)> = OnceLock::new();

/// The report gets every line of the library's log, whatever the level that is shown.
static RECORD_THE_LOG: LogHook = |level, module, text| {
    let (recorder, format) = RECORDING.get().expect("it is set before the hook");
    let line = text.to_string();
    recorder.log(&line);
    match line.strip_prefix(STEP) {
        Some(step) if *format == Format::Text => row("Bring-up", step),
        _ => SHOW_WARNINGS(level, module, text),
    }
};

/// Shows the rest of the log only with `--verbose`. An error is given once, at the end.
pub(crate) static SHOW_WARNINGS: LogHook = |level, module, text| match level {
    LogLevel::Warn => log::warn!(target: module, "{text}"),
    _ => log::debug!(target: module, "{text}"),
};

pub(crate) fn run(flags: &Flags, format: Format) -> Result<Verdict> {
    let options = Options {
        port: flags.port,
        settings: flags.request.settings(Options::DEFAULT.settings)?,
    };
    let recorder = match &flags.report {
        Some(path) => Recorder::new(ReportFile::open(path).map_err(|error| {
            BadFlags(format!(
                "cannot write the report {}: {error}",
                path.display()
            ))
        })?),
        None => Recorder::default(),
    };
    let should_stop = signals::stop_requests()?;
    let card = Card::open(flags.card.address)?;
    let memory = card.memory(options.static_memory().try_into()?)?;
    // So far an earlier report is untouched.
    ensure!(!should_stop(), INTERRUPTED);

    RECORDING.get_or_init(|| (recorder.clone(), format));
    bluebell::set_log_hook(&RECORD_THE_LOG);
    let progress = |progress: Progress<'_>| {
        if format == Format::Text {
            show(progress);
        }
    };
    let report = bluebell_check::check(card, memory, &options, &recorder, progress, should_stop);

    let mut errors = Vec::from_iter(failure(&report));
    let mut saved = flags.report.as_ref().map(|path| path.display().to_string());
    if let Some(error) = recorder.take_write_error() {
        let path = saved.take().unwrap_or_default();
        errors.push(format!("the report {path} is incomplete: {error}"));
    }
    match format {
        Format::Text => conclude(&report, saved.as_deref()),
        Format::Json => print_json(&summary(&report, saved.as_deref(), &errors))?,
    }
    for error in &errors {
        eprintln!("error: {error}");
    }
    Ok(match errors.is_empty() {
        true => Verdict::Passed,
        false => Verdict::Failed,
    })
}

/// The check and its report go on if the reader has gone.
fn row(label: &str, text: impl Display) {
    let _ = answer::row(&mut io::stdout(), label, text);
}

fn show(progress: Progress<'_>) {
    match progress {
        Progress::Reached(Entry::Opened(card)) => {
            row("Firmware", &card.firmware);
            let limits = card.limits.as_object().into_iter().flatten();
            for (index, (name, value)) in limits.enumerate() {
                row(
                    if index == 0 { "Limits" } else { "" },
                    format_args!("{name} {value}"),
                );
            }
        }
        Progress::Reached(Entry::Sizing(sizing)) if sizing["ok"] == true => {
            row(
                "Depths tried",
                sizing["tried"]
                    .to_string()
                    .trim_matches(['[', ']'])
                    .replace(',', ", "),
            );
            let _ = answer::write_grant(&mut io::stdout(), sizing);
        }
        Progress::WaitingForLink { seconds, limit } => {
            row("Link", format_args!("down after {seconds} of {limit} s"));
        }
        Progress::Reached(Entry::Connected { link: true }) => row("Link", "up"),
        Progress::Reached(Entry::Connected { link: false }) => {
            row(
                "Link",
                "down, so the data goes by forced loopback, and the port is not checked",
            );
        }
        Progress::Running { check, done, count } => {
            row("Self-test", format_args!("{check}: {done} of {count}"));
        }
        Progress::Reached(Entry::Passed { check, operations }) => {
            row(
                "Self-test",
                format_args!("{check}: ok, {}", count(operations, "operation")),
            );
        }
        Progress::Reached(_) => {}
    }
}

/// Why the check did not pass, if it did not.
fn failure(report: &Report) -> Option<String> {
    let lacks_memory = (report.sizing()).is_some_and(|it| it["cause"] == Cause::OutOfMemory.name());
    match report.ending()? {
        Ending::Passed { .. } => None,
        Ending::Interrupted => Some(INTERRUPTED.to_owned()),
        ending if lacks_memory => Some(format!("{ending}: give it more with --memory")),
        ending => Some(ending.to_string()),
    }
}

/// The commands that the card refused. The driver goes on after some, such as those of teardown.
fn refusals(report: &Report) -> impl Iterator<Item = (&str, u8, u64)> {
    let is_mlx5 = Family::of(report.header.device_id) == Some(Family::Mlx5);
    report.exchanges().filter_map(move |(command, reply)| {
        let reply = reply.filter(|reply| reply.status != 0)?;
        let syndrome = if is_mlx5 {
            reply.output.field(0x20, 32)
        } else {
            0
        };
        Some((command.name.as_str(), reply.status, syndrome))
    })
}

fn conclude(report: &Report, saved: Option<&str>) {
    for (command, status, syndrome) in refusals(report) {
        match syndrome {
            0 => row(
                "Refused",
                format_args!("{command}, with status {status:#04x}"),
            ),
            _ => row(
                "Refused",
                format_args!("{command}, with status {status:#04x} and syndrome {syndrome:#x}"),
            ),
        }
    }
    match (report.ending(), saved) {
        (
            Some(
                ending @ &Ending::Passed {
                    held_until_closed: held,
                    ..
                },
            ),
            _,
        ) => {
            if held > 0 {
                row(
                    "Memory",
                    format_args!(
                        "{held} bytes were freed only by closing the card, as the firmware's later pages are"
                    ),
                );
            }
            row("Passed", ending);
            saved.inspect(|path| row("Report", path));
        }
        (Some(Ending::Interrupted), None) => {}
        (_, Some(path)) => row("Report", format_args!("{path}: please send it to us")),
        (_, None) => row(
            "Report",
            "none: run this again with --report FILE, and send us the file",
        ),
    }
}

fn summary(report: &Report, saved: Option<&str>, errors: &[String]) -> Value {
    let (mut steps, mut checks, mut verified) = (Vec::new(), Vec::new(), 0);
    for entry in report.entries() {
        match entry {
            Entry::Log(line) => steps.extend(line.strip_prefix(STEP)),
            Entry::Passed { check, operations } => {
                checks.push(json!({"name": check, "operations": operations}));
                verified += u64::from(*operations);
            }
            _ => {}
        }
    }
    let refused = refusals(report).map(|(command, status, syndrome)| {
        json!({"command": command, "status": status, "syndrome": syndrome})
    });
    let card = report.opened();
    // The grant's fields lie at the top, as they do in the answer of `size`.
    let mut summary = report.sizing().cloned().unwrap_or_else(|| json!({}));
    answer::extend(
        &mut summary,
        json!({
            "ok": errors.is_empty(),
            "verified": verified,
            "error": (!errors.is_empty()).then(|| errors.join("; ")),
            "pci_id": format!("{:04x}:{:04x}", Family::VENDOR_ID, report.header.device_id),
            "steps": steps,
            "firmware": card.map(|card| &card.firmware),
            "limits": card.map(|card| &card.limits),
            "link": report.link(),
            "checks": checks,
            "refused": Vec::from_iter(refused),
            "report": saved,
        }),
    );
    summary
}
