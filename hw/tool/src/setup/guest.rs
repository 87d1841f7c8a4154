//! The Debian guest: a kernel, and an initramfs that is its whole file system.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use super::cache::Cache;
use super::debian;
use crate::linux::archive::Archive;
use crate::process::Run;

const PACKAGES: [&str; 13] = [
    "bash",
    "busybox",
    "coreutils",
    "dash",
    "ibverbs-providers",
    "ibverbs-utils",
    "iproute2",
    "kmod",
    "linux-image-amd64",
    "pciutils",
    "perftest",
    "rdma-core",
    "rdmacm-utils",
];

const MODULES: [&str; 10] = [
    "8021q",
    "crc32_generic",
    "ib_umad",
    "ib_uverbs",
    "mlx4_en",
    "mlx4_ib",
    "mlx5_ib",
    "rdma_rxe",
    "rdma_ucm",
    "virtio_net",
];

/// Every byte of the initramfs costs boot time.
const LEFT_OUT: [&str; 8] = [
    "boot",
    "dev",
    "usr/lib/modules",
    "usr/lib/systemd",
    "usr/share/doc",
    "usr/share/info",
    "usr/share/locale",
    "usr/share/man",
];

/// Part of each cache entry's key. Raise it when the same lists come to give another guest.
const RECIPE: u32 = 1;

pub(crate) struct System {
    pub(crate) kernel: PathBuf,
    pub(crate) initramfs: PathBuf,
}

impl System {
    /// Finds or builds the guest that has `packages` and `modules` beside the usual ones.
    pub(crate) fn provide(packages: &[&str], modules: &[&str]) -> Result<Self> {
        let (packages, modules) = (union(packages, &PACKAGES), union(modules, &MODULES));
        let cache = Cache::of_user()?;
        let build = |folder: &Path| {
            let tree = unpacked(&packages)?;
            eprintln!("Packing the guest (once for these packages and modules)");
            pack(&tree, &modules, folder)
        };
        let folder = (cache.get_or_fetch(&key("guest", &[&packages, &modules]), build))
            .context("cannot build the Linux guest")?;
        Ok(Self {
            kernel: folder.join("kernel"),
            initramfs: folder.join("initramfs"),
        })
    }
}

/// The folder that holds all the files of `packages` and the usual ones.
pub fn unpacked(packages: &[&str]) -> Result<PathBuf> {
    let packages = union(packages, &PACKAGES);
    Cache::of_user()?.get_or_fetch(&key("debian", &[&packages]), |tree| fetch(tree, &packages))
}

fn union<'a>(chosen: &[&'a str], usual: &[&'a str]) -> Vec<&'a str> {
    Vec::from_iter(BTreeSet::from_iter([chosen, usual].concat()))
}

fn key(kind: &str, lists: &[&[&str]]) -> String {
    let digest = Sha256::digest(format!("{RECIPE} {lists:?}"));
    format!("{kind}-{digest:.16x}")
}

fn fetch(tree: &Path, packages: &[&str]) -> Result<()> {
    eprintln!("Fetching Linux and its tools from Debian 13 (250 MB or more unpacked, once)");
    debian::unpack(tree, packages, &["--architectures=amd64"])?;
    index_modules(tree, &kernel_version(tree)?)
}

fn kernel_version(tree: &Path) -> Result<String> {
    let mut versions = fs::read_dir(tree.join("usr/lib/modules"))?;
    let folder = versions
        .next()
        .context("Debian's kernel has no modules")??;
    Ok(folder.file_name().to_string_lossy().into())
}

/// kmod looks for `lib/modules`, which is under `usr`.
fn index_modules(tree: &Path, version: &str) -> Result<()> {
    let mut depmod = debian::tool("depmod", "kmod")?;
    depmod.arg("--basedir").arg(tree.join("usr")).arg(version);
    depmod.read().map(drop)
}

fn pack(tree: &Path, modules: &[&str], folder: &Path) -> Result<()> {
    fs::create_dir(folder)?;
    let version = kernel_version(tree)?;
    let kernel = tree.join(format!("boot/vmlinuz-{version}"));
    fs::copy(kernel, folder.join("kernel"))?;
    let chosen = tempfile::tempdir_in(folder)?;
    choose_modules(tree, &version, modules, chosen.path())?;

    let mut archive = Archive::new(File::create(folder.join("initramfs"))?);
    archive.tree(tree, Path::new(""), &LEFT_OUT)?;
    let modules = Path::new("usr/lib/modules");
    archive.tree(&chosen.path().join(modules), modules, &[])?;
    for name in ["bin", "sbin", "lib", "lib64"] {
        archive.link(name, &format!("usr/{name}"))?;
    }
    archive.finish()
}

/// Puts `modules` and those that they need in the tree `chosen`, uncompressed so as to load fast.
fn choose_modules(tree: &Path, version: &str, modules: &[&str], chosen: &Path) -> Result<()> {
    let mut files = BTreeSet::new();
    for module in modules {
        let mut modprobe = debian::tool("modprobe", "kmod")?;
        modprobe.arg("--dirname").arg(tree.join("usr"));
        modprobe.args(["--config=/dev/null", "--set-version", version]);
        let steps = (modprobe.args(["--show-depends", module]).read())
            .with_context(|| format!("Linux {version} has no module {module}"))?;
        let paths = (steps.lines()).filter_map(|step| step.trim_end().strip_prefix("insmod "));
        files.extend(paths.map(PathBuf::from));
    }
    for file in files {
        let copy = chosen.join(file.strip_prefix(tree)?).with_extension("");
        fs::create_dir_all(copy.parent().context("a module is in no folder")?)?;
        let mut copy = BufWriter::new(File::create(copy)?);
        lzma_rs::xz_decompress(&mut BufReader::new(File::open(&file)?), &mut copy)?;
        copy.flush()?;
    }
    for list in ["order", "builtin", "builtin.modinfo"] {
        let list = format!("usr/lib/modules/{version}/modules.{list}");
        fs::copy(tree.join(&list), chosen.join(&list))?;
    }
    index_modules(chosen, version)
}
