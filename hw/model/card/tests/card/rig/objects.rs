//! Creating queues and keys, and connecting queue pairs.

use std::net::Ipv6Addr;

use super::{Message, Rig, VLAN, simple, word};

pub const RC: u32 = 0;
pub const UC: u32 = 1;
pub const UD: u32 = 2;
pub const QKEY: u32 = 0x1234;
/// Every connection wraps its sequence numbers almost at once.
pub const FIRST_PSN: u32 = 0xff_fffe;
/// Entries in each ring. A receive has two SGEs.
pub const DEPTH: u16 = 64;
/// Where the `qpc` starts in a command.
pub const QPC: usize = 0x18;
/// `a`, `rw`, `rr`, `lw` and `lr`.
pub const ALL_RIGHTS: u32 = 0x7c00;

pub struct Cq {
    pub cqn: u32,
    pub ring: u64,
    pub record: u64,
    pub size: u32,
    pub stride: u64,
    pub consumed: u32,
}

pub struct Qp {
    pub qpn: u32,
    pub service: u32,
    pub ring: u64,
    pub record: u64,
    pub sent: u16,
    pub received: u16,
    pub cq: Cq,
}

/// What the state changes set.
#[derive(Clone, Copy)]
pub struct Link {
    pub mtu: u32,
    pub timeout: u32,
    pub retries: u32,
    pub rnr_retries: u32,
    pub log_reads: u32,
}

/// 1024-byte packets, and a timeout of about a millisecond.
pub const LINK: Link = Link {
    mtu: 3,
    timeout: 8,
    retries: 7,
    rnr_retries: 7,
    log_reads: 2,
};

impl Qp {
    pub fn change(&self, opcode: u32) -> Message {
        let command = Message::command(opcode, 0x110).word(8, self.qpn);
        command.word(QPC, self.service << 16 | 3 << 11)
    }

    pub fn rst2init(&self) -> Message {
        let command = self.change(0x502).bytes(QPC + 0x3d, &[1]);
        command.word(QPC + 0x90, 0x3_e000).word(QPC + 0xa8, QKEY)
    }

    /// Traffic class 0x68, priority 3, and an RNR timer of 0.64 ms.
    pub fn init2rtr(&self, peer: (u32, [u8; 6], Ipv6Addr), link: Link) -> Message {
        (self.change(0x503))
            .word(QPC + 8, link.mtu << 29 | 30 << 24)
            .word(QPC + 0x14, peer.0)
            .word(QPC + 0x20, 64)
            .bytes(QPC + 0x28, &peer.2.octets())
            .word(QPC + 0x38, 0x1a_c123)
            .bytes(QPC + 0x3c, &[3 << 4, 1])
            .bytes(QPC + 0x3e, &peer.1)
            .word(QPC + 0x90, link.log_reads << 21)
            .word(QPC + 0x94, 12 << 24 | FIRST_PSN)
    }

    pub fn rtr2rts(&self, link: Link) -> Message {
        let counts = link.log_reads << 21 | link.retries << 16 | link.rnr_retries << 13;
        let command = self.change(0x504).word(QPC + 0x20, link.timeout << 27);
        command.word(QPC + 0x70, counts).word(QPC + 0x78, FIRST_PSN)
    }
}

impl Rig {
    pub(super) fn create_basics(&mut self) {
        self.uar = self.create(simple(0x802, 0));
        self.pd = self.create(simple(0x800, 0));
        self.events = self.alloc(4096);
        self.ram.put(self.events, &[1; 4096]);
        let eq = (Message::command(0x301, 0x110).word(0x1c, 6 << 24 | self.uar))
            .long(0x58, 1 << 4 | 1 << 9 | 1 << 0xb | 1 << 0x10 | 1 << 0x11)
            .long(0x110, self.events);
        self.eqn = self.create(eq);
        let all_memory = self.mkey(ALL_RIGHTS).word(0x1c, 1 << 31 | self.pd);
        self.key = self.create_key(all_memory);
        self.ok(Message::command(0x755, 0x200).word(12, 2).word(0x100, 1));
        self.set_address(self.gid);
    }

