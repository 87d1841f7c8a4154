//! RDMA WRITEs or READs that wait in an array, in a form that is cheap to post from there.

#![expect(
    unsafe_code,
    reason = "a transfer is checked as it goes in, and is taken out once"
)]

use core::hint::assert_unchecked;
use core::mem::MaybeUninit;
use core::ops::Range;

use heapless::Vec;

use super::Work;
use crate::dma::Buffer;
use crate::verbs::memory::Data;
use crate::verbs::types::{Connected, Rc, Remote, RemoteKey};

#[derive(Debug)]
struct Transfer<const N: usize> {
    id: u64,
    buffer: Buffer<N>,
    /// A [`Remote`] without its padding, which the length takes.
    remote_address: u64,
    remote_key: RemoteKey,
    len: u32,
}

/// An array of up to `MOST` transfers between a buffer and the peer's memory, for a batch that is
/// gathered before it is posted.
///
/// A [`Work`] has room for any operation, so one that was stored must be read back and examined in
/// full. A transfer has a third of the bytes, is already checked, and gets its operation in the post:
///
/// ```
/// # use bluebell::*;
/// fn write_all<D: Driver>(
///     pair: &mut Pair<D, Rc, 64>,
///     pool: &mut Pool<Buffer<64>>,
///     to: Remote,
/// ) -> Result<(), Error> {
///     let mut batch = Transfers::<64, 32>::new();
///     for (id, buffer) in (0..32).zip(core::iter::from_fn(|| pool.get())) {
///         batch.push(id, buffer, 64, to.offset(64 * id)).expect("it has room");
///     }
///     Ok(pair.post(batch.writes())?)
/// }
/// ```
#[derive(Debug, Default)]
pub struct Transfers<const N: usize, const MOST: usize>(Vec<Transfer<N>, MOST>);

impl<const N: usize, const MOST: usize> Transfers<N, MOST> {
    /// An empty array.
    #[inline(always)]
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Adds a transfer of the first `len` bytes of `buffer`, whose completion will have this `id`.
    /// The buffer comes back if the array is full, or unless `len` is from 1 to `N`.
    #[inline(always)]
    pub fn push(
        &mut self,
        id: u64,
        buffer: Buffer<N>,
        len: usize,
        remote: Remote,
    ) -> Result<(), Buffer<N>> {
        if !(1..=N).contains(&len) {
            return Err(buffer);
        }
        let transfer = Transfer {
            id,
            buffer,
            remote_address: remote.address,
            remote_key: remote.key,
            len: len as u32,
        };
        self.0.push(transfer).map_err(|refused| refused.buffer)
    }

    /// The transfers that it has.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it has none.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Empties it, as requests that write the bytes into the peer's memory.
    #[inline(always)]
    pub fn writes<T: Connected>(&mut self) -> impl ExactSizeIterator<Item = Work<'static, T, N>> {
        (self.drain()).map(|(id, data, to)| Work::write(data, to).id(id))
    }

    /// Empties it, as requests that fill the bytes from the peer's memory.
    #[inline(always)]
    pub fn reads(&mut self) -> impl ExactSizeIterator<Item = Work<'static, Rc, N>> {
        (self.drain()).map(|(id, data, from)| Work::read(data, from).id(id))
    }

    /// The vector's own `drain` ends at a pointer, which the post would test beside its count.
    #[inline(always)]
    fn drain(&mut self) -> Drain<'_, N> {
        let left = 0..self.0.len();
        // SAFETY: the drain owns the transfers from here on.
        unsafe { self.0.set_len(0) };
        Drain {
            transfers: self.0.spare_capacity_mut(),
            left,
        }
    }
}

struct Drain<'a, const N: usize> {
    transfers: &'a [MaybeUninit<Transfer<N>>],
    /// Those that it still owns.
    left: Range<usize>,
}

impl<const N: usize> Iterator for Drain<'_, N> {
    type Item = (u64, Data<'static, N>, Remote);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let index = self.left.next()?;
        // SAFETY: we owned that transfer, and no longer do.
        let transfer = unsafe { self.transfers.get_unchecked(index).assume_init_read() };
        let len = transfer.len as usize;
        // SAFETY: `push` has checked it, so the post need not.
        unsafe { assert_unchecked(len.wrapping_sub(1) < N) };
        let remote = Remote {
            address: transfer.remote_address,
            key: transfer.remote_key,
        };
        Some((transfer.id, transfer.buffer.part(0..len), remote))
    }

    #[inline(always)]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.left.size_hint()
    }
}

impl<const N: usize> ExactSizeIterator for Drain<'_, N> {}

impl<const N: usize> Drop for Drain<'_, N> {
    #[inline(always)]
    fn drop(&mut self) {
        self.for_each(drop);
    }
}
