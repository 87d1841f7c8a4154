//! The library as a crate elsewhere gets it: by git URL, and from `cargo package`.

mod example;
mod snapshot;

use std::cell::LazyCell;
use std::fs::{self, File};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};

pub(crate) use self::example::Example;
use super::boot::Xtask;
use crate::cargo::{self, root};
use crate::process::{Run, command};
use crate::rows::Rows;

const X86_64: &str = "x86_64-unknown-none";
const AARCH64: &str = "aarch64-unknown-none";

type Check = fn(&Example, &Xtask) -> Result<()>;

const BY_GIT: [(&str, Check); 3] = [
    (
        "outside: by git URL, the example passes its host tests",
        |example, _| host_tests(example),
    ),
    (
        "outside: by git URL, the example boots on x86_64 with mlx4",
        |example, xtask| boots(example, xtask, X86_64, "connectx3-pro"),
    ),
    (
        "outside: by git URL, the example boots on aarch64 with mlx5",
        |example, xtask| boots(example, xtask, AARCH64, "connectx5"),
    ),
];
const RELEASE: &str = "31d7172";
const RELEASED: &str = "outside: the released examples pass unchanged";
const PACKAGED: &str = "outside: the package builds for both bare-metal targets";

pub(super) fn rows(rows: &mut Rows, xtask: &Xtask) -> Result<()> {
    let by_git = LazyCell::new(|| {
        let lock = take_turn()?;
        let url = snapshot::commit(root(), &example::kept()?.join("bluebell.git"))?;
        anyhow::Ok((Example::by_git(&url)?, url, lock))
    });
    for (name, check) in BY_GIT {
        if rows.wants(name) {
            let start = Instant::now();
            let outcome = match &*by_git {
                Ok((example, ..)) => check(example, xtask),
                Err(error) => Err(anyhow!("{error:#}")),
            };
            rows.record(name, start, &outcome)?;
        }
    }
    if !has_commit(RELEASE) {
        rows.skip(RELEASED, "this checkout lacks the release's commit")?;
    } else if rows.wants(RELEASED) {
        let start = Instant::now();
        let outcome = match &*by_git {
            Ok((_, url, _)) => released_examples_pass(url, xtask),
            Err(error) => Err(anyhow!("{error:#}")),
        };
        rows.record(RELEASED, start, &outcome)?;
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

fn released_examples_pass(url: &str, xtask: &Xtask) -> Result<()> {
    let example = Example::of_commit(RELEASE, url)?;
    host_tests(&example)?;
    let log = succeeds(example.cargo("run", None)?.arg("--example=loopback"))?;
    ensure!(
        log.contains("the region holds \"bluebell\""),
        "loopback wrote nothing:\n{log}"
    );
    boots(&example, xtask, X86_64, "connectx5")
}

fn host_tests(example: &Example) -> Result<()> {
    let log = succeeds(&mut example.cargo("test", None)?)?;
    for family in ["mlx4", "mlx5"] {
        let passed = format!("::{family} ... ok");
        ensure!(log.contains(&passed), "no test ran on {family}:\n{log}");
    }
    Ok(())
}

fn boots(example: &Example, xtask: &Xtask, target: &str, device: &str) -> Result<()> {
    let mut build = example.cargo("build", Some(target))?;
    build.args(["--quiet", "--release", "--features", "firmware"]);
    let elf = cargo::executable(&mut build, "the example's firmware")?;
    let log = succeeds(
        xtask
            .command(&format!("qemu --device {device} --elf"))
            .arg(elf),
    )?;
    let summary = "64 keys were put, changed and read back";
    ensure!(log.contains(summary), "the log lacks {summary:?}:\n{log}");
    Ok(())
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

/// All that the command printed, which its failure shows too.
fn succeeds(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let log = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
    ensure!(output.status.success(), "{}:\n{log}", output.status);
    Ok(log)
}
