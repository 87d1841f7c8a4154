//! Sizing QP1's CQ from what was granted, and giving everything back.

use bluebell::cm::{self, Manager};
use bluebell::net::{self, Interface, Settings};
use bluebell::sizing::Resize;
use bluebell::{ConnectX, Error, KIB, MIB, Mlx4, Mlx5, Nic, Request, RoceVersion, block_on};
use bluebell_sim::{Board, Fault, Sim};

use crate::lan::*;

crate::on_both_families![
    qp1s_cq_covers_what_was_granted,
    qp1s_cq_is_resized_or_else_its_receives_are_held_to_it,
    closing_gives_back_what_static_memory_foretold,
    a_failure_of_any_command_on_the_way_keeps_nothing,
    a_port_has_one_interface_and_one_manager,
];

const SETTINGS: Settings = Settings::new(SERVER, 24).vlan(5);

fn holdings<D: Card>(host: &Host<D>) -> [usize; 4] {
    let counts = host.sim.card().counts();
    [
        host.nic.memory().free_bytes(),
        counts.qps,
        counts.cqs,
        counts.addresses,
    ]
}

fn qp1s_cq_covers_what_was_granted<D: Card>() {
    let host = Host::<D>::new(1);
    let interface = host.interface(SETTINGS);
    let sizing = host.manager(&interface).sizing();
    assert_eq!((sizing.cq.request, sizing.recv.usable_depth), (640, 512));
    assert!(sizing.send.usable_depth >= 128 && sizing.granted_total <= sizing.final_cq.capacity);
    let expected = if sizing.granted_total > 640 {
        Resize::SameRing
    } else {
        Resize::NotNeeded
    };
    assert_eq!(sizing.resize, expected);
}

fn qp1s_cq_is_resized_or_else_its_receives_are_held_to_it<D: Card>() {
    let request = recorded_request::<D>();
    for (fault, resize, capacity, received) in [
        (None, Resize::Grown, 2047, 1024..=1024),
        (
            Some("refuse-resize"),
            Resize::Refused,
            1023,
            600..=1023 - 130,
        ),
        (
            Some("fail-command=QUERY_QP:3"),
            Resize::Refused,
            1023,
            600..=1023 - 130,
        ),
    ] {
        let host = Host::<D>::new(1);
        let interface = host.interface(Settings::new(SERVER, 24));
        fault.inspect(|fault| host.sim.card().inject(fault.parse().unwrap()));
        let deep = Request::management().depth(130).recv_depth(600);
        let manager = block_on(Manager::open_for(&interface, &host.domain, deep)).unwrap();
        let sizing = manager.sizing();
        assert_eq!(
            (sizing.cq.capacity, sizing.resize, sizing.final_cq.capacity),
            (1023, resize, capacity)
        );

        // Each receive that is posted takes a datagram, and the CQ does not overrun.
        let before = host.sim.card().counts().cqes;
        (0..1500).for_each(|_| host.sim.card().receive(&request));
        let taken = host.sim.card().counts().cqes - before;
        assert!(received.contains(&taken), "{taken} with {fault:?}");
        manager.poll().unwrap();
    }
}

fn recorded_request<D: Card>() -> Vec<u8> {
    let mut frame = Vec::new();
    on_a_lan::<D>(|lan| {
        lan.connect(&lan.callee.listen(7000).unwrap());
        frame = lan.sent.take().remove(0).1;
    });
    frame
}

fn closing_gives_back_what_static_memory_foretold<D: Card>() {
    let host = Host::<D>::new(1);
    let before = holdings(&host);
    let taken = || (before[0] - host.nic.memory().free_bytes()) as u64;
    for _ in 0..3 {
        let interface = host.interface(SETTINGS);
        assert_eq!(taken(), net::static_memory(host.nic.limits()).unwrap());
        let manager = host.manager(&interface);
        assert_eq!(
            taken(),
            net::static_memory(host.nic.limits()).unwrap()
                + cm::static_memory(host.nic.limits()).unwrap()
        );
        block_on(manager.close()).unwrap();
        block_on(interface.close()).unwrap();
        assert_eq!(holdings(&host), before);
    }
}

