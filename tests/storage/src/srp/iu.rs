//! The initiator's side of the wire, written apart from the target's.

use bluebell::Remote;

pub const IMMEDIATE_OFFSET: usize = 68;
pub const LUN: std::ops::Range<usize> = 20..28;
pub const TARGET_ID: u64 = 0xff_fe00_0001;

/// Reasons in SRP_LOGIN_REJ.
pub const UNABLE: u32 = 0x1_0000;
pub const NO_RESOURCES: u32 = 0x1_0001;
pub const CHANNEL_LIMIT: u32 = 0x1_0006;

pub const TEST_UNIT_READY: [u8; 16] = [0; 16];
pub const ABORT_TASK: u8 = 0x01;
pub const ABORT_TASK_SET: u8 = 0x02;
pub const CLEAR_TASK_SET: u8 = 0x04;
pub const LUN_RESET: u8 = 0x08;

/// Bits of WRITE SAME's second byte.
pub const MAY_UNMAP: u8 = 0x08;
pub const NO_DATA_OUT: u8 = 0x01;

pub fn cdb(start: &[u8]) -> [u8; 16] {
    let mut cdb = [0; 16];
    cdb[..start.len()].copy_from_slice(start);
    cdb
}

fn access(opcode: u8, first: u64, bytes: usize) -> [u8; 16] {
    let count = (bytes / 512) as u32;
    cdb(&[&[opcode, 0][..], &first.to_be_bytes(), &count.to_be_bytes()].concat())
}

pub fn read(first: u64, bytes: usize) -> [u8; 16] {
    access(0x88, first, bytes)
}

pub fn write(first: u64, bytes: usize) -> [u8; 16] {
    access(0x8a, first, bytes)
}

/// WRITE SAME (16), with these bits in its second byte.
pub fn write_same(flags: u8, first: u64, count: u32) -> [u8; 16] {
    cdb(&[
        &[0x93, flags][..],
        &first.to_be_bytes(),
        &count.to_be_bytes(),
    ]
    .concat())
}

/// VERIFY (16), with this value of BYTCHK.
pub fn verify(byte_check: u8, first: u64, count: u32) -> [u8; 16] {
    let mut cdb = write_same(byte_check << 1, first, count);
    cdb[0] = 0x8f;
    cdb
}

/// UNMAP, and its parameter list.
pub fn unmap(extents: &[(u64, u32)]) -> ([u8; 16], Vec<u8>) {
    let bytes = 16 * extents.len() as u16;
    let mut list = [bytes + 6, bytes, 0, 0].map(u16::to_be_bytes).concat();
    for (first, count) in extents {
        list.extend([&first.to_be_bytes()[..], &count.to_be_bytes(), &[0; 4]].concat());
    }
    let [high, low] = (bytes + 8).to_be_bytes();
    (cdb(&[0x42, 0, 0, 0, 0, 0, 0, high, low]), list)
}

/// The same IU, for another LUN.
pub fn at_lun(lun: u64, mut iu: Vec<u8>) -> Vec<u8> {
    iu[LUN].copy_from_slice(&lun.to_be_bytes());
    iu
}

/// What Linux sends, for the initiator with this `guid`.
pub fn login(guid: u64, is_multi_channel: bool) -> [u8; 56] {
    let parts: [&[u8]; 8] = [
        b"logintag",
        &[0, 6, 0x80 | u8::from(is_multi_channel), 0],
        &8260u32.to_be_bytes(),
        &u128::from(guid).to_be_bytes(),
        &TARGET_ID.to_be_bytes(),
        &TARGET_ID.to_be_bytes(),
        &[0, IMMEDIATE_OFFSET as u8],
        &[0; 6],
    ];
    parts.concat().try_into().unwrap()
}

pub fn descriptor(at: Remote, len: usize) -> Vec<u8> {
    let (key, len) = (at.key.0.to_be_bytes(), (len as u32).to_be_bytes());
    [&at.address.to_be_bytes()[..], &key, &len].concat()
}

