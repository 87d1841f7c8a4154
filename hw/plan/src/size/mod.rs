//! `size`: what a request gets on a card, and why. The library does all the arithmetic.

mod appliance;
pub mod limits;
mod management;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use bluebell::sizing::{self, Limits, Refusal, Tried};
use bluebell_model::Profile;
use bluebell_selftest::report::{Granted, Json, Refused};
use bluebell_selftest::settings::Settings;
use clap::Args;
use serde_json::{Value, json};

use crate::Verdict;
use crate::answer::{self, count, row};
use crate::flags::{CardFlags, RequestFlags};

/// The flags of `size`.
#[derive(Args)]
pub struct Flags {
    /// Print one JSON object instead of text
    #[arg(long)]
    json: bool,
    /// Size a service connection that carries N control messages
    #[arg(long, value_name = "N", conflicts_with_all = ["depth", "recv_depth"])]
    service: Option<u32>,
    /// Size QP1 and its CQ; with `--set has_qp0=1`, QP0 too
    #[arg(long, conflicts_with_all = ["service", "transport", "ops", "min_depth", "memory"])]
    management: bool,
    /// Size an appliance's memory for each number of cores, from its settings [default: ./appliance.toml, if it is there]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["service", "management", "RequestFlags"])]
    appliance: Option<Option<PathBuf>>,
    #[command(flatten)]
    card: CardFlags,
    #[command(flatten)]
    request: RequestFlags,
}

/// Prints the answer, and fails if the request is refused.
pub fn run(flags: &Flags) -> Result<Verdict> {
    let mut card = flags.card.clone();
    let has_qp0 = management::take_has_qp0(&mut card, flags.management)?;
    let profile = card.profile()?;
    let limits = limits::of(&profile)?;
    let mut settings = flags.request.settings(match flags.management {
        true => management::DEFAULTS,
        false => Settings::DEFAULT,
    })?;

    let mut text = Vec::new();
    row(&mut text, "Card", describe_card(&profile))?;
    let service = (flags.service)
        .map(|messages| size_service(&mut text, limits, messages, &mut settings))
        .transpose()?;
    let mut answer = match &flags.appliance {
        Some(file) => appliance::size(&mut text, &profile, file.as_deref())?,
        None => {
            row(&mut text, "Request", describe_request(&settings))?;
            match flags.management {
                true => management::size(&mut text, limits, has_qp0, &settings)?,
                false => size_pair(&mut text, limits, &settings)?,
            }
        }
    };
    if let Some(service) = service {
        answer["service"] = service;
    }

    let assumed = answer::assumed(&profile, &settings);
    if !assumed.is_empty() {
        let names = assumed.join(", ");
        writeln!(
            text,
            "\nThis answer rests on figures that are assumed for this card: {names}."
        )?;
    }
    answer["assumed"] = assumed.into();

    match flags.json {
        true => writeln!(io::stdout(), "{answer}")?,
        false => io::stdout().write_all(&text)?,
    }
    Ok(match answer["ok"] == true {
        true => Verdict::Passed,
        false => Verdict::Failed,
    })
}

fn describe_card(profile: &Profile) -> String {
    let (name, family, version) = (profile.name(), profile.family(), profile.fw_ver());
    format!("{name} ({family}, firmware {version})")
}

fn describe_request(settings: &Settings) -> String {
    let kind = match settings.transport {
        sizing::Transport::Management => "management".to_owned(),
        transport => {
            let ops = format!("{:?}", settings.ops).to_lowercase();
            format!("{} with ops {ops}", format!("{transport:?}").to_uppercase())
        }
    };
    format!(
        "{kind}; send depth {}, {}, {} inline{}; receive depth {}, {}",
        settings.depth,
        count(settings.send_sge, "SGE"),
        count(settings.inline, "byte"),
        if settings.signal_all {
            ", all signalled"
        } else {
            ""
        },
        settings.recv_depth,
        count(settings.recv_sge, "SGE"),
    )
}

/// Sets both depths to what the connection needs.
fn size_service(
    out: &mut dyn Write,
    limits: Limits,
    messages: u32,
    settings: &mut Settings,
) -> io::Result<Value> {
    let service = sizing::service(limits, messages);
    (settings.depth, settings.recv_depth) = (service.depth, service.depth);
    let (depth, most) = (service.depth, limits.max_qp_wr());
    let need = format!(
        "{}: {depth} requests each way",
        count(messages, "control message")
    );
    row(
        out,
        "Service",
        format!("{need} and a CQ for {}", service.cq_request),
    )?;
    let rule = "two a message, one to drain and one for a heartbeat";
    row(
        out,
        "",
        format!("{rule}, up to the card's max_qp_wr of {most}"),
    )?;
    Ok(json!({
        "messages": messages,
        "depth": depth,
        "cq_request": service.cq_request,
        "max_qp_wr": most,
    }))
}

fn size_pair(out: &mut dyn Write, limits: Limits, settings: &Settings) -> io::Result<Value> {
    let (transport, request, memory) = (settings.transport, settings.request(), settings.memory);
    let plan = sizing::plan(limits, transport, request, memory);
    writeln!(out)?;
    for depth in plan.tried.depths() {
        let outcome = match sizing::attempt(limits, transport, request.depth(depth), memory) {
            Ok(_) => "granted".to_owned(),
            Err(refusal) => describe_refusal(&refusal),
        };
        row(out, &format!("Depth {depth}"), outcome)?;
    }
    Ok(match plan.outcome {
        Ok(grant) => {
            let answer = answer::parse(Json(Granted(grant, limits)));
            writeln!(out)?;
            answer::write_grant(out, &answer)?;
            answer
        }
        Err(refusal) => refused(Some(plan.tried), refusal),
    })
}

fn describe_refusal(refusal: &Refusal) -> String {
    format!("refused, {}: {refusal}", refusal.cause().name())
}

fn refused(tried: Option<Tried>, error: Refusal) -> Value {
    let cause = error.cause();
    answer::parse(Json(Refused {
        tried,
        cause,
        error,
    }))
}
