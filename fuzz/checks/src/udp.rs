//! Datagrams for two sockets, which must give what another parser reads in the frames.

use std::net::{IpAddr, SocketAddr};

use bluebell::net::{Settings, UdpSocket};

use crate::Seen;
use crate::foreign::{Message, OWN_V6, PEER_V6, read, udp};
use crate::host::{Card, DEVICES, Host, OWN_IP, PEER_IP};
use crate::input::Input;

const OWN: [IpAddr; 2] = [IpAddr::V4(OWN_IP), IpAddr::V6(OWN_V6)];
const PEERS: [IpAddr; 2] = [IpAddr::V4(PEER_IP), IpAddr::V6(PEER_V6)];

struct Port {
    host: &'static Host,
    /// The first is read after each frame, and the second at the end.
    sockets: [UdpSocket<'static, Card>; 2],
}

thread_local! {
    static PORTS: [Port; 2] = [0, 1].map(Port::new);
}

/// A socket gives only what was sent to it, whole and in order, and counts each that it had no room for.
pub fn check(input: &[u8]) -> Seen {
    let (mut input, mut seen) = (Input(input), Seen::new());
    PORTS.with(|ports| {
        let port = &ports[input.below(ports.len())];
        let mut unread = Vec::new();
        while !input.is_empty() {
            seen.insert(match input.one_in(4) {
                true => port.fill(&mut input, &mut unread),
                false => port.try_one(&mut input),
            });
        }
        // A changed frame may have gone to this socket too, but none of this length.
        let queued = std::iter::from_fn(|| port.next(1)).filter(|it| it.1.len() >= 2000);
        assert!(queued.eq(unread));
    });
    seen
}

impl Port {
    fn new(device: usize) -> Self {
        let host = Host::new(DEVICES[device]);
        let interface = host.interface(Settings::new(OWN_IP, 24).ipv6(OWN_V6, 64).mtu(9000));
        let sockets = [7, 8].map(|port| interface.bind(port).unwrap());
        Self { host, sockets }
    }

    fn next(&self, socket: usize) -> Option<(SocketAddr, Vec<u8>)> {
        let mut buffer = [0; 9000];
        let (len, from) = self.sockets[socket].recv_from(&mut buffer).unwrap()?;
        Some((from, buffer[..len].to_vec()))
    }

    fn fill(&self, input: &mut Input<'_>, unread: &mut Vec<(SocketAddr, Vec<u8>)>) -> &'static str {
        let (family, dropped) = (input.below(2), self.sockets[1].dropped());
        let from = SocketAddr::new(PEERS[family], input.byte().into());
        let payload = vec![input.byte(); 2000 + input.below(6953)];
        self.host
            .sim
            .card()
            .receive(&udp(from, (OWN[family], 8), &payload));
        assert_eq!(self.next(0), None);
        if self.sockets[1].dropped() != dropped {
            return "an inbox was full";
        }
        unread.push((from, payload));
        "a datagram was queued"
    }

    fn try_one(&self, input: &mut Input<'_>) -> &'static str {
        let (family, payload) = (input.below(2), Vec::from_iter(0..input.byte() % 64));
        let mut frame = udp((PEERS[family], 9), (OWN[family], 7), &payload);
        let is_sound = input.damage_frame(&mut frame, 64);
        self.host.sim.card().receive(&frame);
        let (got, _) = (self.next(0), self.host.sent());
        let Some((from, payload)) = got else {
            assert!(!is_sound, "{frame:02x?} was dropped");
            return "a frame was dropped";
        };
        let sent = read(&frame).expect("it was delivered");
        assert_eq!(sent.message, Message::Udp([from.port(), 7], payload));
        assert!(sent.ends[0] == from.ip() && OWN.contains(&sent.ends[1]));
        match is_sound {
            true => "a datagram was queued",
            false => "a changed datagram was queued",
        }
    }
}
