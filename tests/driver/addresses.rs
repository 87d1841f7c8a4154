//! What reaches the wire: addresses, marks and packet sizes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bluebell::{
    Access, Address, Connection, Destination, Error, Event, MIB, Mtu, PostError, QKey, Rc, Recv,
    Uc, Ud, Work, block_on,
};
use bluebell_sim::Fault;
use etherparse::{Ipv6Header, LinkExtSlice, NetSlice, SlicedPacket};

use crate::family::MORE_ADDRESSES;
use crate::rig::{IP, Rig, SMALL, contents, message, pattern, power_on, profile};

/// A frame's source address, VLAN, priority, traffic class and hop limit.
fn marks(frame: &[u8]) -> (IpAddr, u16, u8, u8, u8) {
    let packet = SlicedPacket::from_ethernet(frame).unwrap();
    let [LinkExtSlice::Vlan(tag)] = &packet.link_exts[..] else {
        panic!("one VLAN tag")
    };
    let (source, class, hops) = match packet.net.unwrap() {
        NetSlice::Ipv4(ip) => (
            ip.header().source_addr().into(),
            ip.header().dcp().value() << 2,
            ip.header().ttl(),
        ),
        NetSlice::Ipv6(ip) => (
            ip.header().source_addr().into(),
            ip.header().traffic_class(),
            ip.header().hop_limit(),
        ),
        NetSlice::Arp(_) => panic!("not IP"),
    };
    (
        source,
        tag.vlan_identifier().value(),
        tag.priority_code_point().value(),
        class,
        hops,
    )
}

#[test]
fn every_frame_carries_its_addresss_marks() {
    let addresses: [IpAddr; 2] = [
        Ipv4Addr::new(192, 0, 2, 7).into(),
        "2001:db8::7".parse().unwrap(),
    ];
    for ip in addresses {
        let mut rig = Rig::new();
        let address = Address::new(ip)
            .vlan(100)
            .priority(3)
            .traffic_class(104)
            .hop_limit(9);
        rig.source = block_on(rig.nic.add_address(address)).unwrap();
        rig.sim.card().tap();

        let (mut a, mut b) = rig.connected(Rc, SMALL);
        b.pair.post_recv([Recv::new(rig.buffer(&[]))]).unwrap();
        a.pair.post([Work::send_inline(b"x")]).unwrap();
        rig.one(&mut a.cq);
        let mut ud = rig.link(Ud, SMALL);
        block_on(rig.nic.activate(&mut ud.pair, 1, QKey(1))).unwrap();
        ud.pair.post_recv([Recv::new(rig.buffer(&[]))]).unwrap();
        let itself = Destination::new(rig.route(), ud.pair.number(), QKey(1));
        ud.pair.post([Work::send_inline_to(b"x", &itself)]).unwrap();
        rig.reap_ok(&mut ud.cq, 2);

        let frames = rig.sim.card().take_tapped();
        assert_eq!(
            Vec::from_iter(frames.iter().map(|frame| marks(frame))),
            [(ip, 100, 3, 104, 9); 3]
        );
    }
}

#[test]
fn two_cards_agree_on_the_smaller_mtu() {
    let [near, far] = [1, 2].map(|host| {
        let (judge, board) = power_on(&profile(&[]));
        judge.0.card().set_mac([2, 0, 0, 0, 0, host]);
        Rig::open(
            judge,
            board,
            bluebell_sim::memory(16 * MIB).unwrap(),
            Ipv4Addr::new(192, 0, 2, host),
        )
    });
    block_on(near.nic.set_link_mtu(1, 9000)).unwrap();
    let (mut a, mut b) = (near.link(Rc, SMALL), far.link(Rc, SMALL));
    assert_eq!(
        (a.pair.endpoint().mtu, b.pair.endpoint().mtu),
        (Mtu::Bytes4096, Mtu::Bytes1024)
    );
    let to = |from: &Rig, to: &Rig, peer| {
        Connection::new(
            from.source.route(to.source.gid(), to.source.mac()).unwrap(),
            peer,
        )
    };
    let wrong_card = near
        .nic
        .connect(&mut b.pair, to(&near, &far, a.pair.endpoint()));
    assert_eq!(block_on(wrong_card), Err(Error::OtherCard));
    block_on(
        near.nic
            .connect(&mut a.pair, to(&near, &far, b.pair.endpoint())),
    )
    .unwrap();
    block_on(
        far.nic
            .connect(&mut b.pair, to(&far, &near, a.pair.endpoint())),
    )
    .unwrap();

    let bytes = pattern(2, 10_000);
    let (from, target) = (
        near.region(&bytes, Access::LOCAL),
        far.region(&[0; 10_000], Access::WRITE),
    );
    a.pair
        .post([Work::write(from.part(0..10_000), target.remote())])
        .unwrap();
    near.sim.exchange(&far.sim);
    near.one(&mut a.cq);
    assert_eq!(contents(&target), bytes);
}

#[test]
fn a_bad_address_or_mtu_is_refused_with_its_range() {
    let rig = Rig::new();
    let refusal = |address| {
        block_on(rig.nic.add_address(address))
            .unwrap_err()
            .to_string()
    };
    assert_eq!(
        refusal(Address::new(IP).vlan(4095)),
        "the VLAN id must be from 0 to 4094, not 4095"
    );
    assert_eq!(
        refusal(Address::new(IP).priority(8)),
        "the priority must be from 0 to 7, not 8"
    );
    assert_eq!(
        refusal(Address::new(IP).port(2)),
        "the port must be from 1 to 1, not 2"
    );
    assert!(refusal(Address::new(Ipv4Addr::UNSPECIFIED)).contains("unspecified"));
    assert!(
        rig.source
            .route(Ipv6Addr::LOCALHOST, rig.source.mac())
            .is_err()
    );
    for bytes in [351, u32::MAX] {
        assert!(matches!(
            block_on(rig.nic.set_link_mtu(1, bytes)),
            Err(Error::OutOfRange { least: 352, .. })
        ));
    }
    assert_eq!(block_on(rig.nic.port(1)).unwrap().link_mtu, 1500);
}

