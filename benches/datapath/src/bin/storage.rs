//! The benchmark of the storage targets, on the host. It is built with the appliance's profile.
//!
//! Beside the harness's modes it has `threads`, which times two poll groups against one.

mod harness;
mod threads;

use std::env;
use std::error::Error;

use bluebell::{MIB, Memory};
use bluebell_bench::StorageCase;

const ROUNDS: usize = 7;

fn main() -> Result<(), Box<dyn Error>> {
    let memory = Memory::new(vec![0; 1000 * MIB].leak())?;
    if env::args().nth(1).is_some_and(|mode| mode == "threads") {
        return threads::main(memory);
    }
    let (cases, is_standard) = (StorageCase::all(), StorageCase::is_standard);
    harness::main(cases, is_standard, ROUNDS, |case, least, watch| {
        let traffic = case.run(memory, least, watch);
        traffic.map(|traffic| (traffic.requests, Some(traffic)))
    })?;
    Ok(())
}
