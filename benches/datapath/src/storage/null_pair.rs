//! The null card's side of one queue pair. It finds the rings as a card does, from the pair's context.

use core::{ptr, slice};

use bluebell::{Remote, RemoteKey};

use super::board::{MappedMemory, NullBoard};
use super::cases::Family;
use crate::null_card::{At, Firmware, NullPair};
use crate::null_mlx4::ConnectX3;
use crate::null_mlx5::ConnectX5;

const UNIT: usize = 16;
const INLINE: u32 = 1 << 31;
/// The longest that the targets send is the connection manager's.
pub(super) const MESSAGE_BYTES: usize = 256;

const NOP: u8 = 0x00;
const SEND_WITH_INVALIDATE: u8 = 0x01;
const RDMA_WRITE: u8 = 0x08;
const SEND: u8 = 0x0a;
const RDMA_READ: u8 = 0x10;
/// What mlx4 has in an entry that has never been posted.
const STAMP: u8 = 0xff;

/// Memory that a descriptor names, or has inline.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Local {
    pub(super) start: usize,
    pub(super) len: usize,
}

impl Local {
    /// Lets `access` do what a device would do to the bytes.
    pub(super) fn with<T>(self, access: impl FnOnce(&mut [u8]) -> T) -> T {
        let start = ptr::with_exposed_provenance_mut(self.start);
        // SAFETY: the library has handed the bytes to a device, and is not running.
        access(unsafe { slice::from_raw_parts_mut(start, self.len) })
    }
}

/// What the card is to do. An RDMA operation of several segments is one of these for each.
#[derive(Debug)]
pub(super) enum Posted<'a> {
    Write(Local, Remote),
    Read(Local, Remote),
    /// A message, and the key that it invalidates.
    Send(&'a [u8], Option<RemoteKey>),
}

#[derive(Clone, Copy, Default)]
struct Ring {
    start: At,
    entries: usize,
    stride: usize,
    /// The entries that the card has taken.
    taken: usize,
}

impl Ring {
    fn bytes(&self) -> usize {
        self.entries * self.stride
    }

    /// An offset in the next descriptor, which may go on at the ring's start.
    fn at(&self, offset: usize) -> At {
        (self.start).plus((self.taken * self.stride + offset) & (self.bytes() - 1))
    }
}

pub(super) struct PairState {
    pub(super) names: NullPair,
    /// The host's number for the connection.
    pub(super) id: u16,
    family: Family,
    memory: MappedMemory,
    is_management: bool,
    sends: Ring,
    receives: Ring,
    record: At,
}

impl PairState {
    /// The pair that was created last, which is QP1 unless it has an `id`.
    pub(super) fn newest(board: &NullBoard, id: Option<u16>) -> Self {
        let ((names, context), family) = (board.newest_pair(), board.family());
        let ring = |sizes: u32| Ring {
            start: names.rings,
            entries: 1 << (sizes >> 3 & 0xf),
            stride: UNIT << (sizes & 7),
            taken: 0,
        };
        let (mut sends, mut receives) = (ring(context.sizes >> 8), ring(context.sizes >> 16));
        if family == Family::Mlx5 {
            sends.stride = 4 * UNIT;
        }
        match family == Family::Mlx5 || receives.stride > sends.stride {
            true => sends.start = names.rings.plus(receives.bytes()),
            false => receives.start = names.rings.plus(sends.bytes()),
        }
        Self {
            names,
            id: id.unwrap_or_default(),
            family,
            memory: board.memory.get(),
            is_management: id.is_none(),
            sends,
            receives,
            record: context.record,
        }
    }

    fn segment(&self, segment: At) -> Local {
        let len = segment.get(0) as usize;
        let start = self.memory.find(segment.wide(8), len);
        Local { start, len }
    }

