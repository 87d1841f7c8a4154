//! A CQ's table of pairs, by the index that their CQ entries carry.
//!
//! The table and three stacks of its indices lie in the pages of the CQ's state, behind that state.
//! They are made by [`PairTable::within`], and never leave the state that they were made for.

#![expect(unsafe_code, reason = "every index points to a live tracker")]

use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::dma::{Memory, MemoryError, Shared};
use crate::verbs::queue::PairTracker;

/// Every unused index points to this, which spares the poll a test for null.
static UNUSED: PairTracker = PairTracker::empty();

fn unused() -> *mut PairTracker {
    ptr::from_ref(&UNUSED).cast_mut()
}

/// The poll's own copy of where the table is.
#[derive(Clone, Copy)]
pub(super) struct TableView {
    pub(super) trackers: NonNull<AtomicPtr<PairTracker>>,
    pub(super) mask: usize,
}

// SAFETY: it points to atomics, and those to trackers, which are `Sync`.
unsafe impl Send for TableView {}
// SAFETY: as for `Send`.
unsafe impl Sync for TableView {}

impl TableView {
    /// Any index will do, since only the bits of the mask count.
    ///
    /// # Safety
    ///
    /// The caller is the CQ's poll, which alone removes a tracker, and is done with it by then.
    #[inline(always)]
    pub(super) unsafe fn get<'a>(self, index: usize) -> &'a PairTracker {
        // SAFETY: the mask keeps it inside the table, and every index points to a live tracker.
        unsafe { &*self.trackers.add(index & self.mask).as_ref().load(Acquire) }
    }
}

/// It owns a reference to each tracker.
pub(super) struct PairTable(TableView);

impl PairTable {
    /// The value that `make` makes of an empty table and three empty stacks. `pairs` is a power of two.
    pub(super) fn within<T>(
        memory: Memory,
        pairs: usize,
        make: impl FnOnce(Self, [IndexStack; 3]) -> T,
    ) -> Result<Shared<T>, MemoryError> {
        let each = size_of::<AtomicPtr<PairTracker>>() + size_of::<[u16; 3]>();
        // SAFETY: the bytes are zeroed, and have room for the pointers and then the three stacks.
        Shared::with_table(memory, pairs * each, |bytes| unsafe {
            let trackers = bytes.cast::<AtomicPtr<PairTracker>>();
            (0..pairs).for_each(|at| trackers.add(at).write(AtomicPtr::new(unused())));
            let stacks = [0, 1, 2].map(|nth| {
                let first = trackers.add(pairs).cast::<u16>().add(nth * pairs);
                let indices = NonNull::slice_from_raw_parts(first, pairs);
                IndexStack { indices, len: 0 }
            });
            make(
                Self(TableView {
                    trackers,
                    mask: pairs - 1,
                }),
                stacks,
            )
        })
    }

    pub(super) fn view(&self) -> TableView {
        self.0
    }

    pub(super) fn len(&self) -> usize {
        self.0.mask + 1
    }

    fn pointers(&self) -> &[AtomicPtr<PairTracker>] {
        // SAFETY: `within` wrote them, and they live as long as we do.
        unsafe { NonNull::slice_from_raw_parts(self.0.trackers, self.len()).as_ref() }
    }

    pub(super) fn is_used(&self, index: usize) -> bool {
        self.pointers()[index].load(Acquire) != unused()
    }

    /// The index is unused.
    pub(super) fn insert(&self, index: usize, tracker: Shared<PairTracker>) {
        self.pointers()[index].store(tracker.into_raw().as_ptr(), Release);
    }

    /// # Safety
    ///
    /// Nothing from [`TableView::get`] for this index is used again.
    pub(super) unsafe fn remove(&self, index: usize) -> Option<Shared<PairTracker>> {
        let tracker = self.pointers()[index].swap(unused(), Acquire);
        // SAFETY: `insert` put that reference there.
        (tracker != unused()).then(|| unsafe { Shared::from_raw(NonNull::new_unchecked(tracker)) })
    }

    /// Like [`Self::remove`], for the table's last owner.
    pub(super) fn take(&mut self, index: usize) -> Option<Shared<PairTracker>> {
        // SAFETY: a poll would own a reference to the state that we are part of.
        unsafe { self.remove(index) }
    }
}

/// A stack of the table's indices, which spares the control path and the poll a search of it.
pub(super) struct IndexStack {
    indices: NonNull<[u16]>,
    len: usize,
}

// SAFETY: it stands for a `&mut [u16]`.
unsafe impl Send for IndexStack {}
// SAFETY: as for `Send`.
unsafe impl Sync for IndexStack {}

impl IndexStack {
    fn all(&mut self) -> &mut [u16] {
        // SAFETY: the indices are initialised, and ours alone.
        unsafe { self.indices.as_mut() }
    }

    /// There is room for each index once.
    pub(super) fn push(&mut self, index: u16) {
        let at = self.len;
        self.all()[at] = index;
        self.len += 1;
    }

    pub(super) fn top(&mut self) -> Option<u16> {
        let at = self.len.checked_sub(1)?;
        Some(self.all()[at])
    }

    pub(super) fn pop(&mut self) -> Option<u16> {
        self.top().inspect(|_| self.len -= 1)
    }

    /// Takes the topmost that `suits`, or else the top.
    pub(super) fn pop_preferring(&mut self, suits: impl Fn(u16) -> bool) -> Option<u16> {
        let len = self.len;
        let stacked = &mut self.all()[..len];
        if let Some(at) = stacked.iter().rposition(|&index| suits(index)) {
            stacked.swap(at, len - 1);
        }
        self.pop()
    }
}
