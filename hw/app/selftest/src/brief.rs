//! The brief self-test: a selection of the checks that takes little time and memory.

use core::time::Duration;

use bluebell::sizing::Transport;
use bluebell::{Address, Connection, Domain, Driver, Nic, Rc, Request};

use crate::checks::{self, BRIEF_MESSAGES};
use crate::failure::{During, Failure};
use crate::loopback::Loopback;
use crate::observer::Observer;
use crate::pairs::Pairs;
use crate::test_memory::Capacity;
use crate::traffic::TIMEOUT;

const REQUEST: Request = Request::new().depth(16).recv_depth(16);
/// Its messages name the region alone, so the pools are as small as they can be.
const CAPACITY: Capacity = Capacity {
    slots: BRIEF_MESSAGES,
    buffers: 1,
    list_parts: 1,
};
/// Short, so that a card which loops nothing back soon runs out of retries.
const ACK_TIMEOUT: Duration = Duration::from_millis(16);
/// Some cards loop packets back with the link down. This is how long a card has to show that.
const TIMEOUT_WITH_NO_LINK: Duration = Duration::from_millis(50);
/// Shorter than the full self-test's wait, since the caller goes on without a link.
const LINK_SECONDS: u32 = 15;

/// How much of the card a brief self-test has checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checked {
    /// The queues, and data that went by SEND, WRITE and READ.
    Everything,
    /// The same, but by forced loopback, which leaves the port out: the link was down.
    Inside,
    /// The queues alone: the link was down, and the card has no forced loopback and looped nothing
    /// back.
    Queues,
}

/// Waits for the link of `port`, sends data from one RC pair to another through `address`, and
/// checks that a flushed pair gives its requests back. The last part needs no link.
///
/// It takes the card's events, so run it before any service that needs them.
/// A pass leaves nothing behind. After a failure, closing the card frees what the test created.
pub async fn run_brief<D: Driver>(
    nic: &Nic<D>,
    port: u8,
    address: Address,
    observer: &mut dyn Observer,
) -> Result<Checked, Failure> {
    let mut test = Brief::connect(nic, port, address, observer).await?;
    let loopback = test.check_data(observer).await?;
    test.finish(observer).await?;
    Ok(match loopback {
        Some(Loopback::Port) => Checked::Everything,
        Some(Loopback::Forced) => Checked::Inside,
        None => Checked::Queues,
    })
}

/// The steps of [`run_brief`], for a caller that checks data again and again on the same pairs.
pub struct Brief<'a, D: Driver> {
    nic: &'a Nic<D>,
    port: u8,
    domain: Domain,
    pairs: Pairs<'a, D, Rc>,
    /// None, if there is no link and loopback cannot be forced.
    loopback: Option<Loopback>,
}

impl<'a, D: Driver> Brief<'a, D> {
    /// Creates two pairs, waits for the link of `port`, and connects them through `address`.
    pub async fn connect(
        nic: &'a Nic<D>,
        port: u8,
        address: Address,
        observer: &mut dyn Observer,
    ) -> Result<Self, Failure> {
        let domain = nic.create_domain().await.during("creating a domain")?;
        let source = (nic.add_address(address.port(port)).await).during("adding an address")?;
        let (link, _) = (nic.create_link(Rc, &domain, REQUEST).await).during("sizing the pair")?;
        let (peer, _) =
            (nic.create_link(Rc, &domain, REQUEST).await).during("creating the peer")?;
        let loopback = Loopback::find(nic, port, Transport::Rc, LINK_SECONDS, observer).await;
        let loopback = loopback.during("waiting for the link")?;
        // Earlier events, such as those of a link that flapped, say nothing of these pairs.
        while nic.poll_event().is_some() {}
        let path = |connection: Connection| {
            (connection.ack_timeout(ACK_TIMEOUT))
                .forced_loopback(loopback == Some(Loopback::Forced))
        };
        let pairs = Pairs::connect(nic, &domain, [link, peer], source, CAPACITY, path).await?;
        Ok(Self {
            nic,
            port,
            domain,
            pairs,
            loopback,
        })
    }

    /// Checks data by SEND, WRITE and READ, and returns the way that it went.
    ///
    /// Returns `None` if the link is down and nothing came back. No data was checked then, and
    /// only [`Self::finish`] may follow.
    pub async fn check_data(
        &mut self,
        observer: &mut dyn Observer,
    ) -> Result<Option<Loopback>, Failure> {
        let checks = checks::brief(&self.pairs.grant(), self.pairs.mtu());
        let timeout = self.loopback.map_or(TIMEOUT_WITH_NO_LINK, |_| TIMEOUT);
        let unanswered = match self.pairs.run(checks, timeout, observer).await {
            Ok(_) => return Ok(self.loopback.or(Some(Loopback::Port))),
            Err(failure) if failure.is_unanswered() => failure,
            Err(failure) => return Err(failure),
        };
        match self.loopback {
            Some(Loopback::Forced) => {
                Err(unanswered.because("forced loopback brings nothing back"))
            }
            Some(Loopback::Port) if self.is_link_up().await? => {
                Err(unanswered.because("the link is up, but nothing loops back"))
            }
            _ => Ok(None),
        }
    }

    /// Checks that each pair gives its requests back when it is flushed, and destroys everything.
    pub async fn finish(self, observer: &mut dyn Observer) -> Result<(), Failure> {
        self.pairs.flush_and_destroy(observer).await?;
        (self.nic.destroy_domain(self.domain).await).during("teardown")
    }

    async fn is_link_up(&self) -> Result<bool, Failure> {
        let port = self.nic.port(self.port).await.during("querying the port")?;
        Ok(port.is_up)
    }
}

#[cfg(test)]
mod tests {
    use core::iter;
    use core::net::Ipv4Addr;
    use std::string::ToString;

    use bluebell::{MIB, Mlx5, block_on};
    use bluebell_sim::{Profile, Sim};

    use super::*;

    #[test]
    fn a_selection_of_no_checks_does_not_pass() {
        struct Silent;
        impl Observer for Silent {}

        let (_sim, board) = Sim::new(&Profile::load("connectx5").unwrap()).unwrap();
        let nic = block_on(Mlx5::open(board, bluebell_sim::memory(96 * MIB).unwrap())).unwrap();
        let address = Address::new(Ipv4Addr::new(192, 0, 2, 1));
        let mut test = block_on(Brief::connect(&nic, 1, address, &mut Silent)).unwrap();
        let failure = block_on(test.pairs.run(iter::empty(), TIMEOUT, &mut Silent)).unwrap_err();
        assert!(failure.to_string().contains("no operation was verified"));
    }
}
