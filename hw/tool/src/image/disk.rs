//! A disk with a GPT and one EFI system partition. Nothing in it depends on the time or on chance.

use std::io::{Cursor, Read, Write};

use anyhow::{Context, Result};
use fatfs::{FatType, FileSystem, FormatVolumeOptions, FsOptions};
use gpt::mbr::ProtectiveMBR;
use gpt::partition::Partition;
use gpt::{GptConfig, partition_types};
use sha2::{Digest, Sha256};
use uuid::{Builder, Uuid};

use crate::arch::Arch;

const SECTOR: usize = 512;
/// The tables have this much at each end, which also aligns the partition for flash.
const MARGIN: usize = 1 << 20;
/// UEFI need only read FAT32 from a fixed disk, and that has at least 32 MiB.
const SPARE_BYTES: usize = 34 << 20;
const FOLDER: &str = "EFI/BOOT";

/// A file's name and its bytes.
pub(crate) type File = (&'static str, Vec<u8>);

/// A disk that boots `program`, with some small `files` in its top folder.
pub(super) fn around(program: &[u8], files: &[File], arch: Arch) -> Result<Vec<u8>> {
    let volume_bytes = program.len().next_multiple_of(MARGIN) + SPARE_BYTES;
    let mut disk = vec![0; volume_bytes + 2 * MARGIN];
    write_volume(&mut disk[MARGIN..][..volume_bytes], program, files, arch)?;

    let digest = Sha256::digest(program);
    let (halves, sectors) = (digest.as_chunks().0, u32::try_from(disk.len() / SECTOR)?);
    let guid = |half: usize| -> Uuid { Builder::from_random_bytes(halves[half]).into_uuid() };
    let mut disk = Cursor::new(disk);
    ProtectiveMBR::with_lb_size(sectors - 1).overwrite_lba0(&mut disk)?;
    let mut table = GptConfig::new()
        .writable(true)
        .create_from_device(disk, Some(guid(0)))?;
    let partition = Partition {
        part_type_guid: partition_types::EFI,
        part_guid: guid(1),
        first_lba: (MARGIN / SECTOR) as u64,
        last_lba: ((MARGIN + volume_bytes) / SECTOR - 1) as u64,
        flags: 0,
        name: "Bluebell".into(),
    };
    table.update_partitions([(1, partition)].into())?;
    Ok(table.write()?.into_inner())
}

fn write_volume(bytes: &mut [u8], program: &[u8], files: &[File], arch: Arch) -> Result<()> {
    let mut bytes = Cursor::new(bytes);
    let options = FormatVolumeOptions::new()
        .fat_type(FatType::Fat32)
        .bytes_per_cluster(SECTOR as u32);
    fatfs::format_volume(&mut bytes, options.volume_label(*b"BLUEBELL   "))?;
    let volume = FileSystem::new(bytes, FsOptions::new())?;
    volume.root_dir().create_dir("EFI")?;
    volume
        .root_dir()
        .create_dir(FOLDER)?
        .create_file(arch.boot_file())?
        .write_all(program)?;
    for (name, bytes) in files {
        volume.root_dir().create_file(name)?.write_all(bytes)?;
    }
    Ok(volume.unmount()?)
}

/// The program that a disk boots.
pub(super) fn program_in(disk: &[u8]) -> Result<Vec<u8>> {
    let table = GptConfig::new()
        .open_from_device(Cursor::new(disk.to_vec()))
        .context("it has no GPT")?;
    let is_system = |partition: &&Partition| partition.part_type_guid == partition_types::EFI;
    let partition = table
        .partitions()
        .values()
        .find(is_system)
        .context("it has no EFI system partition")?;
    let bytes = disk
        .get((partition.first_lba as usize).saturating_mul(SECTOR)..)
        .context("it is cut short")?;
    let volume = FileSystem::new(Cursor::new(bytes.to_vec()), FsOptions::new())?;
    let folder = volume.root_dir().open_dir(FOLDER)?;
    let file = Arch::ALL
        .iter()
        .find_map(|arch| folder.open_file(arch.boot_file()).ok());
    let mut program = Vec::new();
    file.context("it has no program to boot")?
        .read_to_end(&mut program)?;
    Ok(program)
}
