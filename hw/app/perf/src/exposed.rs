//! The memory that a requester may WRITE or READ.

use bluebell::{Driver, Remote};

use crate::host::Host;
use crate::{Failure, Operation, Test};

/// The bytes for each pair, when small messages take turns at the first `page` of them.
fn bytes_of_pair(test: &Test, page: usize) -> usize {
    (test.size as usize).max(page)
}

/// Each pair's bytes start on a cache line, and nothing follows the last pair's.
fn starts(test: &Test, page: usize) -> impl Iterator<Item = usize> {
    let stride = bytes_of_pair(test, page).next_multiple_of(crate::pairs::CACHE_LINE);
    (0..test.pairs as usize).map(move |pair| pair * stride)
}

pub(crate) fn bytes(test: &Test, page: usize) -> usize {
    match (test.operation, starts(test, page).last()) {
        (Operation::Write | Operation::Read, Some(last)) => last + bytes_of_pair(test, page),
        _ => 0,
    }
}

/// Registers zeroed bytes with the one right that the test needs, gives `work` each pair's place in
/// them, and revokes them whatever it returns. A test of SENDs has no such places.
pub(crate) async fn with<D: Driver, T>(
    host: Host<'_, D>,
    test: &Test,
    page: usize,
    work: impl AsyncFnOnce(&[Remote]) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let block = match bytes(test, page) {
        0 => return work(&[]).await,
        len => host.nic.memory().block(len)?,
    };
    let access = test.operation.access();
    let region = host.nic.register(host.domain, block, access).await?;
    let places = starts(test, page).map(|start| region.remote().offset(start as u64));
    let outcome = work(&Vec::from_iter(places)).await;
    let revoked = host.nic.revoke(region).await;
    outcome.and_then(|value| Ok(revoked.map(|_| value)?))
}
