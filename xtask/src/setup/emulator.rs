//! QEMU and its UEFI firmware: the machine's own, or else Debian's, unpacked in the cache.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::Signal;

use super::cache::Cache;
use super::debian;
use crate::process::{Run, command, command_ended_by};

const PROGRAM: &str = "qemu-system-x86_64";
/// QEMU has had this since 10.1.
const DEVICE: &str = "vfio-user-pci";
/// QEMU says this of every such device.
pub(crate) const HARMLESS: &str = "Could not enable error recovery";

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
        let mut command = debian::program_under(&usr, PROGRAM, Signal::KILL)?;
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
    eprintln!("Fetching QEMU and OVMF from Debian 13's backports (200 MB unpacked, once)");
    let backports = [
        r#"--setup-hook=sed -i "1{p;s/ trixie / trixie-backports /}" "$1/etc/apt/sources.list""#,
        r#"--aptopt=APT::Default-Release "trixie-backports""#,
    ];
    debian::unpack(folder, &["qemu-system-x86", "ovmf"], &backports)
}
