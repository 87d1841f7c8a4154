//! The poll that follows `destroy_pair`, on a CQ that many other pairs share.

use bluebell::{CqRequest, Data, Error, Memory, Nic, Rc, Recv, Request, block_on};

use crate::Meter;
use crate::null_card::{Firmware, NullCard};
use crate::supply::BUFFER;
use crate::workloads::check;

const REQUEST: Request = Request::new().depth(16).recv_depth(16);
/// More than any card reserves for that.
const ENTRIES_EACH: u32 = 128;
/// Each takes a pair's creation and its destruction besides.
const POLLS: u64 = 256;

/// Returns the polls that were measured.
pub(crate) fn run<F: Firmware>(
    pairs: u16,
    memory: Memory,
    meter: &mut dyn Meter,
) -> Result<u64, Error> {
    let nic = block_on(Nic::<F::Driver>::open(NullCard::new(memory)?, memory))?;
    let domain = block_on(nic.create_domain())?;
    let shared = CqRequest::new(ENTRIES_EACH * u32::from(pairs)).pairs(pairs);
    let mut cq = block_on(nic.create_cq::<BUFFER>(shared))?;
    let create = |cq: &_| check(block_on(nic.create_pair(Rc, &domain, cq, REQUEST)).ok()).0;
    let _others = memory.array(usize::from(pairs) - 1, |_| create(&cq))?;
    for _ in 0..POLLS {
        let mut pair = create(&cq);
        pair.post_recv([Recv::new(Data::none())])?;
        block_on(nic.destroy_pair(pair))?;
        meter.measure(&mut || check((cq.poll(drop) == Ok(1)).then_some(())));
    }
    Ok(POLLS)
}
