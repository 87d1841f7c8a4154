//! `bluebell perf` refuses bad flags before it looks for a card.

use std::process::Command;

#[test]
fn bad_flags_end_in_status_2_and_name_the_cause() {
    for (flags, cause) in [
        ("--size 64,9M", "the size in bytes is 9437184"),
        ("--size 4G", "at most 8M"),
        ("--size 1X", "expected a size"),
        ("--depth 0", "the depth is 0"),
        ("-n 10 -D 1", "cannot be used with"),
        ("--listen", "--ip <IP/PREFIX>"),
        ("--port 7000", "--connect"),
        ("--listen --ip 192.0.2.1", "prefix length"),
        ("--listen --ip 192.0.2.1/24 --vlan 5000", "VLAN"),
        ("--listen --connect 192.0.2.2", "cannot be used with"),
        ("--ip 192.0.2.1/24 --connect 198.51.100.1", "no gateway"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bluebell"));
        command.args(["perf", "ffff:ff:1f.7", "write"]);
        let output = command.args(flags.split(' ')).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{flags}: {stderr}");
        assert!(stderr.contains(cause), "{flags}: {stderr}");
    }
}
