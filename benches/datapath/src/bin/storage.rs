//! The benchmark of the storage target, on the host. It is built with the appliance's profile.

mod harness;

use bluebell::{Error, MIB, Memory};
use bluebell_bench::StorageCase;

const ROUNDS: usize = 7;

fn main() -> Result<(), Error> {
    let memory = Memory::new(vec![0; 256 * MIB].leak())?;
    harness::main(StorageCase::all(), ROUNDS, |case, least, watch| {
        let (requests, doorbells) = case.run(memory, least, watch)?;
        Ok((requests, Some(doorbells)))
    })
}
