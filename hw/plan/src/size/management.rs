//! `--management`: QP0 and QP1, and the CQ that is sized from what they were granted.

use std::io::{self, Write};

use bluebell::sizing::{self, Limits, Management, Resize, Transport};
use bluebell_selftest::report::Json;
use bluebell_selftest::settings::Settings;
use serde_json::{Value, json};

use crate::BadFlags;
use crate::answer::{self, parse, row};
use crate::flags::CardFlags;

pub(super) const DEFAULTS: Settings = Settings {
    transport: Transport::Management,
    ops: Transport::Management.ops(),
    depth: 128,
    send_sge: 2,
    recv_depth: 512,
    ..Settings::DEFAULT
};

/// Takes `--set has_qp0` from the card's flags: it describes the port, and no profile has it.
/// A RoCE port has no QP0.
pub(super) fn take_has_qp0(card: &mut CardFlags, management: bool) -> Result<bool, BadFlags> {
    let given = card.changes.extract_if(.., |(name, _)| name == "has_qp0");
    match given
        .last()
        .map(|(_, value)| value.to_lowercase())
        .as_deref()
    {
        Some(_) if !management => Err(BadFlags("--set has_qp0 goes with --management".into())),
        None | Some("0" | "false") => Ok(false),
        Some("1" | "true") => Ok(true),
        Some(value) => Err(BadFlags(format!(
            "--set: has_qp0 cannot be `{value}`: expected 0 or 1"
        ))),
    }
}

pub(super) fn size(
    out: &mut dyn Write,
    limits: Limits,
    has_qp0: bool,
    settings: &Settings,
) -> io::Result<Value> {
    let pairs = match has_qp0 {
        true => "QP0 and QP1, each with these queues, on one CQ",
        false => "QP1 alone, as on RoCE (--set has_qp0=1 adds QP0)",
    };
    row(out, "Pairs", pairs)?;
    writeln!(out)?;
    let mut answer = match sizing::management(limits, has_qp0, settings.request()) {
        Ok(sized) => granted(out, &sized)?,
        Err(refusal) => {
            row(out, "Outcome", super::describe_refusal(&refusal))?;
            super::refused(None, refusal)
        }
    };
    answer["tried"] = json!([settings.depth]);
    Ok(answer)
}

fn granted(out: &mut dyn Write, sized: &Management) -> io::Result<Value> {
    let capacity = sized.final_cq.capacity;
    let answer = json!({
        "ok": true,
        "send": parse(Json(sized.send)),
        "recv": parse(Json(sized.recv)),
        "cq": parse(Json(sized.cq)),
        "management": {
            "cq_request": sized.cq.request,
            "cq_capacity": sized.cq.capacity,
            "granted_send": sized.send.usable_depth,
            "granted_recv": sized.recv.usable_depth,
            "granted_total": sized.granted_total,
            "resize": sized.resize.name(),
            "final_cq_capacity": capacity,
        },
    });
    answer::write_rings(out, &answer)?;
    let consequence = match sized.resize {
        Resize::NotNeeded => "within the CQ's request".to_owned(),
        Resize::SameRing => "which the CQ's own rounding covers".to_owned(),
        Resize::Grown => format!("so the CQ grows to hold {capacity}"),
        _ => format!("but the CQ cannot grow, so work in flight is held to {capacity}"),
    };
    let (outcome, total) = (sized.resize.name(), sized.granted_total);
    row(
        out,
        "Resize",
        format!("{outcome}: the queues were granted {total}, {consequence}"),
    )?;
    Ok(answer)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_defaults_are_the_librarys() {
        let library = bluebell::sizing::Request::management().ops(super::DEFAULTS.ops);
        assert_eq!(super::DEFAULTS.request(), library);
    }
}
