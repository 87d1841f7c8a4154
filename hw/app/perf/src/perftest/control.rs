//! The control connection, on which the two ends take turns.

use std::time::Duration;

use bluebell::{Data, Driver, Link, Pool, Rc, Recv, Request, Status, Work, cm, race, yield_now};

use super::wire::{self, Destination, MOST_BYTES};
use crate::host::Host;
use crate::requester::{Beside, NOWHERE};
use crate::{Failure, Role};

/// A message, a probe and a farewell can be in flight at once, each way.
const DEPTH: u32 = 4;
const REQUEST: Request = (Request::new().depth(DEPTH).recv_depth(DEPTH))
    .inline(MOST_BYTES as u32)
    .exact();
/// How long a farewell may take to arrive.
const FAREWELL: Duration = Duration::from_secs(1);

/// What the peer has to do, and why it might not.
pub(super) type Step = (&'static str, &'static str);

pub(super) struct Control<'a, D: Driver> {
    pub(super) host: Host<'a, D>,
    pub(super) manager: &'a cm::Manager<'a, D>,
    pub(super) link: Link<D, Rc, MOST_BYTES>,
    /// Its own, once it is connected.
    pub(super) session: Option<cm::Session<'a, D>>,
    /// Those of the test's pairs.
    pub(super) sessions: Vec<cm::Session<'a, D>>,
    /// The peer's message, until it is taken.
    inbox: Option<Vec<u8>>,
    unacknowledged: u32,
}

impl<'a, D: Driver> Control<'a, D> {
    /// Creates the queue pair, lends it to `work` to connect and use, and then takes leave of the peer.
    pub(super) async fn with<T>(
        host: Host<'a, D>,
        manager: &'a cm::Manager<'a, D>,
        work: impl AsyncFnOnce(&mut Self) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut pool: Pool<_> = host.nic.memory().buffers(DEPTH as usize)?;
        let mut control = Self {
            host,
            manager,
            link: host.nic.create_link(Rc, host.domain, REQUEST).await?.0,
            session: None,
            sessions: Vec::new(),
            inbox: None,
            unacknowledged: 0,
        };
        let receives = std::iter::from_fn(|| pool.get()).map(Recv::new);
        let outcome = match control.link.pair.post_recv(receives) {
            Ok(()) => work(&mut control).await,
            Err(rejected) => Err(rejected.into()),
        };
        control.leave(outcome.as_ref().err()).await;
        let destroyed = host.nic.destroy_link(control.link, drop).await;
        outcome.and_then(|value| Ok(destroyed.map(|()| value)?))
    }

    fn is_server(&self) -> bool {
        self.host.settings.role == Role::Server
    }

    /// Serves the card and the network, and returns whether a message waits.
    pub(super) fn poll(&mut self) -> Result<bool, Failure> {
        self.host.check()?;
        self.poll_connection()
    }

    fn poll_connection(&mut self) -> Result<bool, Failure> {
        self.manager.poll()?;
        let mut ended = None;
        while self.link.cq.poll_at_most(1, |done| ended = Some(done))? > 0 {
            let done = ended.take().expect("the poll found one");
            let (status, len) = (done.status(), done.bytes());
            match (status, done.into_buffer()) {
                (Status::Success, None) => self.unacknowledged -= 1,
                (Status::Success, Some(buffer)) => {
                    let message = buffer[..len].to_vec();
                    self.link.pair.post_recv([Recv::new(buffer)])?;
                    self.keep(message)?;
                }
                (Status::LocalLength, _) => {
                    let fault = format!("it sent a message of over {MOST_BYTES} bytes");
                    return Err(Failure::Protocol(fault));
                }
                // An answer shows that our message arrived, whatever became of its acknowledgement.
                _ if self.inbox.is_some() => {}
                _ => return Err(Failure::PeerLeft),
            }
        }
        match &self.session {
            Some(session) if is_closed(session) && self.inbox.is_none() => Err(Failure::PeerLeft),
            _ => Ok(self.inbox.is_some()),
        }
    }

    fn keep(&mut self, message: Vec<u8>) -> Result<(), Failure> {
        if let Some(reason) = wire::parse_farewell(&message) {
            return Err(Failure::PeerGaveUp(reason));
        }
        match self.inbox.replace(message) {
            Some(_) => Err(Failure::Protocol("it sent a message out of turn".into())),
            None => Ok(()),
        }
    }

