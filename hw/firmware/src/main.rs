//! The firmware.

#![no_std]
#![no_main]

use bluebell::platform::Platform;
use bluebell_firmware::{Card, entry, fail};
use bluebell_selftest::settings::{Block, Settings};

/// The host writes its settings here, in the image.
#[unsafe(link_section = ".config")]
static CONFIG: Block = Settings::DEFAULT.encode();

entry!(main);

fn main() -> ! {
    // SAFETY: the static is valid to read. Volatile, since the compiler cannot know its value.
    let block = unsafe { (&raw const CONFIG).read_volatile() };
    let settings = Settings::decode(&block).unwrap_or_else(|error| fail(error));
    defmt::info!("{}", settings.request());
    let card = Card::take().unwrap_or_else(|error| fail(error));
    card.reset().unwrap_or_else(|error| fail(error));
    bluebell_firmware::pass()
}
