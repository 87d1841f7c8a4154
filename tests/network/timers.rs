//! The ACK timeout and the RNR delay that an offer asks for.

use std::time::Duration;

use bluebell::cm::Offer;
use bluebell::{Link, Rc, Work, block_on};

use crate::lan::*;

crate::on_both_families![
    a_lost_frame_is_sent_again_in_the_time_asked_for,
    each_end_sets_how_long_the_other_waits_for_its_receives,
];

const PLAIN: Offer = Offer::new(&[]);
const TICK: Duration = Duration::from_micros(250);

/// Connects, and has each end send a message, which `arrives` or not, and finds no receive. Returns
/// how many milliseconds pass until each has sent it again.
fn until_sent_again<D: Card>(lan: &Lan<'_, D>, offers: [Offer; 2], arrives: bool) -> [u128; 2] {
    let (listener, hosts) = (lan.callee.listen(7000).unwrap(), lan.hosts());
    let [mut near, mut far] = hosts.map(Host::link);
    let accept = async { next(&listener).await.accept(&mut far.pair, offers[1]).await };
    let call = lan.caller.connect(&mut near.pair, SERVICE, offers[0]);
    let (called, accepted) = lan.run(bluebell::join(call, accept));
    let _sessions = (called.unwrap(), accepted.unwrap());
    lan.settle();

    let wait = |(side, link): (usize, &mut Link<D, Rc, N>)| {
        let (from, to) = (&hosts[side].sim, &hosts[1 - side].sim);
        link.pair.post([Work::send_inline(b"hello")]).unwrap();
        let first = from.card().take_outgoing();
        let start = from.card().now();
        assert_eq!(first.len(), 1);
        if arrives {
            to.card().receive(&first[0]);
            let answer = to.card().take_outgoing();
            from.card().receive(&answer[0]);
        }
        let is_sent_again = |_| {
            from.advance(TICK);
            from.card().take_outgoing() == first
        };
        assert!((0..4000).any(is_sent_again));
        (from.card().now() - start).as_millis()
    };
    let waits = [(0, &mut near), (1, &mut far)].map(wait);
    for (host, link) in hosts.iter().zip([near, far]) {
        block_on(host.nic.destroy_link(link, drop)).unwrap();
    }
    waits
}

fn a_lost_frame_is_sent_again_in_the_time_asked_for<D: Card>() {
    on_a_lan::<D>(|lan| {
        let within = |millis| PLAIN.ack_timeout(Duration::from_millis(millis));
        for (offers, expected) in [
            ([PLAIN, PLAIN], [537, 537]),
            ([within(4), PLAIN], [4, 4]),
            ([PLAIN, within(8)], [537, 8]),
            ([within(3), within(30)], [4, 33]),
        ] {
            assert_eq!(until_sent_again(lan, offers, false), expected);
        }
    });
}

fn each_end_sets_how_long_the_other_waits_for_its_receives<D: Card>() {
    on_a_lan::<D>(|lan| {
        let after = |millis| PLAIN.rnr_delay(Duration::from_millis(millis));
        assert_eq!(until_sent_again(lan, [PLAIN; 2], true), [0, 0]);
        assert_eq!(until_sent_again(lan, [after(5), after(20)], true), [20, 5]);
    });
}
