//! The completion queue entry.

#![expect(unsafe_code, reason = "an entry is read only while it is ours")]

use core::ptr::NonNull;

use crate::locals::in_register;
use crate::sizing::Transport;
use crate::verbs::backend::{CqEntry, CqFormat, Decoded, PairSpec, PairTag, RingCounter};
use crate::verbs::types::{Kind, Outcome, PairNumber, SCATTERED_BYTES, Status};

const REQ: u8 = 0;
const RESP_WR_IMM: u8 = 1;
const RESP_SEND: u8 = 2;
const RESP_SEND_IMM: u8 = 3;
const RESIZE_CQ: u8 = 5;
const REQ_ERR: u8 = 13;
const RESP_ERR: u8 = 14;
const INVALID: u8 = 15;

// `op_own` is the opcode, and these.
const INLINE_SCATTER_64: u8 = 0b1000;
const INLINE_SCATTER_32: u8 = 0b0100;
const SOLICITED: u8 = 0b10;
const OWNER: u8 = 0b01;

/// The `user_index` whose last two bytes read as `index` without a swap.
pub(super) const fn user_index(index: u16) -> u32 {
    index.to_be() as u32
}

/// Fields of several bytes are big-endian.
#[repr(C)]
pub(crate) struct Entry {
    /// A scattered message, or else fields that include `flags_rqpn`.
    first_half: [u8; SCATTERED_BYTES],
    user_index: u32,
    immediate: u32,
    reserved: u32,
    byte_cnt: u32,
    timestamp: [u8; 6],
    /// This and the next are part of the timestamp, unless the entry is an error.
    vendor_err_synd: u8,
    syndrome: u8,
    opcode_qpn: u32,
    wqe_counter: u16,
    signature: u8,
    op_own: u8,
}

const _: () = assert!(size_of::<Entry>() == 64);

const BLANK: u8 = INVALID << 4 | OWNER;

#[derive(Clone, Copy)]
pub(crate) struct Format;

impl CqFormat for Format {
    type Entry<'a> = &'a Entry;

    fn blank(self) -> u8 {
        BLANK
    }

    /// A raw pair's receives have a flow tag in place of its number.
    fn pair_tag(self, spec: &PairSpec, pair: PairNumber) -> Option<PairTag> {
        let both = user_index(spec.table_index.index) ^ pair.get();
        (spec.transport != Transport::Ethernet).then_some(PairTag(both.to_be()))
    }

    #[inline(always)]
    fn is_sent(self, owner: u8, lap: u8) -> bool {
        owner ^ lap == REQ << 4
    }

    #[inline(always)]
    fn is_received(self, owner: u8, lap: u8) -> bool {
        (owner ^ lap) & !SOLICITED == RESP_SEND << 4
    }

    #[inline(always)]
    fn is_scattered(self, owner: u8, lap: u8) -> bool {
        self.is_received(owner ^ INLINE_SCATTER_32, lap)
    }

    #[inline(always)]
    fn is_written(self, owner: u8, lap: u8) -> bool {
        owner & OWNER == lap && owner >> 4 != INVALID
    }

    #[inline(always)]
    unsafe fn entry<'a>(self, owner_at: NonNull<u8>) -> &'a Entry {
        // SAFETY: the caller's promise.
        unsafe { owner_at.sub(size_of::<Entry>() - 1).cast().as_ref() }
    }
}

impl CqEntry for &Entry {
    #[inline(always)]
    fn pair_index(self) -> usize {
        (self.user_index >> 16) as usize
    }

    #[inline(always)]
    fn pair_tag(self) -> PairTag {
        PairTag(self.user_index ^ self.opcode_qpn)
    }

    #[inline(always)]
    fn pair_name(self) -> (u32, u32) {
        (self.user_index, self.opcode_qpn)
    }

    #[inline(always)]
    fn counter(self) -> u16 {
        u16::from_be(self.wqe_counter)
    }

    #[inline(always)]
    fn starts_at(self, tail: RingCounter) -> bool {
        self.wqe_counter == tail.low_bits().to_be()
    }

    #[inline(always)]
    fn received(self) -> Outcome {
        let [.., a, b, c, d, _, _, _, _] = self.first_half;
        Outcome {
            len: in_register(u32::from_be(self.byte_cnt) as usize),
            sender: PairNumber::new(u32::from_be_bytes([a, b, c, d])),
            solicited: Some(self.op_own & SOLICITED != 0),
            ..Outcome::new(Kind::Recv, Status::Success)
        }
    }

    #[inline(always)]
    fn scattered(self) -> Option<[u8; SCATTERED_BYTES]> {
        (self.op_own & INLINE_SCATTER_32 != 0).then_some(self.first_half)
    }

    #[inline]
    fn decode(self) -> Decoded {
        let immediate = Some(u32::from_be(self.immediate));
        let failed = |kind| Outcome {
            vendor_syndrome: self.vendor_err_synd,
            ..Outcome::new(kind, Status::from_syndrome(self.syndrome))
        };
        Decoded::Completion(match self.op_own >> 4 {
            REQ => Outcome::new(Kind::Send, Status::Success),
            // We never ask for that.
            RESP_SEND | RESP_SEND_IMM if self.op_own & INLINE_SCATTER_64 != 0 => {
                return Decoded::Unknown;
            }
            RESP_SEND => self.received(),
            RESP_SEND_IMM => Outcome {
                immediate,
                ..self.received()
            },
            RESP_WR_IMM => Outcome {
                kind: Kind::RecvWrite,
                immediate,
                ..self.received()
            },
            REQ_ERR => failed(Kind::Send),
            RESP_ERR => failed(Kind::Recv),
            RESIZE_CQ => return Decoded::Resized,
            _ => return Decoded::Unknown,
        })
    }
}