    fn post(&mut self, work: Work<'_, Rc, MOST_BYTES>) -> Result<(), Failure> {
        self.link.pair.post([work])?;
        self.unacknowledged += 1;
        Ok(())
    }

    /// Makes a later poll fail if the peer has vanished. A WRITE of no bytes needs no key, and
    /// the peer's program does not see it.
    pub(super) fn probe(&mut self) -> Result<(), Failure> {
        match self.unacknowledged {
            0 => self.post(Work::write(Data::none(), NOWHERE)),
            _ => Ok(()),
        }
    }

    /// The peer's own reason, if a request failed because the peer had just given up.
    pub(super) async fn explain(&mut self, failure: Failure) -> Failure {
        let is_late = self.host.timer(FAREWELL);
        loop {
            match self.poll_connection() {
                Err(reason @ Failure::PeerGaveUp(_)) => return reason,
                Ok(_) if !is_late() => yield_now().await,
                _ => return failure,
            }
        }
    }

    /// Waits until a message has come.
    pub(super) async fn wait(&mut self, (step, hint): Step) -> Result<(), Failure> {
        let after = self.host.settings.timeout;
        let is_late = self.host.timer(after);
        while !self.poll()? {
            if is_late() {
                return Err(Failure::Silent { step, after, hint });
            }
            yield_now().await;
        }
        Ok(())
    }

    /// Waits for the peer's message, which must have `N` bytes.
    pub(super) async fn receive<const N: usize>(&mut self, step: Step) -> Result<[u8; N], Failure> {
        self.wait(step).await?;
        let message = self.inbox.take().expect("it was waited for");
        message.try_into().map_err(|message: Vec<u8>| {
            let (len, (step, hint)) = (message.len(), step);
            Failure::Protocol(format!(
                "it was to {step} in {N} bytes, and sent {len}, so {hint}"
            ))
        })
    }

    /// Trades a message for the peer's of the same kind. The client speaks first.
    pub(super) async fn exchange<const N: usize>(
        &mut self,
        ours: &[u8; N],
        step: Step,
    ) -> Result<[u8; N], Failure> {
        let theirs = match self.is_server() {
            true => Some(self.receive(step).await?),
            false => None,
        };
        // On a real network, acknowledgements can lag behind the answers.
        let is_late = self.host.timer(self.host.settings.timeout);
        while self.unacknowledged >= DEPTH - 1 && !is_late() {
            self.poll()?;
            yield_now().await;
        }
        self.post(Work::send_inline(ours))?;
        match theirs {
            Some(theirs) => Ok(theirs),
            None => self.receive(step).await,
        }
    }

    pub(super) async fn handshake(&mut self, step: Step) -> Result<(), Failure> {
        let answer = self.exchange(&Destination::NONE.emit(), step).await;
        answer.map(drop)
    }

    /// Ends every connection, in the order that perftest expects. The test's outcome is settled, so
    /// a peer that has gone already is no failure.
    async fn leave(&mut self, failure: Option<&Failure>) {
        if self.session.is_none() {
            return;
        }
        let patience = match failure {
            None => self.host.settings.timeout,
            Some(Failure::PeerLeft | Failure::PeerGaveUp(_)) => Duration::ZERO,
            Some(failure) => {
                let _ = self.post(Work::send_inline(&wire::farewell(&failure.to_string())));
                FAREWELL
            }
        };
        let host = self.host;
        let is_late = host.timer(patience);
        // The server's last answer may have to be sent again, so the client stays until it is told.
        let waits_to_be_told = failure.is_none() && !self.is_server();
        while (self.unacknowledged > 0 || waits_to_be_told && !self.sessions.iter().all(is_closed))
            && !is_late()
            && self.poll_connection().is_ok()
        {
            yield_now().await;
        }
        // perftest answers none of these until it has heard of all, so they go together.
        self.sessions.clear();
        let session = self.session.take().expect("it is connected");
        let give_up = async {
            while !is_late() && !(host.should_stop)() {
                yield_now().await;
            }
        };
        race(async { _ = session.disconnect().await }, give_up).await;
    }
}

fn is_closed<D: Driver>(session: &cm::Session<'_, D>) -> bool {
    session.state() == cm::State::Closed
}

impl<D: Driver> Beside for Control<'_, D> {
    fn each_turn(&mut self) -> Result<(), Failure> {
        self.poll().map(drop)
    }
}
