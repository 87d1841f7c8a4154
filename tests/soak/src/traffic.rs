//! What is posted: batches that fit, and now and then one that must be rejected partway.

use anyhow::{Result, ensure};
use bluebell::{Error, PostError, Recv};
use fastrand::Rng;

use crate::host::Card;
use crate::pair::{AnyPair, Order, Peer, Posted};
use crate::reference::{Operation, Reference, Service, WINDOW, WORD, pattern};
use crate::stock::{Local, Stock, Ticket};
use crate::{BUFFER, Tally};

const MOST_BATCH: usize = 12;

pub(crate) struct Traffic<'a> {
    pub(crate) stock: &'a mut Stock,
    pub(crate) rng: &'a mut Rng,
    pub(crate) tally: &'a mut Tally,
}

fn random_operation(service: Service, mtu: usize, rng: &mut Rng) -> Operation {
    let (kinds, longest) = match service {
        Service::Rc => (10, BUFFER),
        Service::Uc => (7, BUFFER),
        Service::Ud => (3, mtu),
    };
    // Mostly short, as real traffic is.
    let longest = if rng.u8(..8) == 0 { longest } else { 96 };
    let (mut bytes, at) = (
        vec![0; rng.usize(..=longest)],
        rng.usize(WORD..=WINDOW - BUFFER),
    );
    rng.fill(&mut bytes);
    let (range, has_immediate) = (at..at + bytes.len(), rng.u8(..4) == 0);
    match rng.u8(..kinds) {
        0..3 => Operation::Send(bytes, has_immediate.then(|| rng.u32(..))),
        3..7 => Operation::Write {
            at,
            bytes: match service {
                Service::Rc => bytes,
                _ => range.map(pattern).collect(),
            },
            is_told: has_immediate,
        },
        7..9 => Operation::Read(range),
        _ => Operation::Add(rng.u64(..)),
    }
}

impl Traffic<'_> {
    /// How many to post: as many as are wanted and fit, and now and then more.
    fn batch(&mut self, wanted: usize, room: usize) -> usize {
        match self.rng.u8(..32) {
            0 => wanted,
            _ => wanted.min(room),
        }
    }

    /// The parts of a list, or none for a plain buffer.
    fn parts(&mut self, most: u8) -> u8 {
        match self.rng.u8(..4) {
            0 => self.rng.u8(1..=most),
            _ => 0,
        }
    }

    /// Checks that a post takes the first `taken` of a batch, and that the rest go back to the pools.
    fn expect(
        &mut self,
        tickets: &[Ticket],
        (taken, is_full): (usize, bool),
        post: impl FnOnce() -> Posted,
    ) -> Result<()> {
        (self.stock).expect_back(&tickets[taken..], self.tally, |_, _| {
            let outcome = post();
            let is_right = match outcome {
                Ok(()) => taken == tickets.len(),
                Err((posted, Error::Post(PostError::Full { .. }))) => posted == taken && is_full,
                Err((posted, Error::Post(PostError::OutOfBounds))) => posted == taken && !is_full,
                Err(_) => false,
            };
            let count = tickets.len();
            ensure!(
                is_right,
                "a post should take {taken} of {count}, and gave {outcome:?}"
            );
            Ok(())
        })
    }

    /// Posts receives, which are numbered from `first`, and returns how many.
    pub(crate) fn receives(
        &mut self,
        (first, room): (u32, usize),
        (most_parts, is_shared): (u8, bool),
        post: impl FnOnce(Vec<Recv<'static, BUFFER>>) -> Posted,
    ) -> Result<u32> {
        let wanted = match self.rng.u8(..4) {
            0 => 0,
            _ => self.rng.usize(..32),
        };
        let (mut tickets, mut batch) = (Vec::new(), Vec::new());
        for number in (first..).take(self.batch(wanted, room)) {
            if !self.stock.has_enough() {
                break;
            }
            let parts = self.parts(most_parts);
            let (mut ticket, local) = self.stock.lend(number, &[0; BUFFER], parts)?;
            ticket.is_shared = is_shared;
            tickets.push(ticket);
            batch.extend(
                local
                    .into_data()
                    .map(|data| Recv::new(data).id(ticket.id())),
            );
        }
        let taken = room.min(tickets.len());
        if taken < tickets.len() {
            self.tally.cover("rejected receives dropped");
        }
        self.expect(&tickets, (taken, true), || post(batch))?;
        Ok(taken as u32)
    }

    pub(crate) fn requests<D: Card>(
        &mut self,
        (pair, most_parts): (&mut dyn AnyPair<D>, u8),
        peer: Peer,
        reference: &mut Reference,
    ) -> Result<()> {
        let (grant, mtu) = (pair.grant(), peer.endpoint.mtu.bytes() as usize);
        let room = grant.reserved.send as usize - reference.in_flight();
        let wanted = self.rng.usize(..=MOST_BATCH);
        let mut operations = Vec::from_iter(
            (0..self.batch(wanted, room))
                .map(|_| random_operation(reference.service, mtu, self.rng)),
        );

        let (mut orders, mut is_reading, mut wrong) = (Vec::new(), reference.is_reading(), None);
        for (number, operation) in (reference.next_number()..).zip(&operations) {
            if !self.stock.has_enough() {
                break;
            }
            let parts = self.parts(most_parts);
            let (ticket, mut local) = match operation {
                Operation::Add(_) => self.stock.lend(number, &[0; WORD], 0)?,
                Operation::Read(range) => self.stock.lend(number, &vec![0; range.len()], parts)?,
                Operation::Send(bytes, _) | Operation::Write { bytes, .. } => {
                    match bytes.len() <= grant.send.granted_inline as usize && self.rng.bool() {
                        true => (self.stock.ticket(number), Local::Inline),
                        false => self.stock.lend(number, bytes, parts)?,
                    }
                }
            };
            if let (Operation::Write { .. }, Local::Buffer(_, len)) = (operation, &mut local)
                && orders.len() < room
                && self.rng.u8(..) == 0
            {
                *len = BUFFER + 1;
                wrong = wrong.or(Some(orders.len()));
            }
            orders.push(Order {
                operation,
                ticket,
                local,
                is_fenced: is_reading && matches!(operation, Operation::Write { .. }),
                is_signalled: self.rng.u8(..4) == 0,
            });
            is_reading |= matches!(operation, Operation::Read(_));
        }

        let tickets = Vec::from_iter(orders.iter().map(|order| order.ticket));
        let taken = wrong.unwrap_or(room.min(tickets.len()));
        if taken < tickets.len() {
            self.tally.cover(match wrong {
                Some(_) => "post rejected as wrong, and dropped",
                None => "post rejected as full, and dropped",
            });
        }
        self.expect(&tickets, (taken, wrong.is_none()), || {
            pair.post(orders, peer)
        })?;
        (operations.drain(..taken)).for_each(|operation| reference.post(operation));
        Ok(())
    }
}
