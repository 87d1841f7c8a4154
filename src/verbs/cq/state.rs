//! The part of a CQ that the control path reaches while another core polls it.

use core::ops::Deref;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use super::CqNumber;
use super::places::Places;
use super::ring::Ring;
use crate::counters::Incident;
use crate::dma::{Epoch, Links, Lock, Member, Shared};
use crate::sizing::CqGeometry;
use crate::verbs::backend::{DoorbellPage, Place};
use crate::verbs::books::{Books, Phase};
use crate::verbs::registry::Registry;
use crate::{CqError, Error, Memory, MemoryError};

// Places without a pair point at empty books, which spares the poll a test for null.
static VACANT: Books = Books::empty();

fn no_books() -> *mut Books {
    ptr::from_ref(&VACANT).cast_mut()
}

/// The pairs of a CQ, by the index that their entries carry. Each place owns a reference.
#[derive(Clone, Copy)]
pub(super) struct Table {
    pub(super) places: NonNull<AtomicPtr<Books>>,
    pub(super) mask: usize,
}

// SAFETY: it points to atomics, and those to `Books`, which are `Sync`.
unsafe impl Send for Table {}
// SAFETY: as for `Send`.
unsafe impl Sync for Table {}

impl Table {
    /// # Safety
    ///
    /// The caller is the CQ's poll, which alone detaches books, and is done with them by then.
    #[inline(always)]
    pub(super) unsafe fn books<'a>(self, index: usize) -> &'a Books {
        // SAFETY: the mask keeps it inside the table, and every place points to live books.
        unsafe { &*self.places.add(index & self.mask).as_ref().load(Acquire) }
    }

    pub(super) fn len(self) -> usize {
        self.mask + 1
    }
}

/// How the CQ's entries are shared out.
pub(in crate::verbs) struct Room {
    pub(in crate::verbs) geometry: CqGeometry,
    /// What may be reserved: the capacity, or during a resize the smaller of the two.
    pub(in crate::verbs) limit: u32,
    pub(in crate::verbs) reserved: u32,
    /// A resize command is under way.
    pub(in crate::verbs) resizing: bool,
    /// Waits here until the poll reaches the card's mark in the old ring.
    pub(in crate::verbs) next_ring: Option<Ring>,
    pub(in crate::verbs) fault: Option<CqError>,
    vacant: Places,
    /// The pairs that have been reset or destroyed since the poll last looked.
    pub(super) stopped: Places,
    /// Those that the poll has noticed, and has yet to flush.
    pub(super) sweeping: Places,
}

/// Why the card will write no more entries for what a pair has in flight.
pub(in crate::verbs) enum Stoppage {
    Reset,
    Destroyed,
}

pub(in crate::verbs) struct CqState {
    pub(in crate::verbs) epoch: Epoch,
    pub(in crate::verbs) number: CqNumber,
    pub(in crate::verbs) doorbells: DoorbellPage,
    pub(in crate::verbs) room: Lock<Room>,
    /// For the tree of the card's CQs, which events are matched against.
    links: Links<Self>,
    /// A pair has stopped, or the CQ has failed, since the poll last looked.
    pub(super) attention: AtomicBool,
    pub(super) table: Table,
    users: AtomicU32,
    pub(in crate::verbs) registry: Shared<Registry>,
}

impl CqState {
    /// `pairs` is a power of two. The numbers are filled in once the card has given them.
    pub(in crate::verbs) fn new(
        memory: Memory,
        geometry: CqGeometry,
        pairs: usize,
        registry: Shared<Registry>,
    ) -> Result<Shared<Self>, MemoryError> {
        let each = size_of::<AtomicPtr<Books>>() + size_of::<[u16; 3]>();
        Shared::with_table(memory, pairs * each, |table| {
            let first = table.cast::<AtomicPtr<Books>>();
            // SAFETY: the table has that many places, and then three stacks of as many indices.
            let [mut vacant, stopped, sweeping] = unsafe {
                (0..pairs).for_each(|at| first.add(at).write(AtomicPtr::new(no_books())));
                let stack = |nth| first.add(pairs).cast::<u16>().add(nth * pairs);
                [0, 1, 2].map(|nth| Places::new(NonNull::slice_from_raw_parts(stack(nth), pairs)))
            };
            (0..pairs).rev().for_each(|at| vacant.push(at as u16));
            Self {
                epoch: memory.epoch(),
                number: CqNumber(0),
                doorbells: DoorbellPage(0),
                room: Lock::new(Room {
                    geometry,
                    limit: geometry.capacity,
                    reserved: 0,
                    resizing: false,
                    next_ring: None,
                    fault: None,
                    vacant,
                    stopped,
                    sweeping,
                }),
                links: Links::new(),
                attention: AtomicBool::new(false),
                table: Table {
                    places: first,
                    mask: pairs - 1,
                },
                users: AtomicU32::new(0),
                registry,
            }
        })
    }

