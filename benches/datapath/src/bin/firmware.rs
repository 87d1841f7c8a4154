//! The benchmark of posts and polls, as a firmware. It logs the instructions that an operation takes.

#![no_std]
#![no_main]

mod icount;

use bluebell::{Dma, MIB};
use bluebell_bench::Case;
use bluebell_firmware::{entry, fail, pass};

const OPERATIONS: u64 = 8192;

static MEMORY: Dma<{ 8 * MIB }> = Dma::new();

entry!(main);

fn main() -> ! {
    let memory = MEMORY.take().unwrap_or_else(|error| fail(error));
    for case in Case::basic() {
        let mut watch = icount::Stopwatch::default();
        let operations = case.run(memory, OPERATIONS, &mut watch);
        let each = watch.instructions_each(operations.unwrap_or_else(|error| fail(error)));
        defmt::println!("case {}\t{=f32}", defmt::Display2Format(&case), each);
    }
    pass()
}
