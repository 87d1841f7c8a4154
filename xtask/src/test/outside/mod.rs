//! The library as a crate elsewhere gets it: by git URL, and from `cargo package`.

mod example;
mod process;
mod snapshot;

use std::cell::LazyCell;
use std::fs::{self, File};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};

pub(crate) use self::example::Example;
use super::boot::Xtask;
use crate::cargo::{self, root};
use crate::linux::cli;
use crate::process::{Run, command};
use crate::rows::Rows;

const X86_64: &str = "x86_64-unknown-none";
const AARCH64: &str = "aarch64-unknown-none";

const EXAMPLE_PASSED: &str = "64 keys were put, changed and read back";

/// The working tree as a git repository, and a copy of the example that depends on that.
struct Snapshot {
    url: String,
    example: Example,
    _turn: File,
}

type Check = fn(&Snapshot, &Xtask) -> Result<()>;

const BY_GIT: [(&str, Check); 3] = [
    (
        "outside: by git URL, the example passes its host tests",
        |git, _| host_tests(&git.example),
    ),
    (
        "outside: by git URL, the example boots on x86_64 with mlx4",
        |git, xtask| boots(&git.example, xtask, X86_64, "connectx3-pro"),
    ),
    (
        "outside: by git URL, the example boots on aarch64 with mlx5",
        |git, xtask| boots(&git.example, xtask, AARCH64, "connectx5"),
    ),
];
const AS_PROCESSES: [(&str, Check); 2] = [
    (
        "outside: by git URL, the example runs as a process",
        |git, xtask| process::example_runs(&git.example, xtask),
    ),
    (
        "outside: by git URL, the bluebell command installs and runs",
        |git, xtask| process::command_installs(&git.url, xtask),
    ),
];
const RELEASE: &str = "31d7172";
const RELEASED: &str = "outside: the released examples pass unchanged";
const PACKAGED: &str = "outside: the package builds for both bare-metal targets";

pub(super) fn rows(rows: &mut Rows, xtask: &Xtask) -> Result<()> {
    let by_git = LazyCell::new(|| {
        let _turn = take_turn()?;
        let url = snapshot::commit(root(), &example::kept()?.join("bluebell.git"))?;
        let example = Example::by_git(&url)?;
        anyhow::Ok(Snapshot {
            url,
            example,
            _turn,
        })
    });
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

fn has_commit(commit: &str) -> bool {
    let mut git = command("git");
    git.current_dir(root())
        .args(["cat-file", "-e", commit])
        .read()
        .is_ok()
}

fn released_examples_pass(git: &Snapshot, xtask: &Xtask) -> Result<()> {
    let example = Example::of_commit(RELEASE, &git.url)?;
    host_tests(&example)?;
    let mut run = example.cargo("run", None)?;
    prints(
        run.arg("--example=loopback"),
        &["the region holds \"bluebell\""],
    )?;
    boots(&example, xtask, X86_64, "connectx5")
}

fn host_tests(example: &Example) -> Result<()> {
    prints(
        &mut example.cargo("test", None)?,
        &["::mlx4 ... ok", "::mlx5 ... ok"],
    )
}

fn boots(example: &Example, xtask: &Xtask, target: &str, device: &str) -> Result<()> {
    let mut build = example.cargo("build", Some(target))?;
    build.args(["--quiet", "--release", "--features", "firmware"]);
    let elf = cargo::executable(&mut build, "the example's firmware")?;
    let mut qemu = xtask.command(&format!("qemu --device {device} --elf"));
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
    let output = command.output()?;
    let log = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
    ensure!(output.status.success(), "{}:\n{log}", output.status);
    for text in texts {
        ensure!(log.contains(text), "the output lacks {text:?}:\n{log}");
    }
    Ok(())
}
