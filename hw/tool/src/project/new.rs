//! `new`: writes the template as a project of its own.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use bluebell_plan::{BadFlags, Verdict};
use clap::Args;
use toml::Value;

use crate::origin::Origin;

macro_rules! template {
    ($($path:literal),*) => {
        [$(($path, include_str!(concat!("../../template/", $path)))),*]
    };
}

const TEMPLATE: &[(&str, &str)] = &template![
    ".cargo/config.toml",
    ".gitignore",
    "Cargo.toml",
    "build.rs",
    "client.c",
    "src/lib.rs",
    "src/main.rs",
    "tests/lan.rs"
];

/// What the template calls its package, and its library.
const PLACEHOLDERS: [&str; 2] = ["my-service", "my_service"];

/// Rust's keywords, the crates that the template names, and the folders beside cargo's binaries.
const TAKEN: &str = "abstract as async await become box break const continue crate do dyn else enum \
    extern false final fn for gen if impl in let loop macro match mod move mut override priv pub ref \
    return self static struct super trait true try type typeof unsafe unsized use virtual where while \
    yield alloc core defmt proc_macro std test build deps examples incremental";

#[derive(Args)]
pub(crate) struct Flags {
    /// The name of the package, and of the folder to make for it
    #[arg(value_parser = name)]
    name: String,
    /// Bluebell's git repository [default: the one that this tool was installed from]
    #[arg(long, value_name = "URL", value_parser = Origin::at)]
    git: Option<Origin>,
}

fn name(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c);
    if !text.starts_with(|c: char| c.is_ascii_lowercase()) || !text.chars().all(is_plain) {
        return Err("a name starts with a to z, and has only those, digits, - and _");
    }
    let library = text.replace('-', "_");
    match text.starts_with("bluebell") || TAKEN.split(' ').any(|word| word == library) {
        true => Err("Rust, cargo or Bluebell has its own use for that name"),
        false => Ok(text.into()),
    }
}

pub(crate) fn run(Flags { name, git }: &Flags) -> Result<Verdict> {
    let origin = git.clone().or_else(Origin::of_this_program).ok_or_else(|| {
        let cause = "give Bluebell's repository with --git URL: this tool was not installed from \
                     one, or its URL holds a password";
        BadFlags(cause.into())
    })?;
    write(name.as_ref(), name, &origin)?;
    writeln!(
        io::stdout(),
        "Made {name}. To boot it: cd {name} && cargo bluebell qemu"
    )?;
    Ok(Verdict::Passed)
}

fn write(folder: &Path, name: &str, origin: &Origin) -> Result<()> {
    fs::create_dir(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))?;
    for &(path, text) in TEMPLATE {
        // In this order, what is put in is never replaced again.
        let [package, library] = PLACEHOLDERS;
        let mut text = (text.replace(library, &name.replace('-', "_"))).replace(package, name);
        if path == "Cargo.toml" {
            text = depend_on(origin, &text);
        }
        let file = folder.join(path);
        fs::create_dir_all(file.parent().unwrap_or(folder))
            .and_then(|()| fs::write(&file, text))
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(())
}

/// Puts the repository in place of the `path` that each of Bluebell's crates starts with.
fn depend_on(Origin(keys): &Origin, manifest: &str) -> String {
    let keys = (keys.iter()).map(|(key, value)| format!("{key} = {}", Value::from(&**value)));
    let source = Vec::from_iter(keys).join(", ");
    let redirect = |line: &str| {
        let (name, path) = line.split_once("{ path = \"")?;
        Some(format!("{name}{{ {source}{}", path.split_once('"')?.1))
    };
    (manifest.split_inclusive('\n'))
        .map(|line| redirect(line).unwrap_or_else(|| line.into()))
        .collect()
}

#[cfg(test)]
mod tests {
    use walkdir::WalkDir;

    use super::*;

    #[test]
    fn every_file_of_the_template_is_embedded() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("template");
        let is_source = |name: &std::ffi::OsStr| name != "target" && name != "Cargo.lock";
        let entries = WalkDir::new(&folder).sort_by_file_name().into_iter();
        let files = (entries.filter_entry(|entry| is_source(entry.file_name())))
            .map(|entry| entry.unwrap().into_path())
            .filter(|path| path.is_file());
        let embedded = TEMPLATE.iter().map(|(path, _)| folder.join(path));
        assert_eq!(Vec::from_iter(files), Vec::from_iter(embedded));
    }

    #[test]
    fn a_project_has_its_name_and_the_url_as_text_and_overwrites_nothing() {
        let parent = tempfile::tempdir().unwrap();
        let (folder, url) = (parent.path().join("log"), "file:///my-service/\" }\n'a\\");
        let origin = Origin::at(url).unwrap();
        write(&folder, "the-log", &origin).unwrap();
        let read = |path| fs::read_to_string(folder.join(path)).unwrap();
        let manifest: toml::Table = read("Cargo.toml").parse().unwrap();
        assert_eq!(manifest["package"]["name"].as_str(), Some("the-log"));
        for (list, name) in [
            ("dependencies", "bluebell"),
            ("dev-dependencies", "bluebell-sim"),
        ] {
            assert_eq!(manifest[list][name]["git"].as_str(), Some(url));
        }
        assert!(!read("Cargo.toml").contains("path ="));
        assert!(read("src/main.rs").contains("the_log::"));

        assert!(write(&folder, "other", &origin).is_err());
        assert!(!read("Cargo.toml").contains("other"));
    }

    #[test]
    fn a_name_that_would_not_build_is_refused() {
        assert_eq!(name("kv-2_a").unwrap(), "kv-2_a");
        for text in [
            "",
            "2a",
            "A",
            "a b",
            "../a",
            "a\"",
            "é",
            "fn",
            "while",
            "proc-macro",
            "bluebell-sim",
        ] {
            assert!(name(text).is_err(), "{text}");
        }
    }
}
