//! The end that gets and puts.

use core::net::Ipv4Addr;
use core::time::Duration;

use bluebell::cm::{Failure, Manager, Offer, Reason, Session, State};
use bluebell::{Access, Buffer, Completion, Domain, Driver, Link, Operation, Pool, Rc, Recv};
use bluebell::{Work, sleep, timeout, yield_now};

use crate::protocol::{FULL, QUEUES, STORED, places};
use crate::{Entry, Error, HELLO, Layout, PORT};

const N: usize = Entry::BYTES;
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(50);
const MOST_READS: usize = 100;

/// A connection to a server. Its calls poll the manager while they wait.
pub struct Client<'a, D: Driver> {
    manager: &'a Manager<'a, D>,
    session: Session<'a, D>,
    link: Link<D, Rc, 1>,
    table: Layout,
    entries: Pool<Buffer<N>>,
    answers: Pool<Buffer<1>>,
    is_waiting: bool,
}

impl<'a, D: Driver> Client<'a, D> {
    /// Connects, and learns where the table is. It waits for a server that is not listening yet.
    pub async fn connect(
        manager: &'a Manager<'a, D>,
        domain: &Domain,
        server: Ipv4Addr,
    ) -> Result<Self, Error> {
        let nic = manager.nic();
        let (entries, answers) = (nic.memory().buffers(1)?, nic.memory().buffers(1)?);
        let (mut link, _) = nic.create_link(Rc, domain, QUEUES).await?;
        let offer = Offer::new(HELLO).access(Access::LOCAL).ack_timeout(PAUSE);
        let connect = timeout(nic, PATIENCE, async {
            let (session, reply) = loop {
                match manager.connect(&mut link.pair, (server, PORT), offer).await {
                    Err(Failure::Rejected(why)) if why.cause() == Reason::InvalidServiceId => {}
                    outcome => break outcome?,
                }
                sleep(nic, PAUSE).await;
            };
            Ok((session, Layout::parse(&reply).ok_or(Error::BadAnswer)?))
        });
        match connect.await.unwrap_or_else(|late| Err(late.into())) {
            Ok((session, table)) => Ok(Self {
                manager,
                session,
                link,
                table,
                entries,
                answers,
                is_waiting: false,
            }),
            Err(error) => {
                nic.destroy_link(link, drop).await?;
                Err(error)
            }
        }
    }

    /// Looks a key up with READs alone.
    pub async fn get(&mut self, key: &[u8]) -> Result<Option<Entry>, Error> {
        Entry::check_key(key)?;
        for place in places(self.table.entries, key) {
            match self.read(place).await? {
                entry if entry.is_unused() => break,
                entry if entry.key() == key => return Ok(Some(entry)),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Has the server store a value. Once it has returned, every client's gets see that.
    pub async fn put(&mut self, key: &[u8], value: &[u8]) -> Result<(), Error> {
        let entry = Entry::new(key, value)?;
        (self.link.pair).post_recv(self.answers.get().map(Recv::new))?;
        let mut done = self.call(Work::send_inline(entry.as_bytes())).await?;
        match (done.take_buffer().map(|answer| answer[0]), done.bytes()) {
            (Some(STORED), 1) => Ok(()),
            (Some(FULL), 1) => Err(Error::Full),
            _ => Err(Error::BadAnswer),
        }
    }

    /// Disconnects, and frees all that it took.
    pub async fn close(self) -> Result<(), Error> {
        self.session.disconnect().await?;
        Ok(self.manager.nic().destroy_link(self.link, drop).await?)
    }

    /// Reads an entry, again and again while it is torn.
    async fn read(&mut self, place: usize) -> Result<Entry, Error> {
        let from = self.table.start.offset(place as u64);
        for _ in 0..MOST_READS {
            let into = self.entries.get().ok_or(Error::Abandoned)?;
            let mut done = self.call(Work::read(into.large_part(0..N), from)).await?;
            let bytes = done.take_buffer_of(&self.entries);
            if let Some(entry) = bytes.and_then(|bytes| Entry::parse(&bytes[..])) {
                return Ok(entry);
            }
        }
        Err(Error::Torn)
    }

    /// Posts a READ or a put, and returns the completion that brings the entry or the answer.
    async fn call(&mut self, work: Work<'_, Rc, 1>) -> Result<Completion<1>, Error> {
        if core::mem::replace(&mut self.is_waiting, true) {
            return Err(Error::Abandoned);
        }
        self.link.pair.post([work])?;
        let wait = timeout(self.manager.nic(), PATIENCE, async {
            loop {
                yield_now().await;
                self.manager.poll()?;
                if self.session.state() == State::Closed {
                    return Err(Failure::Disconnected.into());
                }
                let mut ended = None;
                self.link.cq.poll_at_most(1, |done| ended = Some(done))?;
                ended.iter().try_for_each(Completion::check)?;
                if let Some(done) = ended.filter(|it| it.operation() != Some(Operation::Send)) {
                    self.is_waiting = false;
                    return Ok(done);
                }
            }
        });
        wait.await?
    }
}
