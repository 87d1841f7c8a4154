//! Two hosts on a LAN that a test can watch and tamper with.

use std::cell::RefCell;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Deref;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bluebell::cm::{Incoming, Listener, Manager, Offer, Session};
use bluebell::net::{Interface, Settings};
use bluebell::{
    Domain, Driver, Link, MIB, Mlx4, Mlx5, Nic, Rc, Recv, Request, Work, block_on, poll_once,
    yield_now,
};
use bluebell_sim::{Board, Profile, Sim};
use etherparse::{
    ArpHardwareId, ArpOperation, ArpPacket, EtherType, PacketBuilder, SlicedPacket, TransportSlice,
};

pub const N: usize = 64;
pub const CLIENT: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
pub const SERVER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const SERVICE: SocketAddrV4 = SocketAddrV4::new(SERVER, 7000);

pub const REQ: u8 = 0x10;
pub const MRA: u8 = 0x11;
pub const REJ: u8 = 0x12;
pub const REP: u8 = 0x13;
pub const RTU: u8 = 0x14;
pub const DREQ: u8 = 0x15;
pub const DREP: u8 = 0x16;

pub trait Card: Driver<Platform = Board> {
    fn profile() -> Profile;
}

impl Card for Mlx4<Board> {
    fn profile() -> Profile {
        Profile::load("connectx3-pro").unwrap()
    }
}

impl Card for Mlx5<Board> {
    fn profile() -> Profile {
        let mut profile = Profile::load("connectx5").unwrap();
        // Fewer pages than a real card's keep the tests quick.
        profile.set("init_pages", "100").unwrap();
        profile.set("later_pages", "100").unwrap();
        profile
    }
}

/// An open card.
pub struct Host<D: Card> {
    pub nic: Nic<D>,
    pub domain: Domain,
    pub sim: Judge,
}

impl<D: Card> Host<D> {
    pub fn new(last_byte: u8) -> Self {
        Self::with(&D::profile(), last_byte)
    }

    pub fn with(profile: &Profile, last_byte: u8) -> Self {
        let (sim, board) = Sim::new(profile).unwrap();
        sim.card().set_mac([2, 0, 0, 0, 0, last_byte]);
        sim.card().set_weak_ordering(true);
        let nic = block_on(Nic::open(board, bluebell_sim::memory(40 * MIB).unwrap())).unwrap();
        let domain = block_on(nic.create_domain()).unwrap();
        let sim = Judge(sim);
        Self { nic, domain, sim }
    }

    pub fn interface(&self, settings: Settings) -> Interface<'_, D> {
        block_on(Interface::open(&self.nic, &self.domain, settings)).unwrap()
    }

    pub fn manager<'a>(&self, interface: &'a Interface<'a, D>) -> Manager<'a, D> {
        block_on(Manager::open(interface, &self.domain)).unwrap()
    }

    pub fn link(&self) -> Link<D, Rc, N> {
        let request = Request::new().depth(16).recv_depth(16).inline(N as u32);
        block_on(self.nic.create_link(Rc, &self.domain, request))
            .unwrap()
            .0
    }
}

/// A model, which must have no complaint when the test ends.
pub struct Judge(Sim);

impl Deref for Judge {
    type Target = Sim;

    fn deref(&self) -> &Sim {
        &self.0
    }
}

impl Drop for Judge {
    fn drop(&mut self) {
        let violations = Vec::from_iter(self.card().violations().iter().map(ToString::to_string));
        if std::thread::panicking() {
            eprintln!("violations: {violations:#?}");
        } else {
            assert!(violations.is_empty(), "{violations:#?}");
        }
    }
}

/// The connection manager's message in a frame of RoCE v2.
pub fn message_in(frame: &[u8]) -> Option<Vec<u8>> {
    let Some(TransportSlice::Udp(udp)) = SlicedPacket::from_ethernet(frame).ok()?.transport else {
        return None;
    };
    let is_for_qp1 = udp.destination_port() == 4791 && udp.payload()[5..8] == [0, 0, 1];
    is_for_qp1.then(|| udp.payload()[20..][..256].to_vec())
}

/// Where things are in an untagged frame of RoCE v2 over IPv4.
pub const IP: usize = 14;
pub const MAD: usize = IP + 20 + 8 + 20;
pub const BODY: usize = MAD + 24;

pub fn first_sent<D: Card>(lan: &Lan<'_, D>, kind: u8) -> Vec<u8> {
    let mut sent = lan.sent.take().into_iter();
    sent.find(|message| message.0 == kind).unwrap().1
}

