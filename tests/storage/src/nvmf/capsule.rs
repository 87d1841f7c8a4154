//! The host's side of the wire, written apart from the target's.

use bluebell::Remote;

pub const DISCOVERY_NQN: &str = "nqn.2014-08.org.nvmexpress.discovery";
pub const ALL_NAMESPACES: u32 = u32::MAX;
pub const ANY_CONTROLLER: u16 = u16::MAX;
pub const FORCE_UNIT_ACCESS: u32 = 1 << 30;

/// A completion's status code, under its type.
pub mod status {
    pub const SUCCESS: u16 = 0;
    pub const INVALID_OPCODE: u16 = 0x01;
    pub const INVALID_FIELD: u16 = 0x02;
    pub const INTERNAL_ERROR: u16 = 0x06;
    pub const INVALID_NAMESPACE: u16 = 0x0b;
    pub const SEQUENCE_ERROR: u16 = 0x0c;
    pub const SGL_LENGTH: u16 = 0x0f;
    pub const SGL_TYPE: u16 = 0x11;
    pub const SGL_OFFSET: u16 = 0x16;
    pub const WRITE_PROTECTED: u16 = 0x20;
    pub const OUT_OF_RANGE: u16 = 0x80;
    pub const NOT_READY: u16 = 0x82;
    pub const EVENT_LIMIT: u16 = 0x105;
    pub const INVALID_LOG_PAGE: u16 = 0x109;
    pub const NOT_SAVEABLE: u16 = 0x10d;
    pub const CONNECT_FORMAT: u16 = 0x180;
    pub const CONNECT_PARAMETERS: u16 = 0x182;
    pub const CONNECT_HOST: u16 = 0x184;
    pub const WRITE_FAULT: u16 = 0x280;
    pub const READ_ERROR: u16 = 0x281;
}

/// The status in a reject's private data.
pub mod reject {
    pub const FORMAT: u16 = 2;
    pub const QUEUE_ID: u16 = 3;
    pub const SEND_QUEUE_SIZE: u16 = 4;
    pub const RECEIVE_QUEUE_SIZE: u16 = 5;
    pub const NO_RESOURCES: u16 = 6;
}

/// A property's offset, and whether it has eight bytes.
pub mod property {
    pub const CAP: (u32, bool) = (0x00, true);
    pub const VS: (u32, bool) = (0x08, false);
    pub const CC: (u32, bool) = (0x14, false);
    pub const CSTS: (u32, bool) = (0x1c, false);
}

/// A little-endian field of up to eight bytes.
pub fn field(bytes: &[u8], at: usize, len: usize) -> u64 {
    let bytes = bytes[at..at + len].iter().rev();
    bytes.fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// A field of text, without its padding.
pub fn text(bytes: &[u8], at: usize, len: usize) -> &str {
    let padded = str::from_utf8(&bytes[at..at + len]).unwrap();
    padded.trim_end_matches([' ', '\0'])
}

/// The private data of a request for a queue with that many entries.
pub fn connect_request(queue: u16, entries: u16) -> [u8; 32] {
    let mut request = [0; 32];
    for (at, value) in [(2, queue), (4, entries), (6, entries.wrapping_sub(1))] {
        request[at..at + 2].copy_from_slice(&value.to_le_bytes());
    }
    request
}

/// What a host says in its Connect.
#[derive(Clone, Copy, Debug)]
pub struct Caller<'a> {
    pub host_id: u128,
    pub host: &'a str,
    pub subsystem: &'a str,
    /// In milliseconds. Zero is none.
    pub keep_alive: u32,
}

impl Caller<'_> {
    pub fn connect_data(&self, controller: u16) -> Vec<u8> {
        let mut data = vec![0; 1024];
        data[..16].copy_from_slice(&self.host_id.to_be_bytes());
        data[16..18].copy_from_slice(&controller.to_le_bytes());
        data[256..][..self.subsystem.len()].copy_from_slice(self.subsystem.as_bytes());
        data[512..][..self.host.len()].copy_from_slice(self.host.as_bytes());
        data
    }
}

/// The list of a dataset management command. Each range is a first block and a count.
pub fn range_list(ranges: &[(u64, u32)]) -> Vec<u8> {
    let range = |&(first, count): &(u64, u32)| {
        [&[0; 4][..], &count.to_le_bytes(), &first.to_le_bytes()].concat()
    };
    ranges.iter().flat_map(range).collect()
}

/// A command capsule.
#[derive(Clone, Debug)]
pub struct Command(pub Vec<u8>);

impl Command {
    /// One with no data, for which Linux sends an empty keyed descriptor.
    pub fn new(opcode: u8) -> Self {
        Self(vec![0; 64]).set(0, &[opcode, 0x40]).set(39, &[0x40])
    }

