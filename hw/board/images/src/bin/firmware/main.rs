//! The test firmware: it finds the card, and runs the self-test that its configuration block asks for.

#![no_std]
#![no_main]

mod cores;
mod sabotage;

use core::fmt::Display;

use bluebell::{ConnectX, Dma, Grant, block_on};
use bluebell_firmware::{Card, entry, fail, pass, start_cores};
use bluebell_selftest::settings::{ConfigBlock, STATIC_MEMORY, Sabotage, Settings, TEST_MEMORY};
use bluebell_selftest::{Observer, report};

/// The host writes its settings here, in the image.
#[unsafe(link_section = ".config")]
static CONFIG: ConfigBlock = Settings::DEFAULT.encode();

static MEMORY: Dma<{ STATIC_MEMORY + TEST_MEMORY }> = Dma::new();

entry!(main);

fn main() -> ! {
    // SAFETY: the static is valid to read. Volatile, since the compiler cannot know its value.
    let block = unsafe { (&raw const CONFIG).read_volatile() };
    let settings = Settings::decode(&block).unwrap_or_else(|error| fail(error));
    let memory = MEMORY.take().unwrap_or_else(|error| fail(error));
    let card = Card::take().unwrap_or_else(|error| fail(error));
    if start_cores(usize::MAX) > 1 {
        cores::check(&card);
        sabotage::on_the_last_core(settings.sabotage);
    }
    sabotage::before_opening(settings.sabotage, &card);

    let family = card.family();
    let open = async |memory| Ok(ConnectX::open(card, memory).await?);
    let mut log = Log(settings.sabotage);
    let test = bluebell_selftest::run(open, family, memory, &settings, &mut log);
    let summary = block_on(test).unwrap_or_else(|failure| fail(failure));
    if let Some(caveat) = summary.loopback.caveat() {
        defmt::println!("{=str}", caveat);
    }
    match summary.held_until_closed as u64 {
        0 => defmt::info!("the card is closed, and all memory is free again"),
        bytes => defmt::warn!("{=u64} bytes were freed only by closing the card", bytes),
    }
    pass()
}

struct Log(Option<Sabotage>);

impl Observer for Log {
    fn report(&mut self, json: &dyn Display) {
        defmt::println!("{=str}{}", report::PREFIX, defmt::Display2Format(json));
    }

    fn sized(&mut self, grant: &Grant) {
        let (last, granted) = (grant.tried.last(), grant.send.usable_depth);
        for depth in grant.tried.depths().filter(|&depth| depth != last) {
            defmt::info!("depth {=u32} was refused", depth);
        }
        defmt::info!("depth {=u32} was granted as {=u32}", last, granted);
        sabotage::once_sized(self.0);
    }

    // These are printed at every log level: the host takes silence for a hang.

    fn waiting_for_link(&mut self, seconds: u32, limit: u32) {
        defmt::println!("waiting for the link: {=u32} of {=u32} s", seconds, limit);
    }

    fn progress(&mut self, check: &'static str, done: u32, count: u32) {
        defmt::println!("{=str}: {=u32} of {=u32}", check, done, count);
    }

    fn passed(&mut self, check: &'static str, operations: u32) {
        defmt::println!("{=str}: ok, {=u32} operations", check, operations);
    }
}
