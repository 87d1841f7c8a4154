//! `bluebell check --report` and `bluebell profile`, with what they write brought to this host.

use anyhow::{Context, Result, ensure};
use bluebell_check::Report;
use bluebell_check::replay::Reproduced;
use bluebell_check::report::Ending;
use bluebell_model::Profile;
use serde_json::Value;

use crate::interop::pair::Pair;
use crate::linux::lab::Side;

const FILE: &str = "/tmp/report.jsonl";
/// Unlike the default in each of its rings.
const REQUEST: &str = "--depth 300 --recv-depth 200 --send-sge 3 --inline 100";
const MEMORY: &str = "--memory 96M";

fn fetch(pair: &mut Pair) -> Result<(String, Report)> {
    let text = pair.run(Side::Guest, &format!("cat {FILE}"))?;
    let report = Report::parse(text.as_bytes())?;
    Ok((text, report))
}

pub(super) fn replays_and_matches_the_profile(pair: &mut Pair) -> Result<()> {
    let checked = pair.bluebell(&format!("check $CARD {REQUEST} {MEMORY} --report {FILE}"))?;
    ensure!(checked["verified"].as_u64() > Some(1000), "{checked}");
    let (text, report) = fetch(pair)?;
    ensure!(report.replay()? == Reproduced::UpToTheData, "{text}");
    ensure!(text.contains("bring-up: initialise the card"), "{text}");

    let script = format!(
        "as-user bluebell profile $CARD {MEMORY} >/tmp/card.toml 2>/dev/null; cat /tmp/card.toml"
    );
    let profile = Profile::parse("the guest's profile", &pair.run(Side::Guest, &script)?)?;
    ensure!(profile == report.profile()?, "{}", profile.to_toml());
    let sized = pair.bluebell(&format!("size --device /tmp/card.toml {REQUEST} {MEMORY}"))?;
    let mut fields = sized.as_object().context("it is no object")?.iter();
    let is_the_cards =
        |(name, value): (&String, &Value)| name == "assumed" || checked[name] == *value;
    ensure!(
        fields.all(is_the_cards),
        "the card gave {checked}\nand its profile {sized}"
    );
    Ok(())
}

/// A reset clears the faults that a row injects, so here bring-up fails for want of memory.
pub(super) fn replays_a_failure(pair: &mut Pair) -> Result<()> {
    let script = format!(
        "rm -f {FILE}; as-user sh -c 'echo earlier >{FILE}'
        start as-user bluebell check $CARD --report /report
        job_ends_with 2; has 'cannot write the report /report' cat /tmp/job.log
        refuses 0000:7f:1f.7 as-user bluebell check 7f:1f.7 --report {FILE}
        has earlier cat {FILE}
        refuses 'give it more with --memory' as-user bluebell check $CARD --memory 16K --report {FILE}"
    );
    pair.sh_on(Side::Guest, &script)?;
    let replayed = fetch(pair)?.1.replay()?;
    let is_the_same =
        matches!(&replayed, Reproduced::Failure(cause) if cause.starts_with("cannot "));
    ensure!(is_the_same, "{replayed}");

    for (signal, status, ending) in [("INT", 1, Some(&Ending::Interrupted)), ("KILL", 137, None)] {
        let script = format!(
            "rm {FILE}; start as-user bluebell check $CARD {MEMORY} --report {FILE}
            until grep -qs INIT_HCA {FILE}; do pause; done
            kill -{signal} $(pidof bluebell); job_ends_with {status}"
        );
        pair.sh_on(Side::Guest, &script)?;
        let (text, report) = fetch(pair)?;
        ensure!(report.ending() == ending, "{text}");
        report.replay().with_context(|| text)?;
    }
    Ok(())
}
