//! How a dropped buffer or list finds its way back to its pool, from any core.
//!
//! An item is only a pointer, so its pool is looked up by address, under one lock for all pools.

#![expect(unsafe_code, reason = "a header outlives its pool and every item")]

use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::tree::Tree;
use super::{Guard, Links, Lock, Member, Pages};
use crate::sizing::footprint::POOL_HEADER;

static POOLS: Lock<Tree<PoolHeader>> = Lock::new(Tree::new());

/// An entry of a pool's stack of free items.
pub(super) type StackEntry = NonNull<NonNull<u8>>;

/// The part of a pool that outlives it while items are out. It lies just past the stack's bottom.
pub(super) struct PoolHeader {
    links: Links<Self>,
    /// The items, the stack, and then this.
    pages: Pages,
    /// The stack has an unused entry for each item that is out. Dropped items wait in those, from
    /// this far end on.
    far_end: StackEntry,
    waiting: AtomicUsize,
    /// Once the pool is gone, the items that were not in it.
    awaited: Cell<Option<usize>>,
}

// SAFETY: `awaited` and the waiting entries are reached only under the lock.
unsafe impl Sync for PoolHeader {}

impl Member for PoolHeader {
    fn key(&self) -> u64 {
        self.pages.start().addr().get() as u64
    }

    fn links(&self) -> &Links<Self> {
        &self.links
    }
}

impl PoolHeader {
    /// # Safety
    ///
    /// `pages` start with the items, and have the stack from `far_end` to `bottom`, and then
    /// [`POOL_HEADER`] bytes.
    pub(super) unsafe fn open(pages: Pages, far_end: StackEntry, bottom: StackEntry) {
        const { assert!(size_of::<Self>() <= POOL_HEADER) };
        let header = bottom.cast();
        // SAFETY: the caller's promise. It stays there until `free_if_whole`.
        unsafe {
            header.write(Self {
                links: Links::new(),
                pages,
                far_end,
                waiting: AtomicUsize::new(0),
                awaited: Cell::new(None),
            });
            POOLS.lock().insert(header);
        }
    }

    /// # Safety
    ///
    /// `bottom` was given to [`Self::open`], and its pool has not [left](Self::leave).
    #[inline(always)]
    unsafe fn at<'a>(bottom: StackEntry) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { bottom.cast().as_ref() }
    }

    /// The dropped items that the pool has not collected.
    ///
    /// # Safety
    ///
    /// As for [`Self::at`].
    pub(super) unsafe fn waiting(bottom: StackEntry) -> usize {
        // SAFETY: the caller's promise.
        unsafe { Self::at(bottom) }.waiting.load(Relaxed)
    }

    /// Takes one of those. It is inlined, since a call would cost the caller's loop its registers.
    ///
    /// # Safety
    ///
    /// As for [`Self::at`], and the caller is the pool.
    #[inline(always)]
    pub(super) unsafe fn collect(bottom: StackEntry) -> Option<NonNull<u8>> {
        // SAFETY: the caller's promise. Only we take items, and the lock keeps further ones out.
        unsafe {
            let header = Self::at(bottom);
            if header.waiting.load(Relaxed) == 0 {
                return None;
            }
            let _pools = POOLS.lock();
            let newest = header.waiting.fetch_sub(1, Relaxed) - 1;
            Some(header.far_end.add(newest).read())
        }
    }

    /// Frees the pool's memory once the `absent` items, which are not on its stack, are dropped.
    ///
    /// # Safety
    ///
    /// As for [`Self::at`]. The caller is the pool, which is not used again.
    pub(super) unsafe fn leave(bottom: StackEntry, absent: usize) {
        let pools = POOLS.lock();
        // SAFETY: the caller's promise.
        unsafe { Self::at(bottom) }.awaited.set(Some(absent));
        // SAFETY: it is a member.
        unsafe { free_if_whole(pools, bottom.cast()) };
    }
}

/// # Safety
///
/// `item` is of a pool, and its only handle is gone.
#[cold]
#[inline(never)]
pub(crate) unsafe fn return_to_pool(item: NonNull<u8>) {
    let pools = POOLS.lock();
    let header = (pools.at_most(item.addr().get() as u64)).expect("a header outlives its items");
    // SAFETY: the item was out, so the stack has an unused entry for it.
    unsafe {
        let entry = header.far_end.add(header.waiting.fetch_add(1, Relaxed));
        entry.write(item);
        let header = NonNull::from(header);
        free_if_whole(pools, header);
    }
}

/// # Safety
///
/// `header` is a member.
unsafe fn free_if_whole(mut pools: Guard<'_, Tree<PoolHeader>>, header: NonNull<PoolHeader>) {
    // SAFETY: the caller's promise.
    let header = unsafe { header.as_ref() };
    if header.awaited.get() == Some(header.waiting.load(Relaxed)) {
        let header = pools.remove(header);
        drop(pools);
        // SAFETY: neither the pool nor an item is left, and it is moved off its pages first.
        drop(header.map(|header| unsafe { header.read() }));
    }
}
