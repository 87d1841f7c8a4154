//! Copies of the key-value example and of the template, in temporary folders.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use cargo_metadata::MetadataCommand;
use tempfile::TempDir;
use toml::{Table, Value};
use walkdir::WalkDir;

use super::snapshot::{Snapshot, backdate};
use crate::cargo::{self, root};
use crate::process::{Run, command};

/// Where builds outside the workspace are kept between runs.
pub(super) fn kept() -> Result<PathBuf> {
    let workspace = MetadataCommand::new()
        .current_dir(root())
        .no_deps()
        .exec()?;
    let folder = workspace.target_directory.join("outside");
    fs::create_dir_all(&folder)?;
    Ok(folder.into())
}

/// The target folder that all the projects share.
pub(super) fn builds() -> Result<PathBuf> {
    Ok(kept()?.join("target"))
}

pub(crate) struct Example {
    folder: TempDir,
}

impl Example {
    /// The project in that folder of the working tree. It depends on the tree's own folders.
    pub(crate) fn by_path(folder: &str) -> Result<Self> {
        let original = root().join(folder);
        Self::copy(&original, "path", |manifest| {
            redirect(manifest, |path| {
                Ok(("path", text(&original.join(path))?.into()))
            })
        })
    }

    pub(super) fn by_git(snapshot: &Snapshot) -> Result<Self> {
        Self::on_snapshot(&original(), "git", snapshot)
    }

    /// The example as `commit` has it, on the snapshot's library. That commit's `loopback.rs` is an
    /// example of the copy's.
    pub(super) fn of_commit(commit: &str, snapshot: &Snapshot) -> Result<Self> {
        let old = tempfile::tempdir()?;
        let mut git = command("git");
        git.current_dir(root())
            .args(["archive", commit, "examples", "--output"]);
        git.arg(old.path().join("examples.tar")).read()?;
        let mut tar = command("tar");
        tar.current_dir(&old)
            .args(["--extract", "--touch", "--file=examples.tar"])
            .read()?;

        let (from, loopback) = (
            old.path().join("examples/key-value"),
            "examples/loopback.rs",
        );
        fs::create_dir(from.join("examples"))?;
        fs::rename(old.path().join(loopback), from.join(loopback))?;
        Self::on_snapshot(&from, "released", snapshot)
    }

    fn on_snapshot(from: &Path, label: &str, snapshot: &Snapshot) -> Result<Self> {
        let example = Self::copy(from, label, |manifest| {
            redirect(manifest, |_| Ok(("git", snapshot.url.as_str().into())))
        })?;
        // First, since a build script may depend on the time of the lock file too.
        example.cargo("update", None)?.arg("--workspace").read()?;
        backdate(example.folder.path(), snapshot.since)?;
        Ok(example)
    }

    /// Its library alone, on an unpacked `bluebell` package with only that `feature`.
    pub(super) fn on_package(package: &Path, feature: &str) -> Result<Self> {
        Self::copy(&original(), "package", |manifest| {
            manifest.remove("dev-dependencies");
            let features = toml::toml! {
                firmware = []
                process = []
            };
            manifest.insert("features".into(), features.into());
            let path = text(package)?;
            let bluebell = toml::toml! {
                path = path
                default-features = false
                features = [feature]
            };
            let dependencies = manifest["dependencies"].as_table_mut();
            let dependencies = dependencies.context("the example has no dependencies")?;
            dependencies.retain(|_, dependency| dependency.get("path").is_none());
            dependencies.insert("bluebell".into(), bluebell.into());
            Ok(())
        })
    }

    /// `label` goes in its version, so that cargo never takes one copy's builds for another's.
    fn copy(from: &Path, label: &str, edit: impl FnOnce(&mut Table) -> Result<()>) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let entries = WalkDir::new(from).min_depth(1).into_iter();
        for entry in entries.filter_entry(|entry| entry.file_name() != "target") {
            let entry = entry?;
            let to = folder.path().join(entry.path().strip_prefix(from)?);
            match entry.file_type().is_dir() {
                true => fs::create_dir(to)?,
                false => drop(fs::copy(entry.path(), to)?),
            }
        }
        // Other people's crates keep the versions that the workspace is tested with.
        fs::copy(root().join("Cargo.lock"), folder.path().join("Cargo.lock"))?;

        let file = folder.path().join("Cargo.toml");
        let mut manifest: Table = fs::read_to_string(&file)?.parse()?;
        let package = manifest.get_mut("package").and_then(Value::as_table_mut);
        let package = package.context("the manifest has no package")?;
        package.insert("version".into(), format!("0.0.0-{label}").into());
        edit(&mut manifest)?;
        fs::write(file, manifest.to_string())?;
        Ok(Self { folder })
    }

    /// `cargo SUBCOMMAND` in its folder, for a bare-metal target or else the host.
    pub(crate) fn cargo(&self, subcommand: &str, target: Option<&str>) -> Result<Command> {
        let mut cargo = match target {
            Some(target) => cargo::cross(subcommand, target)?,
            None => cargo::host(subcommand),
        };
        // Our own log level must not stand in for the example's.
        cargo.current_dir(&self.folder).env_remove("DEFMT_LOG");
        cargo.env("CARGO_TARGET_DIR", builds()?);
        Ok(cargo)
    }
}

fn original() -> PathBuf {
    root().join("examples/key-value")
}

fn text(path: &Path) -> Result<&str> {
    (path.to_str()).with_context(|| format!("{} is not UTF-8", path.display()))
}

/// Replaces each dependency's `path` with the key and value that `source` gives for it.
fn redirect(
    manifest: &mut Table,
    source: impl Fn(&str) -> Result<(&'static str, Value)>,
) -> Result<()> {
    let lists = (manifest.iter_mut())
        .filter(|(name, _)| name.ends_with("dependencies"))
        .filter_map(|(_, list)| list.as_table_mut());
    let dependencies = lists
        .flatten()
        .filter_map(|(_, entry)| entry.as_table_mut());
    for dependency in dependencies {
        if let Some(Value::String(path)) = dependency.remove("path") {
            let (key, value) = source(&path)?;
            dependency.insert(key.into(), value);
        }
    }
    Ok(())
}