/// Puts both checksums right.
pub fn seal(frame: &mut [u8]) {
    let header = etherparse::Ipv4Header::from_slice(&frame[IP..]).unwrap().0;
    frame[IP + 10..][..2].copy_from_slice(&header.calc_header_checksum().to_be_bytes());
    let (packet, icrc) = frame[IP..].split_last_chunk_mut().unwrap();
    let mut covered = [&[0xff; 8], &*packet].concat();
    for variant in [1, 8, 10, 11, 26, 27, 32] {
        covered[8 + variant] = 0xff;
    }
    *icrc = crc32fast::hash(&covered).to_le_bytes();
}

/// Why a message that was sent rejects, if it does.
pub fn reason_in((kind, frame): &(u8, Vec<u8>)) -> Option<u8> {
    (*kind == REJ).then(|| message_in(frame).unwrap()[24 + 11])
}

/// A broadcast ARP packet.
pub fn arp_from(
    operation: ArpOperation,
    (mac, ip): ([u8; 6], Ipv4Addr),
    target: Ipv4Addr,
) -> Vec<u8> {
    let arp = ArpPacket::new(
        ArpHardwareId::ETHERNET,
        EtherType::IPV4,
        operation,
        &mac,
        &ip.octets(),
        &[0; 6],
        &target.octets(),
    );
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(mac, [0xff; 6])
        .arp(arp.unwrap())
        .write(&mut frame)
        .unwrap();
    frame
}

/// The address that an untagged ARP request asks for.
pub fn asked_for(frame: &[u8]) -> Option<Ipv4Addr> {
    let target = *frame.get(38..)?.first_chunk::<4>()?;
    (frame[12..14] == [8, 6] && frame[21] == 1).then_some(target.into())
}

type Shared<T> = std::rc::Rc<RefCell<T>>;
/// How many copies of a message of this kind arrive.
type Tamper = Box<dyn FnMut(u8) -> usize>;
/// Whether a frame from the client (0) or the server (1) arrives. It may change it.
type Filter = Box<dyn FnMut(usize, &mut Vec<u8>) -> bool>;

pub struct Lan<'a, D: Card> {
    pub client: &'a Host<D>,
    pub server: &'a Host<D>,
    pub caller: &'a Manager<'a, D>,
    pub callee: &'a Manager<'a, D>,
    /// Each message sent, by its kind, with its frame.
    pub sent: Shared<Vec<(u8, Vec<u8>)>>,
    tamper: Shared<Tamper>,
    filter: Shared<Filter>,
    pub switch: bluebell_sim::Lan,
}

pub fn on_a_lan<D: Card>(test: impl FnOnce(&Lan<'_, D>)) {
    on_this_lan(
        &D::profile(),
        [Settings::new(CLIENT, 24), Settings::new(SERVER, 24)],
        test,
    );
}

pub fn on_this_lan<D: Card>(
    profile: &Profile,
    settings: [Settings; 2],
    test: impl FnOnce(&Lan<'_, D>),
) {
    let (client, server) = (&Host::with(profile, 2), &Host::with(profile, 1));
    let interfaces = [client.interface(settings[0]), server.interface(settings[1])];
    let (caller, callee) = (
        &client.manager(&interfaces[0]),
        &server.manager(&interfaces[1]),
    );
    test(&Lan::new([(client, caller), (server, callee)]));
}

/// Both ends of a connection.
pub struct Connected<'a, D: Card> {
    pub links: [Link<D, Rc, N>; 2],
    pub sessions: [Session<'a, D>; 2],
}

pub async fn join<A, B>(a: impl Future<Output = A>, b: impl Future<Output = B>) -> (A, B) {
    let (mut a, mut b, mut ends) = (pin!(a), pin!(b), (None, None));
    loop {
        if ends.0.is_none()
            && let Poll::Ready(end) = poll_once(a.as_mut())
        {
            ends.0 = Some(end);
        }
        if ends.1.is_none()
            && let Poll::Ready(end) = poll_once(b.as_mut())
        {
            ends.1 = Some(end);
        }
        match ends {
            (Some(a), Some(b)) => return (a, b),
            _ => yield_now().await,
        }
    }
}

pub async fn next<'a, D: Card>(listener: &Listener<'a, D>) -> Incoming<'a, D> {
    loop {
        match listener.incoming() {
            Some(incoming) => return incoming,
            None => yield_now().await,
        }
    }
}

