//! Gives an emulated machine the faults of a real one for which QEMU has no option, and then boots
//! the other disk. Files on its own disk say which faults. It is never part of an image.

#![no_std]
#![no_main]

mod acpi;
mod services;

use core::panic::PanicInfo;
use core::slice;

use bluebell_handoff::quirks::{FAILED, LAZY_PCI, NO_EXECUTE, TABLES};
use uefi::boot::{self, LoadImageSource, MemoryType, SearchType};
use uefi::proto::loaded_image::LoadedImage;
use uefi::proto::media::file::{File, FileAttribute, FileMode, RegularFile};
use uefi::proto::media::fs::SimpleFileSystem;
use uefi::{CStr16, Handle, Status, println};

const BOOT_FILE: &str = core::cfg_select! {
    target_arch = "x86_64" => r"EFI\BOOT\BOOTX64.EFI",
    _ => r"EFI\BOOT\BOOTAA64.EFI",
};

#[uefi::entry]
fn main() -> Status {
    let error = run().err().map_or(Status::ABORTED, |error| error.status());
    println!("{FAILED}{error}");
    error
}

fn run() -> uefi::Result {
    let ours = boot::open_protocol_exclusive::<LoadedImage>(boot::image_handle())?.device();
    let ours = ours.expect("it was booted from a disk");
    let volumes = boot::locate_handle_buffer(SearchType::from_proto::<SimpleFileSystem>())?;
    let program = (volumes.iter().filter(|&&volume| volume != ours))
        .find_map(|&volume| read(volume, BOOT_FILE).ok())
        .expect("another disk has a program to boot");
    let source = LoadImageSource::FromBuffer {
        buffer: program,
        file_path: None,
    };
    let program = boot::load_image(boot::image_handle(), source)?;

    if let Ok(tables) = read(ours, TABLES) {
        acpi::replace_tables(tables)?;
    }
    if read(ours, LAZY_PCI).is_ok() {
        services::put_off_enumeration()?;
    }
    if read(ours, NO_EXECUTE).is_ok() {
        services::forbid_execution();
    }
    boot::start_image(program)
}

fn read(volume: Handle, path: &str) -> uefi::Result<&'static [u8]> {
    let mut name = [0; 32];
    let name = CStr16::from_str_with_buf(path, &mut name).expect("the path is short");
    let mut root = boot::open_protocol_exclusive::<SimpleFileSystem>(volume)?.open_volume()?;
    let file = root.open(name, FileMode::Read, FileAttribute::empty())?;
    let mut file = file.into_regular_file().ok_or(Status::NOT_FOUND)?;
    file.set_position(RegularFile::END_OF_FILE)?;
    let bytes = allocate(file.get_position()? as usize)?;
    file.set_position(0)?;
    file.read(bytes)?;
    Ok(bytes)
}

fn allocate(len: usize) -> uefi::Result<&'static mut [u8]> {
    let start = boot::allocate_pool(MemoryType::ACPI_RECLAIM, len.max(1))?.as_ptr();
    // SAFETY: the bytes are ours for good.
    unsafe {
        start.write_bytes(0, len);
        Ok(slice::from_raw_parts_mut(start, len))
    }
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    println!("{FAILED}{}", info.message());
    loop {
        core::hint::spin_loop();
    }
}
