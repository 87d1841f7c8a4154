//! Messages that no well-behaved peer sends, made by editing real ones.

mod impostors;

use std::time::Duration;

use bluebell::cm::{MOST_CONNECTIONS, State};
use bluebell::platform::Platform;

use crate::lan::*;

crate::on_both_families![
    many_silent_callers_cause_no_storm_of_arp,
    a_peer_is_given_more_time_only_once,
    a_full_table_refuses_each_request_in_one_poll,
    the_seventeenth_listener_is_refused,
];

fn many_silent_callers_cause_no_storm_of_arp<D: Card>() {
    const CALLERS: u8 = 140;
    on_a_lan::<D>(|lan| {
        let (listener, server) = (lan.callee.listen(7000).unwrap(), &lan.server.sim);
        let _known = lan.connect(&listener);
        let mut request = first_sent(lan, REQ);
        for caller in 10..10 + CALLERS {
            // The last bytes of the packet's source, and of the GID that the request gives.
            (request[IP + 15], request[BODY + 71]) = (caller, caller);
            seal(&mut request);
            server.card().receive(&request);
            lan.callee.poll().unwrap();
            listener.incoming().unwrap().reject(b"no").unwrap();
        }
        let (mut asked, start) = (0, lan.server.nic.platform().now());
        for _ in 0..1000 {
            server.advance(Duration::from_micros(10));
            lan.callee.poll().unwrap();
            let frames = server.card().take_outgoing();
            asked += frames
                .iter()
                .filter(|frame| frame[12..14] == [8, 6])
                .count();
        }
        // Each is asked for twice a second.
        let rounds = (lan.server.nic.platform().now() - start).as_millis() as usize / 500 + 1;
        assert!(
            (100..=rounds * usize::from(CALLERS)).contains(&asked),
            "{asked} in {rounds} rounds"
        );

        let start = lan.server.nic.platform().now();
        lan.connect(&listener);
        let taken = lan.server.nic.platform().now() - start;
        assert!(
            taken < Duration::from_millis(500),
            "by the model's clock, {taken:?}"
        );
    });
}

fn a_peer_is_given_more_time_only_once<D: Card>() {
    on_a_lan::<D>(|lan| {
        let listener = lan.callee.listen(7000).unwrap();
        lan.tamper(|kind| usize::from(kind != RTU));
        let accepted = &lan.connect(&listener).sessions[1];
        lan.settle();
        let mut wait = first_sent(lan, RTU);
        // About the reply, for 69 s.
        (wait[MAD + 17], wait[BODY + 8], wait[BODY + 9]) = (MRA, 1 << 6, 24 << 3);
        seal(&mut wait);
        let mut states = Vec::new();
        for _ in 0..20 {
            lan.server.sim.card().receive(&wait);
            lan.step();
            lan.server.sim.advance(Duration::from_secs(60));
            lan.step();
            states.push(accepted.state());
        }
        assert_eq!([states[0], states[19]], [State::Connecting, State::Closed]);
    });
}

fn a_full_table_refuses_each_request_in_one_poll<D: Card>() {
    const NO_RESOURCES: u8 = 3;
    on_a_lan::<D>(|lan| {
        let (listener, server) = (lan.callee.listen(7000).unwrap(), &lan.server.sim);
        let mut live = lan.connect(&listener);
        lan.settle();
        let (mut request, free) = (first_sent(lan, REQ), lan.server.nic.memory().free_bytes());
        // Another pair's number, or the live connection would be taken for stale.
        request[BODY + 32] ^= 0x80;
        let (mut held, mut refused) = (Vec::new(), 0);
        for id in 0..2000u32 {
            request[BODY..][..4].copy_from_slice(&id.to_be_bytes());
            seal(&mut request);
            server.card().receive(&request);
            lan.callee.poll().unwrap();
            held.extend(listener.incoming());
            let frames = server.card().take_outgoing();
            for answer in frames.iter().filter_map(|frame| message_in(frame)) {
                assert_eq!((answer[17], answer[35]), (REJ, NO_RESOURCES));
                assert_eq!(answer[28..32], id.to_be_bytes());
                refused += 1;
            }
        }
        let room = MOST_CONNECTIONS - 1;
        assert_eq!((held.len(), refused), (room, 2000 - room));
        assert_eq!(lan.server.nic.memory().free_bytes(), free);

        lan.talk(&mut live.links);
        assert_eq!(live.sessions[1].state(), State::Established);
        drop(held);
        lan.settle();
        lan.talk(&mut lan.connect(&listener).links);
    });
}

fn the_seventeenth_listener_is_refused<D: Card>() {
    on_a_lan::<D>(|lan| {
        let mut listeners = Vec::from_iter((1..=16).map(|port| lan.callee.listen(port).unwrap()));
        let refusal = lan.callee.listen(7000).err().unwrap().to_string();
        assert!(
            refusal.contains("listeners") && refusal.contains("16"),
            "{refusal}"
        );
        listeners.pop();
        lan.talk(&mut lan.connect(&lan.callee.listen(7000).unwrap()).links);
    });
}