impl<'a, D: Card> Lan<'a, D> {
    pub fn new(
        [(client, caller), (server, callee)]: [(&'a Host<D>, &'a Manager<'a, D>); 2],
    ) -> Self {
        let lan = Self {
            client,
            server,
            caller,
            callee,
            sent: Shared::default(),
            tamper: Shared::<Tamper>::new(RefCell::new(Box::new(|_| 1))),
            filter: Shared::<Filter>::new(RefCell::new(Box::new(|_, _| true))),
            switch: bluebell_sim::Lan::new(),
        };
        lan.switch.attach(&client.sim);
        lan.switch.attach(&server.sim);
        let (sent, tamper, filter) = (lan.sent.clone(), lan.tamper.clone(), lan.filter.clone());
        let servers_mac = server.sim.card().mac();
        lan.switch.tamper(move |mut frame| {
            let side = usize::from(frame[6..12] == servers_mac);
            let kind = message_in(&frame).map(|mad| mad[17]);
            let copies = kind.map_or(1, |kind| tamper.borrow_mut()(kind));
            let arrives = filter.borrow_mut()(side, &mut frame);
            sent.borrow_mut()
                .extend(kind.map(|kind| (kind, frame.clone())));
            vec![frame; if arrives { copies } else { 0 }]
        });
        lan
    }

    pub fn hosts(&self) -> [&'a Host<D>; 2] {
        [self.client, self.server]
    }

    pub fn filter(&self, arrives: impl FnMut(usize, &mut Vec<u8>) -> bool + 'static) {
        *self.filter.borrow_mut() = Box::new(arrives);
    }

    pub fn tamper(&self, copies: impl FnMut(u8) -> usize + 'static) {
        *self.tamper.borrow_mut() = Box::new(copies);
    }

    /// Carries the frames that wait, and lets 10 ms pass.
    pub fn step(&self) {
        self.switch.advance(Duration::from_millis(10));
        self.caller.poll().unwrap();
        self.callee.poll().unwrap();
    }

    pub fn pass(&self, time: Duration) {
        (0..time.as_millis() / 10).for_each(|_| self.step());
    }

    pub fn settle(&self) {
        self.pass(Duration::from_millis(50));
    }

    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        for _ in 0..20_000 {
            match poll_once(future.as_mut()) {
                Poll::Ready(output) => return output,
                Poll::Pending => self.step(),
            }
        }
        panic!("not done after 200 s; sent {:x?}", self.kinds());
    }

    /// The kinds of the messages sent since the last call.
    pub fn kinds(&self) -> Vec<u8> {
        self.sent.take().into_iter().map(|(kind, _)| kind).collect()
    }

    pub fn connect(&self, listener: &Listener<'a, D>) -> Connected<'a, D> {
        self.connect_on(listener, self.hosts().map(Host::link))
    }

    pub fn connect_on(
        &self,
        listener: &Listener<'a, D>,
        [mut near, mut far]: [Link<D, Rc, N>; 2],
    ) -> Connected<'a, D> {
        let accept = async {
            next(listener)
                .await
                .accept(&mut far.pair, Offer::new(&[]))
                .await
        };
        let (called, accepted) = self.run(join(
            self.caller
                .connect(&mut near.pair, SERVICE, Offer::new(&[])),
            accept,
        ));
        Connected {
            links: [near, far],
            sessions: [called.unwrap().0, accepted.unwrap()],
        }
    }

    /// Checks that a message gets through each way.
    pub fn talk(&self, [near, far]: &mut [Link<D, Rc, N>; 2]) {
        let say =
            |from: &mut Link<D, Rc, N>, to: &mut Link<D, Rc, N>, host: &Host<D>, words: &[u8]| {
                let mut pool = host.nic.memory().buffers::<N>(1).unwrap();
                to.pair.post_recv([Recv::new(pool.get().unwrap())]).unwrap();
                from.pair.post([Work::send_inline(words)]).unwrap();
                self.settle();
                let heard = to.cq.poll(|done| {
                    let (len, buffer) = (done.bytes(), done.into_buffer().unwrap());
                    assert_eq!(buffer[..len], *words);
                    pool.put(buffer).unwrap();
                });
                assert_eq!(
                    [heard, from.cq.poll(|done| assert!(done.is_ok()))],
                    [Ok(1); 2]
                );
            };
        say(near, far, self.server, b"ping");
        say(far, near, self.client, b"pong");
    }
}
