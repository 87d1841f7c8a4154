//! `cargo xtask size` through its command line: the vectors, its words, and bad flags.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

/// The exit status, stdout and stderr of `xtask ARGS`.
fn xtask(args: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xtask"));
    let output = command.args(args.split_whitespace()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    let status = output.status.code().unwrap();
    (status, text(output.stdout), text(output.stderr))
}

fn answer(args: &str) -> Value {
    let (status, stdout, stderr) = xtask(&format!("size --json {args}"));
    let answer: Value = serde_json::from_str(&stdout).expect(&stderr);
    assert_eq!(status, i32::from(answer["ok"] != true), "{args}");
    answer
}

type Row = HashMap<String, String>;

fn vectors(name: &str) -> (Vec<String>, Vec<Row>) {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/vectors");
    let table = fs::read_to_string(format!("{folder}/{name}.tsv")).unwrap();
    let mut lines = (table.lines()).map(|line| line.split('\t').map(str::to_owned));
    let columns: Vec<_> = lines.next().unwrap().collect();
    let rows: Vec<Row> = lines
        .map(|cells| columns.iter().cloned().zip(cells).collect())
        .collect();
    assert!(!rows.is_empty());
    (columns, rows)
}

/// An input column as flags.
fn flag(column: &str, value: &str) -> String {
    match (column, value) {
        ("family", "mlx4") => "--device connectx3".into(),
        ("family", _) => "--device connectx4".into(),
        ("signal_all", "0") => String::new(),
        ("signal_all", _) => "--signal-all".into(),
        ("type" | "ops" | "depth" | "send_sge" | "inline" | "recv_depth" | "recv_sge", _) => {
            format!("--{} {value}", column.replace('_', "-"))
        }
        _ => format!("--set {column}={value}"),
    }
}

/// Gives each row's columns up to `first_output` as flags, and finds the rest in `part`.
fn check_table(name: &str, base: &str, first_output: &str, part: &str) {
    let (columns, rows) = vectors(name);
    let (inputs, outputs) =
        columns.split_at(columns.iter().position(|c| c == first_output).unwrap());
    for row in rows {
        let flags: Vec<_> = inputs
            .iter()
            .map(|column| flag(column, &row[column]))
            .collect();
        let args = format!("{base} {}", flags.join(" "));
        let answer = answer(&args);
        // That column records where we differ from rdma-core on purpose.
        for column in outputs.iter().filter(|&column| column != "rdma_core") {
            let found = match column.as_str() {
                "result" => answer.get("cause").cloned().unwrap_or("ok".into()),
                _ => answer[part].get(column).cloned().unwrap_or("-".into()),
            };
            assert_eq!(
                found.to_string().trim_matches('"'),
                row[column],
                "{column} of {args}"
            );
        }
    }
}

#[test]
fn the_ring_vectors() {
    for (family, device) in [("mlx4", "connectx3"), ("mlx5", "connectx4")] {
        let base = format!("--device {device} --exact");
        check_table(&format!("{family}_send"), &base, "result", "send");
        check_table(
            &format!("{family}_recv"),
            &format!("{base} --depth 1"),
            "result",
            "recv",
        );
    }
}

#[test]
fn the_management_vectors() {
    check_table("management", "--management", "cq_request", "management");
}

/// An ideal card that takes depths up to N is one whose CQ, beside R receives, has room for N.
#[test]
fn the_halving_vectors() {
    let mut checked = 0;
    for row in vectors("halving").1 {
        let accepts: u32 = row["accepts_up_to"].parse().unwrap();
        // No ring is deeper than this, so no card can be made to accept more.
        if accepts > 32768 {
            continue;
        }
        let cq_ring = (accepts + 1).next_power_of_two().max(2);
        let answer = answer(&format!(
            "--depth {} --recv-depth {} --set log_max_cq_sz={}",
            row["depth"],
            cq_ring - 1 - accepts,
            cq_ring.ilog2()
        ));
        assert_eq!(
            answer["tried"].to_string(),
            format!("[{}]", row["tried"]),
            "{row:?}"
        );
        assert_eq!(answer["ok"], row["result"] == "ok", "{row:?}");
        checked += 1;
    }
    assert!(checked > 70, "only {checked} rows");
}

#[test]
fn the_field_log_of_2018() {
    let request = "--device connectx4 --ops rdma --depth 16384 --send-sge 16";
    let granted = answer(request);
    assert_eq!(granted["tried"], json!([16384, 8192, 4096]));
    assert_eq!(granted["send"]["usable_depth"], 6553);

    let (_, text, _) = xtask(&format!("size {request}"));
    let refusals = text.lines().filter(|line| line.contains("(log_max_qp_sz)"));
    assert_eq!(refusals.count(), 2, "{text}");
    assert!(text.contains("depth 6553, 16 SGEs"), "{text}");
}

#[test]
fn a_stride_may_exceed_the_descriptor_limit() {
    let request = "--device connectx3 --depth 128 --send-sge";
    let send = &answer(&format!("{request} 32"))["send"];
    assert_eq!([&send["stride"], &send["granted_sge"]], [1024, 60]);

    let (status, text, _) = xtask(&format!("size {request} 61"));
    assert_eq!(status, 1);
    assert!(text.contains("1008-byte limit"), "{text}");
}

#[test]
fn the_static_memory_stated_is_the_least_that_serves() {
    let needed = answer("")["static_memory"].as_u64().unwrap();
    let tried = |memory: u64| answer(&format!("--memory {memory}"))["tried"].clone();
    assert_eq!(tried(needed), json!([4096]));
    assert_eq!(tried(needed - 1), json!([4096, 2048]));
}

#[test]
fn sizes_are_read_as_people_type_them() {
    for size in ["1048576", "1M", "1m", "1MB", "1MiB", "1024k"] {
        let refused = answer(&format!("--memory {size}"));
        assert_eq!(refused["cause"], "out_of_memory");
        assert!(
            refused["error"].as_str().unwrap().ends_with(" 1048576"),
            "{refused}"
        );
    }
}

#[test]
fn a_service_connection_is_as_deep_both_ways() {
    let answer = answer("--service 512");
    assert_eq!(answer["tried"], json!([1026]));
    assert_eq!(answer["service"]["depth"], 1026);
    assert_eq!(answer["recv"]["usable_depth"], 2048);
    assert_eq!(answer["cq"]["request"], 2052);
}

#[test]
fn an_answer_says_what_it_assumes() {
    let assumes = |args: &str, name: &str| {
        let in_text = xtask(&format!("size {args}")).1.contains(name);
        assert_eq!(
            answer(args)["assumed"]
                .as_array()
                .unwrap()
                .contains(&name.into()),
            in_text
        );
        in_text
    };
    assert!(assumes("--device connectx7", "max_wqe_sz_sq"));
    assert!(!assumes(
        "--device connectx7 --set max_wqe_sz_sq=512",
        "max_wqe_sz_sq"
    ));
    assert!(!assumes("--device connectx4", "assumed"));
}

#[test]
fn a_saved_devinfo_is_sized_and_says_what_it_assumes() {
    let device = "--device ../hw/model/card/tests/devinfo/mlx5.txt";
    let granted = answer(&format!("{device} --depth 8192 --send-sge 4 --exact"));
    assert_eq!(granted["send"]["usable_depth"], 8192);
    let assumed = ["max_wqe_sz_sq", "boot_pages", "init_pages", "later_pages"];
    assert_eq!(granted["assumed"], json!(assumed));
    let (_, _, notes) = xtask(&format!("size {device}"));
    assert!(
        notes.contains("newer Linux") && notes.contains("cq_resize"),
        "{notes}"
    );
}

#[test]
fn the_later_pages_are_counted_once_they_exceed_the_reserve() {
    let pages = |later: u32| {
        answer(&format!("--set later_pages={later}"))["card_memory"]
            .as_u64()
            .unwrap()
            / 4096
    };
    // Beside the firmware's: the driver's 15, the domain, 14 mailboxes and the allocator's 6.
    assert_eq!(pages(3332), 6 + 12868 + 3332 + 36);
    assert_eq!([pages(0), pages(3333)], [pages(3332), pages(3332) + 1]);
}

#[test]
fn bad_flags_are_named_and_exit_2() {
    for (args, words) in [
        ("size --type ud --ops rdma", "--type ud has no --ops rdma"),
        (
            "size --type uc --ops atomic",
            "--type uc has no --ops atomic",
        ),
        ("size --memory lots", "such as 64M"),
        ("size --depth 4294967296", "--depth"),
        ("size --min-depth 8", "not lowered"),
        ("size --exact --min-depth 64", "cannot be used with"),
        ("size --service 8 --depth 4", "cannot be used with"),
        ("size --device connectx9", "connectx5"),
        ("size --set log_max_qp_sz", "a name and a value"),
        ("size --set speed=11", "unknown figure `speed`"),
        ("size --set has_qp0=1", "--management"),
        (
            "qemu --device connectx3 --fault page-request=1",
            "cannot strike an mlx4 card",
        ),
        ("qemu --memory 1G", "the image has"),
        ("qemu --fault gremlins", "corrupt-payload"),
    ] {
        let (status, stdout, stderr) = xtask(&format!("{args} --json"));
        assert_eq!((status, stdout.as_str()), (2, ""), "{args}");
        assert!(stderr.contains(words), "{args}: {stderr}");
    }
}
