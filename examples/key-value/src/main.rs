//! The example as a firmware.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use bluebell::{ConnectX, Dma, MIB, block_on};
use bluebell_firmware::{Card, entry, fail, pass};
use key_value::{Error, demonstrate};

static MEMORY: Dma<{ 96 * MIB }> = Dma::new();

entry!(main);

fn main() -> ! {
    let card = Card::take().unwrap_or_else(|error| fail(error));
    match block_on(run(card)) {
        Ok(()) => pass(),
        Err(error) => fail(error),
    }
}

async fn run(card: Card) -> Result<(), Error> {
    let nic = ConnectX::open(card, MEMORY.take()?).await?;
    let keys = demonstrate(&nic).await?;
    defmt::info!("{=u16} keys were put, changed and read back", keys);
    Ok(())
}
