//! The JSON object that `size` and `qemu` answer with, and the same in words.

use std::fmt::Display;
use std::io::{self, Write};

use bytesize::ByteSize;
use serde_json::Value;
#[cfg(feature = "library")]
use {
    bluebell::sizing::Transport,
    bluebell_model::{Figure, Origin, Profile},
    bluebell_selftest::settings::Settings,
};

/// Reads what the report's own writer wrote.
pub fn parse(json: impl Display) -> Value {
    serde_json::from_str(&json.to_string()).expect("a report is JSON")
}

/// Adds the fields of the object `more` to `answer`.
pub fn extend(answer: &mut Value, more: Value) {
    if let Value::Object(fields) = more {
        for (name, value) in fields {
            answer[name] = value;
        }
    }
}

/// The names of the assumed figures that sizing `settings` on `profile` reads.
#[cfg(feature = "library")]
pub fn assumed(profile: &Profile, settings: &Settings) -> Vec<&'static str> {
    use Figure::*;
    let management = settings.transport == Transport::Management;
    let matters = |figure: &Figure| match figure {
        LogMaxQpSz | MaxWqeSzSq | MaxWqes | MaxSqDescSz | MaxSqSg | LogMaxCqSz | Cqe64 => true,
        MaxWqeSzRq | MaxRqSg => settings.recv_depth != 0,
        FwVer => settings.signal_all && profile.get(MaxWqes).is_some(),
        BootPages | InitPages | LaterPages | FwPages => !management,
        HostPages => !management && profile.get(EmbeddedCpu) == Some(1),
        CqResize => management,
        _ => false,
    };
    let mut names: Vec<_> = (profile.figures().filter(matters))
        .filter(|&figure| profile.origin(figure) == Some(&Origin::Assumed))
        .map(Figure::name)
        .collect();
    // The context memory goes by the name of the library's limit, of which it is a part.
    if !management && profile.origin(ContextPages) == Some(&Origin::Assumed) {
        names.push("firmware_pages");
    }
    names
}

/// `number` and `noun`, in the plural unless there is one.
pub fn count(number: impl Display, noun: &str) -> String {
    match (number.to_string(), noun.strip_suffix('y')) {
        (number, _) if number == "1" => format!("1 {noun}"),
        (number, Some(stem)) => format!("{number} {stem}ies"),
        (number, None) => format!("{number} {noun}s"),
    }
}

/// Writes a line under a label, or under the last one if `label` is empty.
pub fn row(out: &mut dyn Write, label: &str, text: impl Display) -> io::Result<()> {
    writeln!(out, "{label:<14} {text}")
}

fn bytes(value: &Value) -> ByteSize {
    ByteSize(value.as_u64().unwrap_or_default())
}

fn ring(ring: &Value, entry_bytes: &str) -> String {
    let entries = count(&ring["ring_entries"], "entry");
    let (each, all) = (&ring[entry_bytes], bytes(&ring["ring_bytes"]));
    format!("ring of {entries}, {each} bytes each: {all}")
}

/// Describes the rings of a granted request.
pub fn write_rings(out: &mut dyn Write, answer: &Value) -> io::Result<()> {
    let depth_and_sges = |ring: &Value| {
        let sges = count(&ring["granted_sge"], "SGE");
        format!("depth {}, {sges}", ring["usable_depth"])
    };
    let (send, recv) = (&answer["send"], &answer["recv"]);
    let inline = count(&send["granted_inline"], "byte");
    row(
        out,
        "Send queue",
        format!("{}, {inline} inline", depth_and_sges(send)),
    )?;
    let mut layout = format!(
        "stride {}; a request takes up to {} bytes in {}",
        send["stride"],
        send["request_bytes"],
        count(&send["slots_per_request"], "entry")
    );
    if send["spare"] != 0 {
        layout += &format!("; {} kept spare", count(&send["spare"], "entry"));
    }
    row(out, "", layout)?;
    row(out, "", ring(send, "stride"))?;

    if recv["ring_entries"] == 0 {
        row(out, "Receive queue", "none")?;
    } else {
        row(out, "Receive queue", depth_and_sges(recv))?;
        row(out, "", ring(recv, "stride"))?;
    }

    let cq = &answer["cq"];
    let holds = count(&cq["capacity"], "completion");
    row(
        out,
        "CQ",
        format!("holds {holds}, for a request of {}", cq["request"]),
    )?;
    row(out, "", ring(cq, "entry_bytes"))
}

/// Describes a granted pair.
pub fn write_grant(out: &mut dyn Write, answer: &Value) -> io::Result<()> {
    write_rings(out, answer)?;
    let sends = count(&answer["reserved"]["send"], "send");
    let receives = count(&answer["reserved"]["recv"], "receive");
    row(
        out,
        "",
        format!("the pair may have {sends} and {receives} in flight"),
    )?;
    let (all, card) = (&answer["static_memory"], &answer["card_memory"]);
    let memory = format!(
        "{} ({all} bytes), of which the card takes {}",
        bytes(all),
        bytes(card)
    );
    row(out, "Static memory", memory)
}
