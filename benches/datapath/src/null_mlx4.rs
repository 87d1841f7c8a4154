//! The null card as a ConnectX-3.

use core::cell::Cell;

use bluebell::{Grant, Mlx4};

use crate::null_card::{At, Firmware, NullCard, NullPair, PAGE, PairContext};

const HCR: usize = 0x8_0680;
const GO: u32 = 1 << 23;
const TOGGLE: u32 = 1 << 21;
const QUERY_DEV_CAP: u32 = 0x003;
const QUERY_FW: u32 = 0x004;
const SW2HW_CQ: u32 = 0x016;
const RST2INIT_QP: u32 = 0x019;
const QUERY_PORT: u32 = 0x043;
const MAP_ICM: u32 = 0xffa;
const SEND_DOORBELL: usize = 0x14;
const RECV_SEND: u32 = 0x01;
const SENT_WRITE: u32 = 0x48;

/// As far as the library reads them: one RoCE port with steering, 64-byte CQ entries, and small contexts.
const CAPABILITIES: [(usize, u32); 18] = [
    (0x10, 0x000e_0610),
    (0x18, 0x0016_0710),
    (0x1c, 0x0010_0207),
    (0x28, 0x0007_0004),
    (0x34, 0x0000_0001),
    (0x38, 0x1e00_0000),
    (0x40, 0x4000_0600),
    (0x44, 0x4000_0000),
    (0x48, 0x0000_000c),
    (0x50, 0x003e_03f0),
    (0x54, 0x0020_0000),
    (0x64, 0x0011_0000),
    (0x80, 0x0008_0008),
    (0x84, 0x0008_0008),
    (0x88, 0x0008_0008),
    (0x8c, 0x0008_0008),
    (0x90, 0x0008_0008),
    (0xa0, 0x0000_0001),
];

#[derive(Default)]
pub(crate) struct ConnectX3 {
    /// The table of pages, which is the first context memory that the library maps.
    translations: Cell<Option<At>>,
}

impl ConnectX3 {
    fn first_page(&self, offset: u32) -> At {
        let table = self.translations.get().expect("the table is mapped");
        page(table.follow(offset as usize))
    }
}

/// The low bits of an address in a table are flags.
fn page(address: At) -> At {
    At(address.0 / PAGE * PAGE)
}

impl Firmware for ConnectX3 {
    type Driver = Mlx4<NullCard<Self>>;
    const PROVIDER: &str = "mlx4";
    const DEVICE_ID: u16 = 0x1003;
    /// That of inline sends, whose ring of 16384 keeps fewer spare, is a little more.
    const GREATEST_DEPTH: u32 = 16351;
    const SIGNALLED: u32 = 0x0c;

    fn power_on(_: &NullCard<Self>) {}

    fn answer(card: &NullCard<Self>) {
        let (register, state) = (card.bars[0].plus(HCR), &card.firmware);
        let command = register.get(24);
        if command & GO == 0 {
            return;
        }
        let (input, output) = (register.follow(0), register.follow(12));
        match command & 0xfff {
            QUERY_FW => output.set_all(&[(0x00, 0x0001_0002), (0x04, 33), (0x08, 3)]),
            QUERY_DEV_CAP => output.set_all(&CAPABILITIES),
            QUERY_PORT => output.set_all(&[(0x00, 0x8200_2580), (0x04, 0x70)]),
            MAP_ICM if state.translations.get().is_none() => {
                state.translations.set(Some(page(input.follow(8))));
            }
            SW2HW_CQ => {
                card.cq.set(state.first_page(input.get(0x1c)));
                card.cq_entries.set(1 << (input.get(0x0c) >> 24));
                card.cq_number.set(register.get(8));
            }
            RST2INIT_QP => {
                card.newest_pair.set(NullPair {
                    rings: state.first_page(input.get(0xd4)),
                    number: register.get(8),
                    user_index: 0,
                });
                (card.newest_context).set(PairContext::read(input, card.bars[1]));
            }
            _ => {}
        }
        register.set(24, command & TOGGLE);
    }

    fn ring_offsets(grant: &Grant) -> (usize, usize) {
        (0, grant.send.ring_bytes as usize)
    }

    fn is_posted(descriptor: At, counter: u64, entries: u64) -> bool {
        let (owner, opcode) = (descriptor.get(0) >> 31, descriptor.get(0) as u8);
        u64::from(owner) == counter / entries % 2 && matches!(opcode, 0x08 | 0x0a | 0x10)
    }

    /// Every doorbell is the same word, so it is cleared for the next lap.
    fn has_rung(card: &NullCard<Self>, pair: NullPair, _: At) -> bool {
        let doorbells = card.newest_context.get().doorbells;
        let rung = doorbells.get(SEND_DOORBELL);
        doorbells.set(SEND_DOORBELL, 0);
        rung == pair.number << 8
    }

    fn complete(entry: At, pair: NullPair, lap: u32, counter: u16, received: Option<u32>) {
        let opcode = received.map_or(SENT_WRITE, |_| RECV_SEND);
        entry.set_all(&[
            (32, pair.number),
            (52, received.unwrap_or(0)),
            (56, u32::from(counter) << 16),
            (60, lap << 7 | opcode),
        ]);
    }
}
