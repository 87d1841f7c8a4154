//! The benchmark of posts and polls, on the host.

mod harness;

use bluebell::{Error, MIB, Memory};
use bluebell_bench::Case;

const ROUNDS: usize = 41;

fn main() -> Result<(), Error> {
    let memory = Memory::new(vec![0; 96 * MIB].leak())?;
    let is_standard = |case: &Case| !case.to_string().contains('/');
    harness::main(Case::all(), is_standard, ROUNDS, |case, least, watch| {
        Ok((case.run(memory, least, watch)?, None))
    })
}
