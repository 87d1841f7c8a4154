//! The benchmark of the storage targets, as a firmware. It is built with the appliance's profile, and
//! logs the instructions that a request takes.

#![no_std]
#![no_main]

mod icount;

use bluebell::{Dma, MIB};
use bluebell_bench::StorageCase;
use bluebell_firmware::{entry, fail, pass};

const REQUESTS: u64 = 8192;

static MEMORY: Dma<{ 128 * MIB }> = Dma::new();

entry!(main);

fn main() -> ! {
    let memory = MEMORY.take().unwrap_or_else(|error| fail(error));
    for case in StorageCase::all().filter(StorageCase::has_one_connection) {
        let mut watch = icount::Stopwatch::default();
        let traffic = case.run(memory, REQUESTS, &mut watch);
        let each = watch.instructions_each(traffic.unwrap_or_else(|error| fail(error)).requests);
        defmt::println!("case {}\t{=f32}", defmt::Display2Format(&case), each);
    }
    pass()
}
