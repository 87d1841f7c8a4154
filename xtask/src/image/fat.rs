//! The volume on which UEFI looks for a program to boot.

use std::io::{self, Cursor, Write};

use fatfs::{FileSystem, FormatVolumeOptions, FsOptions};

/// The file system's own structures fit in this, and it makes the volume large enough for FAT16.
const SPARE_BYTES: usize = 8 << 20;

/// A FAT volume that holds `program` as `EFI/BOOT/NAME`.
pub(super) fn boot_volume(name: &str, program: &[u8]) -> io::Result<Vec<u8>> {
    let mut disk = Cursor::new(vec![
        0;
        program.len().next_multiple_of(1 << 20) + SPARE_BYTES
    ]);
    let options = FormatVolumeOptions::new().volume_label(*b"BLUEBELL   ");
    fatfs::format_volume(&mut disk, options)?;
    let volume = FileSystem::new(&mut disk, FsOptions::new())?;
    (volume.root_dir().create_dir("EFI")?.create_dir("BOOT")?)
        .create_file(name)?
        .write_all(program)?;
    volume.unmount()?;
    Ok(disk.into_inner())
}
