//! The card's own counters move by just what happened on the wire.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use bluebell::PortCounter::{self, *};
use bluebell::{
    Access, Address, Connection, Error, FlowControl, Link, MIB, PortCounters, Rc, Recv, Status,
    Work, block_on,
};
use bluebell_sim::Fault;

use crate::family::{COUNTER_QUERIES, Card, OLD_FIRMWARE};
use crate::rig::{N, Rig, SMALL, power_on, profile};

const FCS: usize = 4;
/// Long enough that a test decides when it runs out.
const ACK_TIMEOUT: Duration = Duration::from_secs(1);

pub fn read(rig: &Rig) -> PortCounters {
    block_on(rig.nic.port_counters(1)).unwrap()
}

/// The figures that are not zero, but for plain traffic.
pub fn troubles(rig: &Rig) -> Vec<(PortCounter, u64)> {
    let all = read(rig);
    let is_traffic = |name: &str| {
        name.contains("vport") || name.contains("x_packets") || name.contains("x_bytes")
    };
    let kinds = PortCounter::ALL.iter().filter(|it| !is_traffic(it.name()));
    let figures = kinds.filter_map(|&counter| Some((counter, all.get(counter)?)));
    figures.filter(|&(_, value)| value > 0).collect()
}

/// One end of a connection between two cards.
pub struct End {
    pub link: Link<Card, Rc, N>,
    pub rig: Rig,
}

impl End {
    pub fn pair(addresses: [Address; 2], adjust: fn(Connection) -> Connection) -> [Self; 2] {
        let mut ends = [0, 1].map(|nth| {
            let (judge, board) = power_on(&profile(&[]));
            judge.0.card().set_mac([2, 0, 0, 0, 0, 1 + nth]);
            let memory = bluebell_sim::memory(16 * MIB).unwrap();
            let mut rig = Rig::open(judge, board, memory, Ipv4Addr::new(198, 51, 100, 1 + nth));
            rig.source = block_on(rig.nic.add_address(addresses[usize::from(nth)])).unwrap();
            let link = rig.link(Rc, SMALL);
            Self { link, rig }
        });
        for (own, other) in [(0, 1), (1, 0)] {
            let peer = &ends[other];
            let (gid, mac) = (peer.rig.source.gid(), peer.rig.source.mac());
            let route = ends[own].rig.source.route(gid, mac).unwrap();
            let connection = Connection::new(route, peer.link.pair.endpoint());
            let Self { link, rig } = &mut ends[own];
            let connection = adjust(connection.ack_timeout(ACK_TIMEOUT));
            block_on(rig.nic.connect(&mut link.pair, connection)).unwrap();
        }
        ends
    }

    pub fn send(&mut self) {
        self.link.pair.post([Work::send_inline(b"x")]).unwrap();
    }

    pub fn post_receive(&mut self) {
        let receive = Recv::new(self.rig.buffer(&[]));
        self.link.pair.post_recv([receive]).unwrap();
    }

    pub fn sent(&self) -> Vec<Vec<u8>> {
        self.rig.sim.card().take_outgoing()
    }

    pub fn hear(&self, frames: &[Vec<u8>]) {
        (frames.iter()).for_each(|frame| self.rig.sim.card().receive(frame));
    }

    fn outcome(&mut self) -> Status {
        self.rig.statuses(&mut self.link.cq, 1)[0]
    }
}

pub fn addresses(ips: [&str; 2]) -> [Address; 2] {
    ips.map(|ip| Address::new(ip.parse::<IpAddr>().unwrap()))
}

pub const IPV4: [&str; 2] = ["192.0.2.1", "192.0.2.2"];
pub const IPV6: [&str; 2] = ["2001:db8::1", "2001:db8::2"];

#[test]
fn traffic_is_counted_to_the_byte_with_or_without_a_tag() {
    let tagged = addresses(IPV6).map(|address| address.vlan(7).priority(5));
    for addresses in [addresses(IPV4), tagged] {
        let [mut near, far] = End::pair(addresses, |plain| plain);
        let from = near.rig.region(&[1; 5000], Access::LOCAL);
        let to = far.rig.region(&[0; 5000], Access::WRITE);
        let before = read(&near.rig);
        let write = Work::write(from.part(0..5000), to.remote());
        near.link.pair.post([write]).unwrap();
        let requests = near.sent();
        far.hear(&requests);
        let acks = far.sent();
        near.hear(&acks);
        assert_eq!((near.outcome(), requests.len()), (Status::Success, 5));

        let grown = read(&near.rig).since(&before);
        for (frames, packets, bytes) in [
            (requests, TxPacketsPhy, TxBytesPhy),
            (acks, RxPacketsPhy, RxBytesPhy),
        ] {
            let on_the_wire = frames.iter().map(|frame| (frame.len() + FCS) as u64);
            assert_eq!(grown.get(packets), Some(frames.len() as u64));
            assert_eq!(grown.get(bytes), Some(on_the_wire.sum()));
        }
        assert_eq!([troubles(&near.rig), troubles(&far.rig)], [[], []]);
    }
}

