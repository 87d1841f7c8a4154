//! The counters that only this family has: congestion, the function's own traffic, and their limits.

use bluebell::PortCounter::*;
use bluebell::{MIB, Rc, Work};
use bluebell_sim::Profile;

use crate::driver::counters::{End, IPV4, IPV6, addresses, read, troubles};
use crate::rig::{IP, Rig, SMALL, power_on, profile};

#[test]
fn a_marked_packet_is_answered_by_a_notification() {
    // The byte of the frame that has the ECN bits, and those bits. The ICRC leaves them out.
    for (ips, (at, mark)) in [(IPV4, (15, 0x03)), (IPV6, (15, 0x30))] {
        let [mut near, mut far] = End::pair(addresses(ips), |plain| plain);
        for _ in 0..3 {
            far.post_receive();
            near.send();
        }
        let mut requests = near.sent();
        requests[1..].iter_mut().for_each(|frame| frame[at] |= mark);
        far.hear(&requests);
        near.hear(&far.sent());
        near.rig.reap_ok(&mut near.link.cq, 3);
        let expected = [(NpEcnMarkedRocePackets, 2), (NpCnpSent, 2)];
        assert_eq!(troubles(&far.rig), expected);
        assert_eq!(troubles(&near.rig), [(RpCnpHandled, 2)]);
    }
}

#[test]
fn the_function_tells_roce_from_other_frames() {
    let [mut near, mut far] = End::pair(addresses(IPV4), |plain| plain);
    far.post_receive();
    near.send();
    let (request, mut other) = (near.sent(), vec![0x70; 200]);
    other[..6].copy_from_slice(&far.rig.source.mac().0);
    far.hear(&[request[0].clone(), other.clone(), other]);
    let (all, bytes) = (read(&far.rig), |frame: &[u8]| frame.len() as u64 + 4);
    for (counter, expected) in [
        (RxVportRdmaUnicastPackets, 1),
        (RxVportRdmaUnicastBytes, bytes(&request[0])),
        (TxVportRdmaUnicastPackets, 1),
        (TxVportRdmaUnicastBytes, bytes(&far.sent()[0])),
        (RxVportUnicastPackets, 2),
        (RxVportUnicastBytes, 408),
        (TxVportUnicastPackets, 0),
    ] {
        assert_eq!(all.get(counter), Some(expected), "{counter:?}");
    }
}

#[test]
fn the_port_is_read_only_where_pcam_offers_it() {
    for (device, of_the_port) in [("connectx5", Some(0)), ("connectx5-vf", None)] {
        let mut profile = Profile::load(device).unwrap();
        profile.set("cx6_features", "1").unwrap();
        let all = read(&Rig::with(&profile, 80 * MIB));
        assert_eq!(all.get(RxPacketsPhy), of_the_port);
        assert_eq!(all.get(RoceAdpRetrans), Some(0));
    }
}

#[test]
fn a_card_that_gives_no_counter_set_still_works() {
    let (judge, board) = power_on(&profile(&[]));
    let fault = "fail-command=ALLOC_Q_COUNTER:8".parse().unwrap();
    judge.0.card().inject(fault);
    let rig = Rig::open(judge, board, bluebell_sim::memory(16 * MIB).unwrap(), IP);
    let (mut a, _b) = rig.connected(Rc, SMALL);
    a.pair.post([Work::send_inline(b"x")]).unwrap();
    let all = read(&rig);
    assert_eq!(all.get(OutOfBuffer), None);
    assert!(all.get(TxVportRdmaUnicastPackets) > Some(0));
}
