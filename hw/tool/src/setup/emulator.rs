//! QEMU and its UEFI firmware: the machine's own, or else Debian's, unpacked in the cache.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::Signal;

use super::cache::Cache;
use super::debian;
use crate::arch::Arch;
use crate::process::{Run, command, command_ended_by};

/// QEMU has had this since 10.1.
const DEVICE: &str = "vfio-user-pci";
/// QEMU says this of every such device.
pub const HARMLESS: &str = "Could not enable error recovery";

/// Why something is skipped if [`Emulator::has_watchdog`] says no.
pub const NO_WATCHDOG: &str = "it needs the watchdogs of QEMU 11.1";

/// What emulates one architecture.
struct Kit {
    program: &'static str,
    /// Where Debian, Fedora, Arch and QEMU's own build put UEFI, under the installation's prefix.
    uefi_files: [&'static str; 4],
    debian_packages: [&'static str; 2],
    cache_name: &'static str,
}

const X86_64: Kit = Kit {
    program: "qemu-system-x86_64",
    uefi_files: [
        "share/OVMF/OVMF_CODE_4M.fd",
        "share/edk2/ovmf/OVMF_CODE.fd",
        "share/edk2/x64/OVMF_CODE.4m.fd",
        "share/qemu/edk2-x86_64-code.fd",
    ],
    debian_packages: ["qemu-system-x86", "ovmf"],
    cache_name: "qemu-x86",
};

const AARCH64: Kit = Kit {
    program: "qemu-system-aarch64",
    uefi_files: [
        "share/AAVMF/AAVMF_CODE.no-secboot.fd",
        "share/edk2/aarch64/QEMU_EFI-pflash.raw",
        "share/edk2/aarch64/QEMU_CODE.fd",
        "share/qemu/edk2-aarch64-code.fd",
    ],
    debian_packages: ["qemu-system-arm", "qemu-efi-aarch64"],
    cache_name: "qemu-arm",
};

/// A QEMU that can attach the model.
pub struct Emulator {
    /// Starts it. It is killed when the starting thread ends.
    pub command: Command,
    /// UEFI, as a flash image.
    pub uefi: PathBuf,
    /// What it emulates.
    pub arch: Arch,
}

impl Emulator {
    /// Finds one, or fetches one.
    pub fn provide(arch: Arch) -> Result<Self> {
        let kit = match arch {
            Arch::X86_64 => X86_64,
            Arch::Aarch64 => AARCH64,
        };
        let (command, uefi) = match kit.installed() {
            Some(found) => found,
            None => kit.unpacked().context(format!(
                "no suitable QEMU: install QEMU 10.1 or later ({}) and its UEFI firmware, or on \
                 Debian and Ubuntu install mmdebstrap, with which both are fetched",
                kit.program
            ))?,
        };
        Ok(Self {
            command,
            uefi,
            arch,
        })
    }

    /// Whether its machine can have a watchdog that ACPI describes.
    pub fn has_watchdog(mut self) -> Result<bool> {
        let question = match self.arch {
            Arch::X86_64 => ["-machine", "q35,help"],
            Arch::Aarch64 => ["-device", "sbsa-gwdt,help"],
        };
        Ok(self.command.args(question).read()?.contains("wdat="))
    }
}

impl Kit {
    fn installed(&self) -> Option<(Command, PathBuf)> {
        let program = which::which(self.program).ok()?;
        let devices = command(&program).args(["-device", "help"]).read().ok()?;
        if !devices.contains(DEVICE) {
            return None;
        }
        let prefix = program.canonicalize().ok()?.ancestors().nth(2)?.to_owned();
        let uefi = self
            .uefi_under(&prefix)
            .or_else(|| self.uefi_under(Path::new("/usr")))?;
        Some((command_ended_by(program, Signal::KILL), uefi))
    }

    fn unpacked(&self) -> Result<(Command, PathBuf)> {
        let usr = Cache::of_user()?
            .get_or_fetch(self.cache_name, |folder| self.fetch(folder))?
            .join("usr");
        let mut command = debian::program_under(&usr, self.program, Signal::KILL)?;
        for data in ["share/qemu", "share/seabios"] {
            command.arg("-L").arg(usr.join(data));
        }
        let missing = || format!("{} has no UEFI: delete it to fetch it anew", usr.display());
        Ok((command, self.uefi_under(&usr).with_context(missing)?))
    }

    fn uefi_under(&self, prefix: &Path) -> Option<PathBuf> {
        (self.uefi_files.iter().map(|file| prefix.join(file))).find(|file| file.is_file())
    }

    fn fetch(&self, folder: &Path) -> Result<()> {
        eprintln!(
            "Fetching {} and UEFI from Debian 13's backports (a few hundred MB, once)",
            self.program
        );
        let backports = [
            r#"--setup-hook=sed -i "1{p;s/ trixie / trixie-backports /}" "$1/etc/apt/sources.list""#,
            r#"--aptopt=APT::Default-Release "trixie-backports""#,
        ];
        debian::unpack(folder, &self.debian_packages, &backports)
    }
}
