//! The working tree as a git repository, so that what is not yet committed is tested too.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use walkdir::WalkDir;

use super::{example, take_turn};
use crate::cargo::root;
use crate::process::{Run, command};

pub(super) struct Snapshot {
    pub(super) url: String,
    pub(super) commit: String,
    /// When the working tree was first seen as it is now.
    pub(super) since: SystemTime,
    _turn: File,
}

impl Snapshot {
    pub(super) fn take() -> Result<Self> {
        let (_turn, kept) = (take_turn()?, example::kept()?);
        let url = commit(root(), &kept.join("bluebell.git"))?;
        let (commit, last) = (head(&url)?, kept.join("commit"));
        if !fs::read_to_string(&last).is_ok_and(|last| last == commit) {
            fs::write(&last, &commit)?;
        }
        let since = fs::metadata(last)?.modified()?;
        Ok(Self {
            url,
            commit,
            since,
            _turn,
        })
    }
}

/// Gives a project's files the time of the snapshot that they were made from, so that cargo keeps
/// what an earlier run built of it.
pub(super) fn backdate(project: &Path, since: SystemTime) -> Result<()> {
    for entry in WalkDir::new(project) {
        File::open(entry?.path())?.set_modified(since)?;
    }
    Ok(())
}

fn head(url: &str) -> Result<String> {
    command("git").args(["ls-remote", url, "HEAD"]).read()
}

/// Makes `repository` anew, with `tree` as its one commit, and returns its URL.
///
/// The same files give the same commit, so cargo builds them again only when one has changed.
fn commit(tree: &Path, repository: &Path) -> Result<String> {
    if repository.exists() {
        fs::remove_dir_all(repository)?;
    }
    let git = || {
        let mut git = command("git");
        // A hook that runs us has variables that name the user's own index.
        git.env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        git.env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_DIR", repository);
        for who in ["AUTHOR", "COMMITTER"] {
            git.env(format!("GIT_{who}_NAME"), "xtask");
            git.env(format!("GIT_{who}_EMAIL"), "");
            git.env(format!("GIT_{who}_DATE"), "@0 +0000");
        }
        git
    };
    git().args(["init", "--bare"]).read()?;
    for args in [&["add", "--all"][..], &["commit", "--message", "Snapshot"]] {
        git()
            .current_dir(tree)
            .env("GIT_WORK_TREE", tree)
            .args(args)
            .read()?;
    }

    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-');
    let path = percent_encode(repository.as_os_str().as_bytes(), ESCAPED);
    Ok(format!("file://{path}"))
}

#[test]
fn the_commit_changes_only_with_the_files() {
    let folder = tempfile::tempdir().unwrap();
    let [tree, repository] = ["tree", "a #1 copy"].map(|name| folder.path().join(name));
    fs::create_dir(&tree).unwrap();
    let head_with = |text: &str| {
        fs::write(tree.join("file"), text).unwrap();
        head(&commit(&tree, &repository).unwrap()).unwrap()
    };
    let [first, again, changed] = ["one", "one", "two"].map(head_with);
    assert_eq!(first, again);
    assert_ne!(first, changed);
}
