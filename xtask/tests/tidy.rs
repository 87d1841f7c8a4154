//! The repository's rules, each with a workspace that breaks it to show that the check can fail.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use cargo_metadata::{DependencyKind, Metadata, MetadataCommand, Package};
use tempfile::TempDir;
use walkdir::WalkDir;

const LIBRARY: &str = "bluebell";
const BOARD_SUPPORT: &str = "bluebell-firmware";
/// The binaries that join an application to the board support.
const IMAGES: &str = "bluebell-images";
/// The binary that joins them to the Linux board.
const COMMAND: &str = "bluebell-cli";
const BARE_METAL: [&str; 3] = [LIBRARY, BOARD_SUPPORT, IMAGES];
/// `cargo bluebell`, which every user compiles.
const TOOL: &str = "bluebell-tool";
const MODEL: &str = "bluebell-model";
const BOARDS: &str = "hw/board";
const APPLICATIONS: &str = "hw/app";
const THE_FOUR: [&str; 4] = ["bitvec", "defmt", "heapless", "volatile-register"];

struct Workspace(Metadata);

impl Workspace {
    fn at(root: &Path) -> Self {
        let metadata = MetadataCommand::new().current_dir(root).no_deps().exec();
        Self(metadata.unwrap())
    }

    fn ours() -> Self {
        Self::at(Path::new(env!("CARGO_MANIFEST_DIR")))
    }

    fn member(&self, name: &str) -> Option<&Package> {
        self.0.packages.iter().find(|member| *member.name == name)
    }

    /// `name`, and every member that it may be built with, whatever the features and the target.
    fn built_from(&self, name: &str) -> Vec<&Package> {
        let package = self.member(name).expect(name);
        let members = dependencies(package).filter(|name| self.member(name).is_some());
        let mut packages: Vec<_> = members.flat_map(|name| self.built_from(name)).collect();
        packages.push(package);
        packages
    }

    fn outside_dependencies(&self, name: &str) -> BTreeSet<&str> {
        (self.built_from(name).into_iter().flat_map(dependencies))
            .filter(|name| self.member(name).is_none() && !THE_FOUR.contains(name))
            .collect()
    }

    fn sources_with_a_heap(&self, name: &str) -> BTreeSet<PathBuf> {
        let folders =
            (self.built_from(name).into_iter()).map(|p| p.manifest_path.with_file_name("src"));
        (folders.flat_map(WalkDir::new))
            .map(|entry| entry.unwrap().into_path())
            .filter(|path| path.extension().is_some_and(|ending| ending == "rs"))
            .filter(|path| {
                let code = fs::read_to_string(path).unwrap();
                let code: String = code.split_whitespace().collect();
                code.contains("externcratealloc") || code.contains("#[global_allocator]")
            })
            .collect()
    }

    /// Each crate in a build of `name` for `target`, followed by the features that it has on.
    fn tree(&self, name: &str, target: &str) -> Vec<String> {
        let tree = Command::new(env!("CARGO"))
            .current_dir(&self.0.workspace_root)
            .args(["tree", "--package", name, "--all-features"])
            .args(["--target", target, "--prefix", "none"])
            .args(["--edges", "normal,no-proc-macro", "--format", "{lib} {f}"])
            .output()
            .unwrap();
        assert!(tree.status.success(), "{}", tree.stderr.escape_ascii());
        let tree = String::from_utf8(tree.stdout).unwrap();
        tree.lines().map(str::to_owned).collect()
    }

    /// The crates in a bare-metal build of `name` that have their `alloc` or `std` feature on.
    fn features_with_a_heap(&self, name: &str) -> Vec<String> {
        (self.tree(name, "x86_64-unknown-none").into_iter())
            .filter(|line| {
                line.split([' ', ','])
                    .any(|word| matches!(word, "alloc" | "std"))
            })
            .collect()
    }

    fn tool_compiles_the_library(&self) -> bool {
        let crates = self.tree(TOOL, "x86_64-unknown-linux-gnu");
        crates
            .iter()
            .any(|line| line.split(' ').next() == Some(LIBRARY))
    }

    fn model_knows_the_library(&self) -> bool {
        let mut packages = self.built_from(MODEL).into_iter();
        packages.any(|package| *package.name == LIBRARY)
    }

    fn is_in(&self, package: &Package, folder: &str) -> bool {
        (package.manifest_path).starts_with(self.0.workspace_root.join(folder))
    }

    /// Each member in the folder `from` that may be built with a member in the folder `to`.
    /// The images and the command are left out, since joining the two is their job.
    fn dependencies_between(&self, from: &str, to: &str) -> BTreeSet<(&str, &str)> {
        let mut found = BTreeSet::new();
        for user in (self.0.packages.iter())
            .filter(|it| self.is_in(it, from) && ![IMAGES, COMMAND].contains(&it.name.as_str()))
        {
            let used = self.built_from(&user.name).into_iter();
            let used = used.filter(|used| self.is_in(used, to));
            found.extend(used.map(|used| (user.name.as_str(), used.name.as_str())));
        }
        found
    }
}

