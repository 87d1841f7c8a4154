//! The two architectures, and the names that tools have for them.

use anyhow::{Result, bail};
use clap::ValueEnum;
use object::{Architecture, Object};

/// A processor's architecture.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Arch {
    /// Intel's and AMD's
    #[default]
    #[value(name = "x86_64", alias = "amd64")]
    X86_64,
    /// Arm's
    #[value(alias = "arm64")]
    Aarch64,
}

impl Arch {
    /// Both.
    pub const ALL: [Self; 2] = [Self::X86_64, Self::Aarch64];

    /// That of an ELF file.
    pub fn of(elf: &[u8]) -> Result<Self> {
        match object::File::parse(elf)?.architecture() {
            Architecture::X86_64 => Ok(Self::X86_64),
            Architecture::Aarch64 => Ok(Self::Aarch64),
            other => bail!("it is for {other:?}, and not for x86_64 or aarch64"),
        }
    }

    /// As Rust's targets and QEMU spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    /// What UEFI looks for on a removable disk, in `EFI/BOOT`.
    pub fn boot_file(self) -> &'static str {
        match self {
            Self::X86_64 => "BOOTX64.EFI",
            Self::Aarch64 => "BOOTAA64.EFI",
        }
    }
}
