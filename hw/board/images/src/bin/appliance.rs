//! The appliance on this board: it finds the card and the SSDs, and serves what its configuration block asks for.

#![no_std]
#![no_main]

use core::cell::Cell;
use core::ptr;

use bluebell::block::ssd;
use bluebell::{ConnectX, LogBacklog};

use bluebell_appliance::block::{self, Block};
use bluebell_appliance::{Machine, Settings};
use bluebell_firmware::{
    Backlog, Card, FunctionInfo, PciFunction, entry, fail, feed_watchdog, pci_functions, scope,
    stack_use, start_cores, start_watchdog, take_memory, ticks, ticks_per_second,
};

/// The host writes its settings here, in the image.
#[unsafe(link_section = ".config")]
static CONFIG: Block = block::BLANK;

/// Twice what a ConnectX-3 may take to give up its flash, which is the longest that we do not give way.
const WATCHDOG_SECONDS: u16 = 20;

entry!(main);

fn main() -> ! {
    let settings = settings();
    let memory = take_memory().unwrap_or_else(|error| fail(error));
    let card = Card::take().unwrap_or_else(|error| fail(error));
    if settings.ssds.is_empty() {
        for drive in drives() {
            defmt::info!("found an SSD at {}: the settings name none", drive.address);
        }
    }
    let (drives, board) = (drives().filter_map(claim), Board::default());
    let outcome = bluebell_appliance::run::<ConnectX<_>>(card, drives, memory, &settings, &board);
    fail(outcome.expect_err("nothing asks it to stop"))
}

/// Never inlined, so that its copies of the block leave the stack.
#[inline(never)]
fn settings() -> Settings {
    // Word by word, since a volatile read of the whole block is unrolled into a load for each byte.
    // SAFETY: a reference is valid to read. Volatile, since the compiler cannot know its value.
    let block = core::array::from_fn(|word| unsafe { ptr::read_volatile(&CONFIG[word]) });
    block::decode(&block).unwrap_or_else(|error| fail(error))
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

#[derive(Default)]
struct Board {
    /// In ticks. There is none before the first.
    next_look: Cell<Option<u64>>,
    most_stack: Cell<usize>,
}

impl Machine for Board {
    fn start_cores(&self, most: u32) -> u32 {
        start_cores(most as usize) as u32
    }

    fn on_cores<T>(
        &self,
        others: impl Iterator<Item = impl FnOnce() + Send>,
        first: impl FnOnce() -> T,
    ) -> T {
        scope(|scope| {
            for (core, work) in (1..).zip(others) {
                scope.spawn(core, work).unwrap_or_else(|error| fail(error));
            }
            first()
        })
    }

    fn should_stop(&self) -> bool {
        false
    }

    /// Feeds the watchdog for as long as the appliance gives way, and logs each new high-water mark of
    /// the stack. The watchdog starts only now, since the appliance may first clear many GiB.
    fn tend(&self) {
        match self.next_look.get() {
            None => start_watchdog(WATCHDOG_SECONDS),
            Some(next) if ticks() < next => return,
            Some(_) => feed_watchdog(),
        }
        self.next_look.set(Some(ticks() + ticks_per_second()));
        let (used, size) = stack_use();
        if used > self.most_stack.replace(used) {
            defmt::info!("stack: {=usize} of {=usize} bytes used", used, size);
        }
    }

    fn log_backlog(&self) -> Option<&dyn LogBacklog> {
        Some(&Backlog)
    }

    #[inline(always)]
    fn ticks() -> u64 {
        ticks()
    }

    fn ticks_per_second() -> u64 {
        ticks_per_second()
    }

    fn keep_alive() {
        feed_watchdog();
    }
}
