//! Host memory, the command interface and bring-up. Offsets are in bytes.

mod objects;
mod work;

use std::net::Ipv6Addr;
use std::sync::{Arc, Mutex};

use bluebell_model::{Barrier, Card, HostMemory, Profile, Unmapped, ViolationKind};
pub use objects::*;
pub use work::*;

pub const BASE: u64 = 0x1_0000_0000;
pub const MEMORY_LEN: usize = 16 << 20;
pub const COMMAND_QUEUE: u64 = BASE;
/// Each of the first two slots has an input and an output chain of 16 mailboxes.
const MAILBOXES: u64 = BASE + 0x1000;
const HEAP: u64 = MAILBOXES + 0x10000;
pub const BOOT_PAGES: u32 = 6;
pub const INIT_PAGES: u32 = 100;
pub const VLAN: u16 = 100;

#[derive(Clone)]
pub struct Ram(Arc<Mutex<Vec<u8>>>);

impl Ram {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(vec![0; MEMORY_LEN])))
    }

    fn with(&self, address: u64, len: usize, f: impl FnOnce(&mut [u8])) -> Result<(), Unmapped> {
        let mut memory = self.0.lock().unwrap();
        let from = memory.get_mut(address.wrapping_sub(BASE) as usize..);
        from.and_then(|rest| rest.get_mut(..len))
            .map(f)
            .ok_or(Unmapped)
    }

    pub fn get(&self, address: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.clone().read(address, &mut bytes).unwrap();
        bytes
    }

    pub fn put(&self, address: u64, bytes: &[u8]) {
        self.clone().write(address, bytes).unwrap();
    }
}

impl HostMemory for Ram {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Unmapped> {
        self.with(address, bytes.len(), |memory| bytes.copy_from_slice(memory))
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Unmapped> {
        self.with(address, bytes.len(), |memory| memory.copy_from_slice(bytes))
    }
}

/// Bytes built from big-endian words.
#[derive(Clone, Debug)]
pub struct Message(pub Vec<u8>);

impl Message {
    pub fn new(len: usize) -> Self {
        Self(vec![0; len])
    }

    pub fn command(opcode: u32, len: usize) -> Self {
        Self::new(len).word(0, opcode << 16)
    }

    pub fn bytes(mut self, at: usize, bytes: &[u8]) -> Self {
        self.0.resize(self.0.len().max(at + bytes.len()), 0);
        self.0[at..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    pub fn word(self, at: usize, value: u32) -> Self {
        self.bytes(at, &value.to_be_bytes())
    }

    pub fn long(self, at: usize, value: u64) -> Self {
        self.bytes(at, &value.to_be_bytes())
    }

    pub fn pages(self, at: usize, first: u64, len: u64) -> Self {
        let pages = 0..len.div_ceil(4096);
        pages.fold(self, |m, n| m.long(at + 8 * n as usize, first + 4096 * n))
    }
}

pub fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(bytes[at..][..4].try_into().unwrap())
}

/// A command that takes only a number in its third word.
pub fn simple(opcode: u32, number: u32) -> Message {
    Message::command(opcode, 0x10).word(8, number)
}

pub fn profile(settings: &[(&str, &str)]) -> Profile {
    let mut profile = Profile::load("connectx4").unwrap();
    profile.set("init_pages", &INIT_PAGES.to_string()).unwrap();
    for (name, value) in [("later_pages", "0")].iter().chain(settings) {
        profile.set(name, value).unwrap();
    }
    profile
}

pub struct Rig {
    pub card: Card,
    pub ram: Ram,
    heap: u64,
    /// The word that names the card's own function in a command.
    function: u32,
    pub gid: Ipv6Addr,
    pub uar: u32,
    pub pd: u32,
    pub eqn: u32,
    pub events: u64,
    /// Covers all memory, with every right.
    pub key: u32,
}

impl Rig {
    /// A card whose command queue is set up, and no more.
    pub fn powered(settings: &[(&str, &str)]) -> Self {
        let ram = Ram::new();
        let mut rig = Self {
            card: Card::new(&profile(settings), ram.clone()).unwrap(),
            ram,
            heap: HEAP,
            function: 0,
            gid: "::ffff:192.0.2.2".parse().unwrap(),
            uar: 0,
            pd: 0,
            eqn: 0,
            events: 0,
            key: 0,
        };
        rig.attach();
        rig
    }

    pub fn up() -> Self {
        Self::powered(&[]).booted().started()
    }

