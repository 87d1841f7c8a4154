//! `cargo xtask image`: writes the appliance as files to flash. It also builds our other firmwares.

use std::io::{self, Write};

use anyhow::Result;
use bluebell_model::Profile;
use bluebell_plan::Verdict;
use bluebell_plan::answer::{count, row};
use bluebell_plan::config::Config;
use bluebell_plan::flags::CardFlags;
pub(crate) use bluebell_tool::image::Image;
use bluebell_tool::sources::Sources;
use bytesize::ByteSize;
use clap::Args;

use crate::appliance;
use crate::arch::Arch;
use crate::cargo::{BENCH, FIRMWARE, Program};

const CONFIG_HELP: &str = "The appliance's settings [default: ./appliance.toml, if it is there]. \
                           With --elf, a file whose [board] section has the card and the console";

#[derive(Args)]
#[command(mut_arg("config", |flag| flag.help(CONFIG_HELP)))]
#[command(mut_arg("elf", |flag| flag.conflicts_with("CardFlags")))]
pub(crate) struct Flags {
    #[command(flatten)]
    image: bluebell_tool::image::Flags,
    #[command(flatten)]
    card: CardFlags,
}

pub(crate) fn self_test(arch: Arch) -> Result<Image> {
    build(FIRMWARE, arch, "firmware", "firmware")
}

pub(crate) fn appliance(arch: Arch) -> Result<Image> {
    build(FIRMWARE, arch, "appliance", "appliance")
}

pub(crate) fn benchmark(arch: Arch) -> Result<Image> {
    build(BENCH, arch, "bench-firmware", "firmware")
}

pub(crate) fn storage_benchmark(arch: Arch) -> Result<Image> {
    build(BENCH, arch, "bench-storage-firmware", "appliance")
}

/// The test firmware that keeps two cards open at once.
pub(crate) fn two_cards(arch: Arch) -> Result<Image> {
    build(FIRMWARE, arch, "two-cards", "firmware")
}

fn build(program: Program, arch: Arch, binary: &str, profile: &str) -> Result<Image> {
    let elf = Sources::Workspace.compile(program, arch, binary, profile)?;
    Image::of("bluebell", elf, Sources::Workspace)
}

pub(crate) fn run(Flags { image: flags, card }: &Flags) -> Result<Verdict> {
    if let Some(image) = flags.firmware.given(Sources::Workspace)? {
        return flags.pack(image);
    }
    let mut config = Config::find(flags.config.as_deref())?;
    config.board = flags.board(config.board);
    let profile = card.profile()?;
    let image = appliance::image(&config, &profile, flags.firmware.arch())?;
    flags.write(&image)?;

    let out = &mut io::stdout();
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
