//! The null card as a ConnectX-5.

use core::cell::Cell;

use bluebell::{Grant, Mlx5};

use crate::null_card::{At, Firmware, NullCard, NullPair, PairContext};

const QUERY_HCA_CAP: u32 = 0x100;
const QUERY_ISSI: u32 = 0x10a;
const CREATE_CQ: u32 = 0x400;
const CREATE_QP: u32 = 0x500;
const ALLOC_UAR: u32 = 0x802;
const ACCESS_REG: u32 = 0x805;
/// Every object but a pair, a CQ and a doorbell page gets this number.
const OBJECT: u32 = 1;
const SEND_DOORBELL: usize = 0x800;

#[derive(Default)]
pub(crate) struct ConnectX5 {
    doorbell_pages: Cell<u32>,
}

impl Firmware for ConnectX5 {
    type Driver = Mlx5<NullCard<Self>>;
    const PROVIDER: &str = "mlx5";
    const DEVICE_ID: u16 = 0x1017;
    const GREATEST_DEPTH: u32 = 32768;
    const SIGNALLED: u32 = 0x08;

    fn power_on(card: &NullCard<Self>) {
        card.bars[0].set(0x04, 5 << 16); // cmd_interface_rev
        card.bars[0].set(0x14, 0x56); // 32 commands of 64 bytes
    }

    fn answer(card: &NullCard<Self>) {
        let bar = card.bars[0];
        if bar.get(0x18) == 0 {
            return;
        }
        bar.set(0x18, 0);
        let entry = bar.follow(0x10);
        let (input, output) = (entry.follow(0x08), entry.follow(0x30));
        let mut number = OBJECT;
        match (entry.get(0x10) >> 16, entry.get(0x14) & 0xffff) {
            (QUERY_ISSI, _) => output.set(0x5c, 1 << 1),
            // The general capabilities of a ConnectX-4 Lx, as far as the library reads them.
            (QUERY_HCA_CAP, 1) => output.set_all(&[
                (0x10, 0x0f0f_000e),
                (0x18, 0x0016_0018),
                (0x34, 0xc710_0101),
                (0x38, 0x1e00_0000),
                (0x3c, 0x0001_0001),
                (0x40, 0xc006_0c0e),
                (0x50, 0x0000_0400),
                (0x54, 0x0000_0200),
            ]),
            (QUERY_HCA_CAP, 9) => output.set_all(&[(0x10, 0x0007_0007), (0x1c, 256)]),
            (ACCESS_REG, _) => output.set(0x04, 9000 << 16),
            (ALLOC_UAR, _) => {
                number = card.firmware.doorbell_pages.get() + 1;
                card.firmware.doorbell_pages.set(number);
            }
            (CREATE_CQ, _) => {
                number = card.cq_number.get() + 1;
                card.cq_number.set(number);
                card.cq.set(input.follow(0x100));
                card.cq_entries.set(1 << (input.get(0x0c) >> 24));
            }
            (CREATE_QP, _) => {
                number = card.newest_pair.get().number + 1;
                card.newest_pair.set(NullPair {
                    rings: input.follow(0x100),
                    number,
                    user_index: input.get(0x18),
                });
                card.newest_context.set(PairContext::read(input, bar));
            }
            _ => {}
        }
        entry.set(0x28, number);
        entry.set(0x3c, 0);
    }

    fn ring_offsets(grant: &Grant) -> (usize, usize) {
        (grant.recv.ring_bytes as usize, 0)
    }

    fn is_posted(descriptor: At, counter: u64, _: u64) -> bool {
        (descriptor.get(0) >> 8) as u16 == counter as u16
    }

    fn has_rung(card: &NullCard<Self>, _: NullPair, last: At) -> bool {
        card.newest_context.get().doorbells.wide(SEND_DOORBELL) == last.wide(0)
    }

    fn complete(entry: At, pair: NullPair, lap: u32, counter: u16, received: Option<u32>) {
        let opcode = if received.is_some() { 2 } else { 0 };
        entry.set(32, pair.user_index);
        entry.set(44, received.unwrap_or(0));
        entry.set(56, pair.number);
        entry.set(60, u32::from(counter) << 16 | opcode << 4 | lap);
    }
}