#[test]
fn a_damaged_frame_shows_as_a_gap_at_one_end_and_a_nak_at_the_other() {
    let [mut near, mut far] = End::pair(addresses(IPV4), |plain| plain);
    for _ in 0..3 {
        far.post_receive();
        near.send();
    }
    far.rig.inject(Fault::DropFrames(1));
    near.rig.sim.exchange(&far.rig.sim);
    near.rig.reap_ok(&mut near.link.cq, 3);
    assert_eq!(troubles(&near.rig), [(PacketSeqErr, 1)]);
    assert_eq!(
        troubles(&far.rig),
        [(RxCrcErrorsPhy, 1), (OutOfSequence, 1)]
    );
}

#[test]
fn lost_acks_show_as_timeouts_and_duplicates_until_the_retries_run_out() {
    let [mut near, mut far] = End::pair(addresses(IPV6), |it| it.retries(2));
    far.post_receive();
    near.send();
    for _ in 0..3 {
        far.hear(&near.sent());
        assert_eq!(far.sent().len(), 1);
        near.rig.sim.advance(ACK_TIMEOUT * 3 / 2);
    }
    assert_eq!(near.outcome(), Status::RetriesExceeded);
    let expected = [(LocalAckTimeoutErr, 3), (ReqTransportRetriesExceeded, 1)];
    assert_eq!(troubles(&near.rig), expected);
    assert_eq!(troubles(&far.rig), [(DuplicateRequest, 2)]);
}

#[test]
fn a_missing_receive_shows_at_both_ends() {
    let [mut near, far] = End::pair(addresses(IPV4), |it| it.rnr_retries(3));
    near.send();
    for _ in 0..4 {
        near.rig.sim.exchange(&far.rig.sim);
        near.rig.sim.advance(ACK_TIMEOUT / 2);
    }
    assert_eq!(near.outcome(), Status::RnrRetriesExceeded);
    let expected = [(RnrNakRetryErr, 4), (ReqRnrRetriesExceeded, 1)];
    assert_eq!(troubles(&near.rig), expected);
    assert_eq!(troubles(&far.rig), [(OutOfBuffer, 4)]);
}

#[test]
fn the_port_counts_what_it_drops() {
    let [mut near, far] = End::pair(addresses(IPV4), |plain| plain);
    far.hear(&[vec![2; 3000], vec![2; 3000]]);
    assert_eq!(troubles(&far.rig), [(RxOversizePktsPhy, 2)]);
    near.rig.inject(Fault::LinkDown);
    near.send();
    assert_eq!(troubles(&near.rig), [(TxDiscardsPhy, 1)]);
}

#[test]
fn pauses_are_counted_for_whatever_can_pause() {
    let rig = Rig::new();
    let hear = |words: &[u16]| {
        let mut frame = vec![0x01, 0x80, 0xc2, 0, 0, 1, 2, 0, 0, 0, 0, 9, 0x88, 0x08];
        frame.extend(words.iter().flat_map(|word| word.to_be_bytes()));
        frame.resize(60, 0);
        rig.sim.card().receive(&frame);
    };
    let pauses = |flow| {
        block_on(rig.nic.set_flow_control(1, flow)).unwrap();
        hear(&[0x0001, 50_000]);
        hear(&[0x0101, 1 << 3 | 1 << 4, 0, 0, 0, 25_000, 1]);
        hear(&[0x0101, 1 << 3, 0, 0, 0, 25_000]);
        let all = read(&rig);
        let is_pause = |name: &str| name.contains("_prio") || name.contains("_global");
        Vec::from_iter(all.iter().filter(|(name, _)| is_pause(name)))
    };
    // A quantum is the time of 512 bits.
    let micros = 50_000 * 512 / (crate::family::GIGABITS * 1000);
    assert_eq!(pauses(FlowControl::Off), []);
    assert_eq!(
        pauses(FlowControl::Pause),
        [
            ("rx_global_pause", 1),
            ("rx_global_pause_duration", micros),
            ("tx_global_pause", 0)
        ]
    );
    assert_eq!(
        pauses(FlowControl::Priorities(1 << 3 | 1 << 7)),
        [
            ("rx_prio3_pause", 2),
            ("rx_prio3_pause_duration", micros),
            ("tx_prio3_pause", 0),
            ("rx_prio7_pause", 0),
            ("rx_prio7_pause_duration", 0),
            ("tx_prio7_pause", 0)
        ]
    );
}

#[test]
fn a_refusal_leaves_figures_out_and_the_card_well() {
    let rig = Rig::new();
    let all = read(&rig);
    for &(command, lost) in COUNTER_QUERIES {
        rig.inject_named(&format!("fail-command={command}:3"));
        let fewer = read(&rig);
        assert_eq!((all.get(lost), fewer.get(lost)), (Some(0), None));
        assert!(fewer.iter().count() > 0, "{command}");
        assert_eq!(read(&rig), all);
    }
    let no_port = block_on(rig.nic.port_counters(2));
    assert!(matches!(no_port, Err(Error::OutOfRange { .. })));
    rig.inject(Fault::Dead);
    assert!(block_on(rig.nic.port_counters(1)).is_err());
}

#[test]
fn old_firmware_has_fewer_figures() {
    let old = read(&Rig::with(&profile(&[OLD_FIRMWARE]), 16 * MIB));
    let figures = [OutOfBuffer, LocalAckTimeoutErr, DuplicateRequest].map(|it| old.get(it));
    assert_eq!(figures, [Some(0), None, None]);
}
