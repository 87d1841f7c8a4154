//! Both ports of a ConnectX-3 at once, each cabled to a card of its own.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bluebell::cm::{Manager, Offer, State};
use bluebell::net::{Interface, Settings};
use bluebell::{
    Address, Destination, Event, FlowControl, Link, Mlx4, Mtu, QKey, Rc, Recv, Request, Status, Ud,
    Work, block_on, poll_once,
};
use bluebell_sim::{Board, Fault, Profile};
use etherparse::{ArpOperation, Icmpv4Type, PacketBuilder, SlicedPacket, TransportSlice};

use crate::lan::{Connected, Host, N, arp_from, join, next};

type Cx3 = Mlx4<Board>;

const PORTS: [u8; 2] = [1, 2];
/// The first has RoCE v1 alone. The second sends v2, from a second management pair on each port.
const DEVICES: [&str; 2] = ["connectx3", "connectx3-pro"];
const SERVICE: u16 = 7000;

fn own_ip(port: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, port, 1)
}

fn peer_ip(port: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, port, 2)
}

fn dual_port(device: &str) -> Host<Cx3> {
    let mut profile = Profile::load(device).unwrap();
    profile.set("dual_port", "1").unwrap();
    Host::with(&profile, 1)
}

fn take_outgoing(host: &Host<Cx3>, port: u8) -> Vec<Vec<u8>> {
    host.sim.card().port(port).unwrap().take_outgoing()
}

/// A card with two ports, and the single-port peer at the end of each cable.
struct Network<'a> {
    host: &'a Host<Cx3>,
    peers: [&'a Host<Cx3>; 2],
    /// For each cable, our manager and the peer's.
    managers: [[&'a Manager<'a, Cx3>; 2]; 2],
}

/// `adjust` changes the settings at both ends of a port's cable.
fn on_two_cables(adjust: fn(u8, Settings) -> Settings, test: impl Fn(&Network<'_>)) {
    for device in DEVICES {
        let host = &dual_port(device);
        let peers = PORTS.map(|port| Host::with(&Profile::load(device).unwrap(), 0x10 + port));
        let peers = peers.each_ref();
        let interfaces = [0, 1].map(|cable| {
            let port = PORTS[cable];
            let settings = |ip| adjust(port, Settings::new(ip, 24));
            [
                host.interface(settings(own_ip(port)).port(port)),
                peers[cable].interface(settings(peer_ip(port))),
            ]
        });
        let managers = [0, 1].map(|cable| {
            let [own, peers_own] = &interfaces[cable];
            [host.manager(own), peers[cable].manager(peers_own)]
        });
        let managers = managers.each_ref().map(<[_; 2]>::each_ref);
        test(&Network {
            host,
            peers,
            managers,
        });
    }
}

impl<'a> Network<'a> {
    /// Carries the frames that wait, and lets 10 ms pass.
    fn step(&self) {
        for (port, peer) in PORTS.into_iter().zip(self.peers) {
            for frame in take_outgoing(self.host, port) {
                peer.sim.card().receive(&frame);
            }
            for frame in take_outgoing(peer, 1) {
                self.host.sim.card().port(port).unwrap().receive(&frame);
            }
        }
        for host in [self.host, self.peers[0], self.peers[1]] {
            host.sim.advance(Duration::from_millis(10));
        }
        for manager in self.managers.as_flattened() {
            manager.poll().unwrap();
        }
    }

    fn settle(&self) {
        (0..5).for_each(|_| self.step());
    }

    fn run<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        for _ in 0..20_000 {
            match poll_once(future.as_mut()) {
                Poll::Ready(output) => return output,
                Poll::Pending => self.step(),
            }
        }
        panic!("not done after 200 s");
    }

    /// Connects over a port's cable. Our end comes first in the result, whichever end calls.
    async fn connect(&self, port: u8, we_call: bool) -> Connected<'a, Cx3> {
        let cable = usize::from(port - 1);
        let mut ends = [
            (self.managers[cable][0], self.host.link(), own_ip(port)),
            (
                self.managers[cable][1],
                self.peers[cable].link(),
                peer_ip(port),
            ),
        ];
        ends.rotate_left(usize::from(!we_call));
        let [(caller, mut near, _), (callee, mut far, ip)] = ends;
        let listener = callee.listen(SERVICE).unwrap();
        let service = SocketAddrV4::new(ip, SERVICE);
        let accept = async {
            let incoming = next(&listener).await;
            incoming.accept(&mut far.pair, Offer::new(&[])).await
        };
        let (called, accepted) = join(
            caller.connect(&mut near.pair, service, Offer::new(&[])),
            accept,
        )
        .await;
        let (mut links, mut sessions) = ([near, far], [called.unwrap().0, accepted.unwrap()]);
        links.rotate_left(usize::from(!we_call));
        sessions.rotate_left(usize::from(!we_call));
        Connected { links, sessions }
    }

    /// Connects over both cables at the same time.
    fn connect_both(&self, we_call: bool) -> [Connected<'a, Cx3>; 2] {
        let both = self.run(join(self.connect(1, we_call), self.connect(2, we_call)));
        self.settle();
        both.into()
    }

    /// Sends a message each way on each connection, all in flight together.
    fn talk(&self, connections: &mut [Connected<'a, Cx3>]) {
        let mut pools = Vec::new();
        for (number, connection) in (0..).zip(&mut *connections) {
            let port = match connection.sessions[0].peer().ip() == peer_ip(1) {
                true => 0,
                false => 1,
            };
            let hosts = [self.host, self.peers[port]];
            for (link, host) in connection.links.iter_mut().zip(hosts) {
                let mut pool = host.nic.memory().buffers::<N>(1).unwrap();
                link.pair
                    .post_recv([Recv::new(pool.get().unwrap())])
                    .unwrap();
                link.pair.post([Work::send_inline(&[number; 8])]).unwrap();
                pools.push(pool);
            }
        }
        self.settle();
        let links = connections.iter_mut().flat_map(|each| &mut each.links);
        for ((index, link), mut pool) in (0..).zip(links).zip(pools) {
            let mut heard = Vec::new();
            let completions = link.cq.poll(|done| {
                assert!(done.is_ok());
                let len = done.bytes();
                if let Some(buffer) = done.into_buffer() {
                    heard.extend_from_slice(&buffer[..len]);
                    pool.put(buffer).unwrap();
                }
            });
            assert_eq!((completions, heard), (Ok(2), vec![index / 2; 8]));
        }
    }

    fn events(&self) -> Vec<(u8, bool)> {
        let events = std::iter::from_fn(|| self.host.nic.poll_event());
        Vec::from_iter(events.filter_map(|event| match event {
            Event::Link { port, is_up, .. } => Some((port, is_up)),
            _ => None,
        }))
    }

    /// The status of a send that the peer never hears.
    fn unanswered(&self, link: &mut Link<Cx3, Rc, N>) -> Status {
        link.pair.post([Work::send_inline(b"lost")]).unwrap();
        self.run(std::future::poll_fn(|_| {
            let mut status = Poll::Pending;
            link.cq
                .poll(|done| status = Poll::Ready(done.status()))
                .unwrap();
            status
        }))
    }
}

