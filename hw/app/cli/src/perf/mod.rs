//! `bluebell perf`: bandwidth, message rate and latency. `docs/perf.md` is its manual.

mod flags;
mod results;

use std::cell::{OnceCell, RefCell};
use std::io;

use anyhow::{Context, Result, bail};
use bluebell::{ConnectX, MIB, Nic, block_on};
use bluebell_linux::{Card, Function, Machine};
use bluebell_perf::{Measurement, Progress, Role, Settings, perftest};
use bluebell_plan::config::SPARE_MEMORY;
use bluebell_plan::{BadFlags, Verdict, size};
pub(crate) use flags::Flags;

use crate::output::{Format, print_json};
use crate::{card, signals};

/// The largest sweep needs under 3 GiB.
const MOST_MEMORY: u64 = 32 << 30;

pub(crate) fn run(flags: &Flags, format: Format) -> Result<Verdict> {
    let settings = flags.settings();
    (settings.check()).map_err(|failure| BadFlags(failure.to_string()))?;
    let is_signalled = signals::stop_requests()?;
    let function = Machine::default().card(flags.card.address)?;
    let bytes = memory(&function, &settings, flags.memory)?;
    let card = Card::open(function.address)?;
    let memory = card.memory(bytes as usize)?;
    let nic = block_on(Nic::<ConnectX<_>>::open(card, memory))
        .map_err(|refused| anyhow::anyhow!("{refused}"))
        .with_context(|| format!("the card did not open on {} MiB of --memory", bytes >> 20))?;

    let (measured, unwritten) = (RefCell::new(Vec::new()), OnceCell::new());
    let progress = |progress| match progress {
        Progress::WaitingForLink => {
            eprintln!("Waiting up to {:?} for the link", settings.link_wait)
        }
        Progress::WaitingForPeer => invite_peer(&settings),
        Progress::Measured(measurement) => {
            let is_first = measured.borrow().is_empty();
            measured.borrow_mut().push(measurement);
            if format == Format::Text
                && let Err(error) = print_row(settings.role, &measurement, is_first)
            {
                unwritten.get_or_init(|| error);
            }
        }
    };
    let should_stop = || is_signalled() || unwritten.get().is_some();
    let outcome = block_on(bluebell_perf::run(&nic, &settings, &should_stop, &progress));
    let closed = block_on(nic.close());
    if let Some(error) = unwritten.into_inner() {
        bail!(error);
    }

    let error = (outcome.err().map(|failure| failure.to_string())).or(closed
        .err()
        .map(|refused| format!("the card did not close: {refused}")));
    if let Some(error) = &error {
        eprintln!("error: {error}");
    }
    let verdict = error.as_ref().map_or(Verdict::Passed, |_| Verdict::Failed);
    if format == Format::Json {
        print_json(&results::answer(
            &settings,
            bytes,
            &measured.borrow(),
            error,
        ))?;
    }
    Ok(verdict)
}

fn memory(function: &Function, settings: &Settings, asked: Option<u64>) -> Result<u64> {
    let limits = size::limits::of(&card::nearest_profile(function)?)?;
    let needed = bluebell_perf::static_memory(limits, settings)?;
    match asked {
        None => Ok(needed + SPARE_MEMORY),
        Some(asked) if (needed..=MOST_MEMORY).contains(&asked) => {
            Ok(asked.next_multiple_of(MIB as u64))
        }
        Some(_) => bail!(BadFlags(format!(
            "--memory must be from {}M, which this card and these tests need, to {}G",
            needed >> 20,
            MOST_MEMORY >> 30
        ))),
    }
}

fn invite_peer(settings: &Settings) {
    let (peer, flag) = match settings.role {
        Role::Client(server) => (format!("the server at {server}"), "--listen".into()),
        _ => (
            "a client".into(),
            format!("--connect {}", settings.network.ip),
        ),
    };
    let (wait, command) = (settings.peer_wait, perftest::peer_command(settings));
    eprintln!(
        "Waiting up to {wait:?} for {peer}. There, run the same `bluebell perf` with {flag}, or:\n  {}",
        command.unwrap_or_default()
    );
}

fn print_row(role: Role, measurement: &Measurement, is_first: bool) -> io::Result<()> {
    let out = &mut io::stdout();
    if is_first {
        results::write_heading(out, role, measurement)?;
    }
    results::write_row(out, measurement)
}
