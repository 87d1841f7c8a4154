//! What `cargo xtask linux` promises.

use std::fs;
use std::io::{Seek, Write};
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::process::Signal;

use super::boot::Xtask;
use super::scenarios::Scenario;
use super::signals::leaves_nothing;

pub(super) const SCENARIOS: &[(&str, Scenario)] = &[
    (
        "linux runs scripts as typed, with copies, a peer and a capture",
        runs_scripts,
    ),
    (
        "linux fails with a peer that fails, and meet does not wait for it",
        |xtask| {
            let mut linux = xtask.command("linux --no-driver --peer-run");
            linux.args(["exit 5", "--run", "! meet && ! appliance-restart"]);
            let words = [
                "meet: no script",
                "there is no appliance",
                "failed with status 5",
            ];
            ends(&mut linux, 5, &words).map(drop)
        },
    ),
    (
        "linux shows the kernel's log when the driver fails",
        |xtask| {
            let mut linux = xtask.command("linux --fault fail-command=INIT_HCA:1 --run true");
            ends(&mut linux, 1, &["not active", "mlx5_core", "INIT_HCA"]).map(drop)
        },
    ),
    ("linux fails on a violation of the model", |xtask| {
        // The first register is the firmware's version, which is read-only.
        let script = "cd /sys/bus/pci/devices/0000:01:00.0; echo 1 >enable
            devmem $(head -c 18 resource) 32 0";
        let mut linux = xtask.command("linux --no-driver --run");
        ends(linux.arg(script), 1, &["model violation: bad-register"]).map(drop)
    }),
    ("neither Linux guest outlives SIGKILL", |xtask| {
        let mut linux = xtask.command("linux --no-driver --peer-run true --run");
        linux.arg("echo started; sleep 600");
        leaves_nothing(linux, Signal::KILL)
    }),
    ("linux --appliance logs in when it has no script", |xtask| {
        let mut linux = xtask.command("linux --appliance");
        let mut typed = tempfile::tempfile()?;
        typed.write_all(b"[ -b $DISK ] && blockdev --getsize64 $DISK; exit 3")?;
        typed.rewind()?;
        let stdout = ends(
            linux.stdin(typed),
            3,
            &[
                "there is no ./appliance.toml",
                "appliance: ",
                "depths tried 4096",
            ],
        )?;
        ensure!(
            stdout == b"67108864\n",
            "stdout is {}",
            stdout.escape_ascii()
        );
        Ok(())
    }),
    (
        "linux --appliance and image read ./appliance.toml",
        reads_the_usual_file,
    ),
    (
        "linux --appliance --ssd serves files by both protocols, across a restart",
        serves_files,
    ),
    ("linux --appliance fails with a failed self-test", |xtask| {
        let mut linux = xtask.command("linux --appliance --fault corrupt-payload --run true");
        ends(
            &mut linux,
            1,
            &["firmware failed: cannot pass the self-test"],
        )
        .map(drop)
    }),
    ("the appliance does not outlive SIGKILL", |xtask| {
        let mut linux = xtask.command("linux --appliance --no-driver --run");
        linux.arg("echo started; sleep 600");
        leaves_nothing(linux, Signal::KILL)
    }),
];

fn runs_scripts(xtask: &Xtask) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [copy, peer, pcap] =
        ["my, \"files\"", "peer.sh", "a, b.pcap"].map(|name| folder.path().join(name));
    fs::create_dir(&copy)?;
    fs::write(copy.join("bytes"), b"\0\xff\r\n")?;
    fs::write(
        &peer,
        "\u{feff}#!/bin/sh\r\nserve 7174 rping -s -C 1\r\necho served\r\n",
    )?;
    let script = r#"meet && rping -c -a $OTHER -C 1 -V >&2 || exit
        cat 'my, "files"/bytes'; printf '%s' '$a, "b"'; echo complaint >&2; exit 7"#;

    let mut linux = xtask.command("linux --run");
    linux.arg(script).arg("--peer-run").arg(peer);
    linux.arg("--copy").arg(copy).arg("--pcap").arg(&pcap);
    let stdout = ends(&mut linux, 7, &["complaint", "peer: served"])?;
    ensure!(
        stdout == b"\0\xff\r\n$a, \"b\"",
        "stdout is {}",
        stdout.escape_ascii()
    );
    let has_the_ping = |window: &[u8]| window == b"rdma-ping-0";
    ensure!(
        fs::read(pcap)?.windows(11).any(has_the_ping),
        "the capture lacks the ping"
    );
    Ok(())
}

