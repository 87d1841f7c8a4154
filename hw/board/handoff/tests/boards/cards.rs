//! Choosing a card, in a configuration space that takes only whole words.

use std::collections::BTreeMap;

use bluebell_handoff::{CardIds, Handoff, Pci, PciWindow, Refusal, Sbdf};

use crate::tables::*;

const BLUEFIELD_2: u32 = 0xa2d6_15b3;
const PREFETCHABLE_64: u32 = 0xc;
const IDS: CardIds = {
    let mut ids = [[0; 4]; _];
    ids[0] = BLUEFIELD_2.to_le_bytes();
    ids
};

struct Board {
    machine: Handoff,
    functions: BTreeMap<u16, [u32; 16]>,
}

impl Pci for Board {
    fn machine(&self) -> &Handoff {
        &self.machine
    }

    fn word(&self, function: Sbdf, offset: u8) -> u32 {
        assert_eq!(offset % 4, 0, "the read is not of a whole word");
        let header = self.functions.get(&function.routing_id);
        header.map_or(u32::MAX, |header| header[usize::from(offset / 4)])
    }
}

/// A root port with this prefetchable window, and behind it two ports of a card.
fn board(tables: &[Vec<u8>], window: u32, bar: u32) -> Board {
    let mut machine = machine(tables);
    machine.pci_windows[0] = PciWindow {
        base: 0xe1_0000_0000,
        last_bus: 0x7e,
        ..PciWindow::default()
    };
    let (mut port, mut card) = ([0; 16], [0; 16]);
    (port[0], port[3], port[6], port[9]) = (0x1978_15b3, 1 << 16, 0x03_01_00, window);
    (card[0], card[3], card[4]) = (BLUEFIELD_2, 0x80 << 16, bar | PREFETCHABLE_64);
    let functions = [(0, port), (0x300, card), (0x301, card)].into();
    Board { machine, functions }
}

#[test]
fn a_bluefields_card_is_found_at_its_offset() {
    let board = board(&[iort(false), bluefield_bridge()], 0x7ff1_7e01, 0x7e00_0000);
    let [first, second] = ["03:00.0", "03:00.1"].map(at);
    assert_eq!(Vec::from_iter(board.cards(&IDS)), [first, second]);
    assert_eq!(board.choose(&IDS, None), Ok(first));
    assert_eq!(board.choose(&IDS, Some(second)), Ok(second));
    assert_eq!(board.device_id(first), 0xa2d6);
    assert_eq!(Vec::from_iter(board.bridges(first)), [at("00:00.0")]);
    assert_eq!(
        [0, 2].map(|bar| board.bar(first, bar)),
        [Some(0xe0_7e00_0000), None]
    );
}

#[test]
fn bus_address_zero_is_an_address_only_where_a_bridge_forwards_it() {
    let card = at("03:00.0");
    let bars =
        |tables: &[Vec<u8>], window| [0, 2].map(|bar| board(tables, window, 0).bar(card, bar));
    assert_eq!(
        bars(&[bluefield_bridge()], 0x01f1_0001),
        [Some(OFFSET), None]
    );
    assert_eq!(bars(&[bluefield_bridge()], 0x0001_0001), [None; 2]);
    assert_eq!(bars(&[], 0x01f1_0001), [None; 2]);
}

#[test]
fn each_refusal_has_its_cause() {
    let (card, port) = (at("03:00.0"), at("00:00.0"));
    let placed = |tables: &[Vec<u8>]| board(tables, 0, 0x1000_0000);
    assert_eq!(placed(&[]).choose(&[[0; 4]; _], None), Err(Refusal::NoCard));
    assert_eq!(
        placed(&[]).choose(&IDS, Some(port)),
        Err(Refusal::NoCardAt(port))
    );
    assert_eq!(
        placed(&[iort(false)]).choose(&IDS, None),
        Err(Refusal::NotCoherent)
    );
    assert_eq!(
        board(&[], 0, 0).choose(&IDS, None),
        Err(Refusal::NoRegisters(card))
    );
}
