//! A peer that is no Bluebell, played from a script. The interop rows have the real perftest.
//!
//! Its connections allow READs, so it passes for `ib_read_bw`.

use std::net::SocketAddrV4;

use bluebell::{
    ConnectX, Domain, Link, Rc, Recv, Remote, RemoteKey, Request, Status, Work, cm, net, yield_now,
};
use bluebell_perf::{Operation, Path, Role, perftest};
use bluebell_sim::Board;

use crate::lan::{CLIENT, FAMILIES, Host, Outcome, SERVER, assert_fails, cabled, settings};

type Card = ConnectX<Board>;
/// perftest's receives are just as long as a handshake.
const HANDSHAKE: [u8; 56] = [0; _];
type Channel = Link<Card, Rc, { HANDSHAKE.len() }>;

struct Peer<'a> {
    manager: &'a cm::Manager<'a, Card>,
    domain: &'a Domain,
    /// Only a server has one.
    listener: Option<cm::Listener<'a, Card>>,
    /// The control connection, and then the pairs.
    connections: Vec<(Channel, cm::Session<'a, Card>)>,
}

impl Peer<'_> {
    async fn connect(&mut self) -> Result<(), cm::Failure> {
        let (nic, offer) = (self.manager.nic(), cm::Offer::new(&[]));
        let request = Request::new().depth(4).recv_depth(4).inline(64);
        let (mut link, _) = nic.create_link(Rc, self.domain, request).await?;
        link.pair
            .post_recv(nic.memory().buffers(1)?.get().map(Recv::new))?;
        let session = loop {
            self.manager.poll()?;
            if self.listener.is_none() {
                let server = SocketAddrV4::new(SERVER, perftest::PORT);
                break self.manager.connect(&mut link.pair, server, offer).await?.0;
            } else if let Some(incoming) = self.listener.as_ref().and_then(|l| l.incoming()) {
                break incoming.accept(&mut link.pair, offer).await?;
            }
            yield_now().await;
        };
        self.connections.push((link, session));
        Ok(())
    }

    async fn receive(&mut self) -> Result<Vec<u8>, Status> {
        let (control, mut message) = (&mut self.connections[0].0, None);
        while message.is_none() {
            self.manager.poll().unwrap();
            let polled = control.cq.poll_at_most(1, |done| {
                let (status, len) = (done.status(), done.bytes());
                match done.into_buffer() {
                    _ if status != Status::Success => message = Some(Err(status)),
                    Some(buffer) => {
                        message = Some(Ok(buffer[..len].to_vec()));
                        control.pair.post_recv([Recv::new(buffer)]).unwrap();
                    }
                    None => {}
                }
            });
            polled.unwrap();
            yield_now().await;
        }
        message.unwrap()
    }

    async fn exchange(&mut self, ours: &[u8]) -> Result<Vec<u8>, Status> {
        let theirs = match self.listener {
            Some(_) => Some(self.receive().await?),
            None => None,
        };
        let control = &mut self.connections[0].0;
        control.pair.post([Work::send_inline(ours)]).unwrap();
        match theirs {
            Some(theirs) => Ok(theirs),
            None => self.receive().await,
        }
    }

    /// All that comes before the pairs' connections.
    async fn greet(&mut self, page: u32) {
        let ours: [&[u8]; 4] = [
            &version("6.24"),
            &page.to_be_bytes(),
            &[0, 0, 0, 64],
            b"3\0",
        ];
        let theirs: [&[u8]; 4] = [ours[0], &[0, 0, 16, 0], ours[2], ours[3]];
        for (ours, theirs) in ours.into_iter().zip(theirs) {
            assert_eq!(self.exchange(ours).await.unwrap(), theirs);
        }
        self.exchange(&HANDSHAKE).await.unwrap();
    }

    /// All that comes before the traffic of one pair. Returns the memory that it may use.
    async fn start(&mut self, page: u32) -> Remote {
        self.greet(page).await;
        self.connect().await.unwrap();
        let mut answer = Vec::new();
        for _ in 0..4 {
            answer = self.exchange(&HANDSHAKE).await.unwrap();
        }
        Remote {
            address: u64::from_be_bytes(answer[24..32].try_into().unwrap()),
            key: RemoteKey(u32::from_be_bytes(answer[16..20].try_into().unwrap())),
        }
    }

    async fn report(&mut self, size: u64, messages: u64) {
        self.exchange(&HANDSHAKE).await.unwrap();
        for figure in [size, messages, 0, 0, 0.002f64.to_bits()] {
            self.exchange(&figure.to_be_bytes()).await.unwrap();
        }
    }

    /// The status of one request on the first pair, for the byte at `remote`.
    async fn reach(&mut self, operation: Operation, remote: Remote) -> Status {
        let buffer = self.manager.nic().memory().buffers(1).unwrap().get();
        let (link, byte) = (&mut self.connections[1].0, buffer.unwrap().part(0..1));
        let work = match operation {
            Operation::Read => Work::read(byte, remote),
            _ => Work::write(byte, remote),
        };
        link.pair.post([work]).unwrap();
        let mut status = None;
        while status.is_none() {
            (link.cq.poll_at_most(1, |done| status = Some(done.status()))).unwrap();
            yield_now().await;
        }
        status.unwrap()
    }
}

fn version(text: &str) -> Vec<u8> {
    format!("{text:\0<16}").into()
}