    pub fn set_address(&mut self, gid: Ipv6Addr) {
        self.gid = gid;
        let ipv6 = u32::from(gid.to_ipv4_mapped().is_none());
        let address = (Message::command(0x761, 0x30).bytes(0x10, &gid.octets()))
            .bytes(0x20, &(0x1000 | VLAN).to_be_bytes())
            .bytes(0x22, &self.card.mac())
            .word(0x28, ipv6 << 8 | 2);
        self.ok(address);
        // A virtual function has no address yet, and a BlueField's tests set up its switch.
        if self.function == 0 && self.card.mac() != [0; 6] {
            self.ok(Message::command(0x829, 0x40).bytes(0x22, &self.card.mac()));
        }
    }

    pub fn mkey(&self, flags: u32) -> Message {
        let command = Message::command(0x200, 0x110).word(0x10, flags);
        command.word(0x14, 0xffff_ff42).word(0x1c, self.pd)
    }

    pub fn create_key(&mut self, command: Message) -> u32 {
        self.create(command) << 8 | 0x42
    }

    pub fn cq_ring(&mut self, len: u64) -> u64 {
        let ring = self.alloc(len);
        self.ram.put(ring, &vec![0xf1; len as usize]);
        ring
    }

    pub fn cq(&mut self, size: u32, stride: u64) -> Cq {
        let len = u64::from(size) * stride;
        let (ring, record) = (self.cq_ring(len), self.alloc(8));
        let command = (Message::command(0x400, 0x110).word(0x10, (stride as u32 / 128) << 21))
            .word(0x1c, size.ilog2() << 24 | self.uar)
            .word(0x24, self.eqn)
            .long(0x48, record)
            .pages(0x110, ring, len);
        Cq {
            cqn: self.create(command),
            ring,
            record,
            size,
            stride,
            consumed: 0,
        }
    }

    /// Returns the command, and the queue pair that lacks only its number.
    pub fn plan_qp(&mut self, service: u32, cq: Cq) -> (Message, Qp) {
        let len = u64::from(DEPTH) * (32 + 64);
        let (ring, record) = (self.alloc(len), self.alloc(8));
        let command = (Message::command(0x500, 0x110).word(QPC, service << 16 | 3 << 11))
            .word(QPC + 4, self.pd)
            .word(QPC + 8, DEPTH.ilog2() << 19 | 1 << 16 | DEPTH.ilog2() << 11)
            .word(QPC + 0xc, self.uar)
            .word(QPC + 0x10, 0xabcdef)
            .word(QPC + 0x7c, cq.cqn)
            .word(QPC + 0x9c, cq.cqn)
            .long(QPC + 0xa0, record)
            .pages(0x110, ring, len);
        let qp = Qp {
            qpn: 0,
            service,
            ring,
            record,
            sent: 0,
            received: 0,
            cq,
        };
        (command, qp)
    }

    pub fn create_qp_command(&mut self) -> Message {
        let cq = self.cq(256, 64);
        self.plan_qp(RC, cq).0
    }

    pub fn qp_on(&mut self, service: u32, cq: Cq) -> Qp {
        let (command, qp) = self.plan_qp(service, cq);
        let qpn = self.create(command);
        Qp { qpn, ..qp }
    }

    pub fn qp(&mut self, service: u32) -> Qp {
        let cq = self.cq(256, 64);
        self.qp_on(service, cq)
    }

    pub fn address_of(&self, qp: &Qp) -> (u32, [u8; 6], Ipv6Addr) {
        (qp.qpn, self.card.mac(), self.gid)
    }

    pub fn connect(&mut self, qp: &Qp, peer: (u32, [u8; 6], Ipv6Addr), link: Link) {
        self.ok(qp.rst2init());
        self.ok(qp.init2rtr(peer, link));
        self.ok(qp.rtr2rts(link));
    }

    pub fn pair(&mut self, service: u32, link: Link) -> (Qp, Qp) {
        let (a, b) = (self.qp(service), self.qp(service));
        self.connect(&a, self.address_of(&b), link);
        self.connect(&b, self.address_of(&a), link);
        (a, b)
    }

    /// A queue pair connected to itself.
    pub fn looped(&mut self, cq: Cq) -> Qp {
        let qp = self.qp_on(RC, cq);
        self.connect(&qp, self.address_of(&qp), LINK);
        qp
    }

    pub fn state(&mut self, qp: &Qp) -> u32 {
        word(&self.ok(simple(0x50b, qp.qpn)), QPC) >> 28
    }

    /// The events of the queue's first lap.
    pub fn events(&self) -> Vec<Vec<u8>> {
        let entries = (0..64).map(|n| self.ram.get(self.events + n * 64, 64));
        entries.take_while(|entry| entry[63] & 1 == 0).collect()
    }
}
