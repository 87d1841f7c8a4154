//! A DHCP server that answers out of turn, with odd terms, and in damaged messages.

use std::time::Duration;

use bluebell::net::{Interface, Lease, Settings, Subnet};
use bluebell::{Error, block_on};

use crate::Seen;
use crate::foreign::DhcpMessageType::{Ack, Discover, Nak, Offer};
use crate::foreign::{Frame, OURS, Terms, dhcp_in, read};
use crate::host::{DEVICES, Host};
use crate::input::Input;

thread_local! {
    static HOSTS: [&'static Host; 2] = [0, 1].map(|device| Host::new(DEVICES[device]));
}

/// The client sends only sound messages, one at a time, and holds only a usable lease that has not ended.
pub fn check(input: &[u8]) -> Seen {
    let (mut input, mut seen) = (Input(input), Seen::new());
    let host = HOSTS.with(|hosts| input.pick(hosts));
    let interface = block_on(Interface::open(&host.nic, &host.domain, Settings::dhcp())).unwrap();
    let (mut asked, mut held) = (None, None::<Lease>);
    while !input.is_empty() {
        match asked.take_if(|_| !input.one_in(8)) {
            Some(request) => host.sim.card().receive(&answer(&mut input, &request)),
            None => host
                .sim
                .advance(Duration::from_millis(input.pick(&[200, 200, 5000, 60_000]))),
        }
        let now = host.sim.card().now();
        if let Err(error) = interface.poll() {
            assert!(
                matches!(error, Error::AddressLost(_)) && held.is_some(),
                "{error}"
            );
            assert_eq!(interface.ipv4(), None);
            seen.insert("a lease was lost");
            break;
        }
        asked = request_from(host).or(asked);

        let lease = interface.lease();
        lease.inspect(|lease| judge(lease, now));
        match (std::mem::replace(&mut held, lease), lease) {
            (None, Some(new)) => {
                block_on(interface.wait_for_address(Duration::ZERO)).unwrap();
                assert_eq!(interface.source().gid(), new.address.into());
                asked = request_from(host).or(asked);
                seen.insert("a lease was taken");
            }
            (Some(old), new) if new != Some(old) => {
                assert_eq!(new.map(|it| it.address), Some(old.address));
                seen.insert("a lease was renewed");
            }
            _ => {}
        }
    }
    block_on(interface.close()).unwrap();
    host.sent();
    seen
}

/// What the last poll sent to a server.
fn request_from(host: &Host) -> Option<Frame> {
    let sound = |frame: Vec<u8>| read(&frame).expect("it is well formed");
    let is_dhcp = |frame: &Frame| {
        dhcp_in(frame, |it| assert_eq!(it.client_hardware_address.0, OURS)).is_some()
    };
    let mut requests = Vec::from_iter(host.sent().into_iter().map(sound).filter(is_dhcp));
    assert!(requests.len() <= 1, "{requests:?}");
    requests.pop()
}

fn answer(input: &mut Input<'_>, request: &Frame) -> Vec<u8> {
    let kind = match dhcp_in(request, |it| it.message_type) {
        _ if input.one_in(8) => input.pick(&[Offer, Ack, Nak]),
        Some(Discover) => Offer,
        _ => Ack,
    };
    let mut seconds = || input.pick(&[100, 100, 100, 0, 1, 30, u32::MAX - 1, u32::MAX]);
    let terms = Terms {
        seconds: Some(seconds()),
        times: Some([seconds(), seconds()]),
        ..Terms::USUAL
    };
    let mut frame = terms.answer(kind, request);
    input.damage_frame(&mut frame, usize::MAX);
    frame
}

fn judge(lease: &Lease, now: Duration) {
    let own = lease.address;
    assert!(
        !(own.is_unspecified() || own.is_multicast() || own.is_broadcast() || own.is_loopback())
    );
    assert!((1..=32).contains(&lease.prefix), "{lease:?}");
    let subnet = Subnet::new(own.into(), lease.prefix);
    assert!(
        lease
            .router
            .is_none_or(|it| it != own && subnet.contains(it.into()))
    );
    assert!(lease.expires.is_none_or(|end| now < end), "{lease:?}");
}
