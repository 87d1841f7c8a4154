//! A host's buffers and lists, and the check that each comes back to its pool.

use std::collections::BTreeMap;
use std::ops::Range;
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use bluebell::{Buffer, Completion, Data, List, Memory, Pool, Returned};
use fastrand::Rng;

use crate::{BUFFER, Tally};

const BUFFERS: usize = 1024;
const LISTS: usize = 256;
pub(crate) const MOST_PARTS: u8 = 3;

/// What a request's id says of it, so that its completion can be judged by that alone.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    /// Its place among its queue's requests.
    pub(crate) number: u32,
    /// It is a receive of a shared queue.
    pub(crate) is_shared: bool,
    /// Of the pools that it drew on.
    generation: u16,
    buffers: u8,
    lists: u8,
}

impl Ticket {
    pub(crate) fn id(self) -> u64 {
        let ([a, b, c, d], [e, f]) = (self.number.to_le_bytes(), self.generation.to_le_bytes());
        let flags = self.lists << 1 | u8::from(self.is_shared);
        u64::from_le_bytes([a, b, c, d, e, f, self.buffers, flags])
    }

    pub(crate) fn of(id: u64) -> Self {
        let [.., buffers, flags] = id.to_le_bytes();
        Self {
            number: id as u32,
            is_shared: flags & 1 == 1,
            generation: (id >> 32) as u16,
            buffers,
            lists: flags >> 1,
        }
    }

    pub(crate) fn has_list(self) -> bool {
        self.lists > 0
    }
}

/// The local memory of a request.
pub(crate) enum Local {
    Inline,
    /// With the bytes of it that count.
    Buffer(Buffer<BUFFER>, usize),
    List(List<BUFFER>),
}

impl Local {
    pub(crate) fn into_data(self) -> Option<Data<'static, BUFFER>> {
        match self {
            Self::Inline => None,
            Self::Buffer(buffer, BUFFER) => Some(buffer.into()),
            Self::Buffer(buffer, len) => Some(buffer.part(0..len)),
            Self::List(list) => Some(list.into()),
        }
    }
}

/// The share of a message that one part of its list has, and where that lies in the part's buffer.
fn piece(len: usize, parts: usize, index: usize) -> [Range<usize>; 2] {
    let share = len * index / parts..len * (index + 1) / parts;
    [share.clone(), BUFFER - share.len()..BUFFER]
}

pub(crate) struct Stock {
    memory: Memory,
    buffers: Pool<Buffer<BUFFER>>,
    lists: Pool<List<BUFFER>>,
    /// How often the pools have been dropped, and made anew.
    generation: u16,
    /// The buffers that are still out of each pool that was dropped.
    owed: BTreeMap<u16, usize>,
}

impl Stock {
    pub(crate) fn new(memory: Memory) -> Result<Self> {
        Ok(Self {
            memory,
            buffers: memory.buffers(BUFFERS)?,
            lists: memory.lists(LISTS, MOST_PARTS)?,
            generation: 0,
            owed: BTreeMap::new(),
        })
    }

    /// The buffers and lists that are out of today's pools.
    pub(crate) fn out(&self) -> [usize; 2] {
        [
            BUFFERS - self.buffers.available(),
            LISTS - self.lists.available(),
        ]
    }

    pub(crate) fn has_enough(&self) -> bool {
        self.buffers.available() >= MOST_PARTS.into() && self.lists.available() > 0
    }

    /// Drops both pools, whatever is out of them, unless earlier ones still take too much memory.
    pub(crate) fn drop_pools(&mut self, tally: &mut Tally) -> Result<()> {
        let ([out, _], mut owed) = (self.out(), self.owed.clone());
        if out > 0 && owed.len() < 2 {
            tally.cover("pool dropped with items out");
            owed.insert(self.generation, out);
            *self = Self {
                generation: self.generation.wrapping_add(1),
                owed,
                ..Self::new(self.memory)?
            };
        }
        Ok(())
    }

    /// A CQ that was dropped gives its buffers back unseen, when its card is closed.
    pub(crate) fn forget_dropped_pools(&mut self) {
        self.owed.clear();
    }

    /// For a request that takes nothing from the pools.
    pub(crate) fn ticket(&self, number: u32) -> Ticket {
        Ticket {
            number,
            is_shared: false,
            generation: self.generation,
            buffers: 0,
            lists: 0,
        }
    }

