//! The static memory that a run needs.

use bluebell::sizing::{self, Limits, Transport};
use bluebell::{Error, MIB, cm, net};

use crate::pairs::{PAGE, Shape};
use crate::perftest::LARGEST_PAGE;
use crate::{Failure, Role, Settings, Test, exposed};

/// For the control connection, a region's bookkeeping, and the gaps between all that a test takes.
const MARGIN: u64 = MIB as u64;

/// The bytes of static memory that hold a card with these limits, and the largest test of a run.
pub fn static_memory(limits: Limits, settings: &Settings) -> Result<u64, Failure> {
    settings.check()?;
    let mut largest = 0;
    for test in settings.sweep.tests() {
        largest = largest.max(test_memory(limits, settings.role, &test)?);
    }
    let network = match settings.role {
        Role::Loopback => 0,
        Role::Client(_) | Role::Server => {
            let both = [net::static_memory(limits), cm::static_memory(limits)];
            (both.into_iter().sum::<Result<u64, _>>()).map_err(Error::Sizing)?
        }
    };
    // The allocator's maps and a ConnectX-3's page tables grow with the memory.
    let bookkeeping = largest / 256;
    let total = sizing::card_memory(limits) + network + largest + bookkeeping + MARGIN;
    Ok(total.next_multiple_of(MIB as u64))
}

fn test_memory(limits: Limits, role: Role, test: &Test) -> Result<u64, Error> {
    let requester = || pairs_memory(limits, test, Shape::requester(test));
    let responder = |page| {
        let pairs = pairs_memory(limits, test, Shape::responder(test));
        pairs.map(|pairs| pairs + exposed::bytes(test, page) as u64)
    };
    match role {
        Role::Loopback => Ok(requester()? + responder(PAGE)?),
        Role::Client(_) => requester(),
        Role::Server => responder(LARGEST_PAGE),
    }
}

fn pairs_memory(limits: Limits, test: &Test, shape: Shape) -> Result<u64, Error> {
    let grant = sizing::attempt(limits, Transport::Rc, shape.request, None);
    let grant = grant.map_err(Error::Sizing)?;
    // The sizing rules count a CQ of the pair's own, which it does not have.
    let link = sizing::static_memory(limits, &grant) - sizing::card_memory(limits);
    let pair = link - u64::from(grant.cq.ring_bytes);
    let cq = sizing::cq_ring(limits, shape.cq(limits)?).map_err(Error::Sizing)?;
    Ok(u64::from(test.pairs) * pair + u64::from(cq.ring_bytes) + shape.bytes() as u64)
}
