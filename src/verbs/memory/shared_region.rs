//! A region that several cores copy to and from at once, with no lock.

#![expect(
    unsafe_code,
    reason = "the bytes are touched only by code that the compiler cannot see into"
)]

use core::arch::asm;
use core::ops::Range;
use core::ptr::NonNull;

use super::{Region, RegionHandle};
use crate::platform::Barrier;
use crate::verbs::types::Error;

/// Where two cores are given the same bytes, each byte ends up as one of them left it. That is what
/// happens when the card writes for two peers.
pub(crate) struct SharedRegion(Region);

impl SharedRegion {
    pub(crate) fn new(region: Region) -> Self {
        Self(region)
    }

    pub(crate) fn get_mut(&mut self) -> &mut Region {
        &mut self.0
    }

    pub(crate) fn into_inner(self) -> Region {
        self.0
    }

    pub(crate) fn handle(&self) -> RegionHandle {
        self.0.handle()
    }

    /// Like [`Region::write`].
    pub(crate) fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        let to = self.0.at(offset, bytes.len())?;
        // SAFETY: the range is inside the region, of which there is no slice.
        unsafe { copy(to, NonNull::from(bytes).cast(), bytes.len()) };
        Barrier::Write.issue();
        Ok(())
    }

    /// Like [`Region::copy_from`].
    #[inline]
    pub(crate) fn copy_from(
        &self,
        offset: usize,
        source: &Region,
        range: Range<usize>,
    ) -> Result<(), Error> {
        let len = range.len();
        let (from, to) = (source.at(range.start, len)?, self.0.at(offset, len)?);
        Barrier::Read.issue();
        // SAFETY: each range is inside its region, and each region owns its block.
        unsafe { copy(to, from, len) };
        Barrier::Read.issue();
        Barrier::Write.issue();
        Ok(())
    }

    pub(crate) fn clear(&self, range: Range<usize>) -> Result<(), Error> {
        static ZEROS: [u8; 1024] = [0; _];
        (range.clone().step_by(ZEROS.len()))
            .try_for_each(|start| self.write(start, &ZEROS[..ZEROS.len().min(range.end - start)]))
    }

    /// Like [`Region::matches`].
    pub(crate) fn matches(
        &self,
        offset: usize,
        other: &Region,
        range: Range<usize>,
    ) -> Result<bool, Error> {
        other.is_read_from(range, |skipped, into| {
            let from = self.0.at(offset.saturating_add(skipped), into.len())?;
            Barrier::Read.issue();
            // SAFETY: as in `write`.
            unsafe { copy(NonNull::from(&mut *into).cast(), from, into.len()) };
            Barrier::Read.issue();
            Ok(())
        })
    }
}

/// `memcpy`, called from assembly. Rust has no copy of bytes that another core may be writing, but
/// to the compiler this is one of relaxed atomic bytes, which is all that the machine code does.
///
/// # Safety
///
/// Both ranges are valid, and they do not overlap.
#[inline(always)]
unsafe fn copy(to: NonNull<u8>, from: NonNull<u8>, len: usize) {
    let (to, from) = (to.as_ptr(), from.as_ptr());
    // SAFETY: the caller's promise, and the registers are those of the function's convention.
    unsafe {
        core::cfg_select! {
            target_arch = "x86_64" => {
                unsafe extern "sysv64" fn memcpy(to: *mut u8, from: *const u8, len: usize) {
                    // SAFETY: as above.
                    unsafe { to.copy_from_nonoverlapping(from, len) }
                }
                asm!(
                    "call {}", sym memcpy,
                    in("rdi") to, in("rsi") from, in("rdx") len, clobber_abi("sysv64"),
                );
            }
            _ => {
                unsafe extern "C" {
                    fn memcpy(to: *mut u8, from: *const u8, len: usize) -> *mut u8;
                }
                asm!(
                    "bl {}", sym memcpy,
                    in("x0") to, in("x1") from, in("x2") len, clobber_abi("C"),
                );
            }
        }
    }
}
