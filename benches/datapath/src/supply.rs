//! Where the requests' memory comes from, and where it goes back to.

use core::ptr::NonNull;

use bluebell::{Array, Block, Buffer, Completion, Data, LocalPool, Pool, Region, Transfers};

use crate::workloads::{BATCH, check};

pub(crate) const BUFFER: usize = 64;
pub(crate) const LARGE_BUFFER: usize = 1024;
/// The peer's requests name one of this many places.
pub(crate) const PLACES: usize = 64;

pub(crate) struct Store {
    pub(crate) pool: Pool<Buffer<BUFFER>>,
    pub(crate) large: Pool<Buffer<LARGE_BUFFER>>,
    /// [`PLACES`] buffers' worth.
    pub(crate) block: Block,
    /// As many again.
    pub(crate) region: Region,
    /// One for each batch of a lap, if the workload posts from these.
    pub(crate) transfers: Array<Transfers<BUFFER, { BATCH as usize }>>,
}

pub(crate) trait Supply<'a> {
    fn take(&mut self, id: u64, len: usize) -> Data<'a, BUFFER>;
    fn take_back(&mut self, done: Completion<BUFFER>);
}

/// One way of using a [`Store`] for a lap.
pub(crate) trait Style {
    fn supply(store: &mut Store) -> impl Supply<'_>;
}

pub(crate) struct Local;
pub(crate) struct Plain;
pub(crate) struct Large;
pub(crate) struct Raw;
pub(crate) struct Registered;

impl Style for Local {
    fn supply(store: &mut Store) -> impl Supply<'_> {
        store.pool.local()
    }
}

impl Style for Plain {
    fn supply(store: &mut Store) -> impl Supply<'_> {
        &mut store.pool
    }
}

impl Style for Large {
    fn supply(store: &mut Store) -> impl Supply<'_> {
        store.large.local()
    }
}

impl Style for Raw {
    fn supply(store: &mut Store) -> impl Supply<'_> {
        Places(NonNull::from(&mut store.block[..PLACES * BUFFER]).cast())
    }
}

impl Style for Registered {
    fn supply(store: &mut Store) -> impl Supply<'_> {
        &store.region
    }
}

impl<'a> Supply<'a> for &'a Region {
    #[inline]
    fn take(&mut self, id: u64, len: usize) -> Data<'a, BUFFER> {
        let start = id as usize % PLACES * BUFFER;
        self.part(start..start + len)
    }

    #[inline]
    fn take_back(&mut self, _: Completion<BUFFER>) {}
}

macro_rules! supply_from {
    ($($pool:ty),*) => {$(
        impl<'a> Supply<'a> for $pool {
            #[inline]
            fn take(&mut self, _: u64, len: usize) -> Data<'a, BUFFER> {
                check(self.get()).part(0..len)
            }

            #[inline]
            fn take_back(&mut self, done: Completion<BUFFER>) {
                check(self.put(done.into_buffer()).ok());
            }
        }
    )*};
}

supply_from!(LocalPool<'_, Buffer<BUFFER>>, &mut Pool<Buffer<BUFFER>>);

/// Each request names a whole buffer, which is larger than its CQ's.
impl<'a> Supply<'a> for LocalPool<'_, Buffer<LARGE_BUFFER>> {
    #[inline]
    fn take(&mut self, _: u64, _: usize) -> Data<'a, BUFFER> {
        check(self.get()).large_part(0..LARGE_BUFFER)
    }

    #[inline]
    fn take_back(&mut self, done: Completion<BUFFER>) {
        let buffer = check(self.claim(check(done.into_buffer())).ok());
        check(self.put(buffer).ok());
    }
}

/// The peer's way: an address worked out from the id, and no owner.
struct Places(NonNull<[u8; BUFFER]>);

impl<'a> Supply<'a> for Places {
    #[inline]
    fn take(&mut self, id: u64, len: usize) -> Data<'a, BUFFER> {
        // SAFETY: the place is inside the block, which outlives the lap. Neither we nor the null
        // card touch its bytes.
        unsafe {
            let place = self.0.add(id as usize % PLACES).cast();
            Data::raw(NonNull::slice_from_raw_parts(place, len))
        }
    }

    /// It holds no memory, so a drop would look for some in vain.
    #[inline]
    fn take_back(&mut self, done: Completion<BUFFER>) {
        core::mem::forget(done);
    }
}
