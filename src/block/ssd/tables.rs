//! What a queue keeps in static memory: its operations, and its commands in flight.

use super::operations::{Operation, Step};
use super::ring::PLACE_MASK;
use super::settings::paged;
use super::staging::{Chunks, Layout, Run};
use crate::block::DiskError;
use crate::sizing::footprint::PAGE;
use crate::{Array, Memory, MemoryError};

/// The end of a list.
const NONE: u16 = u16::MAX;

/// Operations in the order that they joined. Each is in at most one list.
pub(super) struct List {
    first: u16,
    last: u16,
}

impl List {
    const EMPTY: Self = Self {
        first: NONE,
        last: NONE,
    };

    #[inline]
    pub(super) fn first(&self) -> Option<u16> {
        (self.first != NONE).then_some(self.first)
    }

    #[inline]
    pub(super) fn push(&mut self, operations: &mut [Operation], index: u16) {
        operations[usize::from(index)].next = NONE;
        match self.first {
            NONE => self.first = index,
            _ => operations[usize::from(self.last)].next = index,
        }
        self.last = index;
    }

    #[inline]
    pub(super) fn pop(&mut self, operations: &[Operation]) -> Option<u16> {
        let index = self.first()?;
        self.first = operations[usize::from(index)].next;
        Some(index)
    }
}

/// One of the queue's places in its ring.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// The id of its last command.
    pub(super) id: u16,
    /// Whose command is in flight there.
    pub(super) operation: Option<u16>,
    /// Zero until a tick has found the command in flight, and then one more than the ticks since.
    pub(super) age: u16,
    next_free: u16,
}

#[repr(align(64))]
pub(super) struct Tables {
    pub(super) operations: Array<Operation>,
    free_operation: u16,
    /// Those with commands still to send, and those that have ended and are yet to be reported.
    pub(super) waiting: List,
    pub(super) ended: List,
    pub(super) places: Array<Place>,
    free_place: u16,
    pub(super) in_flight: u16,
    pub(super) chunks: Chunks,
    /// Its last queue was dropped with leases out, so the card may still write to its staging memory.
    pub(super) is_tainted: bool,
}

impl Tables {
    pub(super) const fn bytes(layout: Layout) -> usize {
        paged(layout.operations * size_of::<Operation>())
            + paged(layout.operations * size_of::<Place>())
    }

    pub(super) fn new(memory: Memory, layout: Layout) -> Result<Self, MemoryError> {
        let unused = Place {
            id: 0,
            operation: None,
            age: 0,
            next_free: NONE,
        };
        Ok(Self {
            operations: memory.array(layout.operations, |_| Operation::default())?,
            free_operation: NONE,
            waiting: List::EMPTY,
            ended: List::EMPTY,
            places: memory.array(layout.operations, |_| unused)?,
            free_place: NONE,
            in_flight: 0,
            chunks: Chunks::new(layout.chunks),
            is_tainted: false,
        })
    }

    /// Frees everything, for a queue whose `share` of its ring starts at `first_place`.
    pub(super) fn clear(&mut self, chunks: usize, first_place: u16, share: u16) {
        (self.free_operation, self.free_place) = (NONE, NONE);
        (self.waiting, self.ended) = (List::EMPTY, List::EMPTY);
        for index in (0..self.operations.len() as u16).rev() {
            self.operations[usize::from(index)] = Operation::default();
            self.free_operation(index);
        }
        for index in (0..share.min(self.places.len() as u16)).rev() {
            let place = &mut self.places[usize::from(index)];
            place.id = place.id & !PLACE_MASK | (first_place + index);
            self.free_place(index);
        }
        (self.in_flight, self.chunks) = (0, Chunks::new(chunks));
    }

    /// A free operation, with a run of the chunks if `bytes` is more than its own page holds.
    #[inline(always)]
    pub(super) fn take_operation(&mut self, bytes: usize) -> Option<(u16, &mut Operation)> {
        let index = self.free_operation;
        let operation = self.operations.get_mut(usize::from(index))?;
        operation.run = match bytes {
            ..=PAGE => Run::default(),
            _ => self.chunks.take(bytes)?,
        };
        (operation.step, operation.bytes) = (Step::Reserved, bytes as u32);
        self.free_operation = operation.next;
        Some((index, operation))
    }

    #[inline(always)]
    pub(super) fn free_operation(&mut self, index: u16) {
        let operation = &mut self.operations[usize::from(index)];
        self.chunks.give_back(operation.run);
        (operation.step, operation.next) = (Step::Free, self.free_operation);
        self.free_operation = index;
    }

    /// Puts a command of `operation` in flight, and returns its id.
    #[inline]
    pub(super) fn take_place(&mut self, operation: u16) -> Option<u16> {
        let place = self.places.get_mut(usize::from(self.free_place))?;
        self.free_place = place.next_free;
        self.in_flight += 1;
        (place.operation, place.age) = (Some(operation), 0);
        place.id = place.id.wrapping_add(PLACE_MASK + 1);
        Some(place.id)
    }

    #[inline]
    pub(super) fn free_place(&mut self, index: u16) {
        let place = &mut self.places[usize::from(index)];
        (place.operation, place.next_free) = (None, self.free_place);
        self.free_place = index;
    }

    /// Counts off a command of an operation, or its wait to send them.
    #[inline]
    pub(super) fn count_off(&mut self, index: u16, error: Option<DiskError>) {
        let operation = &mut self.operations[usize::from(index)];
        operation.error = operation.error.or(error);
        operation.unfinished -= 1;
        if operation.unfinished == 0 {
            self.ended.push(&mut self.operations, index);
        }
    }

    /// Fails the commands that a drive had when it stopped.
    pub(super) fn fail_in_flight(&mut self, error: DiskError) {
        for index in 0..self.places.len() as u16 {
            if let Some(operation) = self.places[usize::from(index)].operation {
                self.free_place(index);
                self.count_off(operation, Some(error));
            }
        }
        self.in_flight = 0;
        // Only the first that waits can have sent a part of itself, and the rest of that is dropped.
        if let Some(first) = self.waiting.first()
            && self.operations[usize::from(first)].error.is_some()
        {
            self.waiting.pop(&self.operations);
            self.count_off(first, None);
        }
    }

    pub(super) fn fail_waiting(&mut self, error: DiskError) {
        while let Some(index) = self.waiting.pop(&self.operations) {
            self.count_off(index, Some(error));
        }
    }
}
