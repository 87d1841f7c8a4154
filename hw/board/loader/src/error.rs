//! Why the firmware could not be started.

use core::fmt;

use bluebell_handoff::Refusal;

pub(crate) enum Error {
    Uefi(uefi::Error),
    NoFirmware,
    NoAcpi,
    Elf(elf::ParseError),
    WrongKind,
    OutOfBounds,
    Relocation { kind: u32 },
    NoMemory { bytes: usize },
    NotExecutable(uefi::Error),
    Card(Refusal),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uefi(error) => write!(f, "{error}"),
            Self::NoFirmware => f.write_str("this loader carries no firmware"),
            Self::NoAcpi => f.write_str(
                "ACPI describes no PCI Express: choose ACPI over a device tree in the UEFI setup",
            ),
            Self::Elf(error) => write!(f, "the firmware is not a valid ELF file: {error}"),
            Self::WrongKind => f.write_str(
                "the firmware is not a position-independent executable for this processor",
            ),
            Self::OutOfBounds => f.write_str("the firmware names an address outside itself"),
            Self::Relocation { kind } => {
                write!(
                    f,
                    "the firmware has a relocation of unsupported type {kind}"
                )
            }
            Self::NotExecutable(error) => write!(
                f,
                "UEFI will not let the firmware's code run ({}): turn off memory protection in its setup",
                error.status()
            ),
            Self::Card(refusal) => write!(f, "{refusal}"),
            Self::NoMemory { bytes } => {
                write!(f, "the firmware needs {bytes} contiguous bytes of memory")
            }
        }
    }
}

impl From<uefi::Error> for Error {
    fn from(error: uefi::Error) -> Self {
        Self::Uefi(error)
    }
}

impl From<elf::ParseError> for Error {
    fn from(error: elf::ParseError) -> Self {
        Self::Elf(error)
    }
}
