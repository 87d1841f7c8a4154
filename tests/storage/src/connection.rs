//! A host's connection to a target, which carries messages and never waits.

use std::collections::VecDeque;
use std::net::SocketAddr;

use bluebell::{
    Access, Buffer, Kind, Link, Pool, Rc, Recv, Region, Remote, Request, Status, Work, block_on, cm,
};

use crate::Card;
use crate::station::Station;

/// The longest message that it can send, which is longer than any that a target takes.
pub const MOST_MESSAGE_BYTES: usize = 8448;
const SENDS: usize = 16;

pub struct Connection {
    manager: &'static cm::Manager<'static, Card>,
    link: Option<Link<Card, Rc, MOST_MESSAGE_BYTES>>,
    pool: Pool<Buffer<MOST_MESSAGE_BYTES>>,
    /// The memory that the target may read and write.
    window: Option<Region>,
    session: Option<cm::Session<'static, Card>>,
    /// The private data with which the target accepted.
    pub acceptance: Vec<u8>,
    has_failed: bool,
    inbox: VecDeque<Vec<u8>>,
}

impl Connection {
    /// Connects, with room for `receives` messages from the target.
    pub async fn open(
        station: &Station,
        target: SocketAddr,
        private_data: &[u8],
        (receives, window_bytes): (usize, usize),
    ) -> Result<Self, cm::Failure> {
        let nic = station.manager.nic();
        let depths = Request::new().depth(SENDS as u32);
        let link = nic.create_link(Rc, station.domain, depths.recv_depth(receives as u32));
        let (mut link, _) = block_on(link).unwrap();
        let mut pool = nic.memory().buffers(receives + SENDS).unwrap();
        let receives = (0..receives).map(|_| Recv::new(pool.get().unwrap()));
        link.pair.post_recv(receives).unwrap();
        let block = nic.memory().block(window_bytes).unwrap();
        let window = block_on(nic.register(station.domain, block, Access::ALL)).unwrap();

        let mut connection = Self {
            manager: station.manager,
            link: Some(link),
            pool,
            window: Some(window),
            session: None,
            acceptance: Vec::new(),
            has_failed: false,
            inbox: VecDeque::new(),
        };
        let (pair, offer) = (&mut connection.link().pair, cm::Offer::new(private_data));
        let (session, reply) = station.manager.connect(pair, target, offer).await?;
        (connection.session, connection.acceptance) = (Some(session), reply.to_vec());
        Ok(connection)
    }

    fn link(&mut self) -> &mut Link<Card, Rc, MOST_MESSAGE_BYTES> {
        self.link.as_mut().unwrap()
    }

    fn poll(&mut self) {
        let Link { pair, cq } = self.link.as_mut().unwrap();
        let polled = cq.poll(|done| {
            let (kind, len) = (done.kind(), done.bytes());
            self.has_failed |= done.status() != Status::Success;
            match done.into_buffer() {
                Some(buffer) if kind == Kind::Recv && !self.has_failed => {
                    self.inbox.push_back(buffer[..len].to_vec());
                    self.has_failed |= pair.post_recv([Recv::new(buffer)]).is_err();
                }
                Some(buffer) => self.pool.put(buffer).unwrap(),
                None => {}
            }
        });
        polled.unwrap();
    }

    /// Returns whether there was room for the message. A closed connection loses it.
    pub fn try_send(&mut self, message: &[u8]) -> bool {
        self.poll();
        if self.is_closed() {
            return true;
        }
        let Some(mut buffer) = self.pool.get() else {
            return false;
        };
        buffer[..message.len()].copy_from_slice(message);
        let work = Work::send(buffer.part(0..message.len()));
        self.link().pair.post([work]).unwrap();
        true
    }

    pub fn try_receive(&mut self) -> Option<Vec<u8>> {
        self.poll();
        self.inbox.pop_front()
    }

    /// Whether the target has disconnected.
    pub fn is_disconnected(&self) -> bool {
        self.session.as_ref().unwrap().state() == cm::State::Closed
    }

    /// Whether it has, or the pair has failed.
    pub fn is_closed(&self) -> bool {
        self.has_failed || self.is_disconnected()
    }

    /// Stops answering, without a word to the target.
    pub fn vanish(&mut self) {
        let nic = self.manager.nic();
        block_on(nic.reset(&mut self.link().pair)).unwrap();
    }

    /// A place in the window.
    pub fn at(&self, offset: usize) -> Remote {
        self.window.as_ref().unwrap().remote().offset(offset as u64)
    }

    pub fn put(&mut self, offset: usize, bytes: &[u8]) {
        self.window.as_mut().unwrap().write(offset, bytes).unwrap();
    }

    pub fn get(&self, offset: usize, len: usize) -> Vec<u8> {
        let (window, mut bytes) = (self.window.as_ref().unwrap(), vec![0; len]);
        window.read(offset, &mut bytes).unwrap();
        bytes
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        // The disconnect leaves first, since the next connection may get the same pair number.
        self.session = None;
        self.manager.poll().unwrap();
        let (nic, link) = (self.manager.nic(), self.link.take().unwrap());
        block_on(nic.destroy_link(link, drop)).unwrap();
        block_on(nic.revoke(self.window.take().unwrap())).unwrap();
    }
}
