//! Management datagrams in any order, while the manager's owner calls, accepts and hangs up.

mod messages;

use std::cell::RefCell;
use std::future::pending;
use std::net::IpAddr::{self, V4, V6};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::pin::Pin;
use std::time::Duration;

use bluebell::cm::{Listener, MOST_CONNECTIONS, Manager, Offer, Session, State};
use bluebell::net::Settings;
use bluebell::{Gid, Link, Rc, Request, RoceVersion, block_on, poll_once, yield_now};
use messages::{Call, DREP, DREQ, MRA, PACKET_BYTES, PORT, REJ, REP, REQ, RTU, own_ip};

use crate::Seen;
use crate::foreign::{OWN_V6, PEER_V6, group_of, solicitation};
use crate::frames::{ETHERNET_BYTES, Path, arp_request};
use crate::host::{Card, DEVICES, Host, N, OWN_IP, PEER_IP, PEER_MAC, keep};
use crate::input::Input;

const BYSTANDER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 9);
const OTHER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 3);
/// Those whose MAC addresses we know.
const HEARD: [IpAddr; 3] = [V4(PEER_IP), V4(OTHER), V6(PEER_V6)];
const PEERS: [IpAddr; 16] = [
    V4(PEER_IP),
    V4(PEER_IP),
    V4(PEER_IP),
    V4(PEER_IP),
    V4(OTHER),
    V4(OTHER),
    V6(PEER_V6),
    V6(PEER_V6),
    V6(PEER_V6),
    V6(PEER_V6),
    V4(OWN_IP),
    V6(OWN_V6),
    // Silent ones, and then those beyond a gateway that we lack.
    V4(Ipv4Addr::new(192, 0, 2, 4)),
    V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 4)),
    V4(Ipv4Addr::new(198, 51, 100, 1)),
    V6(Ipv6Addr::new(0x2001, 0xdb8, 1, 0, 0, 0, 0, 1)),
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

    // A new caller of each family is heard and answered.
    for call in [V4(PEER_IP), V6(PEER_V6)].map(|peer| Call::new(peer, 1)) {
        server.deliver(call, &call.packet(REQ, 0));
        server.poll();
        drop(server.listener.incoming().expect("the listener works"));
        assert!(matches!(server.poll()[..], [(REJ, to)] if to.peer == call.peer));
    }
    server.host.sim.advance(LONGEST_TIMER);
    assert_eq!(server.poll(), []);
    seen.take()
}

impl Server {
    fn new(device: &str) -> Self {
        let host = Host::new(device);
        let interface = host.interface(Settings::new(OWN_IP, 24).ipv6(OWN_V6, 64));
        // The model reads a whole ring at each barrier, so short ones are quicker.
        let depths = Request::management().depth(16).recv_depth(64);
        let manager = keep(block_on(Manager::open_for(interface, &host.domain, depths)).unwrap());
        for neighbour in [PEER_IP, OTHER, BYSTANDER] {
            host.sim.card().receive(&arp_request(neighbour));
        }
        let question = solicitation([PEER_V6, group_of(OWN_V6)], OWN_V6, Some(PEER_MAC));
        host.sim.card().receive(&question);
        Self {
            host,
            version: interface.source().version(),
            manager,
            listener: manager.listen(PORT).unwrap(),
            links: RefCell::new([(); 6].map(|()| host.link(Rc))),
        }
    }

    fn connect_bystander(&self) -> Bystander {
        let (call, mut link) = (Call::new(BYSTANDER.into(), 1), self.host.link(Rc));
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

    fn path(&self, peer: IpAddr) -> Path {
        Path {
            version: self.version,
            from: peer,
            to: own_ip(peer),
        }
    }

    fn deliver(&self, call: Call, packet: &[u8]) {
        let frame = self.path(call.peer).frame(packet);
        self.host.sim.card().receive(&frame);
    }

    fn sent(&self) -> Vec<(u8, Call)> {
        self.manager.poll().unwrap();
        let read = |frame: &Vec<u8>| {
            let network = &frame[ETHERNET_BYTES..];
            let peer = match (&frame[12..ETHERNET_BYTES], network[6]) {
                // ARP, and ICMPv6 alone or after hop-by-hop options.
                ([8, 6], _) | ([0x86, 0xdd], 0 | 58) => return None,
                ([8, 0], _) => IpAddr::from(*network[16..].first_chunk::<4>().unwrap()),
                _ => Gid(*network[24..].first_chunk().unwrap()).ip(),
            };
            Some(Call::read(
                peer,
                &frame[self.path(peer).transport()..frame.len() - 4],
            ))
        };
        self.host.sent().iter().filter_map(read).collect()
    }

    fn poll(&self) -> Vec<(u8, Call)> {
        let sent = self.sent();
        assert!(
            sent.iter().all(|(_, call)| HEARD.contains(&call.peer)),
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
                seen.borrow_mut().insert(match session.peer().is_ipv4() {
                    true => "a peer connected over IPv4",
                    false => "a peer connected over IPv6",
                });
                pending().await
            }
        }))
    }

    fn call<'a>(
        &self,
        peer: IpAddr,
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
