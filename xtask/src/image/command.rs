//! `cargo xtask image`: writes the appliance as files to flash.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use bluebell_model::Profile;
use bluebell_plan::Verdict;
use bluebell_plan::answer::{count, row};
use bluebell_plan::config::Config;
use bluebell_plan::flags::CardFlags;
use bytesize::ByteSize;
use clap::Args;

use super::{Image, disk};
use crate::appliance;
use crate::arch::Arch;

#[derive(Args)]
pub(crate) struct Flags {
    /// The processor's architecture. A BlueField's is aarch64
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    arch: Arch,
    /// The appliance's settings [default: ./appliance.toml, if it is there]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder to write to. It is made if it is missing
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    card: CardFlags,
}

pub(crate) fn run(flags: &Flags) -> Result<Verdict> {
    let config = Config::find(flags.config.as_deref())?;
    let profile = flags.card.profile()?;

    let image = appliance::image(&config, &profile, flags.arch)?;
    fs::create_dir_all(&flags.out)
        .with_context(|| format!("cannot make {}", flags.out.display()))?;
    let program = image.program()?;

    let out = &mut io::stdout();
    for (extension, purpose, bytes) in [
        (
            "img",
            "a disk, for a USB stick or eMMC",
            &disk::around(&program, &[], flags.arch)?,
        ),
        ("efi", "the same program, for network boot", &program),
        ("elf", "decodes the log: keep it", &image.elf),
    ] {
        let path = flags
            .out
            .join(format!("bluebell-{}.{extension}", flags.arch.name()));
        fs::write(&path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
        let size = ByteSize(bytes.len() as u64);
        row(
            out,
            &size.to_string(),
            format!("{}: {purpose}", path.display()),
        )?;
    }
    write_memory(out, &image, &config, &profile)?;
    writeln!(out)?;
    config.summarise(out)?;
    Ok(Verdict::Passed)
}

fn write_memory(
    out: &mut dyn Write,
    image: &Image,
    config: &Config,
    profile: &Profile,
) -> Result<()> {
    let ([least, full], memory) = (config.budgets(profile)?, config.memory(profile)?);
    let (code, all) = (image.code()?, image.memory()?);
    let fixed = full.card + least.network + least.disk + full.ssds + least.rping;
    let wanted = full.srp + full.nvme;
    let targets = wanted.min(memory - fixed);
    let connections = [
        (config.settings.running_srp()).map(|srp| ("SRP", srp.connections)),
        (config.settings.running_nvme()).map(|nvme| ("NVMe", nvme.connections)),
    ];
    let connections = (connections.iter().flatten())
        .map(|(name, connections)| format!("{name}: {}", count(connections, "connection")));
    let connections = Vec::from_iter(connections).join("; ");
    let halving = if targets < wanted {
        ", some at a halved depth"
    } else {
        ""
    };
    writeln!(out, "\nMemory, on a {}", profile.name())?;
    for (bytes, purpose) in [
        (code, "code".to_owned()),
        (
            all - memory - code,
            "constants, data, page tables and the stack".into(),
        ),
        (full.card, "the card's own pages, and bookkeeping".into()),
        (least.network, "ARP, ICMP and the connection manager".into()),
        (least.disk, "the RAM disk".into()),
        (full.ssds, "the SSDs' queues and staging buffers".into()),
        (targets, format!("{connections}{halving}")),
        (least.rping, "rping".into()),
        (memory - fixed - targets, "spare".into()),
        (all, "in all, which the machine needs in one piece".into()),
    ] {
        row(out, &ByteSize(bytes).to_string(), purpose)?;
    }
    row(out, "Cores", config.describe_cores(profile)?)?;
    Ok(())
}
