//! InfiniBand transport headers: the BTH and its extensions.

const DEFAULT_PKEY: u16 = 0xffff;
const PKEY_BASE: u16 = 0x7fff;
const SOLICITED: u8 = 0x80;
const MIGRATED: u8 = 0x40;
const ACK_REQUEST: u32 = 1 << 31;
/// The opcodes of a SEND with invalidate, which only RC has.
const LAST_INVALIDATE: u8 = 0x16;
const ONLY_INVALIDATE: u8 = 0x17;
const LOW_24: u32 = 0xff_ffff;

/// A 24-bit packet sequence number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Psn(u32);

impl Psn {
    pub(crate) fn new(count: u64) -> Self {
        Self(count as u32 & LOW_24)
    }

    pub(crate) fn get(self) -> u32 {
        self.0
    }

    pub(crate) fn plus(self, count: u64) -> Self {
        Self::new(u64::from(self.0) + count)
    }

    /// How far this is ahead of `base`; `None` if it lies in the half of the space behind it.
    pub(crate) fn ahead_of(self, base: Self) -> Option<u64> {
        let distance = self.0.wrapping_sub(base.0) & LOW_24;
        (distance <= LOW_24 / 2).then_some(distance.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    Rc = 0x00,
    Uc = 0x20,
    Ud = 0x60,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Send,
    Write,
    Read,
    ReadResponse,
    Ack,
    AtomicAck,
    CompareSwap,
    FetchAdd,
}

/// A packet's place in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Position {
    First,
    Middle,
    Last,
    Only,
}

impl Position {
    pub(crate) fn of(index: u64, packets: u64) -> Self {
        match (index == 0, index + 1 == packets) {
            (true, true) => Self::Only,
            (true, false) => Self::First,
            (false, true) => Self::Last,
            (false, false) => Self::Middle,
        }
    }

    pub(crate) fn starts(self) -> bool {
        matches!(self, Self::First | Self::Only)
    }