#[test]
fn both_ports_call_answer_and_carry_traffic_at_once() {
    on_two_cables(
        |_, settings| settings,
        |network| {
            for we_call in [true, false] {
                let mut connections = network.connect_both(we_call);
                for (port, connection) in PORTS.into_iter().zip(&connections) {
                    assert_eq!(connection.sessions[0].peer().ip(), peer_ip(port));
                    assert_eq!(connection.sessions[0].state(), State::Established);
                }
                network.talk(&mut connections);
                for Connected {
                    sessions: [ours, theirs],
                    ..
                } in connections
                {
                    network.run(ours.disconnect()).unwrap();
                    assert_eq!(theirs.state(), State::Closed);
                }
            }
        },
    );
}

#[test]
fn each_port_has_its_own_vlan_mtu_and_flow_control() {
    let adjust = |port, settings: Settings| match port {
        1 => settings.vlan(100),
        _ => settings.vlan(200).mtu(9000).flow_control(FlowControl::Off),
    };
    on_two_cables(adjust, |network| {
        let (nic, sim) = (&network.host.nic, &network.host.sim);
        let pauses = PORTS.map(|port| sim.card().port(port).unwrap().flow_control().pause_tx);
        assert_eq!(pauses, [true, false]);
        for we_call in [true, false] {
            let mut connections = network.connect_both(we_call);
            let mtus = (connections.each_ref())
                .map(|ours| block_on(nic.query(&ours.links[0].pair)).unwrap().mtu);
            assert_eq!(mtus, [Some(Mtu::Bytes1024), Some(Mtu::Bytes4096)]);
            PORTS
                .into_iter()
                .for_each(|port| sim.card().port(port).unwrap().tap());
            network.talk(&mut connections);
            for (port, vlan) in [(1, 100), (2, 200)] {
                let frames = sim.card().port(port).unwrap().take_tapped();
                assert!(!frames.is_empty());
                assert!(
                    frames
                        .iter()
                        .all(|frame| frame[12..16] == [0x81, 0, 0, vlan])
                );
            }
        }
    });
}

#[test]
fn a_link_that_goes_down_leaves_the_other_port_alone() {
    for (down, up) in [(1, 2), (2, 1)] {
        on_two_cables(
            |_, settings| settings,
            |network| {
                let (nic, sim) = (&network.host.nic, &network.host.sim);
                let mut connections = network.connect_both(true);
                connections.rotate_left(usize::from(down - 1));
                let [mut cut, kept] = connections;
                network.events();

                sim.card().port(down).unwrap().inject(Fault::LinkDown);
                assert_eq!(network.events(), [(down, false)]);
                assert_eq!(
                    [down, up].map(|port| block_on(nic.port(port)).unwrap().is_up),
                    [false, true]
                );
                assert_eq!(
                    network.unanswered(&mut cut.links[0]),
                    Status::RetriesExceeded
                );
                let fresh = network.run(network.connect(up, false));
                network.settle();
                network.talk(&mut [kept, fresh]);

                sim.card().port(down).unwrap().inject(Fault::LinkUp);
                assert_eq!(network.events(), [(down, true)]);
                network.talk(&mut network.connect_both(true));
            },
        );
    }
}

