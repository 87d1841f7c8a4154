//! Neighbour discovery, MLD and ICMPv6 echo for an interface, whose answers other parsers judge.

use std::net::{IpAddr, Ipv6Addr};
use std::pin::pin;
use std::time::Duration;

use bluebell::net::{Interface, Settings};
use bluebell::poll_once;

use crate::Seen;
use crate::foreign::*;
use crate::host::{Card, DEVICES, Host};
use crate::input::Input;

const OWN: [Ipv6Addr; 2] = [OWN_V6, OWN_LINK_LOCAL];

struct Port {
    host: &'static Host,
    interface: &'static Interface<'static, Card>,
}

thread_local! {
    static PORTS: [Port; 2] = [0, 1].map(Port::new);
}

/// Only a valid solicitation or echo request is answered, once, and with what it asked for.
pub fn check(input: &[u8]) -> Seen {
    let (mut input, mut seen) = (Input(input), Seen::new());
    PORTS.with(|ports| {
        let port = &ports[input.below(ports.len())];
        while !input.is_empty() {
            seen.insert(port.try_one(&mut input));
        }
        assert!(port.answer(&ping([PEER_V6, OWN_V6], b"a")).is_some());
    });
    seen
}

impl Port {
    fn new(device: usize) -> Self {
        let host = Host::new(DEVICES[device]);
        let interface = host.interface(Settings::ipv6_only(OWN_V6, 64));
        host.sim.advance(Duration::from_secs(2));
        interface.poll().unwrap();
        host.sent();
        Self { host, interface }
    }

    fn try_one(&self, input: &mut Input<'_>) -> &'static str {
        // There are more such hosts than places for neighbours.
        let subnet = input.pick(&[PEER_V6, PEER_LINK_LOCAL]);
        let peer = subnet | Ipv6Addr::from_bits(u128::from(input.byte()) << 8);
        let (own, kind) = (input.pick(&OWN), input.below(8));
        let mut frame = match kind {
            0 => solicitation([peer, group_of(own)], own, Some(THEIRS)),
            1 => solicitation([peer, own], own, input.pick(&[None, Some(THEIRS)])),
            2 => solicitation([Ipv6Addr::UNSPECIFIED, group_of(own)], own, None),
            3 | 4 => ping(
                [peer, input.pick(&[own, ALL_NODES])],
                &vec![7; input.below(64)],
            ),
            5 => query(0, input.one_in(4)),
            _ => {
                // An advertisement counts only if we have asked.
                let _ = poll_once(pin!(self.interface.resolve(peer)));
                self.host.sent();
                let flags = Flags::from_bits_truncate(input.byte());
                advertisement(peer, own, flags, input.pick(&[None, Some(THEIRS)]))
            }
        };
        let is_sound = input.damage_frame(&mut frame, 96);
        match (self.answer(&frame), is_sound) {
            (Some(_), false) => "a changed request was answered",
            (Some(outcome), true) => outcome,
            (None, true) if kind <= 5 => panic!("no answer to {frame:02x?}"),
            (None, _) => "a frame had no answer",
        }
    }

    fn answer(&self, frame: &[u8]) -> Option<&'static str> {
        self.host.sim.card().receive(frame);
        self.interface.poll().unwrap();
        // A changed query may leave this long for its answer.
        self.host.sim.advance(Duration::from_secs(66));
        self.interface.poll().unwrap();
        let sound = |frame: &Vec<u8>| read(frame).expect("it is well formed");
        let sent = Vec::from_iter(self.host.sent().iter().map(sound));
        match &sent[..] {
            [] => None,
            [reply] => Some(judge(&read(frame).expect("it was answered"), reply)),
            reports => {
                let groups = reports.iter().map(|frame| match frame.message {
                    Message::Report(group, _) => group,
                    _ => panic!("{sent:?}"),
                });
                assert!(groups.eq([OWN_LINK_LOCAL, OWN_V6].map(group_of)));
                Some("a query was answered")
            }
        }
    }
}

fn judge(request: &Frame, reply: &Frame) -> &'static str {
    let [asker, own] = [request.ends[0], reply.ends[0]];
    assert!(OWN.map(IpAddr::V6).contains(&own) && !asker.is_multicast());
    match (&request.message, &reply.message) {
        (Message::Solicitation(asked), Message::Advertisement(told, flags)) => {
            assert_eq!([request.hop_limit, reply.hop_limit], [255; 2]);
            assert_eq!(
                (asked, own, reply.named_mac),
                (told, (*told).into(), Some(OURS))
            );
            let is_probe = asker.is_unspecified();
            assert_eq!(flags.contains(Flags::SOLICITED), !is_probe);
            assert_eq!(
                reply.ends[1],
                if is_probe { ALL_NODES.into() } else { asker }
            );
            assert_eq!(reply.to_mac[0] & 1 == 1, is_probe);
            "a solicitation was answered"
        }
        (Message::Ping(asked), Message::Pong(told)) => {
            assert_eq!(
                (asked, reply.ends[1], reply.to_mac[0] & 1),
                (told, asker, 0)
            );
            assert!([own, ALL_NODES.into()].contains(&request.ends[1]));
            "an echo was answered"
        }
        _ => panic!("{request:?} was answered with {reply:?}"),
    }
}
