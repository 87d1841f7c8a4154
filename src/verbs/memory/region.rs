//! Memory regions: blocks that have a key, so that posts can share them and peers can reach them.
//!
//! A region gives its block back only while the card has no key to it. [`KeyState`] records that.

#![expect(
    unsafe_code,
    reason = "the bytes are never a slice while a card may have a key to them"
)]

use core::fmt;
use core::ops::Range;
use core::ptr::NonNull;

use super::{Data, Domain, RegionHandle};
use crate::dma::{Attachment, Block, LentBlock, Shared};
use crate::platform::{Barrier, BusAddress, Platform, PlatformError};
use crate::verbs::types::{Access, Error, LocalKey, Remote, RemoteKey};

/// Each request that names a region holds a reference to this, so the region knows when it is idle.
/// The alignment leaves room for [`Held`](super::Held)'s tags.
#[repr(align(64))]
pub(super) struct RegionUse;

/// Whether the card of a region's domain has a key to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::verbs) enum KeyState {
    Keyless,
    /// It may have one whose number we never learnt. Only a reset is sure to end that.
    InDoubt,
    /// The region starts at `address` for the card. That is random, so it tells a peer nothing.
    Keyed {
        key: LocalKey,
        address: u64,
    },
}

/// Memory that the card may read and write at any time, from [`Nic::register`](crate::Nic::register).
///
/// So it is never a `&[u8]`: it is read and written by copy, or a word at a time. Any number of
/// posts may name parts of it at once. [`Nic::revoke`](crate::Nic::revoke) gives the block back.
#[doc(alias("ibv_mr", "MR"))]
pub struct Region {
    block: LentBlock,
    uses: Shared<RegionUse>,
    pub(in crate::verbs) domain: Domain,
    pub(in crate::verbs) access: Access,
    pub(in crate::verbs) key_state: KeyState,
}

impl Region {
    /// A region of `domain` that has no key yet.
    pub(in crate::verbs) fn new(
        block: Block,
        attachment: &Attachment<impl Platform>,
        domain: &Domain,
        access: Access,
    ) -> Result<Self, (Error, Block)> {
        let uses = match Shared::new(attachment.mapping.memory, RegionUse) {
            Ok(uses) => uses,
            Err(error) => return Err((error.into(), block)),
        };
        Ok(Self {
            block: (block.lend(attachment)).map_err(|(error, block)| (error.into(), block))?,
            uses,
            domain: domain.join(),
            access,
            key_state: KeyState::Keyless,
        })
    }

    pub(in crate::verbs) fn may_have_key(&self) -> bool {
        self.key_state != KeyState::Keyless && !self.domain.epoch.is_over()
    }

    /// Whether a request or a list names it.
    pub(in crate::verbs) fn is_in_use(&self) -> bool {
        !self.uses.is_unique()
    }

    pub(in crate::verbs) fn bus(&self) -> BusAddress {
        self.block.bus
    }

    /// Makes a region without a key one of `domain`, which is on the card of `attachment`.
    pub(in crate::verbs) fn move_to(
        &mut self,
        attachment: &Attachment<impl Platform>,
        domain: &Domain,
    ) -> Result<(), PlatformError> {
        assert!(!self.may_have_key());
        // SAFETY: without a key, no card reaches the block.
        unsafe { self.block.lend_again(attachment) }?;
        self.domain.leave();
        (self.domain, self.key_state) = (domain.join(), KeyState::Keyless);
        Ok(())
    }

    /// The block of a region without a key.
    pub(in crate::verbs) fn into_block(self, board: &impl Platform) -> Block {
        assert!(!self.may_have_key());
        self.domain.leave();
        // SAFETY: without a key, no card reaches the block.
        unsafe { self.block.reclaim(board) }
    }

    /// Its length in bytes, which is never zero.
    #[expect(clippy::len_without_is_empty, reason = "a region is never empty")]
    #[inline]
    pub fn len(&self) -> usize {
        self.block.bytes().len()
    }

    /// Its first byte, as a peer names it.
    pub fn remote(&self) -> Remote {
        let RegionHandle { address, key, .. } = self.handle();
        Remote {
            address,
            key: RemoteKey(key.0),
        }
    }

    /// Names a range of it in a post on a pair of the same domain. A range outside the region makes
    /// the post fail.
    #[inline]
    pub fn part<const N: usize>(&self, range: Range<usize>) -> Data<'_, N> {
        self.handle().part(range).counted_in(&self.uses)
    }

    /// A way to name it in posts that takes no reference. [`Nic::renew`](crate::Nic::renew) outdates it.
    #[inline]
    pub(crate) fn handle(&self) -> RegionHandle {
        let len = self.len();
        match self.key_state {
            KeyState::Keyed { key, address } => RegionHandle { address, len, key },
            KeyState::Keyless | KeyState::InDoubt => RegionHandle {
                len,
                ..RegionHandle::EMPTY
            },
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

    /// Sets every byte of a range to `value`.
    pub fn fill(&mut self, range: Range<usize>, value: u8) -> Result<(), Error> {
        let to = self.at(range.start, range.len())?;
        // SAFETY: as in `write`.
        unsafe { to.write_bytes(value, range.len()) };
        Barrier::Write.issue();
        Ok(())
    }

    /// Whether the bytes from `offset` on are those in a range of another region.
    pub fn matches(&self, offset: usize, other: &Self, range: Range<usize>) -> Result<bool, Error> {
        other.is_read_from(range, |skipped, into| {
            self.read(offset.saturating_add(skipped), into)
        })
    }

    /// Whether a range has the bytes that `read` gives, from so many bytes into that range on.
    pub(super) fn is_read_from(
        &self,
        range: Range<usize>,
        read: impl Fn(usize, &mut [u8]) -> Result<(), Error>,
    ) -> Result<bool, Error> {
        let (mut ours, mut theirs) = ([0; 256], [0; 256]);
        for start in range.clone().step_by(ours.len()) {
            let len = ours.len().min(range.end - start);
            read(start - range.start, &mut theirs[..len])?;
            self.read(start, &mut ours[..len])?;
            if ours[..len] != theirs[..len] {
                return Ok(false);
            }
        }
        Ok(true)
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

    #[inline]
    pub(super) fn start(&self) -> NonNull<u8> {
        self.block.bytes().cast()
    }

    /// The address of `len` bytes at `offset`.
    #[inline]
    pub(crate) fn at(&self, offset: usize, len: usize) -> Result<NonNull<u8>, Error> {
        let end = offset.saturating_add(len) as u64;
        Error::check_range("the end of the range", end, 0, self.len() as u64)?;
        // SAFETY: just checked.
        Ok(unsafe { self.start().add(offset) })
    }

    fn word(&self, offset: usize) -> Result<NonNull<u64>, Error> {
        Some(self.at(offset, size_of::<u64>())?.cast::<u64>())
            .filter(|word| word.is_aligned())
            .ok_or(Error::Invalid("the word is not aligned to 8 bytes"))
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
