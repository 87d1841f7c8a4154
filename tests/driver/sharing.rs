//! Two cards on one static memory.

use std::net::Ipv4Addr;

use bluebell::platform::PciAddress;
use bluebell::{Access, CqError, Error, MIB, Memory, Rc, Recv, Work, block_on};

use crate::rig::{IP, N, Rig, SMALL, contents, message, power_on, profile};

fn address(function: u8) -> PciAddress {
    PciAddress {
        segment: 0,
        bus: 3,
        device: 0,
        function,
    }
}

fn open(memory: Memory, function: u8) -> Rig {
    let (judge, board) = power_on(&profile(&[]));
    let ip = Ipv4Addr::from_bits(IP.to_bits() + u32::from(function));
    Rig::open(judge, board.with_pci_address(address(function)), memory, ip)
}

fn two_cards() -> (Memory, Rig, Rig) {
    let memory = bluebell_sim::memory(64 * MIB).unwrap();
    (memory, open(memory, 0), open(memory, 1))
}

fn close(rig: Rig) {
    block_on(rig.nic.close()).unwrap();
}

#[test]
fn a_buffer_that_one_card_filled_is_sent_by_the_other() {
    let (_, first, second) = two_cards();
    let (mut a, mut b) = first.connected(Rc, SMALL);
    b.pair.post_recv([Recv::new(first.buffer(&[]))]).unwrap();
    a.pair
        .post([Work::send(first.buffer(b"relayed").part(0..7))])
        .unwrap();
    let filled = first.one(&mut b.cq).into_buffer().unwrap();

    let (mut c, mut d) = second.connected(Rc, SMALL);
    d.pair.post_recv([Recv::new(second.buffer(&[]))]).unwrap();
    c.pair.post([Work::send(filled.part(0..7))]).unwrap();
    assert_eq!(message(second.one(&mut d.cq)), b"relayed");
}

#[test]
fn closing_one_card_frees_what_it_held_and_nothing_of_the_others() {
    let memory = bluebell_sim::memory(64 * MIB).unwrap();
    let empty = memory.free_bytes();
    let staying = open(memory, 0);
    let mut pool = memory.buffers::<N>(3).unwrap();
    let (mut a, mut b) = staying.connected(Rc, SMALL);
    b.pair.post_recv([Recv::new(pool.get().unwrap())]).unwrap();
    // A dropped link stays with its card, and so does the buffer that it holds.
    let mut dropped = staying.link(Rc, SMALL);
    dropped
        .pair
        .post_recv([Recv::new(pool.get().unwrap())])
        .unwrap();
    drop(dropped);
    let with_one = memory.free_bytes();

    let leaving = open(memory, 1);
    let mut stale = leaving.link(Rc, SMALL);
    stale
        .pair
        .post_recv([Recv::new(pool.get().unwrap())])
        .unwrap();
    drop(leaving.link(Rc, SMALL));
    close(leaving);
    assert_eq!(
        (stale.cq.poll(drop), stale.cq.poll(drop)),
        (Ok(1), Err(CqError::Stale))
    );
    drop(stale);
    assert_eq!((memory.free_bytes(), pool.available()), (with_one, 1));

    a.pair.post([Work::send_inline(b"still up")]).unwrap();
    assert_eq!(message(staying.one(&mut b.cq)), b"still up");
    close(staying);
    drop((a, b, pool));
    assert_eq!(memory.free_bytes(), empty);
}

#[test]
fn a_handle_of_the_other_card_is_refused_until_that_is_closed() {
    let (_, first, second) = two_cards();
    let (theirs, mut region) = (
        second.link(Rc, SMALL),
        second.region(b"kept", Access::WRITE),
    );
    let created = block_on(first.nic.create_link::<_, N>(Rc, &second.domain, SMALL));
    let renewed = block_on(first.nic.renew(&mut region, &first.domain));
    let destroyed = block_on(first.nic.destroy_link(theirs, drop)).unwrap_err();
    let errors = [
        created.unwrap_err().error,
        renewed.unwrap_err(),
        destroyed.error,
    ];
    assert_eq!(errors, [Error::OtherCard; 3]);

    // The region outlives its card, and the other one takes it over.
    close(second);
    block_on(first.nic.destroy_link(destroyed.value, drop)).unwrap();
    block_on(first.nic.renew(&mut region, &first.domain)).unwrap();
    let (mut a, _b) = first.connected(Rc, SMALL);
    a.pair
        .post([Work::write_inline(b"w", region.remote())])
        .unwrap();
    first.one(&mut a.cq);
    assert_eq!(contents(&region), b"wept");
}

#[test]
fn each_card_keeps_its_own_counters_when_it_is_opened_again() {
    let (memory, first, second) = two_cards();
    close(first);
    close(open(memory, 0));
    close(second);
    let (second, first) = (open(memory, 1), open(memory, 0));
    assert_eq!(
        [&first, &second].map(|rig| rig.nic.counters().card_resets),
        [2, 1]
    );
}
