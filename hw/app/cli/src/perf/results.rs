//! The measurements, as a table and as JSON.

use std::io::{self, Write};
use std::time::Duration;

use bluebell_perf::{Latency, Measurement, Path, Role, Settings};
use serde_json::{Value, json};

/// The rows are printed as they come, so the widths cannot depend on them.
const COLUMNS: [(&str, usize); 13] = [
    ("Bytes", 7),
    ("Depth", 5),
    ("Pairs", 5),
    ("Batch", 5),
    ("Messages", 10),
    ("Gbit/s", 8),
    ("Mmsg/s", 10),
    ("Min µs", 9),
    ("Mean µs", 9),
    ("p50 µs", 9),
    ("p99 µs", 9),
    ("p99.9 µs", 9),
    ("Max µs", 9),
];

fn times(latency: Latency) -> [(&'static str, Duration); 6] {
    [
        ("min", latency.min),
        ("mean", latency.mean),
        ("p50", latency.p50),
        ("p99", latency.p99),
        ("p99_9", latency.p99_9),
        ("max", latency.max),
    ]
}

fn write_cells(out: &mut impl Write, cells: impl Iterator<Item = String>) -> io::Result<()> {
    let padded = (cells.zip(COLUMNS)).map(|(cell, (_, width))| format!("{cell:>width$}"));
    writeln!(out, "{}", Vec::from_iter(padded).join(" "))
}

fn cells(measured: &Measurement) -> Vec<String> {
    let test = measured.test;
    let shape = [test.size, test.depth, test.pairs, test.batch].map(|count| count.to_string());
    let rates = [
        measured.messages.to_string(),
        format!("{:.3}", measured.bytes_per_second() * 8.0 / 1e9),
        format!("{:.6}", measured.messages_per_second() / 1e6),
    ];
    let times = measured.latency.into_iter().flat_map(times);
    let times = times.map(|(_, time)| format!("{:.2}", time.as_secs_f64() * 1e6));
    Vec::from_iter(shape.into_iter().chain(rates).chain(times))
}

/// Says which way the packets went, and names the columns that this measurement has.
pub(super) fn write_heading(
    out: &mut impl Write,
    role: Role,
    measured: &Measurement,
) -> io::Result<()> {
    let ours = if role == Role::Server {
        "server"
    } else {
        "client"
    };
    let way = match measured.path {
        Path::OwnPort => "through the card's own port, so nothing crossed the wire".into(),
        Path::ForcedLoopback => "by forced loopback inside the card, since it has no link".into(),
        Path::Bluebell(ip) => format!("as the {ours} of the Bluebell at {ip}"),
        Path::Perftest(ip) => format!("as the {ours} of perftest at {ip}"),
    };
    let operation = measured.test.operation.to_string().to_uppercase();
    writeln!(out, "{operation}s {way}")?;
    let names = COLUMNS.iter().map(|(name, _)| name.to_string());
    write_cells(out, names.take(cells(measured).len()))
}

pub(super) fn write_row(out: &mut impl Write, measured: &Measurement) -> io::Result<()> {
    write_cells(out, cells(measured).into_iter())
}

fn result(measured: &Measurement) -> Value {
    let (path, peer) = match measured.path {
        Path::OwnPort => ("own_port", None),
        Path::ForcedLoopback => ("forced_loopback", None),
        Path::Bluebell(ip) => ("bluebell", Some(ip.to_string())),
        Path::Perftest(ip) => ("perftest", Some(ip.to_string())),
    };
    let nanoseconds = |latency| {
        Value::from_iter(times(latency).map(|(name, time)| (name, time.as_nanos() as u64)))
    };
    json!({
        "path": path,
        "peer": peer,
        "size": measured.test.size,
        "depth": measured.test.depth,
        "pairs": measured.test.pairs,
        "batch": measured.test.batch,
        "messages": measured.messages,
        "seconds": measured.elapsed.as_secs_f64(),
        "bytes_per_second": measured.bytes_per_second(),
        "messages_per_second": measured.messages_per_second(),
        "latency_ns": measured.latency.map(nanoseconds),
    })
}

/// A sweep that failed still has the results from before that.
pub(super) fn answer(
    settings: &Settings,
    memory: u64,
    measured: &[Measurement],
    error: Option<String>,
) -> Value {
    json!({
        "ok": error.is_none(),
        "error": error,
        "operation": settings.sweep.operation.to_string(),
        "role": match settings.role {
            Role::Loopback => "loopback",
            Role::Client(_) => "client",
            Role::Server => "server",
        },
        "static_memory": memory,
        "results": Vec::from_iter(measured.iter().map(result)),
    })
}

#[cfg(test)]
mod tests {
    use bluebell_perf::{Amount, Operation, Test};

    use super::*;

    #[test]
    fn each_figure_is_in_the_unit_that_its_column_or_key_names() {
        let [min, mean, p50, p99, p99_9, max] =
            [1500, 2100, 2000, 3250, 9000, 20_000].map(Duration::from_nanos);
        let measured = Measurement {
            test: Test {
                operation: Operation::Read,
                size: 4000,
                depth: 64,
                pairs: 2,
                batch: 16,
                amount: Amount::Seconds(2),
            },
            path: Path::Perftest([192, 0, 2, 1].into()),
            messages: 5_000_000,
            elapsed: Duration::from_secs(2),
            latency: Some(Latency {
                min,
                mean,
                p50,
                p99,
                p99_9,
                max,
            }),
        };
        let mut table = Vec::new();
        write_heading(&mut table, Role::Client([192, 0, 2, 1].into()), &measured).unwrap();
        write_row(&mut table, &measured).unwrap();
        assert_eq!(
            String::from_utf8(table).unwrap(),
            "READs as the client of perftest at 192.0.2.1
  Bytes Depth Pairs Batch   Messages   Gbit/s     Mmsg/s    Min µs   Mean µs    p50 µs    p99 µs  p99.9 µs    Max µs
   4000    64     2    16    5000000   80.000   2.500000      1.50      2.10      2.00      3.25      9.00     20.00
"
        );
        let result = result(&measured);
        assert_eq!(result["bytes_per_second"], 1e10);
        assert_eq!(result["latency_ns"]["p99"], 3250);
    }
}
