//! The command register and bring-up. Offsets are in bytes.

use std::net::Ipv6Addr;

use bluebell_model::{Barrier, Card, Profile, ViolationKind};

use crate::rig::{BASE, Message, Ram, word};

pub const HCR: u64 = 0x80680;
pub const PD: u32 = 9;
pub const UAR: u32 = 130;
pub const EQN: u32 = 29;
pub const CQN: u32 = 200;
/// Index 0x100, and a tag. It covers all memory, with every right.
pub const KEY: u32 = 0x1_0042;
pub const GID: Ipv6Addr = Ipv6Addr::new(0, 0, 0, 0, 0, 0xffff, 0xc000, 0x0202);
/// The same GID is at index 0 for RoCE v1, and on the Pro at this index for v2.
pub const V2: u8 = 1;

const INBOX: u64 = BASE;
const OUTBOX: u64 = BASE + 0x1000;
/// The tables lie after the cMPT, each in its own 256 KiB, in this order.
const TABLES: u64 = 1 << 32;
const BASES: [usize; 10] = [0x100, 0x30, 0x48, 0x50, 0x60, 0x70, 0x80, 0x90, 0xc0, 0xf0];
const TABLE_LEN: u64 = 0x4_0000;
pub const QPC: u64 = TABLES + TABLE_LEN;

pub struct Driver {
    pub card: Card,
    pub ram: Ram,
    heap: u64,
    toggle: u32,
    /// The bus address of the MTT, and its next free entry.
    mtt: (u64, u64),
    pub events: u64,
    pub cq: u64,
    pub cq_record: u64,
    pub cq_size: u32,
    pub consumed: u32,
    pub entry_len: u64,
    pub steers_by_groups: bool,
}

/// INIT_HCA for 512 queue pairs and CQs, with 64-byte entries if `wide`.
pub fn layout(wide: bool) -> Message {
    let placed = (0..)
        .zip(BASES)
        .fold(Message::new(0x200), |message, (n, at)| {
            message.long(at, TABLES + n * TABLE_LEN)
        });
    let logs = [
        (0x37, 9),
        (0x4f, 6),
        (0x57, 9),
        (0x87, 5),
        (0x97, 2),
        (0xfb, 9),
        (0x12a, 10),
    ];
    let groups = [(0xd3, 7), (0xd7, 1), (0xdb, 4)];
    let rest = [(0, 2), (0x58, 0x60 * u8::from(wide))];
    let bytes = logs.into_iter().chain(groups).chain(rest);
    bytes.fold(placed, |message, (at, byte)| message.bytes(at, &[byte]))
}

impl Driver {
    pub fn powered(device: &str, settings: &[(&str, &str)]) -> Self {
        let (mut profile, ram) = (Profile::load(device).unwrap(), Ram::new());
        for (name, value) in [("fw_pages", "4")].iter().chain(settings) {
            profile.set(name, value).unwrap();
        }
        Self {
            card: Card::new(&profile, ram.clone()).unwrap(),
            ram,
            heap: BASE + 0x2000,
            toggle: 1,
            mtt: (0, 32),
            events: 0,
            cq: 0,
            cq_record: 0,
            cq_size: 256,
            consumed: 0,
            entry_len: 32,
            steers_by_groups: true,
        }
    }

    /// A ConnectX-3 Pro with its port open.
    pub fn up() -> Self {
        Self::with(&[])
    }

    pub fn with(settings: &[(&str, &str)]) -> Self {
        let mut driver = Self::powered("connectx3-pro", settings)
            .mapped()
            .started(false);
        driver.ok(0x0c, 1, 1, &Message::new(0x24).bytes(3, &[0x10, 0x20]));
        driver.ok(0x3a, 0, 0, &Message::new(0x84).word(0, 8).word(0x14, 4791));
        let table = Message::new(0x1000).bytes(0, &GID.octets());
        driver.ok(
            0x0c,
            1,
            0xd01,
            &table.bytes(32, &GID.octets()).bytes(59, &[2]),
        );
        driver
    }

    /// Runs the firmware, and maps all of a small profile's ICM.
    pub fn mapped(mut self) -> Self {
        self.map(0xfff, 0, 4);
        assert_eq!(self.plain(0xff6, 0, 0, 0), 0);
        assert_eq!(self.plain(0xffd, 0, 0, TABLES + 10 * TABLE_LEN), 0);
        let aux = self.register(HCR + 0x10);
        self.map(0xffc, 0, aux.into());
        for section in 0..4 {
            self.map(0xffa, section << 30, 8);
        }
        self.mtt.0 = self.map(0xffa, TABLES, 10 * TABLE_LEN / 4096);
        self
    }

    pub fn started(mut self, wide: bool) -> Self {
        let steering = 8 * u8::from(self.steers_by_groups);
        self.ok(0x07, 0, 0, &layout(wide).bytes(0xd8, &[steering]));
        self.entry_len = 32 << u8::from(wide);
        let (events, list) = self.ring(4096);
        let eq = Message::new(64).word(0, 0xa00).word(0xc, 6 << 24);
        self.ok(0x13, 0, EQN, &eq.word(0x1c, list));
        assert_eq!(self.plain(0x12, 0, EQN, u64::MAX), 0);
        let (cq, list) = self.ring(256 * self.entry_len);
        (self.events, self.cq, self.cq_record) = (events, cq, self.alloc(8));
        let context = Message::new(64).word(0xc, 8 << 24 | UAR).word(0x14, EQN);
        self.ok(
            0x16,
            0,
            CQN,
            &context.word(0x1c, list).long(0x38, self.cq_record),
        );
        let key = Message::new(64)
            .word(0, 0xf002_7f00)
            .word(8, KEY.rotate_right(8));
        self.ok(0x0d, 0, 0x100, &key.word(0xc, PD).long(0x18, u64::MAX));
        let macs = Message::new(0x400)
            .bytes(0, &[0x80])
            .bytes(2, &self.card.mac());
        self.ok(0x0c, 1, 0x201, &macs);
        self.ok(0x0c, 1, 0x501, &Message::new(0x800).bytes(0, &GID.octets()));
        assert_eq!(self.plain(0x09, 0, 1, 0), 0);
        self
    }