    /// Memory that holds `bytes`: a list of so many parts, or with none a buffer.
    pub(crate) fn lend(&mut self, number: u32, bytes: &[u8], parts: u8) -> Result<(Ticket, Local)> {
        let (parts, mut ticket) = (usize::from(parts).min(bytes.len()), self.ticket(number));
        (ticket.buffers, ticket.lists) = (parts.max(1) as u8, u8::from(parts > 0));
        let mut filled = |[share, place]: [Range<usize>; 2]| {
            let mut buffer = self.buffers.get().context("a counted buffer is missing")?;
            buffer[place].copy_from_slice(&bytes[share]);
            anyhow::Ok(buffer)
        };
        if parts == 0 {
            let buffer = filled([0..bytes.len(), 0..bytes.len()])?;
            return Ok((ticket, Local::Buffer(buffer, bytes.len())));
        }
        let mut list = self.lists.get().context("a counted list is missing")?;
        ensure!(list.is_empty(), "{list:?} came out of its pool");
        for index in 0..parts {
            let piece = piece(bytes.len(), parts, index);
            let part = filled(piece.clone())?.part(piece[1].clone());
            ensure!(list.push(part).is_ok(), "{list:?} refused a part");
        }
        Ok((ticket, Local::List(list)))
    }

    /// Checks that `release` gives back what these tickets took, no less and no more. Those of a
    /// dropped pool come one at a time.
    pub(crate) fn expect_back<T>(
        &mut self,
        tickets: &[Ticket],
        tally: &mut Tally,
        release: impl FnOnce(&mut Self, &mut Tally) -> Result<T>,
    ) -> Result<T> {
        let (mut expected, free) = (self.out(), self.memory.free_bytes());
        let outcome = release(self, tally)?;
        for ticket in tickets {
            let taken = [ticket.buffers, ticket.lists].map(usize::from);
            if ticket.generation == self.generation {
                expected = [0, 1].map(|kind| expected[kind].wrapping_sub(taken[kind]));
            } else if let Some(owed) = self.owed.get_mut(&ticket.generation) {
                *owed -= taken[0];
                let is_freed = self.memory.free_bytes() >= free + BUFFERS * BUFFER;
                ensure!(
                    is_freed == (*owed == 0),
                    "a dropped pool has {owed} buffers out, and its being freed is {is_freed}"
                );
                if is_freed {
                    tally.cover("dropped pool freed by its last item");
                    self.owed.remove(&ticket.generation);
                }
            }
        }
        let out = self.out();
        ensure!(
            out == expected,
            "{out:?} buffers and lists are out, and {expected:?} should be"
        );
        Ok(outcome)
    }

    /// Lets go of a completion in any of the ways that a program might. Returns the bytes of its
    /// memory, if it read them.
    pub(crate) fn take_back(
        &mut self,
        done: Completion<BUFFER>,
        rng: &mut Rng,
        tally: &mut Tally,
    ) -> Result<Option<Vec<u8>>> {
        let ticket = Ticket::of(done.id());
        self.expect_back(&[ticket], tally, |stock, tally| {
            match rng.u16(..1024) {
                0 if ticket.buffers > 0 => {
                    tally.cover("completion dropped on another thread");
                    thread::scope(|scope| drop(scope.spawn(move || drop(done))));
                }
                1..64 if ticket.buffers > 0 => {
                    tally.cover("completion dropped");
                    drop(done);
                }
                _ => return stock.unpack(ticket, done.into_memory(), rng, tally),
            }
            Ok(None)
        })
    }

    fn unpack(
        &mut self,
        ticket: Ticket,
        memory: Returned<BUFFER>,
        rng: &mut Rng,
        tally: &mut Tally,
    ) -> Result<Option<Vec<u8>>> {
        let is_current = ticket.generation == self.generation;
        let mut give_back = |buffer, rng: &mut Rng, tally: &mut Tally| {
            if rng.u8(..8) == 0 {
                tally.cover("buffer dropped");
                drop(buffer);
            } else {
                let is_taken = self.buffers.put(buffer).is_ok();
                ensure!(is_taken == is_current, "a pool mistook whose a buffer is");
            }
            Ok(())
        };
        let mut list = match (memory, ticket.buffers, ticket.has_list()) {
            (Returned::Nothing, 0, false) => return Ok(Some(Vec::new())),
            (Returned::Buffer(buffer), 1, false) => {
                let bytes = buffer.to_vec();
                return give_back(buffer, rng, tally).map(|()| Some(bytes));
            }
            (Returned::List(list), parts, true) if list.len() == usize::from(parts) => list,
            (other, ..) => bail!("request {} came back with {other:?}", ticket.number),
        };

        let (len, parts) = (list.bytes(), list.len());
        let mut bytes = (rng.u8(..4) > 0).then(|| vec![0; len]);
        while let Some(bytes) = &mut bytes
            && let Some(part) = list.pop()
        {
            let buffer = part.into_buffer().context("a list lost a buffer")?;
            let [share, place] = piece(len, parts, list.len());
            bytes[share].copy_from_slice(&buffer[place]);
            give_back(buffer, rng, tally)?;
        }
        match rng.bool() {
            true if list.is_empty() => tally.cover("list dropped"),
            true => tally.cover("list dropped full"),
            false => {
                if !list.is_empty() {
                    tally.cover("list put back full");
                }
                let is_taken = self.lists.put(list).is_ok();
                ensure!(is_taken == is_current, "a pool mistook whose a list is");
            }
        }
        Ok(bytes)
    }
}
