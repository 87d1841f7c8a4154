//! Queue pairs, and posting to them as Linux does.

use bluebell_model::Barrier;

use super::driver::*;
use crate::rig::{Message, Wqe};

pub const RC: u32 = 0;
pub const UD: u32 = 3;
pub const MLX: u32 = 7;
pub const QKEY: u32 = 0x1234;
pub const SIGNALLED: u8 = 0x0c;
/// The receive ring has so many entries of one SGE.
const RECEIVES: u32 = 16;

/// A send ring's slots and stride.
#[derive(Clone, Copy)]
pub struct Shape(pub u32, pub u32);

pub const FIXED: Shape = Shape(32, 256);
pub const SHRINKING: Shape = Shape(128, 64);

pub struct Qp {
    pub qpn: u32,
    pub context: Message,
    pub shape: Shape,
    pub head: u32,
    ring: u64,
    record: u64,
    receives: u32,
}

impl Qp {
    pub fn slot(&self, index: u32) -> u64 {
        self.ring + u64::from(index % self.shape.0 * self.shape.1)
    }

    /// The ownership bit that gives a slot to the card.
    pub fn owner(&self, index: u32) -> u32 {
        u32::from(index & self.shape.0 != 0) << 31
    }
}

pub fn signalled(opcode: u8) -> Wqe {
    Wqe::new(opcode).flags(SIGNALLED)
}

impl Driver {
    /// Stamps a new ring. The context connects it to itself, over RoCE v2.
    pub fn prepare(&mut self, qpn: u32, st: u32, shape: Shape) -> Qp {
        let len = shape.0 * shape.1;
        let ((ring, list), record) = (self.ring((len + 16 * RECEIVES).into()), self.alloc(4));
        self.ram.put(ring, &vec![0xff; len as usize]);
        let sizes = (shape.0.ilog2() << 3 | (shape.1.ilog2() - 4)) as u8;
        let context = (Message::new(0xf8).word(0, st << 16 | 3 << 11).word(4, PD))
            .bytes(8, &[3 << 5 | 30, 4 << 3, sizes, 0x80])
            .word(0xc, UAR)
            .word(0x10, qpn)
            .word(0x14, qpn)
            .bytes(0x1d, &[0x80, 0, 0, 14 << 3 | 1, V2, 0, 64])
            .bytes(0x28, &GID.octets())
            .bytes(0x3e, &self.card.mac())
            .word(0x70, 0x7_e800)
            .word(0x7c, CQN)
            .word(0x80, 0xc123 << 16)
            .word(0x90, 0xe000)
            .word(0x9c, CQN)
            .long(0xa0, record)
            .word(0xa8, QKEY)
            .word(0xcc, list);
        Qp {
            qpn,
            context,
            shape,
            head: 0,
            ring,
            record,
            receives: 0,
        }
    }

    pub fn transition(&mut self, opcode: u32, qp: &Qp) -> u8 {
        self.status(opcode, 0, qp.qpn, &Message::new(8).bytes(8, &qp.context.0))
    }

    /// Takes a queue pair to RTS, with these bytes of its context changed.
    #[track_caller]
    pub fn start(&mut self, mut qp: Qp, changes: &[(usize, u8)]) -> Qp {
        for &(at, byte) in changes {
            qp.context.0[at] = byte;
        }
        for opcode in 0x19..=0x1b {
            assert_eq!(
                self.transition(opcode, &qp),
                0,
                "{:?}",
                self.card.violations()
            );
        }
        qp
    }

    pub fn qp(&mut self, st: u32, shape: Shape) -> Qp {
        let qp = self.prepare(0x48, st, shape);
        self.start(qp, &[])
    }

    /// Posts a receive, and returns its buffer.
    pub fn receive(&mut self, qp: &mut Qp, len: u32) -> u64 {
        let buffer = self.alloc(len.into());
        let at = qp.ring + u64::from(qp.shape.0 * qp.shape.1 + qp.receives % RECEIVES * 16);
        (self.ram).put(
            at,
            &Message::new(16).word(0, len).word(4, KEY).long(8, buffer).0,
        );
        qp.receives += 1;
        self.card.barrier(Barrier::Write);
        self.ram.put(qp.record, &qp.receives.to_be_bytes());
        buffer
    }

    /// Writes a descriptor, each chunk's first word after the rest of it if `in_order`, and returns
    /// its first word, which is still to be written.
    pub fn write_body(&mut self, qp: &Qp, wqe: &Wqe, in_order: bool) -> u32 {
        let mut bytes = wqe.0.0.clone();
        bytes[7] = (bytes.len() / 16) as u8;
        let (start, len) = (
            qp.slot(qp.head) - qp.ring,
            u64::from(qp.shape.0 * qp.shape.1),
        );
        for (n, chunk) in (0..).zip(bytes.chunks(64)) {
            let at = qp.ring + (start + 64 * n) % len;
            self.ram.put(at + 4, &chunk[4..]);
            if n > 0 {
                if in_order {
                    self.card.barrier(Barrier::Write);
                }
                self.ram.put(at, &chunk[..4]);
            }
        }
        crate::rig::word(&bytes, 0) | qp.owner(qp.head)
    }

    /// Hands a descriptor to the card, and returns its first slot.
    pub fn publish(&mut self, qp: &mut Qp, wqe: &Wqe) -> u32 {
        let (first, index) = (self.write_body(qp, wqe, true), qp.head);
        self.card.barrier(Barrier::Write);
        self.ram.put(qp.slot(index), &first.to_be_bytes());
        qp.head += (wqe.0.0.len() as u32).div_ceil(qp.shape.1);
        index
    }

    pub fn doorbell_now(&mut self, qp: &Qp) {
        (self.card).write_register(
            2,
            u64::from(UAR) * 4096 + 0x14,
            &(qp.qpn << 8).to_be_bytes(),
        );
    }

    pub fn post_unstamped(&mut self, qp: &mut Qp, wqe: &Wqe) -> u32 {
        let index = self.publish(qp, wqe);
        self.card.barrier(Barrier::Doorbell);
        self.doorbell_now(qp);
        index
    }

    /// Then stamps as many slots, a prefetch and four slots ahead.
    pub fn post(&mut self, qp: &mut Qp, wqe: &Wqe) {
        let (index, spare) = (self.post_unstamped(qp, wqe), 2048 / qp.shape.1 + 4);
        for slot in index + spare..qp.head + spare {
            let stamp = !qp.owner(slot);
            for chunk in (0..qp.shape.1.into()).step_by(64) {
                self.ram.put(qp.slot(slot) + chunk, &stamp.to_be_bytes());
            }
        }
    }

    /// A WRITE of so many SGEs of one byte, which fills 32 bytes more than they do.
    pub fn gather(&mut self, sges: u64) -> Wqe {
        let at = crate::rig::BASE + crate::rig::MEMORY_LEN as u64 - 0x200;
        let write = signalled(crate::rig::WRITE).remote(at + 0x100, KEY);
        (0..sges).fold(write, |wqe, n| wqe.data(at + n, 1, KEY))
    }

    /// The syndrome of each new CQE, or 0.
    pub fn syndromes(&mut self) -> Vec<u8> {
        let syndrome = |cqe: Vec<u8>| cqe[27] * u8::from(cqe[31] & 0x1f == 0x1e);
        self.poll().into_iter().map(syndrome).collect()
    }
}
