//! Where frames go, between hosts that the test plays.

use bluebell_sim::{Lan, Tap};

const BROADCAST: [u8; 6] = [0xff; 6];
const MULTICAST: [u8; 6] = [0x33, 0x33, 0, 0, 0, 1];

fn frame(from: [u8; 6], to: [u8; 6], number: u8) -> Vec<u8> {
    [&to[..], &from, &[0x88, 0xb5, number]].concat()
}

fn numbers(tap: &Tap) -> Vec<u8> {
    tap.take().iter().map(|frame| frame[14]).collect()
}

/// How many frames each tap gets when `sender` sends this one.
fn spread(lan: &Lan, taps: &[Tap; 3], sender: usize, frame: Vec<u8>) -> [usize; 3] {
    taps[sender].send(frame);
    lan.step();
    taps.each_ref().map(|tap| tap.take().len())
}

#[test]
fn it_floods_until_it_has_learned_and_follows_an_address_that_moves() {
    let lan = Lan::new();
    let taps = [(); 3].map(|()| lan.tap());
    let [a, b, c] = taps.each_ref().map(Tap::mac);
    assert_eq!(spread(&lan, &taps, 0, frame(a, b, 0)), [0, 1, 1]);
    assert_eq!(spread(&lan, &taps, 1, frame(b, a, 0)), [1, 0, 0]);
    assert_eq!(spread(&lan, &taps, 0, frame(a, b, 0)), [0, 1, 0]);
    assert_eq!(spread(&lan, &taps, 2, frame(b, c, 0)), [1, 1, 0]);
    assert_eq!(spread(&lan, &taps, 0, frame(a, b, 0)), [0, 0, 1]);
}

#[test]
fn a_group_is_flooded_even_if_it_has_been_a_source() {
    let lan = Lan::new();
    let taps = [(); 3].map(|()| lan.tap());
    for group in [BROADCAST, MULTICAST] {
        spread(&lan, &taps, 1, frame(group, taps[0].mac(), 0));
        let to_group = frame(taps[0].mac(), group, 0);
        assert_eq!(spread(&lan, &taps, 0, to_group), [0, 1, 1]);
    }
}

#[test]
fn a_frame_too_short_for_its_addresses_goes_nowhere() {
    let lan = Lan::new();
    let taps = [(); 3].map(|()| lan.tap());
    assert_eq!(spread(&lan, &taps, 0, vec![0xff; 11]), [0; 3]);
}

/// Sends the frames 0 to `count`, and returns those that arrive.
fn arrivals(lan: &Lan, count: u8) -> Vec<u8> {
    let (from, to) = (lan.tap(), lan.tap());
    (0..count).for_each(|number| from.send(frame(from.mac(), to.mac(), number)));
    lan.step();
    numbers(&to)
}

#[test]
fn a_seed_decides_which_frames_are_lost() {
    let lan = Lan::new();
    let [first, again, other] = [1, 1, 2].map(|seed| {
        lan.lose(25.0, seed);
        arrivals(&lan, 200)
    });
    assert!((130..170).contains(&first.len()), "{}", first.len());
    assert_eq!(first, again);
    assert_ne!(first, other);
    lan.stop_losing();
    assert_eq!(arrivals(&lan, 200).len(), 200);
}

#[test]
fn a_mirror_sees_frames_before_they_are_lost_or_tampered_with() {
    let lan = Lan::new();
    let mirror = lan.mirror();
    lan.lose_if(|frame| frame[14] == 1);
    lan.tamper(|frame| vec![frame; 2]);
    assert_eq!(arrivals(&lan, 3), [0, 0, 2, 2]);
    assert_eq!(numbers(&mirror), [0, 1, 2]);
}

#[test]
fn a_frame_that_was_held_back_still_reaches_its_host() {
    let lan = Lan::new();
    let (a, b, mut held) = (lan.tap(), lan.tap(), None);
    lan.tamper(move |frame| Vec::from_iter(held.replace(frame)));
    a.send(frame(a.mac(), b.mac(), 1));
    b.send(frame(b.mac(), a.mac(), 2));
    lan.step();
    assert_eq!([numbers(&a), numbers(&b)], [vec![], vec![1]]);
}

#[test]
#[should_panic = "101 is not a percentage"]
fn a_rate_over_a_hundred_is_refused() {
    Lan::new().lose(101.0, 0);
}