    fn places(&self) -> &[AtomicPtr<Books>] {
        // SAFETY: `new` wrote them, and they live as long as we do.
        unsafe { NonNull::slice_from_raw_parts(self.table.places, self.table.len()).as_ref() }
    }

    pub(in crate::verbs) fn alert(&self) {
        self.attention.store(true, Release);
    }

    /// Has the poll flush one of our pairs or shared queues.
    pub(in crate::verbs) fn report(&self, books: &Books, stoppage: Stoppage) {
        let mut room = self.room.lock();
        match stoppage {
            Stoppage::Reset => books.enter(Phase::Stopped),
            Stoppage::Destroyed => books.destroyed.store(true, Release),
        }
        if !books.is_reported.swap(true, Relaxed) {
            room.stopped.push(books.place);
        }
        self.alert();
    }

    /// The first fault is the one reported.
    pub(in crate::verbs) fn fail(&self, fault: CqError) {
        self.room.lock().fault.get_or_insert_with(|| {
            if fault != CqError::Stale {
                self.epoch.tally().count(Incident::CqFailure);
            }
            fault
        });
        self.alert();
    }

    /// Whether a control operation still relies on the CQ.
    pub(super) fn has_users(&self) -> bool {
        self.users.load(Acquire) != 0
    }

    pub(super) fn holds_pair(&self, index: usize) -> bool {
        self.places()[index].load(Acquire) != no_books()
    }

    /// Frees a pair's place, its number, its reservation and our reference to its books.
    ///
    /// # Safety
    ///
    /// The caller is the CQ's poll or its last owner, and the place holds a pair.
    pub(super) unsafe fn detach(&self, index: usize) {
        let books = self.places()[index].swap(no_books(), Acquire);
        // SAFETY: `Claim::attach` put that reference there.
        let books = unsafe { Shared::from_raw(NonNull::new_unchecked(books)) };
        self.registry.remove_pair(&books);
        self.vacate(books.place, books.reserved);
    }

    fn vacate(&self, index: u16, entries: u32) {
        let mut room = self.room.lock();
        room.vacant.push(index);
        room.reserved -= entries;
    }
}

impl Member for CqState {
    fn key(&self) -> u64 {
        self.number.0.into()
    }

    fn links(&self) -> &Links<Self> {
        &self.links
    }
}

impl Drop for CqState {
    fn drop(&mut self) {
        for index in (0..self.table.len()).filter(|&index| self.holds_pair(index)) {
            // SAFETY: we are the last owner.
            unsafe { self.detach(index) };
        }
    }
}

/// Keeps a CQ from being destroyed under a control operation, which does not borrow it.
pub(in crate::verbs) struct CqUse(pub(in crate::verbs) Shared<CqState>);

impl CqUse {
    pub(in crate::verbs) fn new(state: &Shared<CqState>) -> Self {
        state.users.fetch_add(1, Relaxed);
        Self(state.clone())
    }

    /// Takes a place in the table, one that `suits` if there is any, and `entries` of the room that
    /// the caller has locked.
    pub(in crate::verbs) fn claim(
        &self,
        room: &mut Room,
        entries: u32,
        suits: impl Fn(Place) -> bool,
    ) -> Result<Claim<'_>, Error> {
        let mask = self.table.mask as u16;
        let index = (room.vacant)
            .pop_preferring(|index| suits(Place { index, mask }))
            .ok_or(Error::exhausted(
                "the number of pairs on this CQ",
                self.table.len(),
            ))?;
        let place = Place { index, mask };
        room.reserved += entries;
        Ok(Claim {
            cq: self,
            place,
            entries,
        })
    }
}

impl Deref for CqUse {
    type Target = CqState;

    fn deref(&self) -> &CqState {
        &self.0
    }
}

impl Drop for CqUse {
    fn drop(&mut self) {
        self.users.fetch_sub(1, Release);
    }
}

/// A place and a reservation for a pair that is being created. Dropping it gives both back.
pub(in crate::verbs) struct Claim<'a> {
    cq: &'a CqState,
    pub(in crate::verbs) place: Place,
    entries: u32,
}

impl Claim<'_> {
    /// The caller has made the room, on a CQ that no other pair shares.
    pub(in crate::verbs) fn grow_to(&mut self, entries: u32) {
        self.cq.room.lock().reserved += entries - self.entries;
        self.entries = entries;
    }

    pub(in crate::verbs) fn attach(self, books: Shared<Books>) {
        // SAFETY: they are new, and their place keeps them until they are detached.
        unsafe { self.cq.registry.add_pair(&books) };
        self.cq.places()[usize::from(self.place.index)].store(books.into_raw().as_ptr(), Release);
        core::mem::forget(self);
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.cq.vacate(self.place.index, self.entries);
    }
}
