//! Rust's other targets: rustup's, or else built from the standard library's source.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::cache::Cache;
use crate::process::{Run, command};

/// Makes `cargo` able to build for `target`.
pub fn provide(target: &str, cargo: &mut Command) -> Result<()> {
    // The folder may choose the toolchain.
    let folder = cargo.get_current_dir().unwrap_or(".".as_ref());
    if is_installed(folder, target)? {
        return Ok(());
    }
    let cache = Cache::of_user()?;
    let version = compiler_version(folder)?;
    let name = format!("rust-src-{version}");
    // The source is there only if rustup has failed before, and failing can take it minutes.
    if cache.get(&name).is_none() {
        match add_with_rustup(&cache, folder, target) {
            Ok(()) => return Ok(()),
            Err(error) => eprintln!("{error:#}"),
        }
    }
    let source = (cache.get_or_fetch(&name, |folder| fetch_source(&version, folder)))
        .with_context(|| {
            format!(
                "Rust's {target} target is missing: install it with `rustup target add {target}`"
            )
        })?;
    let library = if target.contains("linux") {
        "std"
    } else {
        "core"
    };
    // The variable is internal to cargo, which is why this is the only place that knows it.
    cargo
        .arg(format!("-Zbuild-std={library}"))
        .env("RUSTC_BOOTSTRAP", "1")
        .env(
            "__CARGO_TESTS_ONLY_SRC_ROOT",
            source.join("lib/rustlib/src/rust/library"),
        );
    Ok(())
}

fn rustc(folder: &Path, args: &[&str]) -> Result<String> {
    command("rustc").current_dir(folder).args(args).read()
}

fn is_installed(folder: &Path, target: &str) -> Result<bool> {
    let libraries = rustc(folder, &["--print", "target-libdir", "--target", target])?;
    Ok(PathBuf::from(libraries.trim_end()).is_dir())
}

fn compiler_version(folder: &Path) -> Result<String> {
    let description = rustc(folder, &["--version", "--verbose"])?;
    let release = (description.lines()).find_map(|line| line.strip_prefix("release: "));
    Ok(release.context("rustc names no release")?.to_owned())
}

fn add_with_rustup(cache: &Cache, folder: &Path, target: &str) -> Result<()> {
    // Two rustups at once can corrupt a toolchain.
    let _lock = cache.lock("rustup")?;
    eprintln!("Fetching Rust's {target} target with rustup");
    let mut rustup = command("rustup");
    rustup.current_dir(folder).args(["target", "add", target]);
    rustup.read().map(drop)
}

fn fetch_source(version: &str, folder: &Path) -> Result<()> {
    eprintln!(
        "Fetching Rust {version}'s library source from conda-forge, to build the target from it"
    );
    command("micromamba")
        .args(["create", "--yes", "--no-deps", "--always-copy", "--prefix"])
        .arg(folder)
        .args(["--override-channels", "--channel", "conda-forge"])
        .arg(format!("rust-src=={version}"))
        .read()
        .map(drop)
}
