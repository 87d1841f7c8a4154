//! A queue pair with its CQ, for a service that posts and polls one request at a time.

use bluebell::{Completion, Driver, Error, PostError, Rc, Recv, Work};

/// Every request names a region, and none a buffer.
pub(crate) type Link<D> = bluebell::Link<D, Rc, 0>;

pub(crate) fn post<D: Driver>(link: &mut Link<D>, work: Work<'_, Rc, 0>) -> Result<(), PostError> {
    link.pair.post([work]).map_err(|rejected| rejected.cause())
}

pub(crate) fn post_recv<D: Driver>(link: &mut Link<D>, recv: Recv<'_, 0>) -> Result<(), PostError> {
    link.pair
        .post_recv([recv])
        .map_err(|rejected| rejected.cause())
}

/// The oldest completion, if there is one.
pub(crate) fn next<D: Driver>(link: &mut Link<D>) -> Result<Option<Completion<0>>, Error> {
    let mut next = None;
    link.cq.poll_at_most(1, |done| next = Some(done))?;
    Ok(next)
}
