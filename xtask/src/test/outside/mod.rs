//! The library as a crate elsewhere gets it: by git URL, and from `cargo package`.

mod example;
mod install;
mod page;
mod process;
mod snapshot;

use std::cell::LazyCell;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};

pub(crate) use self::example::Example;
use self::snapshot::Snapshot;
use super::boot::Xtask;
use crate::cargo::{self, root};
use crate::linux::cli;
use crate::process::{Run, command};
use crate::rows::Rows;

const X86_64: &str = "x86_64-unknown-none";
const AARCH64: &str = "aarch64-unknown-none";

const EXAMPLE_PASSED: &str = "64 keys were put, changed and read back";

type Check = fn(&Snapshot, &Xtask) -> Result<()>;

const PAGE: &str = "outside: own-firmware.md holds as typed, on both architectures";
const BY_GIT: [(&str, Check); 2] = [
    (
        "outside: by git URL, the example passes its host tests",
        |git, _| host_tests(&Example::by_git(git)?, &["across_a_card_failure ... ok"]),
    ),
    (
        "outside: by git URL, the example boots on two aarch64 cores",
        |git, xtask| boots(&Example::by_git(git)?, xtask, AARCH64, "--cores 2"),
    ),
];
const AS_PROCESSES: [(&str, Check); 2] = [
    (
        "outside: by git URL, the example runs as a process",
        process::example_runs,
    ),
    (
        "outside: by git URL, the bluebell command installs and runs",
        process::command_installs,
    ),
];
const RELEASE: &str = "31d7172";
const RELEASED: &str = "outside: the released examples pass unchanged";
const PACKAGED: &str = "outside: the package builds for both bare-metal targets";

pub(super) fn rows(rows: &mut Rows, xtask: &Xtask) -> Result<()> {
    let by_git = LazyCell::new(Snapshot::take);
    let run = |rows: &mut Rows, name, check: Check| {
        if !rows.wants(name) {
            return Ok(());
        }
        let start = Instant::now();
        let outcome = match &*by_git {
            Ok(snapshot) => check(snapshot, xtask),
            Err(error) => Err(anyhow!("{error:#}")),
        };
        rows.record(name, start, &outcome)
    };
    match has_targets_from_rustup() {
        true => run(rows, PAGE, |git, _| page::holds(git))?,
        false => rows.skip(PAGE, "rustup cannot add the bare-metal targets here")?,
    }
    for (name, check) in BY_GIT {
        run(rows, name, check)?;
    }
    for (name, check) in AS_PROCESSES {
        match cli::CAN_BUILD {
            true => run(rows, name, check)?,
            false => rows.skip(name, cli::OTHER_HOST)?,
        }
    }
    match has_commit(RELEASE) {
        true => run(rows, RELEASED, released_examples_pass)?,
        false => rows.skip(RELEASED, "this checkout lacks the release's commit")?,
    }
    drop(by_git);
    if rows.wants(PACKAGED) {
        rows.record(PACKAGED, Instant::now(), &package_builds())?;
    }
    Ok(())
}

/// Keeps another run out of the kept folder until the file is dropped.
fn take_turn() -> Result<File> {
    let file = File::create(example::kept()?.join("lock"))?;
    file.lock()?;
    Ok(file)
}

/// Otherwise xtask builds them from source, with a flag that the page's own commands lack.
fn has_targets_from_rustup() -> bool {
    let is_unstable = |cargo: Command| cargo.get_args().any(|it| it.as_bytes().starts_with(b"-Z"));
    let builds = |target| cargo::cross("build", target).is_ok_and(is_unstable);
    ![X86_64, AARCH64].into_iter().any(builds)
}

fn has_commit(commit: &str) -> bool {
    let mut git = command("git");
    git.current_dir(root())
        .args(["cat-file", "-e", commit])
        .read()
        .is_ok()
}

fn released_examples_pass(git: &Snapshot, xtask: &Xtask) -> Result<()> {
    let example = Example::of_commit(RELEASE, git)?;
    host_tests(&example, &["::mlx4 ... ok", "::mlx5 ... ok"])?;
    let mut run = example.cargo("run", None)?;
    prints(
        run.arg("--example=loopback"),
        &["the region holds \"bluebell\""],
    )?;
    boots(&example, xtask, X86_64, "--device connectx5")
}

fn host_tests(example: &Example, passes: &[&str]) -> Result<()> {
    prints(&mut example.cargo("test", None)?, passes)
}

fn boots(example: &Example, xtask: &Xtask, target: &str, flags: &str) -> Result<()> {
    let mut build = example.cargo("build", Some(target))?;
    build.args(["--quiet", "--release", "--features", "firmware"]);
    let elf = cargo::executable(&mut build, "the example's firmware")?;
    let mut qemu = xtask.command(&format!("qemu {flags} --elf"));
    prints(qemu.arg(elf), &[EXAMPLE_PASSED])
}

fn package_builds() -> Result<()> {
    let (_lock, kept) = (take_turn()?, example::kept()?);
    let mut package = cargo::host("package");
    package.args(["--package", "bluebell", "--allow-dirty", "--no-verify"]);
    package.arg("--target-dir").arg(&kept).read()?;

    let folder = tempfile::tempdir()?;
    let archive = concat!("package/bluebell-", env!("CARGO_PKG_VERSION"), ".crate");
    let mut tar = command("tar");
    tar.current_dir(&folder)
        .args(["--extract", "--touch", "--strip-components=1", "--file"]);
    tar.arg(kept.join(archive)).read()?;
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        ensure!(
            fs::exists(folder.path().join(licence))?,
            "the package lacks {licence}"
        );
    }

    for feature in ["default", "cm"] {
        let example = Example::on_package(folder.path(), feature)?;
        for target in [X86_64, AARCH64] {
            example.cargo("build", Some(target))?.read()?;
        }
    }
    Ok(())
}

/// The command must succeed, and print each of `texts`.
fn prints(command: &mut Command, texts: &[&str]) -> Result<()> {
    let log = output_of(command)?;
    for text in texts {
        ensure!(log.contains(text), "the output lacks {text:?}:\n{log}");
    }
    Ok(())
}

/// The stderr and the stdout of a command that must succeed.
fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let log = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
    ensure!(output.status.success(), "{}:\n{log}", output.status);
    Ok(log)
}