    pub fn alloc(&mut self, len: u64) -> u64 {
        let address = self.heap;
        self.heap += len.next_multiple_of(4096);
        address
    }

    /// Maps fresh pages with one of the three commands, and returns the first.
    pub fn map(&mut self, opcode: u32, at: u64, pages: u64) -> u64 {
        let first = self.alloc(pages * 4096);
        for batch in Vec::from_iter(0..pages).chunks(256) {
            let list = (0..).zip(batch).fold(Message::new(0), |list, (n, page)| {
                (list.long(16 * n, at + page * 4096)).long(16 * n + 8, first + page * 4096)
            });
            self.ok(opcode, 0, batch.len() as u32, &list);
        }
        first
    }

    /// Fresh memory, and the offset of its entries in the MTT.
    pub fn ring(&mut self, len: u64) -> (u64, u32) {
        let (address, offset) = (self.alloc(len), 8 * self.mtt.1);
        let entries = Message::new(0).pages(0, address | 1, len);
        self.ram.put(self.mtt.0 + offset, &entries.0);
        self.mtt.1 += len.div_ceil(4096);
        (address, offset as u32)
    }

    /// The bus address of a key's entry in ICM.
    pub fn key_entry(&self, index: u64) -> u64 {
        self.mtt.0 + 9 * TABLE_LEN + 64 * index
    }

    pub fn register(&mut self, offset: u64) -> u32 {
        let mut bytes = [0; 4];
        self.card.read_register(0, offset, &mut bytes);
        u32::from_be_bytes(bytes)
    }

    pub fn set_register(&mut self, offset: u64, value: u32) {
        self.card.write_register(0, offset, &value.to_be_bytes());
    }

    /// Writes the command register with no barrier. `last` is its last word, but for go and toggle.
    pub fn go(&mut self, last: u32, modifier: u32, param: u64) {
        let words = (Message::new(0x1c).long(0, param).word(8, modifier))
            .long(0xc, OUTBOX)
            .word(0x14, 0x1234 << 16)
            .word(0x18, 1 << 23 | self.toggle << 21 | last);
        self.toggle ^= 1;
        for at in (0..0x1c).step_by(4) {
            self.set_register(HCR + at as u64, word(&words.0, at));
        }
    }

    /// Runs a command, and returns its status.
    pub fn plain(&mut self, opcode: u32, op_mod: u32, modifier: u32, param: u64) -> u8 {
        self.card.barrier(Barrier::Doorbell);
        self.go(op_mod << 12 | opcode, modifier, param);
        let last = self.register(HCR + 0x18);
        assert_eq!(
            last >> 21 & 5,
            self.toggle ^ 1,
            "the command is still pending"
        );
        (last >> 24) as u8
    }

    pub fn stage(&self, input: &Message) -> u64 {
        self.ram.put(INBOX, &input.0);
        INBOX
    }

    pub fn status(&mut self, opcode: u32, op_mod: u32, modifier: u32, input: &Message) -> u8 {
        self.plain(opcode, op_mod, modifier, self.stage(input))
    }

    /// Runs a command that must succeed, and returns its output mailbox.
    #[track_caller]
    pub fn ok(&mut self, opcode: u32, op_mod: u32, modifier: u32, input: &Message) -> Vec<u8> {
        let status = self.status(opcode, op_mod, modifier, input);
        assert_eq!(status, 0, "{:?}", self.card.violations());
        self.card.barrier(Barrier::Read);
        self.ram.get(OUTBOX, 0x200)
    }

    /// The 32 bytes of an event or CQE, if the card has written it.
    pub fn entry(&mut self, ring: u64, size: u32, counter: u32) -> Option<Vec<u8>> {
        let at = ring + u64::from(counter % size + 1) * self.entry_len - 32;
        (self.ram.get(at + 31, 1)[0] >> 7 == u8::from(counter & size != 0)).then(|| {
            self.card.barrier(Barrier::Read);
            self.ram.get(at, 32)
        })
    }

    /// The events of one type.
    pub fn events(&mut self, kind: u8) -> Vec<Vec<u8>> {
        let all = (0..64).map_while(|n| self.entry(self.events, 64, n));
        all.filter(|event| event[1] == kind).collect()
    }

    pub fn poll(&mut self) -> Vec<Vec<u8>> {
        let mut cqes = Vec::new();
        while let Some(cqe) = self.entry(self.cq, self.cq_size, self.consumed) {
            cqes.push(cqe);
            self.consumed += 1;
        }
        self.ram.put(self.cq_record, &self.consumed.to_be_bytes());
        cqes
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        assert_eq!(self.card.violations(), []);
    }

    /// There are violations, and all are of this kind.
    #[track_caller]
    pub fn assert_caught(&self, kind: ViolationKind, detail: &str) {
        let all = self.card.violations();
        let named = all.iter().any(|each| each.detail().contains(detail));
        let alone = all.iter().all(|each| each.kind() == kind);
        assert!(named && alone, "wanted {kind} `{detail}`, got {all:#?}");
    }
}