fn a_failure_of_any_command_on_the_way_keeps_nothing<D: Card>() {
    let host = Host::<D>::new(1);
    let cycle = async || {
        let interface = Interface::open(&host.nic, &host.domain, SETTINGS).await?;
        let closed = async { Manager::open(&interface, &host.domain).await?.close().await }.await;
        interface.close().await.and(closed)
    };
    let (before, mut failed) = (holdings(&host), 0);
    let commands = "SET_ROCE_ADDRESS ALLOC_TRANSPORT_DOMAIN CREATE_TIS CREATE_SQ MODIFY_SQ CREATE_RQ MODIFY_RQ \
        CREATE_TIR CREATE_FLOW_TABLE CREATE_FLOW_GROUP SET_FLOW_TABLE_ENTRY SET_FLOW_TABLE_ROOT ACCESS_REG CREATE_CQ \
        CREATE_QP SET_PORT SET_VLAN_FLTR SW2HW_CQ MGID_HASH WRITE_MCG RST2INIT_QP INIT2RTR_QP RTR2RTS_QP";
    for command in commands.split_whitespace() {
        host.sim.card().inject(
            format!("fail-command={command}:3")
                .parse::<Fault>()
                .unwrap(),
        );
        // The other family's commands are never sent.
        if let Err(error) = block_on(cycle()) {
            assert!(
                matches!(error, Error::Command(refusal) if refusal.status() == 3),
                "{command}: {error}"
            );
            failed += 1;
        }
        host.sim.card().clear_faults();
        assert_eq!(holdings(&host), before, "{command}");
    }
    assert!(failed >= 8, "{failed}");
    block_on(cycle()).unwrap();
}

fn a_port_has_one_interface_and_one_manager<D: Card>() {
    on_a_lan::<D>(|lan| {
        let (host, other) = (lan.server, Settings::new("192.0.2.7".parse().unwrap(), 24));
        let before = holdings(host);
        assert!(matches!(
            block_on(Interface::open(&host.nic, &host.domain, other)),
            Err(Error::Busy(_))
        ));
        assert_eq!(holdings(host), before);
        lan.talk(&mut lan.connect(&lan.callee.listen(7000).unwrap()).links);
    });
    let host = Host::<D>::new(1);
    let interface = host.interface(SETTINGS);
    let _first = host.manager(&interface);
    assert!(matches!(
        block_on(Manager::open(&interface, &host.domain)),
        Err(Error::Busy(_))
    ));
}

/// A caller awaits one future at a time, and may hold it and each value twice as it moves them.
#[test]
fn the_interface_the_manager_and_their_futures_are_small() {
    let (_sim, board) = Sim::new(&Mlx5::<Board>::profile()).unwrap();
    let memory = bluebell_sim::memory(40 * MIB).unwrap();
    let nic = block_on(Nic::<ConnectX<Board>>::open(board, memory)).unwrap();
    let domain = block_on(nic.create_domain()).unwrap();
    let open = Interface::open(&nic, &domain, SETTINGS);
    let (opening, interface) = (size_of_val(&open), block_on(open).unwrap());
    let open = Manager::open(&interface, &domain);
    let futures = [opening, size_of_val(&open)];
    let values = [
        size_of_val(&interface),
        size_of_val(&block_on(open).unwrap()),
    ];
    println!("futures {futures:?}, values {values:?}");
    let bytes = futures[0].max(futures[1]) + values[0] + values[1];
    assert!(2 * bytes < 48 * KIB, "{futures:?}, {values:?}");
}

#[test]
fn a_connectx3_pro_has_a_second_pair_for_v2_alone() {
    type Pro = Mlx4<Board>;
    for (version, pairs) in [(RoceVersion::V1, 2), (RoceVersion::V2, 3)] {
        let settings = [CLIENT, SERVER].map(|ip| Settings::new(ip, 24).version(version));
        on_this_lan::<Pro>(&Pro::profile(), settings, |lan| {
            assert_eq!(lan.server.sim.card().counts().qps, pairs);
            lan.talk(&mut lan.connect(&lan.callee.listen(7000).unwrap()).links);
        });
    }

    let host = Host::<Pro>::new(1);
    let interface = host.interface(SETTINGS);
    let before = holdings(&host);
    host.sim.card().inject(Fault::MaxQps(2));
    let refused = block_on(Manager::open(&interface, &host.domain)).unwrap_err();
    assert!(refused.to_string().contains("RST2INIT_QP"), "{refused}");
    assert_eq!(holdings(&host), before);
    host.sim.card().clear_faults();
    host.manager(&interface);
}

#[test]
fn a_second_pair_answers_a_burst_that_is_deeper_than_itself() {
    let (request, host) = (
        recorded_request::<Mlx4<Board>>(),
        Host::<Mlx4<Board>>::new(1),
    );
    let interface = host.interface(Settings::new(SERVER, 24));
    let manager = host.manager(&interface);
    let client = ([2, 0, 0, 0, 0, 2], CLIENT);
    host.sim
        .card()
        .receive(&arp_from(etherparse::ArpOperation::REQUEST, client, SERVER));
    (0..300).for_each(|_| host.sim.card().receive(&request));
    manager.poll().unwrap();
    let frames = host.sim.card().take_outgoing();
    assert_eq!(
        frames.iter().filter_map(|frame| message_in(frame)).count(),
        300
    );
}
