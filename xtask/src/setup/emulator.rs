//! QEMU and its UEFI firmware: the machine's own, or else Debian's, unpacked in the cache.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, geteuid};

use super::cache::Cache;
use crate::process::{Run, command, command_ended_by};

const PROGRAM: &str = "qemu-system-x86_64";
/// QEMU has had this since 10.1.
const DEVICE: &str = "vfio-user-pci";

/// Where Debian, Fedora, Arch and QEMU's own build put UEFI, under the installation's prefix.
const UEFI_FILES: [&str; 4] = [
    "share/OVMF/OVMF_CODE_4M.fd",
    "share/edk2/ovmf/OVMF_CODE.fd",
    "share/edk2/x64/OVMF_CODE.4m.fd",
    "share/qemu/edk2-x86_64-code.fd",
];

/// A QEMU that can attach the model.
pub(crate) struct Emulator {
    /// Starts it. It is killed when the starting thread ends.
    pub(crate) command: Command,
    /// UEFI, as a flash image.
    pub(crate) uefi: PathBuf,
}

impl Emulator {
    /// Finds one, or fetches one.
    pub(crate) fn provide() -> Result<Self> {
        match Self::installed() {
            Some(emulator) => Ok(emulator),
            None => Self::unpacked().context(format!(
                "no suitable QEMU: install QEMU 10.1 or later ({PROGRAM}) and OVMF, or on Debian \
                 and Ubuntu install mmdebstrap, with which xtask fetches both"
            )),
        }
    }

    fn installed() -> Option<Self> {
        let program = which::which(PROGRAM).ok()?;
        let devices = command(&program).args(["-device", "help"]).read().ok()?;
        if !devices.contains(DEVICE) {
            return None;
        }
        let prefix = program.canonicalize().ok()?.ancestors().nth(2)?.to_owned();
        Some(Self {
            command: command_ended_by(program, Signal::KILL),
            uefi: uefi_under(&prefix).or_else(|| uefi_under(Path::new("/usr")))?,
        })
    }

    fn unpacked() -> Result<Self> {
        let usr = Cache::of_user()?
            .get_or_fetch("qemu-x86", fetch)?
            .join("usr");
        let (multiarch, interpreter) = match env::consts::ARCH {
            "aarch64" => ("aarch64-linux-gnu", "ld-linux-aarch64.so.1"),
            _ => ("x86_64-linux-gnu", "ld-linux-x86-64.so.2"),
        };
        // It is newer than this machine's C library may be, so it runs on the one that came with it.
        let libraries = usr.join("lib").join(multiarch);
        let mut command = command_ended_by(libraries.join(interpreter), Signal::KILL);
        command.env("QEMU_MODULE_DIR", libraries.join("qemu"));
        command.arg("--library-path").arg(&libraries);
        command.arg(usr.join("bin").join(PROGRAM));
        for data in ["share/qemu", "share/seabios"] {
            command.arg("-L").arg(usr.join(data));
        }
        let uefi = uefi_under(&usr).with_context(|| {
            format!("{} has no OVMF: delete it to fetch it anew", usr.display())
        })?;
        Ok(Self { command, uefi })
    }
}

fn uefi_under(prefix: &Path) -> Option<PathBuf> {
    (UEFI_FILES.iter().map(|file| prefix.join(file))).find(|file| file.is_file())
}

fn fetch(folder: &Path) -> Result<()> {
    let root = geteuid().is_root();
    if which::which("mmdebstrap").is_err() {
        ensure!(root, "mmdebstrap is missing, and only root can install it");
        eprintln!("Installing mmdebstrap with apt-get");
        let install = ["install", "--yes", "mmdebstrap", "debian-archive-keyring"];
        for args in [&["update"][..], &install] {
            let mut apt = command("apt-get");
            apt.env("DEBIAN_FRONTEND", "noninteractive");
            apt.args(["-o", "DPkg::Lock::Timeout=300"])
                .args(args)
                .read()?;
        }
    }
    eprintln!("Fetching QEMU and OVMF from Debian 13's backports (200 MB unpacked, once)");
    command("mmdebstrap")
        .args((!root).then_some("--mode=chrootless"))
        .args(["--variant=extract", "--format=directory"])
        .arg(r#"--setup-hook=sed -i "1{p;s/ trixie / trixie-backports /}" "$1/etc/apt/sources.list""#)
        .arg(r#"--aptopt=APT::Default-Release "trixie-backports""#)
        .args(["--include=qemu-system-x86,ovmf", "trixie"])
        .arg(folder)
        .read()
        .map(drop)
}