/// Whether a port answers ARP and ping for `ip`, from its own MAC address. The other stays silent.
fn answers(host: &Host<Cx3>, interfaces: &[&Interface<'_, Cx3>], port: u8, ip: Ipv4Addr) -> bool {
    const ASKER: [u8; 6] = [2, 0, 0, 0, 0, 0x77];
    let mac = host.sim.card().port(port).unwrap().mac();
    let ask = |frame: &[u8]| {
        PORTS
            .into_iter()
            .for_each(|port| drop(take_outgoing(host, port)));
        host.sim.card().port(port).unwrap().receive(frame);
        interfaces
            .iter()
            .for_each(|interface| interface.poll().unwrap());
        assert!(take_outgoing(host, 3 - port).is_empty());
        let mut replies = take_outgoing(host, port);
        assert!(replies.len() <= 1);
        replies
            .pop()
            .inspect(|reply| assert_eq!(reply[..12], [ASKER, mac].concat()))
    };
    let asker_ip = Ipv4Addr::from(ip.to_bits() + 1);
    let arp = ask(&arp_from(ArpOperation::REQUEST, (ASKER, asker_ip), ip));
    let mut ping = Vec::new();
    PacketBuilder::ethernet2(ASKER, mac)
        .ipv4(asker_ip.octets(), ip.octets(), 64)
        .icmpv4_echo_request(1, 2)
        .write(&mut ping, b"hello")
        .unwrap();
    let echo = ask(&ping).inspect(|reply| {
        let transport = SlicedPacket::from_ethernet(reply).unwrap().transport;
        let Some(TransportSlice::Icmpv4(icmp)) = transport else {
            panic!("not ICMP")
        };
        assert!(matches!(icmp.icmp_type(), Icmpv4Type::EchoReply(_)));
    });
    assert_eq!(arp.is_some(), echo.is_some());
    arp.is_some()
}

#[test]
fn each_port_answers_arp_and_ping_for_its_own_address_until_it_is_closed() {
    for (closed, kept) in [(1, 2), (2, 1)] {
        let host = &dual_port("connectx3-pro");
        let open = |port| host.interface(Settings::new(own_ip(port), 24).port(port));
        let [first, second] = [closed, kept].map(open);
        for port in PORTS {
            let answered = PORTS.map(|of| answers(host, &[&first, &second], port, own_ip(of)));
            assert_eq!(answered, PORTS.map(|of| of == port));
        }
        block_on(first.close()).unwrap();
        assert!(answers(host, &[&second], kept, own_ip(kept)));
        assert!(!answers(host, &[&second], closed, own_ip(closed)));
        assert!(answers(
            host,
            &[&open(closed), &second],
            closed,
            own_ip(closed)
        ));
    }
}

#[test]
fn a_datagram_crosses_a_cable_between_the_two_ports() {
    for device in DEVICES {
        let Host { nic, domain, sim } = &dual_port(device);
        let request = Request::new().depth(4).recv_depth(4).inline(8);
        let mut ends = PORTS.map(|port| {
            let source = block_on(nic.add_address(Address::new(own_ip(port)).port(port))).unwrap();
            let (mut link, _) = block_on(nic.create_link::<_, N>(Ud, domain, request)).unwrap();
            block_on(nic.activate(&mut link.pair, port, QKey(1))).unwrap();
            (port, source, link)
        });
        for _ in PORTS {
            let [(from, source, sender), (to, target, receiver)] = &mut ends;
            let route = source.route(own_ip(*to), target.mac()).unwrap();
            let destination = Destination::new(route, receiver.pair.number(), QKey(1));
            let mut pool = nic.memory().buffers::<N>(1).unwrap();
            receiver
                .pair
                .post_recv([Recv::new(pool.get().unwrap())])
                .unwrap();
            sender
                .pair
                .post([Work::send_inline_to(b"ud", &destination)])
                .unwrap();
            assert_eq!(sender.cq.poll(|done| assert!(done.is_ok())), Ok(1));

            let frames = sim.card().port(*from).unwrap().take_outgoing();
            assert_eq!(frames.len(), 1);
            sim.card().port(*to).unwrap().receive(&frames[0]);
            let heard = receiver.cq.poll(|done| {
                let (len, buffer) = (done.bytes(), done.into_buffer().unwrap());
                assert_eq!(buffer[Ud::HEADER_BYTES..len], *b"ud");
                pool.put(buffer).unwrap();
            });
            assert_eq!(heard, Ok(1));
            ends.reverse();
        }
    }
}