/// Runs our end of a test with so many pairs. The script starts once its control connection is made.
fn against(
    (role, operation, pairs): (Role, Operation, u32),
    script: impl AsyncFn(&mut Peer<'_>),
) -> [Outcome; 2] {
    let other = match role {
        Role::Server => Role::Client(SERVER),
        _ => Role::Server,
    };
    FAMILIES.map(|profile| {
        let mut ours = settings(role, operation);
        ours.sweep.pairs = vec![pairs];
        let ours = Host::new(profile, ours);
        let theirs = Host::new("connectx5", settings(other, operation));
        let peer = async {
            let (nic, ip) = (&theirs.nic, theirs.settings.network.ip);
            let domain = &nic.create_domain().await.unwrap();
            let interface = net::Interface::open(nic, domain, net::Settings::new(ip, 24)).await;
            let interface = interface.unwrap();
            let manager = &cm::Manager::open(&interface, domain).await.unwrap();
            let listener = (other == Role::Server).then(|| manager.listen(perftest::PORT).unwrap());
            let mut peer = Peer {
                manager,
                domain,
                listener,
                connections: Vec::new(),
            };
            while peer.connect().await.is_err() {}
            script(&mut peer).await;
            while peer.connections[0].1.state() != cm::State::Closed {
                manager.poll().unwrap();
                yield_now().await;
            }
        };
        cabled([&ours, &theirs], ours.run(), peer).0
    })
}

#[track_caller]
fn assert_both_fail(outcomes: [Outcome; 2], words: &str) {
    for outcome in outcomes {
        assert_fails(outcome, words);
    }
}

const READ_SERVER: (Role, Operation, u32) = (Role::Server, Operation::Read, 1);

#[test]
fn another_version_is_refused_and_its_tool_is_not_left_waiting() {
    for role in [Role::Server, Role::Client(SERVER)] {
        let outcomes = against((role, Operation::Read, 1), async |peer| {
            assert_eq!(peer.exchange(&version("6.06")).await, Ok(version("6.24")));
            assert_eq!(peer.receive().await, Err(Status::LocalLength));
        });
        assert_both_fail(
            outcomes,
            "is version 6.06, and only version 6.24 is supported",
        );
    }
}

#[test]
fn a_program_that_is_not_perftest_is_refused() {
    let outcomes = against(READ_SERVER, async |peer| drop(peer.exchange(b"ping").await));
    assert_both_fail(
        outcomes,
        "in 16 bytes, and sent 4, so it may not be perftest",
    );
    let outcomes = against(READ_SERVER, async |_| {});
    assert_both_fail(outcomes, "did not give its version in 1s");
}

#[test]
fn a_server_shows_what_the_client_reports() {
    let outcomes = against(READ_SERVER, async |peer| {
        peer.start(4096).await;
        peer.report(100, 20).await;
        peer.exchange(&HANDSHAKE).await.unwrap();
    });
    for measured in outcomes.map(|outcome| outcome.unwrap()[0]) {
        assert_eq!(
            (measured.path, measured.messages),
            (Path::Perftest(CLIENT), 20)
        );
        assert_eq!(measured.bytes_per_second().round(), 200_000.0);
    }
}

#[test]
fn a_report_of_another_test_is_a_failure() {
    for (size, messages, words) in [
        (64, 20, "in size: ours is 100, and the peer's is 64"),
        (100, 21, "of all pairs: ours is 20, and the peer's is 21"),
    ] {
        let outcomes = against(READ_SERVER, async |peer| {
            peer.start(4096).await;
            peer.report(size, messages).await;
        });
        assert_both_fail(outcomes, words);
    }
}

#[test]
fn a_server_exposes_only_the_tests_bytes_with_only_its_right() {
    for (page, operation, offset) in [
        (4096, Operation::Read, 4096),
        (65536, Operation::Read, 65536),
        (4096, Operation::Read, u64::MAX),
        (4096, Operation::Write, 0),
    ] {
        let outcomes = against(READ_SERVER, async |peer| {
            let remote = peer.start(page).await;
            let last = remote.offset(u64::from(page) - 1);
            assert_eq!(peer.reach(Operation::Read, last).await, Status::Success);
            assert_ne!(
                peer.reach(operation, remote.offset(offset)).await,
                Status::Success
            );
        });
        assert_both_fail(outcomes, "the card refused a request of the peer's");
    }
}

#[test]
fn the_tool_of_reads_is_told_from_the_others() {
    for role in [Role::Server, Role::Client(SERVER)] {
        let outcomes = against((role, Operation::Write, 1), async |peer| {
            peer.greet(4096).await;
            peer.connect().await.unwrap();
            assert_eq!(peer.exchange(&HANDSHAKE).await, Err(Status::LocalLength));
        });
        assert_both_fail(
            outcomes,
            "in operation: ours is write, and the peer's is read",
        );
    }
}

#[test]
fn another_number_of_pairs_is_a_failure() {
    for (role, theirs, words) in [
        (Role::Server, 1, "ours is 2, and the peer's is 1"),
        (Role::Server, 3, "ours is 2, and the peer's is more"),
        (Role::Client(SERVER), 1, "ours is 2, and the peer's is 1"),
        (Role::Client(SERVER), 3, "it may wait for more pairs"),
    ] {
        let outcomes = against((role, Operation::Read, 2), async |peer| {
            peer.greet(4096).await;
            for _ in 0..theirs.min(2) {
                peer.connect().await.unwrap();
            }
            match (role, theirs) {
                (Role::Server, 1) => drop(peer.exchange(&HANDSHAKE).await),
                (Role::Server, _) => assert!(peer.connect().await.is_err()),
                _ => peer.listener = None,
            }
        });
        assert_both_fail(outcomes, words);
    }
}
