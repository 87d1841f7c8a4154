//! Management datagrams in any order, while the manager's owner calls, accepts and hangs up.

mod messages;

use std::cell::RefCell;
use std::future::pending;
use std::net::Ipv4Addr;
use std::pin::Pin;
use std::time::Duration;

use bluebell::cm::{Listener, MOST_CONNECTIONS, Manager, Offer, Session, State};
use bluebell::net::Settings;
use bluebell::{Link, Rc, Request, RoceVersion, block_on, poll_once, yield_now};
use messages::{Call, DREP, DREQ, MRA, PACKET_BYTES, PORT, REJ, REP, REQ, RTU};

use crate::Seen;
use crate::frames::{Path, arp_request};
use crate::host::{Card, DEVICES, Host, N, OWN_IP, PEER_IP, keep};
use crate::input::Input;

const BYSTANDER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 9);
const OTHER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 3);
const SILENT: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 4);
const UNREACHABLE: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);
const PEERS: [Ipv4Addr; 8] = [
    PEER_IP,
    PEER_IP,
    PEER_IP,
    PEER_IP,
    OTHER,
    SILENT,
    UNREACHABLE,
    OWN_IP,
];
/// No timer is longer, and no connection has more than this many, one after the other.
const LONGEST_TIMER: Duration = Duration::from_secs(80);
const MOST_TIMERS: usize = 20;

type Job<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

struct Server {
    host: &'static Host,
    version: RoceVersion,
    manager: &'static Manager<'static, Card>,
    listener: Listener<'static, Card>,
    links: RefCell<[Link<Card, Rc, N>; 6]>,
}

