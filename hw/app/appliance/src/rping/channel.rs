//! What each end of a connection has: a queue pair, an inbox for messages, and room for a ping.

use core::time::Duration;

use bluebell::{
    Access, Domain, Driver, Error, Kind, Nic, Rc, Recv, Region, Status, cm, sizing, timeout,
    yield_now,
};
use heapless::Vec;

use super::{MESSAGE_BYTES, Message};
use crate::Problem;
use crate::link::{self, Link};

/// rping never pauses, so a peer that is silent for this long has gone.
const SILENCE: Duration = Duration::from_secs(30);

/// What has been made of a channel so far.
struct Parts<D: Driver> {
    domain: Domain,
    regions: Vec<Region, 2>,
    link: Option<Link<D>>,
}

impl<D: Driver> Parts<D> {
    async fn new(nic: &Nic<D>) -> Result<Self, Error> {
        Ok(Self {
            domain: nic.create_domain().await?,
            regions: Vec::new(),
            link: None,
        })
    }

    async fn assemble(
        &mut self,
        nic: &Nic<D>,
        messages: u32,
        data: (usize, Access),
    ) -> Result<Channel<'_, D>, Error> {
        let slots = sizing::service(nic.limits(), messages).depth as usize;
        for (bytes, access) in [(slots * MESSAGE_BYTES, Access::LOCAL), data] {
            let block = nic.memory().block(bytes)?;
            let region = nic.register(&self.domain, block, access).await?;
            assert!(self.regions.push(region).is_ok());
        }
        let request = super::request(nic.limits(), messages);
        let (link, _) = nic.create_link(Rc, &self.domain, request).await?;
        let [inbox, data] = &mut self.regions[..] else {
            unreachable!("both were just registered");
        };
        let link = self.link.insert(link);
        let mut channel = Channel { link, inbox, data };
        (0..slots).try_for_each(|slot| channel.expect(slot))?;
        Ok(channel)
    }

    async fn free(mut self, nic: &Nic<D>) -> Result<(), Error> {
        if let Some(link) = self.link {
            nic.destroy_link(link, drop).await?;
        }
        while let Some(region) = self.regions.pop() {
            nic.revoke(region).await?;
        }
        Ok(nic.destroy_domain(self.domain).await?)
    }
}

/// Lends `work` a channel with so many bytes of `data`, and frees it however that ends.
///
/// The channel has a domain to itself, so the access is granted to its peer alone.
pub(super) async fn with_channel<D: Driver, T>(
    nic: &Nic<D>,
    messages: u32,
    data: (usize, Access),
    work: impl AsyncFnOnce(Channel<'_, D>) -> Result<T, Problem>,
) -> Result<T, Problem> {
    let mut parts = Parts::new(nic).await?;
    let outcome = match parts.assemble(nic, messages, data).await {
        Ok(channel) => work(channel).await,
        Err(error) => Err(error.into()),
    };
    parts.free(nic).await?;
    outcome
}

pub(super) struct Channel<'a, D: Driver> {
    pub(super) link: &'a mut Link<D>,
    /// A slot for each receive, whose id is the slot's number.
    inbox: &'a Region,
    pub(super) data: &'a mut Region,
}

impl<D: Driver> Channel<'_, D> {
    fn expect(&mut self, slot: usize) -> Result<(), Error> {
        let start = slot * MESSAGE_BYTES;
        let recv = Recv::new(self.inbox.part(start..start + MESSAGE_BYTES));
        Ok(link::post_recv(self.link, recv.id(slot as u64))?)
    }

    /// Waits for the peer's next message. There is none once it has disconnected.
    pub(super) async fn receive(
        &mut self,
        nic: &Nic<D>,
        session: &cm::Session<'_, D>,
    ) -> Result<Option<Message>, Problem> {
        let message = timeout(nic, SILENCE, self.next_message(session)).await;
        message.unwrap_or(Err(Problem::Other("the peer fell silent")))
    }

    async fn next_message(
        &mut self,
        session: &cm::Session<'_, D>,
    ) -> Result<Option<Message>, Problem> {
        loop {
            // Other services get a turn for each message, however fast they come.
            yield_now().await;
            // Asked first, so that a message which came before the goodbye is not missed.
            let has_left = session.state() == cm::State::Closed;
            let (mut received, mut failure) = (None, None);
            while received.is_none()
                && let Some(done) = link::next(self.link)?
            {
                match done.status() {
                    Status::Success if done.kind() == Kind::Send => {}
                    Status::Success => received = Some(done),
                    status => failure = failure.or(Some(status)),
                }
            }
            match (received, failure) {
                (Some(done), _) if done.kind() == Kind::Recv && done.bytes() == MESSAGE_BYTES => {
                    return self.take(done.id() as usize).map(Some);
                }
                (Some(_), _) => return Err(Problem::Other("the peer's message is not rping's")),
                _ if has_left => return Ok(None),
                (_, Some(status)) => return Err(Error::Failed(status).into()),
                _ => {}
            }
        }
    }

    fn take(&mut self, slot: usize) -> Result<Message, Problem> {
        let mut bytes = [0; MESSAGE_BYTES];
        self.inbox.read(slot * MESSAGE_BYTES, &mut bytes)?;
        self.expect(slot)?;
        Ok(Message::parse(bytes))
    }
}
