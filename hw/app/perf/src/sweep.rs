//! What is measured.

use std::fmt;
use std::ops::RangeInclusive;

use bluebell::{Access, MIB};

use crate::Failure;

/// The kind of work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// RDMA WRITE.
    Write,
    /// RDMA READ.
    Read,
    /// SEND.
    Send,
}

impl Operation {
    /// What the requester may do to the responder's buffer.
    pub(crate) fn access(self) -> Access {
        match self {
            Self::Write => Access::WRITE,
            Self::Read => Access::READ,
            Self::Send => Access::LOCAL,
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Write => "write",
            Self::Read => "read",
            Self::Send => "send",
        })
    }
}

/// How long a test goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    /// So many messages on each pair.
    Iterations(u32),
    /// It posts for so long, and then waits for what is in flight.
    Seconds(u32),
}

/// One run, with queue pairs of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Test {
    /// What each message is.
    pub operation: Operation,
    /// The bytes in each message.
    pub size: u32,
    /// The work requests that each pair keeps in flight.
    pub depth: u32,
    /// The RC queue pairs, which share one CQ.
    pub pairs: u32,
    /// The most work requests under one doorbell, of which only the last is signalled.
    pub batch: u32,
    /// How long it goes on.
    pub amount: Amount,
}

impl Test {
    /// The messages of all pairs together, unless the test goes by time.
    pub(crate) fn messages(&self) -> Option<u64> {
        match self.amount {
            Amount::Iterations(each) => Some(u64::from(each) * u64::from(self.pairs)),
            Amount::Seconds(_) => None,
        }
    }

    /// The receives that each pair keeps posted, so that the sender does not wait for them.
    pub(crate) fn receive_depth(&self) -> u32 {
        (2 * self.depth).clamp(512, *Sweep::DEPTHS.end())
    }
}

/// A test for each combination of size, depth and number of pairs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sweep {
    /// As [`Test::operation`].
    pub operation: Operation,
    /// Each [`Test::size`].
    pub sizes: Vec<u32>,
    /// Each [`Test::depth`].
    pub depths: Vec<u32>,
    /// Each [`Test::pairs`].
    pub pairs: Vec<u32>,
    /// As [`Test::batch`], or `None` for one that suits each size and depth.
    pub batch: Option<u32>,
    /// As [`Test::amount`].
    pub amount: Amount,
}

impl Sweep {
    const SIZES: RangeInclusive<u32> = 1..=8 * MIB as u32;
    const DEPTHS: RangeInclusive<u32> = 1..=8192;
    const PAIRS: RangeInclusive<u32> = 1..=128;
    /// perftest takes no fewer.
    const ITERATIONS: RangeInclusive<u32> = 5..=1_000_000_000;
    const SECONDS: RangeInclusive<u32> = 1..=86_400;
    const TESTS: RangeInclusive<u32> = 1..=1000;

    /// The tests in order. The size changes fastest, and the number of pairs slowest.
    pub fn tests(&self) -> impl Iterator<Item = Test> {
        let for_pairs = move |&pairs| {
            self.depths.iter().flat_map(move |&depth| {
                self.sizes.iter().map(move |&size| Test {
                    operation: self.operation,
                    size,
                    depth,
                    pairs,
                    batch: self.batch.unwrap_or(usual_batch(size, depth)).min(depth),
                    amount: self.amount,
                })
            })
        };
        self.pairs.iter().flat_map(for_pairs)
    }

    pub(crate) fn check(&self) -> Result<(), Failure> {
        let lists = [&self.sizes, &self.depths, &self.pairs];
        let lengths = lists.map(|list| list.len().try_into().unwrap_or(u32::MAX));
        let tests = lengths.into_iter().fold(1, u32::saturating_mul);
        check("the number of tests", &[tests], Self::TESTS)?;
        check("the size in bytes", &self.sizes, Self::SIZES)?;
        check("the depth", &self.depths, Self::DEPTHS)?;
        check("the number of pairs", &self.pairs, Self::PAIRS)?;
        check("the batch", self.batch.as_slice(), Self::DEPTHS)?;
        match self.amount {
            Amount::Iterations(each) => {
                check("the number of iterations", &[each], Self::ITERATIONS)
            }
            Amount::Seconds(seconds) => check("the duration in seconds", &[seconds], Self::SECONDS),
        }
    }
}

/// Small messages share a doorbell, but at least four batches fit the depth, so that the queue
/// never runs dry. A large message takes far longer than its doorbell.
fn usual_batch(size: u32, depth: u32) -> u32 {
    match size {
        ..=8192 => (depth / 4).clamp(1, 16),
        _ => 1,
    }
}

fn check(what: &'static str, values: &[u32], range: RangeInclusive<u32>) -> Result<(), Failure> {
    match values.iter().find(|value| !range.contains(value)) {
        Some(&value) => Err(Failure::OutOfRange { what, value, range }),
        None => Ok(()),
    }
}
