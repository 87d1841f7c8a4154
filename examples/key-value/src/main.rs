//! The example as a firmware, on two cores.

#![no_std]
#![no_main]

use bluebell::{ConnectX, Dma, MIB, block_on};
use bluebell_firmware::{Card, entry, fail, pass, scope, start_cores};
use key_value::{CORES, Store, demo};

static MEMORY: Dma<{ 96 * MIB }> = Dma::new();

entry!(main);

fn main() -> ! {
    let memory = MEMORY.take().unwrap_or_else(|error| fail(error));
    let card = Card::take().unwrap_or_else(|error| fail(error));
    let nic = block_on(ConnectX::open(card, memory)).unwrap_or_else(|error| fail(error));
    let store = block_on(Store::new(&nic, demo::KEYS)).unwrap_or_else(|error| fail(error));
    start_cores(CORES);
    scope(|scope| {
        let second = || loop {
            store.poll(1)
        };
        (scope.spawn(1, second)).unwrap_or_else(|error| fail(error));
        block_on(demo::run(nic, &store)).unwrap_or_else(|error| fail(error));
        defmt::info!("{} keys were put, changed and read back", demo::KEYS.get());
        pass()
    })
}