    /// The counter and the buffer of the next receive, which must be posted.
    pub(super) fn take_receive(&mut self) -> (u16, Local) {
        let counter = self.receives.taken as u16;
        assert_ne!(self.record.get(0) as u16, counter, "no receive is posted");
        let buffer = self.segment(self.receives.at(0));
        self.receives.taken += 1;
        (counter, buffer)
    }

    /// Gives `each` the requests that a doorbell hands over, and `complete` the counters of those that
    /// are signalled.
    pub(super) fn run_sends(
        &mut self,
        doorbell: u64,
        mut each: impl FnMut(Posted<'_>),
        mut complete: impl FnMut(u16),
    ) {
        loop {
            let (control, counter) = (self.sends.at(0), self.sends.taken);
            let (is_last, signalled) = match self.family {
                Family::Mlx5 => {
                    let recorded = self.record.get(4) as u16;
                    assert_ne!(recorded, counter as u16, "the doorbell is past its record");
                    assert!(ConnectX5::is_posted(control, counter as u64, 0));
                    (control.wide(0) == doorbell.to_be(), ConnectX5::SIGNALLED)
                }
                Family::Mlx4 => {
                    let (word, lap) = (control.get(0), counter / self.sends.entries % 2);
                    if word as usize >> 31 != lap || word as u8 == STAMP {
                        return;
                    }
                    (false, ConnectX3::SIGNALLED)
                }
            };
            let bytes = (control.get(4) & 0x3f) as usize * UNIT;
            self.run(control, bytes, &mut each);
            if control.get(8) & signalled != 0 {
                complete(counter as u16);
            }
            self.sends.taken += bytes.div_ceil(self.sends.stride);
            if is_last {
                return;
            }
        }
    }

    fn run(&self, control: At, bytes: usize, each: &mut impl FnMut(Posted<'_>)) {
        match control.get(0) as u8 {
            NOP => {}
            opcode @ (RDMA_WRITE | RDMA_READ) => {
                let mut remote = Remote {
                    address: control.wide(UNIT),
                    key: RemoteKey(control.get(UNIT + 8)),
                };
                self.data(2 * UNIT, bytes, |local| {
                    each(match opcode {
                        RDMA_WRITE => Posted::Write(local, remote),
                        _ => Posted::Read(local, remote),
                    });
                    remote.address += local.len as u64;
                });
            }
            opcode @ (SEND | SEND_WITH_INVALIDATE) => {
                let has_address = self.is_management && self.family == Family::Mlx5;
                let (mut message, mut len) = ([0; MESSAGE_BYTES], 0);
                self.data(if has_address { 4 * UNIT } else { UNIT }, bytes, |local| {
                    // mlx4's QP1 has its packet's headers and trailer in the descriptor.
                    if !self.is_management || local.len == MESSAGE_BYTES {
                        local.with(|piece| message[len..][..piece.len()].copy_from_slice(piece));
                        len += local.len;
                    }
                });
                let key = (opcode == SEND_WITH_INVALIDATE).then(|| RemoteKey(control.get(12)));
                each(Posted::Send(&message[..len], key));
            }
            opcode => panic!("a descriptor has the opcode {opcode:#x}"),
        }
    }

    /// Gives `each` the data that the next descriptor has between two offsets.
    fn data(&self, mut offset: usize, end: usize, mut each: impl FnMut(Local)) {
        while offset < end {
            let unit = self.sends.at(offset);
            if unit.get(0) & INLINE == 0 {
                each(self.segment(unit));
                offset += UNIT;
                continue;
            }
            let (start, all) = (unit.0 + 4, (unit.get(0) & !INLINE) as usize);
            let len = all.min(self.sends.start.0 + self.sends.bytes() - start);
            each(Local { start, len });
            if len < all {
                let (start, len) = (self.sends.start.0, all - len);
                each(Local { start, len });
            }
            offset += (4 + all).next_multiple_of(UNIT);
        }
        assert_eq!(offset, end, "inline data outruns its descriptor");
    }
}
