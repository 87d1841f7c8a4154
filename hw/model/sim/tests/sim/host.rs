//! A machine on the LAN, with a connection manager.

use std::net::Ipv4Addr;

use bluebell::cm::{Manager, Offer, Session};
use bluebell::net::{Interface, Settings};
use bluebell::{
    ConnectX, Domain, Link, MIB, Memory, Nic, Rc, Recv, Request, Status, Work, block_on, join,
    yield_now,
};
use bluebell_sim::{Board, Lan, Profile, Sim};

pub type Card = ConnectX<Board>;
pub type Line = Link<Card, Rc, 64>;

pub const FAMILIES: [&str; 2] = ["connectx3-pro", "connectx5"];
const PORT: u16 = 7000;

pub struct Host {
    pub sim: Sim,
    pub nic: Nic<Card>,
    domain: Domain,
}

impl Host {
    pub fn new(lan: &Lan, device: &str) -> Self {
        let (sim, board) = lan.add(&Profile::load(device).unwrap());
        Self::open(sim, board)
    }

    pub fn open(sim: Sim, board: Board) -> Self {
        Self::open_in(sim, board, bluebell_sim::memory(96 * MIB).unwrap())
    }

    fn open_in(sim: Sim, board: Board, memory: Memory) -> Self {
        let nic = block_on(Nic::open(board, memory)).unwrap();
        let domain = block_on(nic.create_domain()).unwrap();
        Self { sim, nic, domain }
    }

    pub fn reset(self) -> Self {
        let memory = self.nic.memory();
        Self::open_in(self.sim, block_on(self.nic.close()).unwrap(), memory)
    }

    pub fn ip(&self) -> Ipv4Addr {
        Ipv4Addr::new(192, 0, 2, self.sim.card().mac()[5])
    }

    pub fn interface(&self) -> Interface<'_, Card> {
        let settings = Settings::new(self.ip(), 24);
        block_on(Interface::open(&self.nic, &self.domain, settings)).unwrap()
    }

    pub fn node<'a>(&'a self, interface: &'a Interface<'a, Card>) -> Node<'a> {
        let manager = block_on(Manager::open(interface, &self.domain)).unwrap();
        Node {
            host: self,
            manager,
        }
    }

    fn line(&self) -> Line {
        let request = Request::new().depth(4).recv_depth(4).inline(64);
        let link = block_on(self.nic.create_link(Rc, &self.domain, request));
        link.unwrap().0
    }
}

pub struct Node<'a> {
    host: &'a Host,
    manager: Manager<'a, Card>,
}

/// One end of a connection.
pub struct End<'a> {
    pub line: Line,
    memory: Memory,
    _session: Session<'a, Card>,
}

pub fn connect<'a>(lan: &Lan, caller: &'a Node<'a>, callee: &'a Node<'a>) -> [End<'a>; 2] {
    let (mut near, mut far) = (caller.host.line(), callee.host.line());
    let (listener, offer) = (callee.manager.listen(PORT).unwrap(), Offer::new(&[]));
    let call = (caller.manager).connect(&mut near.pair, (callee.host.ip(), PORT), offer);
    let accept = async {
        loop {
            callee.manager.poll().unwrap();
            match listener.incoming() {
                Some(incoming) => break incoming.accept(&mut far.pair, offer).await,
                None => yield_now().await,
            }
        }
    };
    let (called, accepted) = lan.run(join(call, accept));
    let ends = [
        (near, caller, called.unwrap().0),
        (far, callee, accepted.unwrap()),
    ];
    ends.map(|(line, node, _session)| End {
        line,
        memory: node.host.nic.memory(),
        _session,
    })
}

impl End<'_> {
    pub fn expect(&mut self) {
        let buffer = self.memory.buffers(1).unwrap().get();
        self.line.pair.post_recv(buffer.map(Recv::new)).unwrap();
    }

    pub fn send(&mut self, words: &[u8]) {
        self.line.pair.post([Work::send_inline(words)]).unwrap();
    }
}

/// The status of the next completion, and what it received.
pub async fn completion(line: &mut Line) -> (Status, Vec<u8>) {
    let mut found = None;
    loop {
        let polled = line.cq.poll_at_most(1, |done| {
            let (status, len) = (done.status(), done.bytes());
            let bytes = done.into_buffer().map(|buffer| buffer[..len].to_vec());
            found = Some((status, bytes.unwrap_or_default()));
        });
        polled.unwrap();
        match found {
            Some(found) => return found,
            None => yield_now().await,
        }
    }
}

/// Checks that a message gets through.
pub fn talk(lan: &Lan, [from, to]: &mut [End<'_>; 2], words: &[u8]) {
    to.expect();
    from.send(words);
    assert_eq!(
        lan.run(completion(&mut to.line)),
        (Status::Success, words.into())
    );
    assert_eq!(lan.run(completion(&mut from.line)).0, Status::Success);
}