fn serves_files(xtask: &Xtask) -> Result<()> {
    const SCRIPT: &str = r#"set -e
        set -- $(nvme-login) && [ $# = 2 ] && [ -b $1 ] && [ -b $2 ]
        head -c 5 $1
        printf written | dd of=$2 conv=nocreat,fsync status=none
        nvme-logout
        appliance-restart
        set -- $(srp-login) && [ $# = 2 ]
        head -c 8 $2"#;
    let folder = tempfile::tempdir()?;
    let files = ["nbd:a, b.img", "file=\"c\",format=qcow2"];
    // The second is not a whole number of blocks.
    let mut contents = [b"first".repeat(1 << 18), vec![b'!'; 1_000_001]];
    let linux = || {
        let mut linux = xtask.command("linux --appliance --run");
        linux.arg(SCRIPT).current_dir(&folder);
        linux.args(files.iter().flat_map(|file| ["--ssd", file]));
        linux
    };
    ends(&mut linux(), 2, &[files[0], "there is no such file"])?;
    for (file, content) in files.iter().zip(&contents) {
        fs::write(folder.path().join(file), content)?;
    }
    let stdout = ends(&mut linux(), 0, &["SSD0", "SSD1"])?;
    ensure!(
        stdout == b"firstwritten!",
        "stdout is {}",
        stdout.escape_ascii()
    );
    contents[1][..7].copy_from_slice(b"written");
    for (file, content) in files.iter().zip(contents) {
        let found = fs::read(folder.path().join(file))?;
        ensure!(found == content, "{file} is not as it should be");
    }
    Ok(())
}

fn reads_the_usual_file(xtask: &Xtask) -> Result<()> {
    const SAID: [&str; 3] = [
        "read from ./appliance.toml",
        "198.51.100.7/24",
        "198.51.100.9/32",
    ];
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("appliance.toml");
    fs::write(
        &file,
        "network.address = '198.51.100.7/24'\nsrp.allow = '198.51.100.9'",
    )?;
    let there = |args| {
        let mut command = xtask.command(args);
        command.current_dir(&folder);
        command
    };
    // The guest is not on the list.
    let words = [&SAID[..], &["198.51.100.2 rejected"]].concat();
    ends(
        there("linux --appliance --run").arg("srp-login || { sleep 1; exit 4; }"),
        4,
        &words,
    )?;

    let image = |args| {
        let said = String::from_utf8(ends(&mut there(args), 0, &[])?)?;
        anyhow::Ok((said, fs::read(folder.path().join("bluebell-x86_64.efi"))?))
    };
    let (said, found) = image("image --out .")?;
    ensure!(SAID.iter().all(|words| said.contains(words)), "{said}");
    let (_, named) = image("image --out . --config appliance.toml")?;
    let (_, overridden) = image("image --out . --config /dev/null")?;
    ensure!(
        found == named && found != overridden,
        "the image has other settings"
    );

    fs::remove_file(&file)?;
    std::os::unix::fs::symlink("moved.toml", &file)?;
    ends(
        &mut there("image --out ."),
        2,
        &["cannot read ./appliance.toml"],
    )
    .map(drop)
}

/// Runs a command that must end with `status` and all of `words` on stderr, and returns its stdout.
pub(super) fn ends(command: &mut Command, status: i32, words: &[&str]) -> Result<Vec<u8>> {
    let output = command.output()?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.code() == Some(status) && words.iter().all(|word| stderr.contains(word)),
        "expected status {status} and {words:?}, but got {}:\n{stderr}",
        output.status
    );
    Ok(output.stdout)
}
