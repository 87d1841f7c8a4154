//! The example as a Linux process, on a card that is bound to vfio-pci.

use std::env;

use anyhow::{Context, Result};
use bluebell::{ConnectX, MIB, block_on};
use bluebell_linux::{Card, parse_address};

fn main() -> Result<()> {
    // `RUST_LOG=info` shows the library's log.
    env_logger::init();
    let address = env::args().nth(1);
    let card = Card::open(parse_address(
        &address.context("give the card's PCI address")?,
    )?)?;
    let memory = card.memory(96 * MIB)?;
    let nic = block_on(ConnectX::open(card, memory))?;
    let keys = block_on(key_value::demonstrate(&nic))?;
    println!("{keys} keys were put, changed and read back");
    Ok(())
}