    pub(crate) fn ends(self) -> bool {
        matches!(self, Self::Last | Self::Only)
    }
}

/// Indexed by the low five bits of the opcode. The flag is for immediate data.
const OPCODES: [(Kind, Position, bool); 21] = {
    use {Kind::*, Position::*};
    [
        (Send, First, false),
        (Send, Middle, false),
        (Send, Last, false),
        (Send, Last, true),
        (Send, Only, false),
        (Send, Only, true),
        (Write, First, false),
        (Write, Middle, false),
        (Write, Last, false),
        (Write, Last, true),
        (Write, Only, false),
        (Write, Only, true),
        (Read, Only, false),
        (ReadResponse, First, false),
        (ReadResponse, Middle, false),
        (ReadResponse, Last, false),
        (ReadResponse, Only, false),
        (Ack, Only, false),
        (AtomicAck, Only, false),
        (CompareSwap, Only, false),
        (FetchAdd, Only, false),
    ]
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Deth {
    pub(crate) qkey: u32,
    pub(crate) source_qpn: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reth {
    pub(crate) address: u64,
    pub(crate) rkey: u32,
    pub(crate) len: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct AtomicEth {
    pub(crate) address: u64,
    pub(crate) rkey: u32,
    pub(crate) swap_add: u64,
    pub(crate) compare: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Aeth {
    pub(crate) syndrome: u8,
    pub(crate) msn: u32,
}

impl Aeth {
    /// An ACK whose credit count is "invalid": the peer then sends without end-to-end credits.
    pub(crate) const ACK: u8 = 0x1f;
    /// The low five bits hold the timer.
    pub(crate) const RNR_NAK: u8 = 0x20;
    pub(crate) const SEQUENCE_ERROR: u8 = 0x60;
    pub(crate) const INVALID_REQUEST: u8 = 0x61;
    pub(crate) const ACCESS_ERROR: u8 = 0x62;
    pub(crate) const OPERATIONAL_ERROR: u8 = 0x63;
}

/// One packet. Only the extension headers that its opcode calls for are sent or filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Packet<'a> {
    pub(crate) service: Service,
    pub(crate) kind: Kind,
    pub(crate) position: Position,
    pub(crate) solicited: bool,
    pub(crate) ack_request: bool,
    pub(crate) dest_qpn: u32,
    pub(crate) psn: Psn,
    pub(crate) deth: Deth,
    pub(crate) reth: Reth,
    pub(crate) atomic: AtomicEth,
    pub(crate) aeth: Aeth,
    /// What an atomic's target held before.
    pub(crate) original: u64,
    pub(crate) immediate: Option<u32>,
    /// The key that a SEND asks its receiver to invalidate.
    pub(crate) invalidate: Option<u32>,
    pub(crate) payload: &'a [u8],
}

impl<'a> Packet<'a> {
    pub(crate) fn new(service: Service, kind: Kind, dest_qpn: u32, psn: Psn) -> Self {
        Self {
            service,
            kind,
            position: Position::Only,
            solicited: false,
            ack_request: false,
            dest_qpn,
            psn,
            deth: Deth::default(),
            reth: Reth::default(),
            atomic: AtomicEth::default(),
            aeth: Aeth::default(),
            original: 0,
            immediate: None,
            invalidate: None,
            payload: &[],
        }
    }

    pub(crate) fn is_response(&self) -> bool {
        matches!(self.kind, Kind::ReadResponse | Kind::Ack | Kind::AtomicAck)
    }

    fn has_reth(&self) -> bool {
        matches!(self.kind, Kind::Write | Kind::Read) && self.position.starts()
    }

    fn has_atomic_eth(&self) -> bool {
        matches!(self.kind, Kind::CompareSwap | Kind::FetchAdd)
    }

    fn has_aeth(&self) -> bool {
        self.is_response() && self.position != Position::Middle
    }

    /// Appends the headers, the payload and its padding.
    pub(super) fn emit(&self, out: &mut Vec<u8>) {
        let shape = (self.kind, self.position, self.immediate.is_some());
        let operation = OPCODES.iter().position(|&known| known == shape);
        let operation = operation.expect("the transport builds only packets that have an opcode");
        let operation = match (self.invalidate, self.position) {
            (None, _) => operation as u8,
            (Some(_), Position::Only) => ONLY_INVALIDATE,
            (Some(_), _) => LAST_INVALIDATE,
        };
        let padding = self.payload.len().wrapping_neg() % 4;
        let flags = (u8::from(self.solicited) * SOLICITED) | MIGRATED | (padding as u8) << 4;
        let psn = (u32::from(self.ack_request) * ACK_REQUEST) | self.psn.0;
        let mut put = |bytes: &[u8]| out.extend_from_slice(bytes);
        put(&[self.service as u8 | operation, flags]);
        put(&DEFAULT_PKEY.to_be_bytes());
        put(&self.dest_qpn.to_be_bytes());
        put(&psn.to_be_bytes());
        if self.service == Service::Ud {
            put(&self.deth.qkey.to_be_bytes());
            put(&self.deth.source_qpn.to_be_bytes());
        }
        if self.has_reth() {
            put(&self.reth.address.to_be_bytes());
            put(&self.reth.rkey.to_be_bytes());
            put(&self.reth.len.to_be_bytes());
        }
        if self.has_atomic_eth() {
            put(&self.atomic.address.to_be_bytes());
            put(&self.atomic.rkey.to_be_bytes());
            put(&self.atomic.swap_add.to_be_bytes());
            put(&self.atomic.compare.to_be_bytes());
        }
        if self.has_aeth() {
            put(&[self.aeth.syndrome]);
            put(&self.aeth.msn.to_be_bytes()[1..]);
        }
        if self.kind == Kind::AtomicAck {
            put(&self.original.to_be_bytes());
        }
        if let Some(word) = self.immediate.or(self.invalidate) {
            put(&word.to_be_bytes());
        }
        put(self.payload);
        put(&[0; 3][..padding]);
    }

    /// Reads a packet without its ICRC. `None` if it is malformed or of an unknown kind.
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let [opcode, flags] = reader.take()?;
        let pkey = u16::from_be_bytes(reader.take()?);
        let (kind, position, has_immediate) = match opcode {
            LAST_INVALIDATE => (Kind::Send, Position::Last, false),
            ONLY_INVALIDATE => (Kind::Send, Position::Only, false),
            _ => *OPCODES.get(usize::from(opcode & 0x1f))?,
        };
        let service = match (opcode >> 5, kind, position) {
            (0, ..) => Service::Rc,
            (1, Kind::Send | Kind::Write, _) => Service::Uc,
            (3, Kind::Send, Position::Only) => Service::Ud,
            _ => return None,
        };
        let version = flags & 0xf;
        if version != 0 || pkey & PKEY_BASE != PKEY_BASE || !bytes.len().is_multiple_of(4) {
            return None;
        }
        let (dest_qpn, psn) = (reader.u32()? & LOW_24, reader.u32()?);
        let mut packet = Self::new(service, kind, dest_qpn, Psn::new(psn.into()));
        packet.position = position;
        packet.solicited = flags & SOLICITED != 0;
        packet.ack_request = psn & ACK_REQUEST != 0;
        if service == Service::Ud {
            packet.deth.qkey = reader.u32()?;
            packet.deth.source_qpn = reader.u32()? & LOW_24;
        }
        if packet.has_reth() {
            packet.reth.address = reader.u64()?;
            packet.reth.rkey = reader.u32()?;
            packet.reth.len = reader.u32()?;
        }
        if packet.has_atomic_eth() {
            packet.atomic.address = reader.u64()?;
            packet.atomic.rkey = reader.u32()?;
            packet.atomic.swap_add = reader.u64()?;
            packet.atomic.compare = reader.u64()?;
        }
        if packet.has_aeth() {
            let word = reader.u32()?;
            packet.aeth.syndrome = (word >> 24) as u8;
            packet.aeth.msn = word & LOW_24;
        }
        if kind == Kind::AtomicAck {
            packet.original = reader.u64()?;
        }
        if has_immediate {
            packet.immediate = Some(reader.u32()?);
        }
        if matches!(opcode, LAST_INVALIDATE | ONLY_INVALIDATE) {
            packet.invalidate = Some(reader.u32()?);
        }
        let padding = usize::from(flags >> 4 & 3);
        packet.payload = &reader.0[..reader.0.len().checked_sub(padding)?];
        Some(packet)
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*head)
    }

    fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_be_bytes)
    }
}
