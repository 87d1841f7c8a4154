//! A firmware's log, sent to a host by UDP.

use core::convert::Infallible;
use core::net::SocketAddr;
use core::time::Duration;

use super::Interface;
use crate::log::LogBacklog;
use crate::task::sleep;
use crate::{Driver, Error};

/// What every IPv6 path carries whole.
const MOST_BYTES: usize = 1232;
/// Between looks at the backlog, so that a burst of lines shares a datagram.
const PAUSE: Duration = Duration::from_millis(100);
/// Between tries while the link is down or the host is not found.
const RETRY: Duration = Duration::from_secs(1);

/// Sends a firmware's log to `host` as it grows, from a port of the same number. Run it beside the
/// service, and again after a card reset.
///
/// The frames wait in `backlog` while the link is down, the interface has no address, or the host
/// does not answer for its own. It ends only if the card or the interface fails, the port is taken,
/// or there is no route to the host.
pub async fn send_log<D: Driver>(
    interface: &Interface<'_, D>,
    host: impl Into<SocketAddr>,
    backlog: &dyn LogBacklog,
) -> Error {
    let Err(error) = keep_sending(interface, host.into(), backlog).await;
    error
}

async fn keep_sending<D: Driver>(
    interface: &Interface<'_, D>,
    host: SocketAddr,
    backlog: &dyn LogBacklog,
) -> Result<Infallible, Error> {
    let (nic, socket) = (interface.nic(), interface.bind(host.port())?);
    let mut datagram = [0; MOST_BYTES];
    let datagram = &mut datagram[..MOST_BYTES.min(socket.most_bytes(host.ip()))];
    loop {
        let len = backlog.peek(datagram);
        if len == 0 {
            sleep(nic, PAUSE).await;
            continue;
        }
        let is_posted = interface.is_up().await?
            && match socket.send(&datagram[..len], host).await {
                Ok(()) => true,
                Err(Error::Timeout { .. } | Error::Busy(_)) => false,
                Err(error) => return Err(error),
            };
        // A post succeeds on a card or a link that has just failed, and those lines matter most.
        match is_posted && interface.is_up().await? {
            true => backlog.consume(),
            false => sleep(nic, RETRY).await,
        }
    }
}
