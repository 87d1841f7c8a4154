//! The example as a Linux process, on a card that is bound to vfio-pci.

use std::{env, thread};

use anyhow::{Context, Result};
use bluebell::{ConnectX, MIB, block_on};
use bluebell_linux::{Card, parse_address};
use key_value::{Store, demo};

fn main() -> Result<()> {
    // `RUST_LOG=info` shows the library's log.
    env_logger::init();
    let address = env::args().nth(1).context("give the card's PCI address")?;
    let card = Card::open(parse_address(&address)?)?;
    let memory = card.memory(96 * MIB)?;
    let nic = block_on(ConnectX::open(card, memory))?;
    let store = &*Box::leak(Box::new(block_on(Store::new(&nic, demo::KEYS))?));
    thread::spawn(move || {
        loop {
            store.poll(1);
            // On one CPU, it would otherwise be preempted while it holds a seat's lock.
            thread::yield_now();
        }
    });
    block_on(demo::run(nic, store))?;
    println!("{} keys were put, changed and read back", demo::KEYS);
    Ok(())
}
