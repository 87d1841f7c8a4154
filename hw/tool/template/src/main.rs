//! The firmware: it opens the machine's card, gives it an address, and runs the service.

#![no_std]
#![no_main]

use core::convert::Infallible;
use core::net::Ipv4Addr;
use core::time::Duration;

use bluebell::cm::Manager;
use bluebell::net::{Interface, Settings};
use bluebell::{ConnectX, Dma, Error, MIB, Nic, block_on};
use bluebell_firmware::{Card, entry, fail, stack_use};

/// Where `cargo bluebell linux` looks for the firmware.
const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// There is no heap. Every queue and buffer comes from here, and so do the card's own pages.
static MEMORY: Dma<{ 96 * MIB }> = Dma::new();

entry!(main);

fn main() -> ! {
    let memory = MEMORY.take().unwrap_or_else(|error| fail(error));
    let card = Card::take().unwrap_or_else(|error| fail(error));
    let nic = block_on(ConnectX::open(card, memory));
    let Err(error) = run(nic.as_ref().unwrap_or_else(|error| fail(error)));
    fail(error)
}

/// A frame of its own, and a `block_on` for each step, take half the stack that one future would.
#[inline(never)]
fn run(nic: &Nic<ConnectX<Card>>) -> Result<Infallible, Error> {
    let domain = block_on(nic.create_domain())?;
    let interface = block_on(Interface::open(nic, &domain, Settings::new(ADDRESS, 24)))?;
    // A real link trains for seconds.
    block_on(interface.wait_for_link(Duration::from_secs(30)))?;
    let manager = block_on(Manager::open(&interface, &domain))?;

    let (used, size) = stack_use();
    defmt::info!("stack: {} of {} bytes used", used, size);
    defmt::info!("serving on {}:{}", ADDRESS, my_service::PORT);
    block_on(my_service::serve(&manager, &domain))
}
