//! Registered memory: shared between posts, and perhaps exposed to peers.

use core::fmt;
use core::ops::{BitOr, Range};
use core::ptr::NonNull;

use super::backend::LocalKey;
use super::public::{Data, Domain, Error};
use crate::dma::{LentBlock, Shared};
use crate::platform::{Barrier, BusAddress};

/// What peers may do to a region. Combine rights with `|`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
pub struct Access(u8);

impl Access {
    /// Nothing: only our own posts reach the region.
    pub const LOCAL: Self = Self(0);
    /// RDMA READ.
    pub const READ: Self = Self(1);
    /// RDMA WRITE.
    pub const WRITE: Self = Self(2);
    /// Fetch-and-add and compare-and-swap.
    pub const ATOMIC: Self = Self(4);
    /// All three.
    pub const ALL: Self = Self(7);

    /// Whether it has every right in `other`.
    pub const fn allows(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The key by which a peer names an exposed region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, defmt::Format)]
pub struct RemoteKey(pub u32);

/// A place in an exposed region, as a peer names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
pub struct Remote {
    /// The address on the wire.
    pub address: u64,
    /// The region's key.
    pub key: RemoteKey,
}

impl Remote {
    /// The length of [`Self::to_be_bytes`].
    pub const BYTES: usize = 12;

    /// The address and then the key, both big-endian, to tell a peer in private data or a message.
    ///
    /// ```
    /// use bluebell::{Remote, RemoteKey};
    ///
    /// let remote = Remote { address: 0x0102_0304_0506_0708, key: RemoteKey(0x090a_0b0c) };
    /// assert_eq!(remote.to_be_bytes(), [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]);
    /// assert_eq!(Remote::from_be_bytes(remote.to_be_bytes()), remote);
    /// ```
    pub const fn to_be_bytes(self) -> [u8; Self::BYTES] {
        let wide = (self.address as u128) << u32::BITS | self.key.0 as u128;
        let [_, _, _, _, bytes @ ..] = wide.to_be_bytes();
        bytes
    }

    /// The reverse of [`Self::to_be_bytes`].
    pub const fn from_be_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let [address @ .., a, b, c, d] = bytes;
        Self {
            address: u64::from_be_bytes(address),
            key: RemoteKey(u32::from_be_bytes([a, b, c, d])),
        }
    }

    /// The place `bytes` further on.
    #[inline(always)]
    #[must_use]
    pub const fn offset(self, bytes: u64) -> Self {
        Self {
            address: self.address.wrapping_add(bytes),
            key: self.key,
        }
    }
}

/// Each request that names a region holds a reference to this, so the region knows when it is idle.
pub(super) struct Anchor {
    pub(super) len: usize,
}

/// What the card of a region's domain has of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// Nothing.
    Keyless,
    /// Perhaps a key whose number we never learnt. Only a reset is sure to end that.
    InDoubt,
    Keyed,
}

/// Memory that the card may read and write at any time, from [`Nic::register`](crate::Nic::register).
///
/// So it is never a `&[u8]`: it is read and written by copy, or a word at a time. Any number of
/// posts may name parts of it at once. [`Nic::revoke`](crate::Nic::revoke) gives the block back.
pub struct Region {
    pub(super) block: LentBlock,
    pub(super) anchor: Shared<Anchor>,
    pub(super) domain: Domain,
    pub(super) access: Access,
    pub(super) key: LocalKey,
    pub(super) standing: Standing,
    /// Where it starts, for the card. This is random, so that it tells a peer nothing.
    pub(super) address: u64,
    /// Set when the board had to map it.
    pub(super) mapped_at: Option<BusAddress>,
}

impl Region {
    /// Its length in bytes, which is never zero.
    #[expect(clippy::len_without_is_empty, reason = "a region is never empty")]
    pub fn len(&self) -> usize {
        self.block.bytes().len()
    }