/// A data buffer descriptor.
#[derive(Clone, Default)]
pub struct Buffer {
    format: u8,
    count: u8,
    bytes: Vec<u8>,
}

impl Buffer {
    pub fn direct(at: Remote, len: usize) -> Self {
        Self {
            format: 1,
            count: 0,
            bytes: descriptor(at, len),
        }
    }

    /// `table` is also at `at`, and the IU has its first `count` descriptors.
    pub fn indirect(at: Remote, table: &[u8], count: u8, len: usize) -> Self {
        let parts = [
            &descriptor(at, table.len())[..],
            &(len as u32).to_be_bytes(),
            &table[..16 * usize::from(count)],
        ];
        Self {
            format: 2,
            count,
            bytes: parts.concat(),
        }
    }

    pub fn immediate(data: &[u8]) -> Self {
        let mut bytes = (data.len() as u32).to_be_bytes().to_vec();
        bytes.resize(IMMEDIATE_OFFSET - 48, 0);
        bytes.extend(data);
        Self {
            format: 3,
            count: 0,
            bytes,
        }
    }
}

fn header(opcode: u8, tag: u64) -> Vec<u8> {
    let mut iu = vec![0; 48];
    iu[0] = opcode;
    iu[8..16].copy_from_slice(&tag.to_be_bytes());
    iu
}

pub fn command(tag: u64, cdb: [u8; 16]) -> Vec<u8> {
    let mut iu = header(0x02, tag);
    iu[32..].copy_from_slice(&cdb);
    iu
}

pub fn data_in(tag: u64, cdb: [u8; 16], buffer: Buffer) -> Vec<u8> {
    let mut iu = [command(tag, cdb), buffer.bytes].concat();
    (iu[5], iu[7]) = (buffer.format, buffer.count);
    iu
}

pub fn data_out(tag: u64, cdb: [u8; 16], buffer: Buffer) -> Vec<u8> {
    let mut iu = [command(tag, cdb), buffer.bytes].concat();
    (iu[5], iu[6]) = (buffer.format << 4, buffer.count);
    iu
}

pub fn management(tag: u64, function: u8, task: u64) -> Vec<u8> {
    let mut iu = header(0x01, tag);
    iu[30] = function;
    iu[32..40].copy_from_slice(&task.to_be_bytes());
    iu
}

pub fn logout() -> Vec<u8> {
    header(0x03, 0)[..16].to_vec()
}

pub fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(bytes[at..at + 4].try_into().unwrap())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Good,
    /// The key, the code and its qualifier.
    Sense(u8, u8, u8),
    Aborted,
    Managed(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Response {
    pub tag: u64,
    pub ending: Ending,
    /// Offered less wanted, of data out and of data in.
    pub residuals: [i64; 2],
}

impl Response {
    pub fn good(tag: u64) -> Self {
        Self {
            tag,
            ending: Ending::Good,
            residuals: [0, 0],
        }
    }

    pub fn parse(iu: &[u8]) -> Self {
        assert_eq!(iu[0], 0xc1, "{iu:02x?}");
        assert_eq!(iu.len(), 36 + (word(iu, 28) + word(iu, 32)) as usize);
        let residual = |shift: u8, at| match iu[18] >> shift & 3 {
            0 => 0,
            1 => -i64::from(word(iu, at)),
            2 => i64::from(word(iu, at)),
            _ => panic!("both over and under: {iu:02x?}"),
        };
        Self {
            tag: u64::from_be_bytes(iu[8..16].try_into().unwrap()),
            ending: match (iu[18] & 3, iu[19]) {
                (0, 0) => Ending::Good,
                (0, 0x40) => Ending::Aborted,
                (1, 0) => Ending::Managed(iu[39]),
                (2, 2) => Ending::Sense(iu[38], iu[48], iu[49]),
                _ => panic!("{iu:02x?}"),
            },
            residuals: [residual(2, 20), residual(4, 24)],
        }
    }
}
