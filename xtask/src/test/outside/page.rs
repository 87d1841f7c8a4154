//! Types the commands of `docs/own-firmware.md` in an empty folder, and checks what they print.

use std::path::{Path, PathBuf};
use std::{env, fs, iter};

use anyhow::{Context, Result, bail, ensure};
use bluebell::KIB;
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use regex::Regex;

use super::install::prepare_install;
use super::snapshot::{Snapshot, backdate};
use super::{AARCH64, X86_64, example, output_of};
use crate::cargo::root;
use crate::process::command;

/// To have opened an interface and a connection manager.
const MOST_STACK: usize = 48 * KIB;
/// Enough for a command that first has everything to fetch and build.
const PATIENCE: &str = "20m";

/// A command, and the lines that the page shows under it.
#[derive(Debug, PartialEq)]
struct Step {
    command: String,
    shown: Vec<String>,
}

pub(super) fn holds(snapshot: &Snapshot) -> Result<()> {
    let steps = steps(&fs::read_to_string(root().join("docs/own-firmware.md"))?)?;
    let (tools, empty) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let (mut folder, mut boots) = (PathBuf::from(empty.path()), Vec::new());
    for step in &steps {
        if let Some(project) = step.command.strip_prefix("cd ") {
            folder.push(project);
            backdate(&folder, snapshot.since)?;
            continue;
        }
        let typed = || format!("$ {}", step.command);
        let output = type_in(&step.command, &folder, tools.path(), snapshot).with_context(typed)?;
        step.is_borne_out_by(&output).with_context(typed)?;
        if step.command.starts_with("cargo run") {
            boots.push((&step.command, output));
        }
    }
    for target in [X86_64, AARCH64] {
        let boot = boots.iter().find(|(command, _)| command.contains(target));
        let (_, log) = boot.with_context(|| format!("the page runs no firmware for {target}"))?;
        check_stack(log).context(target)?;
    }
    Ok(())
}

/// Only the environment differs from a reader's: where things are installed, and where builds are kept.
fn type_in(line: &str, folder: &Path, tools: &Path, snapshot: &Snapshot) -> Result<String> {
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(iter::once(tools.join("bin")).chain(env::split_paths(&path)))?;
    let mut shell = command("timeout");
    // The snapshot's URL has nothing that a shell would take for its own.
    shell.args([PATIENCE, "sh", "-c", &line.replace("URL", &snapshot.url)]);
    shell.current_dir(folder).env("PATH", path);
    for ours in ["CARGO_MANIFEST_DIR", "DEFMT_LOG", "RUST_MIN_STACK"] {
        shell.env_remove(ours);
    }
    shell.env("CARGO_TARGET_DIR", example::builds()?);
    if line.starts_with("cargo install") {
        prepare_install(&mut shell, snapshot, tools)?;
    }
    output_of(&mut shell)
}

fn check_stack(log: &str) -> Result<()> {
    let figure = Regex::new(r"stack: (\d+) of")?.captures(log);
    let used: usize = figure.context("the log gives no stack use")?[1].parse()?;
    ensure!(
        used < MOST_STACK,
        "the firmware used {used} bytes of stack, and may use {MOST_STACK}"
    );
    Ok(())
}

impl Step {
    /// Each line that the page shows must be a line of `output`, with `...` for any text.
    fn is_borne_out_by(&self, output: &str) -> Result<()> {
        for line in &self.shown {
            let parts = Vec::from_iter(line.split("...").map(regex::escape));
            let pattern = Regex::new(&format!("^{}$", parts.join(".*")))?;
            let is_there = output.lines().any(|line| pattern.is_match(line));
            ensure!(is_there, "the output lacks {line:?}:\n{output}");
        }
        Ok(())
    }
}

/// The steps in the `console` blocks of a page.
fn steps(page: &str) -> Result<Vec<Step>> {
    let (mut is_console, mut text) = (false, String::new());
    for event in Parser::new(page) {
        match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(kind))) => {
                is_console = &*kind == "console";
            }
            Event::Text(lines) if is_console => text += &lines,
            _ => is_console = false,
        }
    }
    let mut steps = Vec::<Step>::new();
    for line in text.lines() {
        match (line.strip_prefix("$ "), steps.last_mut()) {
            (_, Some(step)) if step.command.ends_with('\\') => step.command.extend(["\n", line]),
            (Some(command), _) => steps.push(Step {
                command: command.into(),
                shown: Vec::new(),
            }),
            (None, Some(step)) => step.shown.push(line.into()),
            (None, None) => bail!("{line:?} comes before any command"),
        }
    }
    Ok(steps)
}

#[test]
fn only_console_blocks_are_typed_and_their_lines_must_be_printed() {
    let page = "```sh\n$ no\n```\n```console\n$ one \\\n  more\n... 1.0 ok\n$ two\n```\n$ no";
    let [one, two] = steps(page).unwrap().try_into().unwrap();
    assert_eq!([&one.command, &two.command], ["one \\\n  more", "two"]);
    assert!(one.is_borne_out_by("first\ntest 1.0 ok\n").is_ok());
    for output in ["", "test 110 ok", "test 1.0 ok, or not"] {
        assert!(one.is_borne_out_by(output).is_err(), "{output}");
    }
}

#[test]
fn a_stack_that_is_too_deep_or_unknown_fails() {
    assert!(check_stack("stack: 49151 of 1048576 bytes used").is_ok());
    assert!(check_stack("stack: 49152 of 1048576 bytes used").is_err());
    assert!(check_stack("serving").is_err());
}
