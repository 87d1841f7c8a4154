//! The command line of `cargo bluebell`.

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use bluebell_model::Fault;
use bluebell_plan::Verdict;
use bluebell_plan::answer::row;
use clap::{Args, Parser};

use crate::arch::Arch;
use crate::card::fault_help;
use crate::project::{ProjectFlags, new};
use crate::qemu::NO_LINK_TRAINING;
use crate::qemu::watch::Message;
use crate::sources::Sources;
use crate::{image, linux, log, qemu};

/// Makes, builds, boots, packs and decodes a Bluebell firmware.
#[derive(Parser)]
#[command(name = "cargo-bluebell", bin_name = "cargo bluebell", version)]
enum Command {
    /// Make a project, with a firmware that serves RDMA clients
    New(new::Flags),
    /// Build the project's firmware, and print the path of its ELF file
    Build {
        /// The processor's architecture. A BlueField's is aarch64
        #[arg(long, value_enum, default_value_t, ignore_case = true)]
        arch: Arch,
        #[command(flatten)]
        project: ProjectFlags,
    },
    /// Boot the firmware on a modelled card, and show its log
    #[command(mut_group("ProjectFlags", |flags| flags.conflicts_with_all(["elf", "image"])))]
    Qemu {
        #[command(flatten)]
        boot: Boot,
        #[command(flatten)]
        project: ProjectFlags,
    },
    /// Write the firmware as a disk image and a UEFI program, to flash
    #[command(mut_group("ProjectFlags", |flags| flags.conflicts_with("elf")))]
    Image {
        #[command(flatten)]
        flags: image::Flags,
        #[command(flatten)]
        project: ProjectFlags,
    },
    /// Cable the firmware to Debian with Soft-RoCE, and run a script or a shell there
    #[command(mut_group("ProjectFlags", |flags| flags.conflicts_with("elf")))]
    Linux {
        #[command(flatten)]
        flags: linux::Flags,
        #[command(flatten)]
        project: ProjectFlags,
    },
    /// Decode what a machine writes to its serial port, or sends by UDP
    Log(log::Flags),
    /// Be cargo's runner, so that `cargo run` does what `qemu` does
    #[command(mut_arg("elf", |flag| flag.hide(true)), mut_arg("image", |flag| flag.hide(true)))]
    Runner {
        /// The firmware that cargo has built
        #[arg(value_name = "ELF", conflicts_with_all = ["elf", "image"])]
        built: PathBuf,
        #[command(flatten)]
        boot: Boot,
    },
}

#[derive(Args)]
struct Boot {
    #[arg(long = "fault", value_name = "FAULT", help = fault_help())]
    faults: Vec<Fault>,
    #[command(flatten)]
    qemu: qemu::Flags,
}

/// Does what this process's arguments ask for.
pub fn run() -> Result<Verdict> {
    // Cargo passes on the word by which it found us.
    let is_from_cargo = env::args_os().nth(1).is_some_and(|word| word == "bluebell");
    match Command::parse_from(env::args_os().skip(is_from_cargo.into())) {
        Command::New(flags) => new::run(&flags),
        Command::Build { arch, project } => {
            writeln!(io::stdout(), "{}", project.build(arch)?.display())?;
            Ok(Verdict::Passed)
        }
        Command::Qemu { boot, project } => boot.run(&project),
        Command::Image { flags, project } => flags.pack(project.image(&flags.firmware)?),
        Command::Linux { flags, project } => flags.run_with_firmware(|it| project.image(it)),
        Command::Log(flags) => log::run(&flags),
        Command::Runner { built, mut boot } => {
            boot.qemu.host.firmware.elf = Some(built);
            boot.run(&ProjectFlags::default())
        }
    }
}

impl Boot {
    fn run(&self, project: &ProjectFlags) -> Result<Verdict> {
        let profile = self.qemu.profile(&self.faults)?;
        let disk = (self.qemu.host).disk(Sources::Nearest, |it| project.image(it))?;
        let (faults, out) = (
            [&[NO_LINK_TRAINING], &self.faults[..]].concat(),
            &mut io::stdout(),
        );
        (self.qemu).boot(disk, &profile, &faults, out, |_| Ok(Message::Plain))?;
        row(out, "Firmware", "passed")?;
        Ok(Verdict::Passed)
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;
    use clap::error::ErrorKind;

    use super::*;

    #[test]
    fn flags_that_would_be_ignored_are_refused() {
        Command::command().debug_assert();
        for line in [
            "qemu --elf a --bin b",
            "qemu --image a --features b",
            "qemu --image a --use-card 01:00.0",
            "image --out a --elf b --bin c",
            "linux --elf a --bin b",
            "runner a --image b",
            "log --elf a --udp 5140 b",
        ] {
            let parsed =
                Command::try_parse_from(["cargo-bluebell"].into_iter().chain(line.split(' ')));
            let kind = parsed.err().map(|error| error.kind());
            assert_eq!(kind, Some(ErrorKind::ArgumentConflict), "{line}");
        }
    }
}
