//! Memory regions: blocks that have a key, so that posts can share them and peers can reach them.
//!
//! A region gives its block back only while the card has no key to it, its own or a view's.

#![expect(
    unsafe_code,
    reason = "the bytes are never a slice while a card may have a key to them"
)]

use core::fmt;
use core::mem;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Acquire;

use super::{Data, Domain, Key, RegionHandle};
use crate::dma::{Attachment, Block, LentBlock};
use crate::platform::{Barrier, BusAddress, Platform};
use crate::verbs::types::{Access, Error, Remote};

/// Memory that the card may read and write at any time, from [`Nic::register`](crate::Nic::register).
///
/// So it is never a `&[u8]`: it is read and written by copy, or a word at a time. Any number of
/// posts may name parts of it at once. [`Nic::revoke`](crate::Nic::revoke) gives the block back.
#[doc(alias("ibv_mr", "MR"))]
pub struct Region {
    block: LentBlock,
    pub(in crate::verbs) key: Key,
}

impl Region {
    /// A region of `domain` that has no key yet.
    pub(in crate::verbs) fn new(
        block: Block,
        attachment: &Attachment<impl Platform>,
        domain: &Domain,
        access: Access,
    ) -> Result<Self, (Error, Block)> {
        let key = match Key::new(attachment.mapping.memory, domain, access, block.len()) {
            Ok(key) => key,
            Err(error) => return Err((error.into(), block)),
        };
        match block.lend(attachment) {
            Ok(block) => Ok(Self { block, key }),
            Err((error, block)) => {
                key.domain.leave();
                Err((error.into(), block))
            }
        }
    }

    /// Whether the card may have a view's key to it.
    pub(in crate::verbs) fn has_views(&self) -> bool {
        self.key.uses.views.load(Acquire) != 0 && !self.key.domain.epoch.is_over()
    }

    pub(in crate::verbs) fn may_have_key(&self) -> bool {
        self.key.may_be_on_card() || self.has_views()
    }

    pub(in crate::verbs) fn bus(&self) -> BusAddress {
        self.block.bus
    }

    /// Makes a region without a key one of `domain`, which is on the card of `attachment`. Lists
    /// and views of its old key do not follow it there.
    pub(in crate::verbs) fn move_to(
        &mut self,
        attachment: &Attachment<impl Platform>,
        domain: &Domain,
    ) -> Result<(), Error> {
        assert!(!self.may_have_key());
        let mut key = Key::new(
            attachment.mapping.memory,
            domain,
            self.key.access,
            self.len(),
        )?;
        // SAFETY: without a key, no card reaches the block.
        let lent = unsafe { self.block.lend_again(attachment) };
        if lent.is_ok() {
            mem::swap(&mut self.key, &mut key);
        }
        key.domain.leave();
        Ok(lent?)
    }

    /// The block of a region without a key.
    pub(in crate::verbs) fn into_block(self, board: &impl Platform) -> Block {
        assert!(!self.may_have_key());
        self.key.domain.leave();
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
        self.key.remote()
    }

    /// Names a range of it in a post on a pair of the same domain. A range outside the region makes
    /// the post fail, and so does a pair of another domain.
    #[inline]
    pub fn part<const N: usize>(&self, range: Range<usize>) -> Data<'_, N> {
        self.key.part(range)
    }

    /// A way to name it in posts that takes no reference. [`Nic::renew`](crate::Nic::renew) outdates it.
    #[inline]
    pub(crate) fn handle(&self) -> RegionHandle {
        self.key.handle()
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
