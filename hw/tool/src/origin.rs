//! The git repository from which a new project takes Bluebell.

use std::collections::BTreeMap;
use std::{env, fs};

use percent_encoding::percent_decode_str;
use serde::Deserialize;

/// How cargo's record names this tool.
pub const PACKAGE: &str = concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION"));

/// The keys of a cargo dependency on it, with their values: `git`, and perhaps a branch or the like.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin(pub Vec<(&'static str, String)>);

/// Cargo's `.crates.toml`: for each package that it has installed, its binaries.
#[derive(Deserialize)]
struct Installed {
    v1: BTreeMap<String, Vec<String>>,
}

impl Origin {
    pub(crate) fn at(url: &str) -> Result<Self, &'static str> {
        match url.split_once("://") {
            Some((scheme, rest)) if !scheme.is_empty() && !rest.is_empty() => {
                Ok(Self(vec![("git", url.into())]))
            }
            _ => Err(
                "cargo takes a whole URL: https://HOST/PATH, ssh://git@HOST/PATH or file:///PATH",
            ),
        }
    }

    /// The one that `cargo install --git` took this program from.
    pub(crate) fn of_this_program() -> Option<Self> {
        let program = env::current_exe().ok()?;
        let record = program.parent()?.with_file_name(".crates.toml");
        Self::recorded(&fs::read_to_string(record).ok()?)
    }

    /// The one that cargo's `.crates.toml` gives for this tool.
    pub fn recorded(record: &str) -> Option<Self> {
        let Installed { v1 } = toml::from_str(record).ok()?;
        let source = (v1.keys()).find_map(|id| id.strip_prefix(PACKAGE)?.strip_prefix(" (git+"))?;
        let (source, _commit) = source.rsplit_once('#')?;
        let (url, query) = source.split_once('?').unwrap_or((source, ""));
        // A password or a token must not slip into a file that gets shared. SSH's user is no secret.
        let (scheme, rest) = url.split_once("://")?;
        let user = rest.split('/').next()?.rsplit_once('@');
        if user.is_some_and(|(user, _)| scheme != "ssh" || user.contains(':')) {
            return None;
        }
        let mut origin = Self::at(url).ok()?;
        if let Some((key, value)) = query.split_once('=') {
            let key = ["branch", "tag", "rev"].into_iter().find(|it| *it == key)?;
            let value = percent_decode_str(value).decode_utf8().ok()?;
            origin.0.push((key, value.into()));
        }
        Some(origin)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(source: &str) -> Option<String> {
        let record = format!(
            "[v1]\n'a 1.0.0 (git+https://example.com/a#1)' = ['a']\n\
             '{PACKAGE} ({source})' = ['cargo-bluebell']"
        );
        let keys = Origin::recorded(&record)?.0.into_iter();
        Some(Vec::from_iter(keys.map(|(key, value)| format!("{key}={value}"))).join(" "))
    }

    #[test]
    fn the_url_and_the_branch_come_from_cargos_record() {
        for (source, expected) in [
            ("git+file:///a%20b/c@d#0123", "git=file:///a%20b/c@d"),
            (
                "git+ssh://git@example.com/b#0123",
                "git=ssh://git@example.com/b",
            ),
            (
                "git+https://example.com/b?branch=x%2Fy#0123",
                "git=https://example.com/b branch=x/y",
            ),
        ] {
            assert_eq!(keys(source).as_deref(), Some(expected));
        }
    }

    #[test]
    fn no_url_is_guessed_and_no_secret_is_copied() {
        for source in [
            "path+file:///clone/hw/tool",
            "git+https://me:secret@example.com/b#0123",
            "git+https://token@example.com/b#0123",
            "git+https://example.com/b?other=1#0123",
        ] {
            assert_eq!(keys(source), None, "{source}");
        }
        assert!(Origin::at("git@example.com:b").is_err());
    }
}
