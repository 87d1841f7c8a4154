//! Imports run down the layers and never up: in the library, between the parts of `verbs`, and in
//! the model.

mod imports;

use std::path::Path;
use std::{fs, slice};

use imports::{Import, Segments, Sources};

/// The lowest comes first. Modules on one row do not import each other. A module that only has
/// layers inside it, as the root does, may re-export from all of them.
type Layers = &'static [&'static [&'static str]];

const LIBRARY: Layers = &[
    &["counters", "ip", "locals", "log", "misuse"],
    &["platform", "sizing"],
    &["dma"],
    &["task"],
    &["verbs::types"],
    &["verbs::backend"],
    &["verbs::memory"],
    &["verbs::queue"],
    &["verbs::nic"],
    &["driver::common"],
    &["driver::mlx4", "driver::mlx5"],
    &["driver::connectx"],
    &["net"],
    &["cm"],
    &["block"],
    &["block::ssd"],
    &["target"],
    &["target::nvmf", "target::srp"],
];

const MODEL: Layers = &[
    &["profile", "state", "usage", "violation"],
    &["fault"],
    &["error"],
    &["wire"],
    &["transport"],
    &["machine"],
    &["common"],
    &["mlx4", "mlx5"],
    &["card"],
    &["vfio"],
];

struct Check {
    layers: Vec<(usize, Segments)>,
    sources: Sources,
}

impl Check {
    /// The innermost layer that a module or an item is in.
    fn layer_of(&self, path: &[String]) -> Option<&(usize, Segments)> {
        let around = self
            .layers
            .iter()
            .filter(|(_, name)| path.starts_with(name));
        around.max_by_key(|(_, name)| name.len())
    }

    fn is_facade(&self, module: &[String]) -> bool {
        self.layer_of(module).is_none()
            && self.layers.iter().any(|(_, name)| name.starts_with(module))
    }

    /// The layers that a path leads to, through the re-exports of facades.
    fn resolve(&self, path: &[String]) -> Vec<&(usize, Segments)> {
        if let Some(layer) = self.layer_of(path) {
            return vec![layer];
        }
        let depth = (0..path.len()).rfind(|&depth| self.is_facade(&path[..depth]));
        let (facade, item) = path.split_at(depth.unwrap_or(0));
        let exports = self
            .sources
            .imports
            .iter()
            .filter(|export| export.module == facade);
        let sources =
            exports.filter_map(|Import { path: source, .. }| match source.split_last()? {
                (last, from) if last == "*" => Some([from, item].concat()),
                (last, from) if item.first().is_some_and(|name| name == last || name == "*") => {
                    Some([from, slice::from_ref(last), &item[1..]].concat())
                }
                _ => None,
            });
        sources.flat_map(|source| self.resolve(&source)).collect()
    }

    fn fault_of(&self, import: &Import) -> Option<String> {
        let (own_row, own) = self.layer_of(&import.module)?;
        let (file, path) = (import.file.display(), import.path.join("::"));
        let targets = self.resolve(&import.path);
        if targets.is_empty() {
            return Some(format!("{file} names {path}, which is in no layer"));
        }
        let (_, above) = targets
            .iter()
            .find(|(row, name)| row >= own_row && name != own)?;
        Some(format!("{file} imports {path} from {}", above.join("::")))
    }
}

/// Everything in the `src` folder that runs against the layers, or is outside them.
fn faults(folder: &Path, layers: Layers) -> Vec<String> {
    let named = (layers.iter().enumerate()).flat_map(|(row, names)| {
        (names.iter()).map(move |name| (row, name.split("::").map(String::from).collect()))
    });
    let check = Check {
        layers: named.collect(),
        sources: Sources::read(folder),
    };
    let Sources { modules, imports } = &check.sources;

    let strays = (modules.iter())
        .filter(|module| check.layer_of(module).is_none() && !check.is_facade(module))
        .map(|module| format!("{} is in no layer", module.join("::")));
    let missing = (check.layers.iter())
        .filter(|(_, name)| !modules.contains(name))
        .map(|(_, name)| format!("{} does not exist", name.join("::")));
    let upward = imports.iter().filter_map(|import| check.fault_of(import));
    strays.chain(missing).chain(upward).collect()
}

fn assert_layered(folder: &str, layers: Layers) {
    let faults = faults(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), layers);
    assert!(faults.is_empty(), "in {folder}:\n{}", faults.join("\n"));
}

#[test]
fn the_librarys_imports_run_down_its_layers() {
    assert_layered("src", LIBRARY);
}

#[test]
fn the_models_shared_code_imports_no_family() {
    assert_layered("hw/model/card/src", MODEL);
}

#[test]
fn each_way_of_importing_upward_is_caught() {
    const LAYERS: Layers = &[
        &["part::low"],
        &["part::high"],
        &["left", "right"],
        &["gone"],
    ];
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("part")).unwrap();
    let low = "
        use crate::part::high::Direct;
        use super::{high::{Nested as Renamed}, low::Own};
        use crate::{Reexported, Unknown};
        pub(in crate::part) fn call() { crate::left::call() }
        macro_rules! hidden { () => { $crate::right::Hidden } }
        mod inner { use super::super::high::*; use super::Own; }
        // use crate::left::Comment;";
    for (file, code) in [
        ("lib.rs", "mod part; pub use part::*;"),
        ("part/mod.rs", "pub use high::Reexported; pub use low::Own;"),
        ("part/low.rs", low),
        ("part/high.rs", "use crate::Own;"),
        (
            "left.rs",
            "use crate::right::Sibling; use crate::Reexported;",
        ),
        ("right.rs", ""),
        ("stray.rs", ""),
    ] {
        fs::write(folder.path().join(file), code).unwrap();
    }
    assert_eq!(
        faults(folder.path(), LAYERS),
        [
            "stray is in no layer",
            "gone does not exist",
            "left.rs imports right::Sibling from right",
            "part/low.rs imports part::high::Direct from part::high",
            "part/low.rs imports part::high::Nested from part::high",
            "part/low.rs imports Reexported from part::high",
            "part/low.rs names Unknown, which is in no layer",
            "part/low.rs imports left::call from left",
            "part/low.rs imports right::Hidden from right",
            "part/low.rs imports part::high::* from part::high",
        ]
    );
}