/// A connection that no input speaks for.
type Bystander = (Session<'static, Card>, Link<Card, Rc, N>);

thread_local! {
    static SERVERS: [(&'static Server, &'static Bystander); 3] = DEVICES.map(|device| {
        let server = keep(Server::new(device));
        (server, keep(server.connect_bystander()))
    });
}

/// Another host's connection is not disturbed, every other one ends, and the listener still works.
pub fn check(input: &[u8]) -> Seen {
    let (mut input, seen) = (Input(input), RefCell::default());
    let (server, (bystander, _)) = SERVERS.with(|servers| input.pick(servers));
    let mut links = server.links.borrow_mut();
    let mut unused = links.iter_mut();
    server.play(&mut input, &mut unused, &seen);

    let unused = unused.len();
    for link in links.iter_mut().rev().skip(unused) {
        block_on(server.host.nic.reset(&mut link.pair)).unwrap();
        assert_eq!(link.cq.poll(drop), Ok(0));
    }
    while server.listener.incoming().is_some() {}
    for _ in 0..MOST_TIMERS {
        server.host.sim.advance(LONGEST_TIMER);
        server.poll();
    }
    server.host.sim.advance(LONGEST_TIMER);
    assert_eq!(server.poll(), []);
    assert_eq!(bystander.state(), State::Established);

    // A new caller is heard and answered.
    let call = Call::new(PEER_IP, 1);
    server.deliver(call, &call.packet(REQ, 0));
    server.poll();
    drop(server.listener.incoming().expect("the listener works"));
    assert!(matches!(server.poll()[..], [(REJ, _)]));
    server.host.sim.advance(LONGEST_TIMER);
    assert_eq!(server.poll(), []);
    seen.take()
}

impl Server {
    fn new(device: &str) -> Self {
        let host = Host::new(device);
        let interface = host.interface(Settings::new(OWN_IP, 24));
        // The model reads a whole ring at each barrier, so short ones are quicker.
        let depths = Request::management().depth(16).recv_depth(64);
        let manager = keep(block_on(Manager::open_for(interface, &host.domain, depths)).unwrap());
        for neighbour in [PEER_IP, OTHER, BYSTANDER] {
            host.sim.card().receive(&arp_request(neighbour));
        }
        Self {
            host,
            version: interface.source().version(),
            manager,
            listener: manager.listen(PORT).unwrap(),
            links: RefCell::new([(); 6].map(|()| host.link(Rc))),
        }
    }

    fn connect_bystander(&self) -> Bystander {
        let (call, mut link) = (Call::new(BYSTANDER, 1), self.host.link(Rc));
        self.deliver(call, &call.packet(REQ, 0));
        self.sent();
        let accept = self
            .listener
            .incoming()
            .unwrap()
            .accept(&mut link.pair, Offer::new(&[]));
        let session = block_on(accept).unwrap();
        self.deliver(call, &self.sent()[0].1.packet(RTU, 0));
        (session, link)
    }

    fn path(&self, peer: Ipv4Addr) -> Path {
        Path {
            version: self.version,
            from: peer.into(),
            to: OWN_IP.into(),
        }
    }

    fn deliver(&self, call: Call, packet: &[u8]) {
        let frame = self.path(call.peer).frame(packet);
        self.host.sim.card().receive(&frame);
    }

    fn sent(&self) -> Vec<(u8, Call)> {
        self.manager.poll().unwrap();
        let transport = self.path(PEER_IP).transport();
        let read = |frame: &Vec<u8>| {
            // The last of the network header is the destination.
            let end = transport
                - if self.version == RoceVersion::V1 {
                    0
                } else {
                    8
                };
            let peer = Ipv4Addr::from(*frame[..end].last_chunk::<4>().unwrap());
            Call::read(peer, &frame[transport..frame.len() - 4])
        };
        let frames = self.host.sent();
        let not_arp = frames.iter().filter(|frame| frame[12..14] != [8, 6]);
        not_arp.map(read).collect()
    }

    fn poll(&self) -> Vec<(u8, Call)> {
        let sent = self.sent();
        assert!(
            sent.iter()
                .all(|(_, call)| [PEER_IP, OTHER].contains(&call.peer)),
            "{sent:?}"
        );
        sent
    }

    fn play<'a>(
        &self,
        input: &mut Input<'_>,
        links: &mut impl Iterator<Item = &'a mut Link<Card, Rc, N>>,
        seen: &'a RefCell<Seen>,
    ) {
        // The connections that we have spoken of, newest first, and the owner's futures.
        let (mut calls, mut jobs) = (Vec::<Call>::new(), Vec::<Job<'a>>::new());
        while !input.is_empty() {
            match input.below(16) {
                0..3 => {
                    let call = Call::new(input.pick(&PEERS), input.below(4) as u32);
                    self.say(call, REQ, input);
                }
                3..9 if !calls.is_empty() => {
                    let mut call = calls[input.pick(&[0, 0, 0, 1, 2, 3]) % calls.len()];
                    if input.one_in(8) {
                        call.peer = input.pick(&PEERS);
                    }
                    self.say(
                        call,
                        input.pick(&[REQ, MRA, REJ, REP, REP, RTU, RTU, DREQ, DREP]),
                        input,
                    );
                }
                9..12 => jobs.extend(self.answer(input, links, seen)),
                12 => jobs.extend(
                    links
                        .next()
                        .map(|link| self.call(input.pick(&PEERS), link, seen)),
                ),
                13 if !jobs.is_empty() => drop(jobs.remove(input.below(jobs.len()))),
                14 => self
                    .host
                    .sim
                    .advance(Duration::from_millis(1 << input.below(17))),
                15 if input.one_in(8) => self.flood(input),
                _ => {}
            }
            self.manager.poll().unwrap();
            jobs.retain_mut(|job| poll_once(job.as_mut()).is_pending());
            for (kind, call) in self.poll() {
                const SENT: [&str; 7] = ["REQ", "MRA", "REJ", "REP", "RTU", "DREQ", "DREP"];
                seen.borrow_mut().insert(SENT[usize::from(kind - REQ)]);
                if calls.iter().all(|known| known.own_id != call.own_id) || call.own_pair != 0 {
                    calls.insert(0, call);
                    calls.truncate(4);
                }
            }
        }
    }

    fn say(&self, call: Call, kind: u8, input: &mut Input<'_>) {
        let mut packet = call.packet(kind, input.byte());
        input.damage(&mut packet, PACKET_BYTES, 1400);
        self.deliver(call, &packet);
    }

    /// Many requests, or more than the table holds, each from a new caller.
    fn flood(&self, input: &mut Input<'_>) {
        let (peer, first) = (input.pick(&PEERS), u32::from(input.byte()) << 8);
        let count = input.pick(&[40, MOST_CONNECTIONS as u32 + 8]);
        for call in (first..first + count).map(|id| Call::new(peer, id)) {
            self.deliver(call, &call.packet(REQ, 0));
            if call.peer_id % 32 == 0 {
                self.manager.poll().unwrap();
            }
        }
    }

    fn answer<'a>(
        &self,
        input: &mut Input<'_>,
        links: &mut impl Iterator<Item = &'a mut Link<Card, Rc, N>>,
        seen: &'a RefCell<Seen>,
    ) -> Option<Job<'a>> {
        let incoming = self.listener.incoming()?;
        if input.one_in(4) {
            incoming.reject(b"no").unwrap();
            return None;
        }
        let (link, delay) = (links.next()?, input.pick(&[0, 0, 1, 3]));
        Some(Box::pin(async move {
            for _ in 0..delay {
                yield_now().await;
            }
            if let Ok(session) = incoming.accept(&mut link.pair, Offer::new(b"yes")).await {
                while session.state() != State::Established {
                    yield_now().await;
                }
                seen.borrow_mut().insert("a peer connected");
                pending().await
            }
        }))
    }

    fn call<'a>(
        &self,
        peer: Ipv4Addr,
        link: &'a mut Link<Card, Rc, N>,
        seen: &'a RefCell<Seen>,
    ) -> Job<'a> {
        let manager = self.manager;
        Box::pin(async move {
            let connect = manager.connect(&mut link.pair, (peer, PORT), Offer::new(b"hello"));
            match connect.await {
                Ok(_session) => pending().await,
                Err(failure) => assert!(!failure.to_string().is_empty()),
            }
            seen.borrow_mut().insert("a call failed");
        })
    }
}
