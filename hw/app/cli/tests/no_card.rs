//! What the command says with no card: its JSON, and its exit statuses.

use std::fs;
use std::process::Command;

use serde_json::Value;

/// No machine has a function here, so none of these tests can touch a card.
const NOWHERE: &str = "ffff:ff:1f.7";

/// The exit status and the answer, in a folder that holds `settings` as its `appliance.toml`.
fn bluebell(arguments: &str, settings: &str) -> (i32, Value) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("appliance.toml"), settings).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_bluebell"));
    let output = (command
        .current_dir(&folder)
        .args(arguments.split(' '))
        .output())
    .unwrap();
    let answer: Value = serde_json::from_slice(&output.stdout).expect(arguments);
    let stderr = String::from_utf8(output.stderr).unwrap();
    let status = output.status.code().unwrap();
    assert_eq!(answer["ok"], status == 0, "{arguments}: {stderr}");
    (status, answer)
}

#[track_caller]
fn assert_fails((status, answer): (i32, Value), expected: i32, cause: &str) {
    assert_eq!(status, expected, "{answer}");
    assert!(
        answer["error"].as_str().unwrap().contains(cause),
        "{answer}"
    );
}

#[test]
fn json_may_be_asked_for_before_or_after_the_command() {
    for arguments in ["--json size --depth 16384", "size --depth 16384 --json"] {
        assert_eq!(bluebell(arguments, "").1["tried"][0], 16384);
    }
    assert!(bluebell("list --json", "").1["cards"].is_array());
    assert_fails(bluebell("size --json --depth 0", ""), 1, "depth");
    assert_fails(bluebell("size --json --device none", ""), 2, "connectx5");
}

#[test]
fn every_command_names_an_address_that_has_no_card() {
    let cause = format!("there is no PCI function at {NOWHERE}");
    for command in ["bind", "unbind", "check", "profile", "serve"] {
        assert_fails(
            bluebell(&format!("--json {command} {NOWHERE}"), ""),
            1,
            &cause,
        );
    }
    assert_fails(
        bluebell(&format!("--json perf {NOWHERE} read"), ""),
        1,
        &cause,
    );
}

#[test]
fn serve_reads_the_settings_before_it_looks_for_their_card() {
    let settings = format!(
        "\u{feff}[Board]\r\ncard = \"{}\"\r\n",
        NOWHERE.to_uppercase()
    );
    assert_fails(bluebell("--json serve", &settings), 1, NOWHERE);
    let named = "--json serve ffff:ff:1f.6";
    assert_fails(bluebell(named, &settings), 1, "ffff:ff:1f.6");
    let mistake = format!("{settings}[disk]\r\nsize = \"big\"");
    assert_fails(
        bluebell("--json serve", &mistake),
        2,
        "appliance.toml, line 4: disk.size",
    );
    let missing = format!("--json serve {NOWHERE} --config none.toml");
    assert_fails(bluebell(&missing, ""), 2, "cannot read none.toml");
}
