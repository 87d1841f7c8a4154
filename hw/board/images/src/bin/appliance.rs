//! The appliance on this board: it finds the card and the SSDs, and serves what its configuration block asks for.

#![no_std]
#![no_main]

use core::pin::pin;
use core::ptr;
use core::time::Duration;

use bluebell::block::ssd;
use bluebell::{ConnectX, block_on, race, yield_now};

use bluebell_appliance::block::{self, Block};
use bluebell_firmware::{
    Card, FunctionInfo, PciFunction, entry, fail, feed_watchdog, pci_functions, stack_use,
    start_watchdog, take_memory, uptime,
};

/// The host writes its settings here, in the image.
#[unsafe(link_section = ".config")]
static CONFIG: Block = block::BLANK;

/// Twice what a ConnectX-3 may take to give up its flash, which is the longest that we do not give way.
const WATCHDOG_SECONDS: u16 = 20;

entry!(main);

fn main() -> ! {
    // Word by word, since a volatile read of the whole block is unrolled into a load for each byte.
    // SAFETY: a reference is valid to read. Volatile, since the compiler cannot know its value.
    let block = CONFIG
        .each_ref()
        .map(|word| unsafe { ptr::read_volatile(word) });
    let settings = block::decode(&block).unwrap_or_else(|error| fail(error));
    let memory = take_memory().unwrap_or_else(|error| fail(error));
    let card = Card::take().unwrap_or_else(|error| fail(error));
    if settings.ssds.is_empty() {
        for drive in drives() {
            defmt::info!("found an SSD at {}: the settings name none", drive.address);
        }
    }
    let appliance = pin!(bluebell_appliance::run::<ConnectX<_>>(
        card,
        drives().filter_map(claim),
        memory,
        &settings,
        &|| false
    ));
    let outcome = block_on(race(appliance, watch_the_board()));
    fail(outcome.expect_err("nothing asks it to stop"))
}

fn drives() -> impl Iterator<Item = FunctionInfo> {
    pci_functions().filter(|function| function.class == ssd::PCI_CLASS)
}

/// A drive that cannot be claimed may not be one that is wanted, so the boot goes on.
fn claim(FunctionInfo { address, .. }: FunctionInfo) -> Option<PciFunction> {
    (PciFunction::claim(address))
        .inspect_err(|error| defmt::warn!("the SSD at {} cannot be opened: {}", address, error))
        .ok()
}

/// Feeds the watchdog for as long as the appliance gives way, and logs each new high-water mark of
/// the stack. It starts after the appliance's first poll, which may clear many GiB.
async fn watch_the_board<T>() -> T {
    start_watchdog(WATCHDOG_SECONDS);
    let (mut highest, mut next_look) = (0, Duration::ZERO);
    loop {
        if uptime() >= next_look {
            next_look = uptime() + Duration::from_secs(1);
            feed_watchdog();
            let (used, size) = stack_use();
            if used > highest {
                highest = used;
                defmt::info!("stack: {=usize} of {=usize} bytes used", used, size);
            }
        }
        yield_now().await;
    }
}