    /// Its first byte, as a peer names it.
    pub fn remote(&self) -> Remote {
        Remote {
            address: self.address,
            key: RemoteKey(self.key.0),
        }
    }

    /// Names a range of it in a post on a pair of the same domain. A range outside the region makes
    /// the post fail.
    pub fn part<const N: usize>(&self, range: Range<usize>) -> Data<'_, N> {
        Data::of_region(&self.anchor, self.address, self.key, range)
    }

    /// A way to name it in posts that takes no reference. [`Nic::renew`](crate::Nic::renew) outdates it.
    pub(crate) fn handle(&self) -> RegionHandle {
        RegionHandle {
            address: self.address,
            len: self.len(),
            key: self.key,
        }
    }

    /// Copies bytes out. Those that the card is writing meanwhile may be old or new.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), Error> {
        let from = self.at(offset, into.len())?;
        Barrier::Read.issue();
        // SAFETY: the range is inside the region, and `&self` keeps other cores from writing it.
        unsafe { from.copy_to_nonoverlapping(NonNull::from(&mut *into).cast(), into.len()) };
        Barrier::Read.issue();
        Ok(())
    }

    /// Copies bytes in.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        let to = self.at(offset, bytes.len())?;
        // SAFETY: the range is inside the region, and `&mut self` keeps other cores out.
        unsafe { to.copy_from_nonoverlapping(NonNull::from(bytes).cast(), bytes.len()) };
        Barrier::Write.issue();
        Ok(())
    }

    /// Copies a range of another region in, as [`Self::read`] and then [`Self::write`] would.
    pub fn copy_from(
        &mut self,
        offset: usize,
        source: &Self,
        range: Range<usize>,
    ) -> Result<(), Error> {
        let len = range.len();
        let (from, to) = (source.at(range.start, len)?, self.at(offset, len)?);
        Barrier::Read.issue();
        // SAFETY: as in `read` and `write`, and each region owns its block, so they do not overlap.
        unsafe { to.copy_from_nonoverlapping(from, len) };
        Barrier::Read.issue();
        Barrier::Write.issue();
        Ok(())
    }

    /// Reads an aligned word in one access, in the order that peers' atomics use. Later reads
    /// come after it.
    pub fn load(&self, offset: usize) -> Result<u64, Error> {
        // SAFETY: as in `read`, and the word is aligned.
        let value = unsafe { self.word(offset)?.read_volatile() };
        Barrier::Read.issue();
        Ok(value)
    }

    /// Writes an aligned word in one access. Later writes come after it.
    pub fn store(&mut self, offset: usize, value: u64) -> Result<(), Error> {
        // SAFETY: as in `write`, and the word is aligned.
        unsafe { self.word(offset)?.write_volatile(value) };
        Barrier::Write.issue();
        Ok(())
    }

    fn at(&self, offset: usize, len: usize) -> Result<NonNull<u8>, Error> {
        let end = offset.saturating_add(len) as u64;
        Error::check_range("the end of the range", end, 0, self.len() as u64)?;
        // SAFETY: just checked.
        Ok(unsafe { self.block.bytes().cast::<u8>().add(offset) })
    }

    fn word(&self, offset: usize) -> Result<NonNull<u64>, Error> {
        Some(self.at(offset, size_of::<u64>())?.cast::<u64>())
            .filter(|word| word.is_aligned())
            .ok_or(Error::Invalid("the word is not aligned to 8 bytes"))
    }
}

/// A region's key and address, for a service that keeps the region until its requests have ended.
///
/// A post through it counts no reference, so it takes the fast path and shares no cache line with
/// other cores. If the region is revoked first, the card fails the request and touches no memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RegionHandle {
    address: u64,
    len: usize,
    key: LocalKey,
}

impl RegionHandle {
    /// Like [`Region::part`].
    #[inline(always)]
    pub(crate) fn part<const N: usize>(self, range: Range<usize>) -> Data<'static, N> {
        Data::keyed(self.address, self.len, self.key, range)
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