    pub fn attach(&mut self) {
        while self.register(0x1fc) >> 31 == 1 {}
        self.function = self.register(0x1fc) >> 23 << 31;
        self.card
            .write_register(0, 0x10, &COMMAND_QUEUE.to_be_bytes());
    }

    pub fn booted(mut self) -> Self {
        self.ok(simple(0x104, self.function));
        self.ok(simple(0x10b, 1));
        self.give_demanded(1);
        self
    }

    pub fn started(mut self) -> Self {
        self.give_demanded(2);
        self.ok(simple(0x102, 0));
        self.create_basics();
        self
    }

    pub fn register(&mut self, offset: u64) -> u32 {
        let mut bytes = [0; 4];
        self.card.read_register(0, offset, &mut bytes);
        u32::from_be_bytes(bytes)
    }

    pub fn alloc(&mut self, len: u64) -> u64 {
        let address = self.heap;
        self.heap += len.next_multiple_of(4096);
        address
    }

    fn give_demanded(&mut self, phase: u32) {
        let count = word(&self.ok(simple(0x107, self.function).word(4, phase)), 12);
        let give = self.give(count);
        self.ok(give);
    }

    pub fn give(&mut self, count: u32) -> Message {
        let len = u64::from(count) * 4096;
        let command = simple(0x108, self.function).word(4, 1).word(12, count);
        command.pages(0x10, self.alloc(len), len)
    }

    pub fn take(&mut self, count: u32) -> u32 {
        word(
            &self.ok(simple(0x108, self.function).word(4, 2).word(12, count)),
            8,
        )
    }

    pub fn mailbox(slot: u64, output: bool, block: u64) -> u64 {
        MAILBOXES + slot * 0x8000 + u64::from(output) * 0x4000 + block * 0x400
    }

    /// Writes a command with room for the longest reply.
    pub fn stage(&mut self, slot: u64, input: &Message) {
        const TOKEN: u8 = 0x5a;
        let (inline, rest) = input.0.split_at(input.0.len().min(16));
        for (output, data) in [(false, rest), (true, &[0; 0x1000])] {
            for (n, chunk) in (0..).zip(data.chunks(512)) {
                let block = Message::new(576).bytes(0, chunk).bytes(573, &[TOKEN]);
                let next = Self::mailbox(slot, output, n + 1);
                let block = block.long(560, next).word(568, n as u32);
                self.ram.put(Self::mailbox(slot, output, n), &block.0);
            }
        }
        let entry = (Message::new(64).bytes(0, &[7]))
            .word(4, input.0.len() as u32)
            .long(8, Self::mailbox(slot, false, 0))
            .bytes(16, inline)
            .long(48, Self::mailbox(slot, true, 0))
            .word(56, 0x1010)
            .bytes(60, &[TOKEN, 0, 0, 1]);
        self.ram.put(COMMAND_QUEUE + slot * 64, &entry.0);
    }

    pub fn ring_command(&mut self, slot: u64) {
        self.card.barrier(Barrier::Doorbell);
        (self.card).write_register(0, 0x18, &(1u32 << slot).to_be_bytes());
    }

    pub fn submit(&mut self, slot: u64, input: &Message) {
        self.stage(slot, input);
        self.ring_command(slot);
    }

    pub fn status_own(&self, slot: u64) -> u8 {
        self.ram.get(COMMAND_QUEUE + slot * 64 + 63, 1)[0]
    }

    pub fn reply(&mut self, slot: u64) -> Option<Vec<u8>> {
        (self.status_own(slot) == 0).then(|| {
            self.card.barrier(Barrier::Read);
            let mut reply = self.ram.get(COMMAND_QUEUE + slot * 64 + 32, 16);
            reply.extend((0..8).flat_map(|n| self.ram.get(Self::mailbox(slot, true, n), 512)));
            reply
        })
    }

    pub fn status(&mut self, input: Message) -> u8 {
        self.submit(0, &input);
        self.reply(0).expect("the command was answered")[0]
    }

    #[track_caller]
    pub fn ok(&mut self, input: Message) -> Vec<u8> {
        assert_eq!(self.status(input), 0, "{:?}", self.card.violations());
        self.reply(0).unwrap()
    }

    #[track_caller]
    pub fn create(&mut self, input: Message) -> u32 {
        word(&self.ok(input), 8)
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        assert_eq!(self.card.violations(), []);
    }

    #[track_caller]
    pub fn assert_only(&self, kind: ViolationKind, detail: &str) {
        let violations = self.card.violations();
        let expected = matches!(violations, [v] if v.kind() == kind && v.detail().contains(detail));
        assert!(expected, "wanted {kind} `{detail}`, got {violations:#?}");
    }
}
