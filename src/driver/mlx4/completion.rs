//! The completion queue entry. Where entries have 64 bytes, it is their second half.

#![expect(unsafe_code, reason = "an entry is read only while it is ours")]

use core::ptr::NonNull;

use crate::locals::in_register;
use crate::verbs::backend::{CqEntry, CqFormat, Decoded, PairSpec, PairTag, RingCounter};
use crate::verbs::types::{Kind, Outcome, PairNumber, SCATTERED_BYTES, Status};

// `owner_sr_opcode` is these two, a bit for data scattered into the descriptor, and the opcode.
const OWNER: u8 = 0x80;
const IS_SEND: u8 = 0x40;

const RECV_WRITE_IMM: u8 = 0x00;
const RECV_SEND: u8 = 0x01;
const RECV_SEND_IMM: u8 = 0x02;
/// A send's entry has the opcode of its request, from SEND with invalidate to fetch-and-add.
const FIRST_SENT: u8 = IS_SEND | 0x01;
const LAST_SENT: u8 = IS_SEND | 0x12;
const RESIZE: u8 = 0x16;
const ERROR: u8 = 0x1e;

/// Fields of several bytes are big-endian.
#[repr(C)]
pub(crate) struct Entry {
    vlan_my_qpn: u32,
    immediate: u32,
    g_mlpath_rqpn: u32,
    source: [u8; 8],
    byte_cnt: u32,
    wqe_index: u16,
    /// This and the next are a checksum, unless the entry is an error.
    vendor_err_syndrome: u8,
    syndrome: u8,
    reserved: [u8; 3],
    owner_sr_opcode: u8,
}

const _: () = assert!(size_of::<Entry>() == 32);

/// No request has this opcode, so it is blank on either lap, as a resized ring must be.
const BLANK: u8 = 0xff;

#[derive(Clone, Copy)]
pub(crate) struct Format;

impl CqFormat for Format {
    type Entry<'a> = &'a Entry;

    fn blank(self) -> u8 {
        BLANK
    }

    fn pair_tag(self, _: &PairSpec, pair: PairNumber) -> Option<PairTag> {
        Some(PairTag(pair.get().to_be()))
    }

    #[inline(always)]
    fn is_sent(self, owner: u8, lap: u8) -> bool {
        owner.wrapping_sub(lap * OWNER + FIRST_SENT) <= LAST_SENT - FIRST_SENT
    }

    #[inline(always)]
    fn is_received(self, owner: u8, lap: u8) -> bool {
        owner == lap * OWNER + RECV_SEND
    }

    #[inline(always)]
    fn is_scattered(self, _: u8, _: u8) -> bool {
        false
    }

    #[inline(always)]
    fn is_written(self, owner: u8, lap: u8) -> bool {
        owner & OWNER == lap * OWNER && owner != BLANK
    }

    #[inline(always)]
    unsafe fn entry<'a>(self, owner_at: NonNull<u8>) -> &'a Entry {
        // SAFETY: the caller's promise.
        unsafe { owner_at.sub(size_of::<Entry>() - 1).cast().as_ref() }
    }
}

impl CqEntry for &Entry {
    /// An entry carries only its pair's number, so that is chosen to end in the pair's table index.
    #[inline(always)]
    fn pair_index(self) -> usize {
        u32::from_be(self.vlan_my_qpn) as usize
    }

    #[inline(always)]
    fn pair_tag(self) -> PairTag {
        PairTag(self.vlan_my_qpn)
    }

    #[inline(always)]
    fn pair_name(self) -> (u32, u32) {
        (self.vlan_my_qpn, 0)
    }

    #[inline(always)]
    fn counter(self) -> u16 {
        u16::from_be(self.wqe_index)
    }

    #[inline(always)]
    fn starts_at(self, tail: RingCounter) -> bool {
        self.wqe_index == tail.low_bits().to_be()
    }

    #[inline(always)]
    fn received(self) -> Outcome {
        Outcome {
            len: in_register(u32::from_be(self.byte_cnt) as usize),
            sender: PairNumber::new(u32::from_be(self.g_mlpath_rqpn)),
            ..Outcome::new(Kind::Recv, Status::Success)
        }
    }

    #[inline(always)]
    fn scattered(self) -> Option<[u8; SCATTERED_BYTES]> {
        None
    }

    #[inline]
    fn decode(self) -> Decoded {
        let immediate = Some(u32::from_be(self.immediate));
        let code = self.owner_sr_opcode & !OWNER;
        let kind = if code & IS_SEND == 0 {
            Kind::Recv
        } else {
            Kind::Send
        };
        Decoded::Completion(match (code, code & !IS_SEND) {
            (FIRST_SENT..=LAST_SENT, _) => Outcome::new(Kind::Send, Status::Success),
            (RECV_SEND, _) => self.received(),
            (RECV_SEND_IMM, _) => Outcome {
                immediate,
                ..self.received()
            },
            (RECV_WRITE_IMM, _) => Outcome {
                kind: Kind::RecvWrite,
                immediate,
                ..self.received()
            },
            (_, ERROR) => Outcome {
                vendor_syndrome: self.vendor_err_syndrome,
                ..Outcome::new(kind, Status::from_syndrome(self.syndrome))
            },
            (_, RESIZE) => return Decoded::Resized,
            _ => return Decoded::Unknown,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The model marks a new ring itself, so no test on it meets a blank entry.
    #[test]
    fn a_blank_entry_is_unwritten_on_either_lap() {
        for lap in [0, 1] {
            let tests = [Format::is_written, Format::is_sent, Format::is_received];
            assert_eq!(tests.map(|is| is(Format, Format.blank(), lap)), [false; 3]);
        }
    }
}