    pub fn set(mut self, at: usize, bytes: &[u8]) -> Self {
        self.0[at..at + bytes.len()].copy_from_slice(bytes);
        self
    }

    /// Sets bits in a dword.
    pub fn with(self, dword: usize, bits: u32) -> Self {
        let old = field(&self.0, 4 * dword, 4) as u32;
        self.set(4 * dword, &(old | bits).to_le_bytes())
    }

    pub fn namespace(self, id: u32) -> Self {
        self.set(4, &id.to_le_bytes())
    }

    pub fn keyed(self, at: Remote, len: usize) -> Self {
        (self.set(24, &at.address.to_le_bytes()))
            .set(32, &len.to_le_bytes()[..3])
            .set(35, &at.key.0.to_le_bytes())
    }

    /// Asks that the answer invalidate the key.
    pub fn invalidating(self) -> Self {
        self.set(39, &[0x4f])
    }

    pub fn in_capsule(mut self, data: &[u8]) -> Self {
        self.0.extend(data);
        (self.set(32, &(data.len() as u32).to_le_bytes())).set(39, &[0x01])
    }

    pub fn connect(queue: u16, entries: u16, keep_alive: u32) -> Self {
        let command = Self::new(0x7f).with(1, 0x01);
        (command.with(10, u32::from(queue) << 16))
            .with(11, entries.wrapping_sub(1).into())
            .with(12, keep_alive)
    }

    pub fn get_property((offset, is_wide): (u32, bool)) -> Self {
        (Self::new(0x7f).with(1, 0x04).with(10, is_wide.into())).with(11, offset)
    }

    pub fn set_property(property: (u32, bool), value: u32) -> Self {
        Self::get_property(property).set(4, &[0x00]).with(12, value)
    }

    pub fn identify(structure: u8, namespace: u32) -> Self {
        (Self::new(0x06).namespace(namespace)).with(10, structure.into())
    }

    pub fn get_log(page: u8, offset: u64, len: usize) -> Self {
        let dwords = (len / 4 - 1) as u32;
        (Self::new(0x02).namespace(ALL_NAMESPACES))
            .with(10, dwords << 16 | u32::from(page))
            .with(11, dwords >> 16)
            .set(48, &offset.to_le_bytes())
    }

    pub fn set_feature(id: u8, value: u32) -> Self {
        Self::new(0x09).with(10, id.into()).with(11, value)
    }

    pub fn get_feature(id: u8) -> Self {
        Self::new(0x0a).with(10, id.into())
    }

    pub fn abort(queue: u16, command: u16) -> Self {
        Self::new(0x08).with(10, u32::from(command) << 16 | u32::from(queue))
    }

    pub fn request_event() -> Self {
        Self::new(0x0c)
    }

    pub fn keep_alive() -> Self {
        Self::new(0x18)
    }

    pub fn flush(namespace: u32) -> Self {
        Self::new(0x00).namespace(namespace)
    }

    fn on_blocks(opcode: u8, namespace: u32, first: u64, count: usize) -> Self {
        (Self::new(opcode).namespace(namespace))
            .set(40, &first.to_le_bytes())
            .with(12, count as u32 - 1)
    }

    pub fn write(namespace: u32, first: u64, count: usize) -> Self {
        Self::on_blocks(0x01, namespace, first, count)
    }

    pub fn read(namespace: u32, first: u64, count: usize) -> Self {
        Self::on_blocks(0x02, namespace, first, count)
    }

    pub fn write_zeroes(namespace: u32, first: u64, count: usize) -> Self {
        Self::on_blocks(0x08, namespace, first, count)
    }

    /// Dataset management that deallocates, without its list.
    pub fn deallocate(namespace: u32, ranges: usize) -> Self {
        (Self::new(0x09).namespace(namespace))
            .with(10, ranges as u32 - 1)
            .with(11, 1 << 2)
    }
}

/// A response capsule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    pub result: u64,
    pub head: u16,
    pub queue: u16,
    pub command: u16,
    pub status: u16,
    pub do_not_retry: bool,
    /// The key that its SEND invalidated.
    pub invalidated: Option<u32>,
}

impl Completion {
    /// The test's wire leaves an invalidated key at the start of the message.
    pub fn parse(message: &[u8]) -> Self {
        assert!(matches!(message.len(), 16 | 20), "{message:02x?}");
        let (key, entry) = message.split_at(message.len() - 16);
        let half = |at| field(entry, at, 2) as u16;
        Self {
            result: field(entry, 0, 8),
            head: half(8),
            queue: half(10),
            command: half(12),
            status: half(14) >> 1 & 0x7ff,
            do_not_retry: half(14) >> 15 == 1,
            invalidated: key.try_into().ok().map(u32::from_be_bytes),
        }
    }
}