#[test]
fn the_address_table_fills_up_and_its_entries_are_reused() {
    let rig = Rig::new();
    let add = |host| {
        block_on(
            rig.nic
                .add_address(Address::new(Ipv4Addr::new(198, 51, 100, host))),
        )
    };
    let mut sources = Vec::from_iter((1..=MORE_ADDRESSES).map(|host| add(host).unwrap()));
    let all = u64::from(MORE_ADDRESSES) + 1;
    assert!(
        matches!(add(0), Err(Error::OutOfRange { value, most, .. }) if (value, most) == (all + 1, all))
    );
    block_on(rig.nic.remove_address(sources.remove(9))).unwrap();
    assert_eq!(rig.counts().addresses, usize::from(MORE_ADDRESSES));
    add(0).unwrap();
}

#[test]
fn link_changes_are_reported_and_a_flood_of_them_is_counted() {
    let rig = Rig::new();
    rig.inject(Fault::LinkDown);
    assert!(matches!(
        rig.nic.poll_event(),
        Some(Event::Link {
            port: 1,
            is_up: false,
            ..
        })
    ));
    assert!(!block_on(rig.nic.port(1)).unwrap().is_up);

    // More than the card's ring holds, while only a CQ is polled.
    let mut link = rig.link(Rc, SMALL);
    for fault in [Fault::LinkUp, Fault::LinkDown]
        .into_iter()
        .cycle()
        .take(601)
    {
        rig.inject(fault);
        rig.reap(&mut link.cq, 0);
    }
    let events = Vec::from_iter(std::iter::from_fn(|| rig.nic.poll_event()));
    assert!(matches!(
        events[..],
        [
            Event::Lost { count: 537, .. },
            ..,
            Event::Link { is_up: true, .. }
        ]
    ));
    assert_eq!(events.len(), 65);
}

#[test]
fn a_route_is_refused_once_its_address_is_gone_though_another_has_its_entry() {
    let other = Address::new(Ipv4Addr::new(198, 51, 100, 1));
    let closed = Rig::new();
    let (before_reopening, memory) = (closed.route(), closed.nic.memory());
    let board = block_on(closed.nic.close()).unwrap();
    let rig = Rig::open(closed._judge, board, memory, Ipv4Addr::new(192, 0, 2, 9));
    let source = block_on(rig.nic.add_address(Address::new(IP))).unwrap();
    let removed = source.route(source.gid(), source.mac()).unwrap();
    block_on(rig.nic.remove_address(source)).unwrap();
    let heir = block_on(rig.nic.add_address(other)).unwrap();

    let (mut ud, mut rc) = (rig.link(Ud, SMALL.inline(8)), rig.link(Rc, SMALL));
    block_on(rig.nic.activate(&mut ud.pair, 1, QKey(1))).unwrap();
    let mut send = |route| {
        let to = Destination::new(route, ud.pair.number(), QKey(1));
        let posted = ud.pair.post([Work::send_inline_to(b"x", &to)]);
        posted.map_err(|rejected| rejected.cause())
    };
    for route in [before_reopening, removed, Rig::new().route()] {
        assert_eq!(send(route), Err(PostError::StaleRoute));
        let connection = Connection::new(route, rc.pair.endpoint());
        block_on(rig.nic.connect(&mut rc.pair, connection)).unwrap_err();
    }
    send(heir.route(heir.gid(), heir.mac()).unwrap()).unwrap();
}

#[test]
fn each_type_of_pair_carries_data_over_ipv6() {
    let (mut rig, ip) = (Rig::new(), Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 7));
    rig.source = block_on(rig.nic.add_address(Address::new(ip).hop_limit(9))).unwrap();
    // Whole packets of the largest payload must fit the link, behind IPv6's longer header.
    block_on(rig.nic.set_link_mtu(1, 1024 + 96)).unwrap();
    let bytes = pattern(3, 3000);
    let from = rig.region(&bytes, Access::LOCAL);
    macro_rules! write_over {
        ($kind:expr) => {
            let (mut a, _b) = rig.connected($kind, SMALL);
            assert_eq!(a.pair.endpoint().mtu, Mtu::Bytes1024);
            let to = rig.region(&[0; 3000], Access::WRITE);
            a.pair
                .post([Work::write(from.part(0..3000), to.remote())])
                .unwrap();
            rig.one(&mut a.cq);
            assert_eq!(contents(&to), bytes);
        };
    }
    write_over!(Rc);
    write_over!(Uc);

    let (mut sender, mut receiver) = (rig.link(Ud, SMALL), rig.link(Ud, SMALL));
    for link in [&mut sender, &mut receiver] {
        block_on(rig.nic.activate(&mut link.pair, 1, QKey(1))).unwrap();
    }
    receiver
        .pair
        .post_recv([Recv::new(rig.buffer(&[]))])
        .unwrap();
    let to = Destination::new(rig.route(), receiver.pair.number(), QKey(1));
    sender
        .pair
        .post([Work::send_inline_to(b"four", &to)])
        .unwrap();
    let received = message(rig.one(&mut receiver.cq));
    let (header, payload) = Ipv6Header::from_slice(&received).unwrap();
    assert_eq!((header.source_addr(), header.hop_limit), (ip, 9));
    assert_eq!(payload, b"four");
}
