//! `bluebell perf` against perftest, which runs the very command line that `perf` prints.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::interop::pair::{Pair, expect};
use crate::linux::lab::Side;

/// One byte, and several packets with a short last one.
const SIZES: [u64; 2] = [1, 5000];
const PAIRS: u64 = 2;
const ITERATIONS: u64 = 40;
const MEMORY: u64 = 96 << 20;
const CLIENT: &str = "--connect $OTHER";
const SERVER: &str = "--listen";

const WAIT_FOR_THE_ANSWER: &str = "cd /tmp/perf
until [ -s status ]; do sleep 0.1; done
cat status answer";

pub(super) fn write(pair: &mut Pair) -> Result<()> {
    // Each run of `ib_write_bw` sleeps for a second, so the sweep is left to the other tools.
    both_roles(pair, "write", &SIZES[1..])
}

pub(super) fn read(pair: &mut Pair) -> Result<()> {
    both_roles(pair, "read", &SIZES)
}

pub(super) fn send(pair: &mut Pair) -> Result<()> {
    both_roles(pair, "send", &SIZES)
}

fn both_roles(pair: &mut Pair, operation: &str, sizes: &[u64]) -> Result<()> {
    [CLIENT, SERVER]
        .into_iter()
        .try_for_each(|role| sweep(pair, operation, role, sizes))
}

/// The peer is Debian's tool, with another number in place of its version.
pub(super) fn refuses_another_version(pair: &mut Pair) -> Result<()> {
    let command = start(pair, "read", &format!("{SERVER} -n 5"))?;
    let script = format!(
        "sed 's/6[.]24/6.23/g' $(command -v ib_read_bw) >/tmp/ib_read_bw; chmod +x /tmp/ib_read_bw
        /tmp/{} || echo it ended with $?",
        command.trim()
    );
    let (answer, theirs) = finish(pair, &script, 1)?;
    let error = answer["error"].as_str().unwrap_or_default();
    expect(error, "perftest is version 6.23, and only version 6.24")?;
    expect(&theirs, "it ended with 1")
}

/// Starts `perf` in the guest, and returns the command line that it gives for the peer.
fn start(pair: &mut Pair, operation: &str, flags: &str) -> Result<String> {
    let script = format!(
        "rm -rf /tmp/perf; mkdir /tmp/perf; cd /tmp/perf
        (set +e; as-user bluebell --json perf $CARD {operation} {flags} \
            --ip $ADDRESS/24 --memory {MEMORY} --timeout 60
        echo $? >status) >answer 2>log &
        until grep -s ib_{operation}_bw log; do
            [ ! -e status ] || {{ cat log; exit 1; }}
            sleep 0.1
        done"
    );
    pair.run(Side::Guest, &script)
}

/// Runs the peer's script. Returns our JSON, which must come with `status`, and the peer's output.
fn finish(pair: &mut Pair, script: &str, status: u8) -> Result<(Value, String)> {
    let [ours, theirs] =
        pair.together([(Side::Guest, WAIT_FOR_THE_ANSWER), (Side::Peer, script)])?;
    let answer = ours.strip_prefix(&format!("{status}\n"));
    let answer = answer.and_then(|answer| serde_json::from_str(answer).ok());
    let answer =
        answer.with_context(|| format!("expected status {status} and JSON, not: {ours}"))?;
    Ok((answer, theirs))
}

fn sweep(pair: &mut Pair, operation: &str, role: &str, sizes: &[u64]) -> Result<()> {
    let list = Vec::from_iter(sizes.iter().map(u64::to_string)).join(",");
    let flags = format!("{role} -s {list} -t 8 -q {PAIRS} -n {ITERATIONS}");
    let command = start(pair, operation, &flags)?;
    let (answer, theirs) = finish(pair, &command, 0)?;

    ensure!(answer["static_memory"] == MEMORY, "{answer}");
    for (index, &size) in sizes.iter().enumerate() {
        let (ours, messages) = (&answer["results"][index], PAIRS * ITERATIONS);
        let has_latency = ours["latency_ns"]["p50"].as_u64() > Some(0);
        ensure!(
            ours["path"] == "perftest"
                && (&ours["size"], &ours["messages"]) == (&size.into(), &messages.into())
                && has_latency == (role == CLIENT),
            "{answer}"
        );
        let their_rate = message_rate(&theirs, size, messages)?;
        // A server of WRITEs or READs shows the client's rate, whichever of the two we are.
        let our_rate = ours["messages_per_second"].as_f64().unwrap_or_default();
        ensure!(
            operation == "send" || (our_rate - their_rate).abs() < 1.0,
            "the rates differ: {answer}\n{theirs}"
        );
    }
    Ok(())
}

/// The messages a second, in the row of perftest's table that has this size and this count.
fn message_rate(output: &str, size: u64, messages: u64) -> Result<f64> {
    let start = [size, messages].map(|number| number.to_string());
    let mut rows = (output.lines()).map(|line| Vec::from_iter(line.split_whitespace()));
    let row = rows.find(|row| row.len() == 5 && row[..2] == start);
    let row = row.with_context(|| format!("no row starts with {start:?} in:\n{output}"))?;
    Ok(row[4].parse::<f64>()? * 1e6)
}
