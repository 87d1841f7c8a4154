//! One channel of an initiator, which keeps to its credits.

use std::collections::VecDeque;
use std::net::SocketAddr;

use bluebell::{Buffer, Kind, Link, Pool, Rc, Recv, Request, Status, Work, block_on, cm};

use super::iu::{self, Ending, Response, word};
use super::world::{Station, World};
use crate::Card;

const N: usize = 8448;
const DEPTH: usize = 80;

pub struct Channel<'w> {
    world: &'w World,
    station: &'w Station,
    link: Option<Link<Card, Rc, N>>,
    pool: Pool<Buffer<N>>,
    pub session: Option<cm::Session<'static, Card>>,
    /// SRP_LOGIN_RSP.
    pub acceptance: Vec<u8>,
    pub credits: u32,
    /// The first status other than success.
    pub failure: Option<Status>,
    inbox: VecDeque<Vec<u8>>,
}

impl World {
    /// A multi-channel login.
    pub fn login(&self, guid: u64) -> Channel<'_> {
        self.try_login(&iu::login(guid, true)).unwrap()
    }

    /// The error is the reason in SRP_LOGIN_REJ.
    pub fn try_login(&self, request: &[u8; 56]) -> Result<Channel<'_>, u32> {
        self.run(self.logging_in(request))
    }

    pub fn try_login_from<'w>(
        &'w self,
        station: &'w Station,
        request: &[u8; 56],
    ) -> Result<Channel<'w>, u32> {
        self.run(self.logging_in_from(station, request))
    }

    pub async fn logging_in(&self, request: &[u8; 56]) -> Result<Channel<'_>, u32> {
        self.logging_in_from(&self.host, request).await
    }

    async fn logging_in_from<'w>(
        &'w self,
        station: &'w Station,
        request: &[u8; 56],
    ) -> Result<Channel<'w>, u32> {
        self.connecting(station, request).await.map_err(|failure| {
            let cm::Failure::Rejected(rejection) = failure else {
                panic!("{failure}")
            };
            let iu = rejection.private_data();
            assert_eq!((rejection.reason(), iu[0]), (28, 0xc2));
            assert_eq!(iu[8..16], request[..8]);
            word(iu, 4)
        })
    }

    pub async fn connecting<'w>(
        &'w self,
        station: &'w Station,
        request: &[u8; 56],
    ) -> Result<Channel<'w>, cm::Failure> {
        let nic = station.manager.nic();
        let depths = Request::new().depth(DEPTH as u32).recv_depth(DEPTH as u32);
        let (mut link, _) = nic.create_link(Rc, station.domain, depths).await.unwrap();
        let mut pool = nic.memory().buffers(2 * DEPTH).unwrap();
        let receives = (0..DEPTH).map(|_| Recv::new(pool.get().unwrap()));
        link.pair.post_recv(receives).unwrap();

        let target = SocketAddr::from((self.ip.get(), self.port.get()));
        let offer = cm::Offer::new(request);
        let connected = station.manager.connect(&mut link.pair, target, offer).await;
        let mut channel = Channel {
            world: self,
            station,
            link: Some(link),
            pool,
            session: None,
            acceptance: Vec::new(),
            credits: 0,
            failure: None,
            inbox: VecDeque::new(),
        };
        let (session, reply) = connected?;
        assert_eq!((reply[0], &reply[8..16]), (0xc0, &request[..8]));
        channel.session = Some(session);
        (channel.credits, channel.acceptance) = (word(&reply, 4), reply.to_vec());
        Ok(channel)
    }
}