fn dependencies(package: &Package) -> impl Iterator<Item = &str> {
    (package.dependencies.iter())
        .filter(|dependency| dependency.kind != DependencyKind::Development)
        .map(|dependency| dependency.name.as_str())
}

#[test]
fn the_library_and_the_firmware_depend_on_the_four_alone() {
    let workspace = Workspace::ours();
    for name in BARE_METAL {
        let extra = workspace.outside_dependencies(name);
        assert!(extra.is_empty(), "{name} depends on {extra:?}");
    }
}

#[test]
fn the_library_and_the_firmware_have_no_heap() {
    let workspace = Workspace::ours();
    for name in BARE_METAL {
        let sources = workspace.sources_with_a_heap(name);
        assert!(sources.is_empty(), "{name} gets a heap from {sources:?}");
        let features = workspace.features_with_a_heap(name);
        assert!(features.is_empty(), "{name} gets a heap from {features:?}");
    }
}

#[test]
fn the_model_does_not_depend_on_the_library() {
    assert!(!Workspace::ours().model_knows_the_library());
}

#[test]
fn installing_the_tool_does_not_compile_the_library() {
    assert!(!Workspace::ours().tool_compiles_the_library());
}

#[test]
fn boards_and_applications_meet_only_in_the_images_and_the_command() {
    let workspace = Workspace::ours();
    for (from, to) in [(BOARDS, APPLICATIONS), (APPLICATIONS, BOARDS)] {
        assert_eq!(workspace.dependencies_between(from, to), [].into());
        // The rule would hold of folders that had been renamed, too.
        let mut parts = workspace.built_from(IMAGES).into_iter();
        assert!(parts.any(|part| workspace.is_in(part, from)), "{from}");
    }
}

/// A workspace whose library breaks every rule, and whose other members depend on it. Its board
/// support may be built with an application, which in turn knows a board.
fn offender() -> (TempDir, Workspace) {
    let folder = tempfile::tempdir().unwrap();
    let write = |path: &str, text: &str| {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    };
    let package = |path: &str, name: &str, manifest: &str, code: &str| {
        let header = format!("[package]\nname = '{name}'\nedition = '2024'\n");
        write(&format!("{path}/Cargo.toml"), &(header + manifest));
        write(&format!("{path}/src/lib.rs"), code);
    };
    package("bitvec", "bitvec", "[features]\nalloc = []", "");
    package("fifth", "fifth", "", "");
    let library = "[dependencies]
        bitvec = { path = '../../bitvec', features = ['alloc'] }
        [target.'cfg(target_arch = \"aarch64\")'.dependencies]
        renamed = { package = 'fifth', path = '../../fifth', optional = true }";
    package("ours/library", LIBRARY, library, "extern  crate\nalloc;");
    let user = "[dependencies]\nbluebell = { path = '../library' }";
    let board_support = "[dependencies]
        application = { path = '../../app/application', optional = true }";
    package("ours/hw/board/uefi", BOARD_SUPPORT, board_support, "");
    package("ours/hw/board/tables", "tables", "", "");
    let application = "[dependencies]
        bluebell = { path = '../../../library' }
        tables = { path = '../../board/tables' }";
    package("ours/hw/app/application", "application", application, "");
    let images = "[dependencies]
        application = { path = '../../app/application' }
        bluebell-firmware = { path = '../uefi' }";
    package("ours/hw/board/images", IMAGES, images, "");
    package("ours/model", MODEL, user, "");
    package("ours/tool", TOOL, user, "");
    let members = "[workspace]\nresolver = '3'\nmembers = ['hw/board/images', 'model', 'tool']";
    write("ours/Cargo.toml", members);
    let workspace = Workspace::at(&folder.path().join("ours"));
    (folder, workspace)
}

#[test]
fn each_check_catches_an_offender() {
    let (_folder, workspace) = offender();
    for name in BARE_METAL {
        assert_eq!(workspace.outside_dependencies(name), ["fifth"].into());
        assert_eq!(workspace.sources_with_a_heap(name).len(), 1);
        assert_eq!(workspace.features_with_a_heap(name), ["bitvec alloc"]);
    }
    assert!(workspace.model_knows_the_library());
    assert!(workspace.tool_compiles_the_library());
    assert_eq!(
        workspace.dependencies_between(BOARDS, APPLICATIONS),
        [(BOARD_SUPPORT, "application")].into()
    );
    assert_eq!(
        workspace.dependencies_between(APPLICATIONS, BOARDS),
        [("application", "tables")].into()
    );
}
