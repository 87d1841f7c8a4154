//! Posting and polling.

use std::time::Duration;

use bluebell_model::Barrier;

use super::{Cq, DEPTH, Message, QKEY, Qp, Rig, word};

pub const WRITE: u8 = 0x08;
pub const WRITE_IMM: u8 = 0x09;
pub const SEND: u8 = 0x0a;
pub const SEND_IMM: u8 = 0x0b;
pub const READ: u8 = 0x10;
pub const COMPARE_SWAP: u8 = 0x11;
pub const FETCH_ADD: u8 = 0x12;
pub const IMMEDIATE: u32 = 0x0102_0304;
pub const MILLISECOND: Duration = Duration::from_millis(1);

/// A send descriptor, signalled unless its flags are changed.
#[derive(Clone)]
pub struct Wqe(pub Message);

impl Wqe {
    pub fn new(opcode: u8) -> Self {
        let control = Message::new(16).bytes(3, &[opcode]);
        Self(control.word(12, IMMEDIATE)).flags(0x08)
    }

    pub fn flags(self, fm_ce_se: u8) -> Self {
        Self(self.0.bytes(11, &[fm_ce_se]))
    }

    fn append(self, segment: Message) -> Self {
        let end = self.0.0.len();
        Self(self.0.bytes(end, &segment.0))
    }

    pub fn remote(self, address: u64, rkey: u32) -> Self {
        self.append(Message::new(16).long(0, address).word(8, rkey))
    }

    pub fn operands(self, swap_add: u64, compare: u64) -> Self {
        self.append(Message::new(16).long(0, swap_add).long(8, compare))
    }

    pub fn data(self, address: u64, len: u32, lkey: u32) -> Self {
        self.append(Message::new(16).word(0, len).word(4, lkey).long(8, address))
    }

    pub fn inline(self, bytes: &[u8]) -> Self {
        let segment = Message::new((4 + bytes.len()).next_multiple_of(16));
        self.append(
            segment
                .word(0, 1 << 31 | bytes.len() as u32)
                .bytes(4, bytes),
        )
    }

    pub fn to(self, rig: &Rig, qpn: u32) -> Self {
        let vector = (Message::new(48).word(0, QKEY).word(8, 1 << 31 | qpn))
            .word(12, 3 << 25 | 0xc123)
            .bytes(20, &rig.card.mac())
            .bytes(26, &[0x68, 64])
            .bytes(32, &rig.gid.octets());
        self.append(vector)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Done {
    Sent(u16),
    /// The CQE's opcode, and the length.
    Received(u8, u32),
    Resized,
    /// With the syndrome.
    SendFailed(u8),
    ReceiveFailed(u8),
}

pub fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|n| (n % 251) as u8 + 1).collect()
}

impl Rig {
    pub fn filled(&mut self, bytes: &[u8]) -> u64 {
        let address = self.alloc(bytes.len() as u64);
        self.ram.put(address, bytes);
        address
    }

    /// Writes a descriptor into the ring, and returns its doorbell.
    pub fn write_wqe(&self, qp: &mut Qp, wqe: Wqe) -> Vec<u8> {
        let ds = wqe.0.0.len() as u32 / 16;
        let wqe = (wqe.0.bytes(1, &qp.sent.to_be_bytes())).word(4, qp.qpn << 8 | ds);
        for block in wqe.0.chunks(64) {
            let offset = u64::from(DEPTH) * 32 + u64::from(qp.sent % DEPTH) * 64;
            self.ram.put(qp.ring + offset, block);
            qp.sent = qp.sent.wrapping_add(1);
        }
        wqe.0[..8].to_vec()
    }

    pub fn write_record(&self, qp: &Qp) {
        let record = u32::from(qp.sent).to_be_bytes();
        self.ram.put(qp.record + 4, &record);
    }

    pub fn write_uar(&mut self, offset: u64, bytes: &[u8]) {
        (self.card).write_register(0, u64::from(self.uar) * 4096 + offset, bytes);
    }

    pub fn commit(&mut self, qp: &Qp, doorbell: &[u8]) {
        self.card.barrier(Barrier::Write);
        self.write_record(qp);
        self.card.barrier(Barrier::Doorbell);
        self.write_uar(0x800, doorbell);
    }

    pub fn post(&mut self, qp: &mut Qp, wqe: Wqe) {
        self.post_all(qp, [wqe]);
    }

    pub fn post_all(&mut self, qp: &mut Qp, wqes: impl IntoIterator<Item = Wqe>) {
        let doorbells: Vec<_> = wqes.into_iter().map(|w| self.write_wqe(qp, w)).collect();
        self.commit(qp, doorbells.last().unwrap());
    }

    pub fn write_receive(&self, qp: &mut Qp, pieces: &[(u64, u32)]) {
        let mut wqe = Message::new(32).word(4, 0x100).word(20, 0x100);
        for (at, &(address, len)) in [0, 16].into_iter().zip(pieces) {
            wqe = wqe
                .word(at, len)
                .word(at + 4, self.key)
                .long(at + 8, address);
        }
        (self.ram).put(qp.ring + u64::from(qp.received % DEPTH) * 32, &wqe.0);
        qp.received = qp.received.wrapping_add(1);
    }

    pub fn write_receive_record(&self, qp: &Qp) {
        (self.ram).put(qp.record, &u32::from(qp.received).to_be_bytes());
    }

    pub fn post_receive(&mut self, qp: &mut Qp, pieces: &[(u64, u32)]) {
        self.write_receive(qp, pieces);
        self.card.barrier(Barrier::Write);
        self.write_receive_record(qp);
    }

    /// Posts a new buffer, and returns it.
    pub fn expect(&mut self, qp: &mut Qp, len: u32) -> u64 {
        let buffer = self.alloc(len.into());
        self.post_receive(qp, &[(buffer, len)]);
        buffer
    }

    pub fn next_cqe(&mut self, cq: &mut Cq) -> Option<Vec<u8>> {
        let address = cq.ring + u64::from(cq.consumed % cq.size + 1) * cq.stride - 64;
        let op_own = self.ram.get(address + 63, 1)[0];
        if op_own >> 4 == 15 || (op_own & 1 == 1) != (cq.consumed & cq.size != 0) {
            return None;
        }
        self.card.barrier(Barrier::Read);
        let entry = self.ram.get(address, 64);
        cq.consumed += 1;
        (self.ram).put(cq.record, &(cq.consumed & 0xff_ffff).to_be_bytes());
        Some(entry)
    }

    pub fn poll(&mut self, qp: &mut Qp) -> Vec<Done> {
        let entries = std::iter::from_fn(|| self.next_cqe(&mut qp.cq));
        let done = entries.map(|entry| match entry[63] >> 4 {
            0 => Done::Sent((word(&entry, 60) >> 16) as u16),
            5 => Done::Resized,
            13 => Done::SendFailed(entry[55]),
            14 => Done::ReceiveFailed(entry[55]),
            opcode => Done::Received(opcode, word(&entry, 44)),
        });
        done.collect()
    }

    /// The BTH opcode of each tapped frame, which must be VLAN-tagged IPv4.
    pub fn opcodes(&mut self) -> Vec<u8> {
        let frames = self.card.take_tapped();
        frames.iter().map(|frame| frame[18 + 20 + 8]).collect()
    }
}