impl Channel<'_> {
    pub fn link(&mut self) -> &mut Link<Card, Rc, N> {
        self.link.as_mut().unwrap()
    }

    pub fn poll(&mut self) {
        let Link { pair, cq } = self.link.as_mut().unwrap();
        let polled = cq.poll(|done| {
            let (kind, status, len) = (done.kind(), done.status(), done.bytes());
            if status != Status::Success {
                self.failure.get_or_insert(status);
            }
            match done.into_buffer() {
                Some(buffer) if kind == Kind::Recv && status == Status::Success => {
                    assert!(len <= word(&self.acceptance, 20) as usize);
                    if buffer[0] == 0xc1 {
                        self.credits += word(&*buffer, 4);
                    }
                    assert!(self.credits <= word(&self.acceptance, 4));
                    self.inbox.push_back(buffer[..len].to_vec());
                    pair.post_recv([Recv::new(buffer)]).unwrap();
                }
                Some(buffer) => self.pool.put(buffer).unwrap(),
                None => {}
            }
        });
        polled.unwrap();
    }

    /// Sends an IU. One that names no LUN goes to the disk's.
    #[track_caller]
    pub fn send(&mut self, iu: &[u8]) {
        let mut iu = iu.to_vec();
        if let Some(field) = iu.get_mut(iu::LUN).filter(|field| *field == [0; 8]) {
            let lun = self.world.lun.get().unwrap_or_else(|| self.scan());
            field.copy_from_slice(&lun.to_be_bytes());
        }
        self.send_as_it_is(&iu);
    }

    /// Finds the disk as Linux does, by asking LUN 0.
    #[track_caller]
    pub fn scan(&mut self) -> u64 {
        let list = self.query(0, &[0xa0, 0, 0, 0, 0, 0, 0, 0, 0, 24]).unwrap();
        assert_eq!(word(&list, 0), 8);
        let lun = u64::from_be_bytes(list[8..].try_into().unwrap());
        self.world.lun.set(Some(lun));
        lun
    }

    /// The data that a command to this LUN returns. It leaves the host's memory as it was.
    #[track_caller]
    pub fn query(&mut self, lun: u64, cdb: &[u8]) -> Result<Vec<u8>, Ending> {
        const ROOM: usize = 512;
        let kept = self.world.get(0, ROOM);
        let mut iu = iu::data_in(76, iu::cdb(cdb), iu::Buffer::direct(self.world.at(0), ROOM));
        iu[iu::LUN].copy_from_slice(&lun.to_be_bytes());
        self.send_as_it_is(&iu);
        let response = self.response();
        let data = self.world.get(0, ROOM - response.residuals[1] as usize);
        self.world.put(0, &kept);
        match response.ending {
            Ending::Good => Ok(data),
            ending => Err(ending),
        }
    }

    /// Sends an IU as soon as there is credit for it.
    #[track_caller]
    fn send_as_it_is(&mut self, iu: &[u8]) {
        let mut buffer = self.world.until(|| {
            self.poll();
            (self.credits > 0).then(|| self.pool.get())?
        });
        self.credits -= 1;
        buffer[..iu.len()].copy_from_slice(iu);
        let work = Work::send(buffer.part(0..iu.len()));
        self.link().pair.post([work]).unwrap();
    }

    pub fn try_receive(&mut self) -> Option<Vec<u8>> {
        self.poll();
        self.inbox.pop_front()
    }

    #[track_caller]
    pub fn receive(&mut self) -> Vec<u8> {
        self.world.until(|| self.try_receive())
    }

    #[track_caller]
    pub fn response(&mut self) -> Response {
        Response::parse(&self.receive())
    }

    #[track_caller]
    pub fn ask(&mut self, iu: &[u8]) -> Response {
        self.send(iu);
        self.response()
    }

    #[track_caller]
    pub fn assert_silent(&mut self) {
        self.world.settle();
        assert_eq!(self.try_receive(), None);
    }

    #[track_caller]
    pub fn assert_ready(&mut self) {
        let ready = iu::command(77, iu::TEST_UNIT_READY);
        assert_eq!(self.ask(&ready), Response::good(77));
    }

    pub fn is_closed(&self) -> bool {
        self.session.as_ref().unwrap().state() == cm::State::Closed
    }

    #[track_caller]
    pub fn until_closed(&self) {
        self.world.until(|| self.is_closed().then_some(()));
    }

    /// Writes by way of the start of the host's memory.
    #[track_caller]
    pub fn write(&mut self, first: u64, data: &[u8]) {
        self.world.put(0, data);
        let buffer = iu::Buffer::direct(self.world.at(0), data.len());
        let iu = iu::data_out(78, iu::write(first, data.len()), buffer);
        assert_eq!(self.ask(&iu), Response::good(78));
    }

    /// Reads by way of the start of the host's memory.
    #[track_caller]
    pub fn read(&mut self, first: u64, len: usize) -> Vec<u8> {
        self.world.put(0, &vec![0xaa; len]);
        let buffer = iu::Buffer::direct(self.world.at(0), len);
        let iu = iu::data_in(79, iu::read(first, len), buffer);
        assert_eq!(self.ask(&iu), Response::good(79));
        self.world.get(0, len)
    }

    /// Stops answering, without a word to the target.
    pub fn vanish(&mut self) {
        let nic = self.station.manager.nic();
        block_on(nic.reset(&mut self.link().pair)).unwrap();
    }
}

impl Drop for Channel<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        // The disconnect leaves first, since the next login may get the same pair number.
        self.session = None;
        self.station.manager.poll().unwrap();
        let (nic, link) = (self.station.manager.nic(), self.link.take().unwrap());
        let destroyed = nic.destroy_link(link, |done| {
            if let Some(buffer) = done.into_buffer() {
                self.pool.put(buffer).unwrap();
            }
        });
        block_on(destroyed).unwrap();
    }
}
