//! Which pages are free, and which a device may still write to.

mod runs;

use core::ops::Range;

use bitvec::order::Lsb0;
use bitvec::view::BitView;
use runs::{Free, Runs, WORD};

use super::devices::{DeviceIndex, MOST_DEVICES};
use crate::sizing::footprint::BITMAPS;

/// One bit a page, which is set if the page is in use or beyond the last.
struct UsedPages(&'static mut [u64]);

impl Free for UsedPages {
    fn word(&self, index: usize) -> u64 {
        #[cfg(test)]
        tests::count_step();
        self.0.get(index).map_or(0, |used| !used)
    }
}

impl UsedPages {
    fn fill(&mut self, pages: Range<usize>, value: bool) {
        self.0.view_bits_mut::<Lsb0>()[pages].fill(value);
    }
}

/// Who has a page that no Rust value owns.
#[derive(Clone, Copy)]
enum Holder {
    /// The page is free, or a value owns it.
    None,
    /// It was given to this device's firmware, which may hand it back.
    Firmware(DeviceIndex),
    /// Its owner was dropped while this device still knew of it.
    Orphaned(DeviceIndex),
}

impl Holder {
    const fn byte(self) -> u8 {
        match self {
            Self::None => 0,
            Self::Firmware(device) => 2 * device.0 + 1,
            Self::Orphaned(device) => 2 * device.0 + 2,
        }
    }
}

pub(super) struct PageMap {
    in_use: UsedPages,
    /// A [`Holder`] for each page.
    holders: &'static mut [u8],
    runs: Runs,
    free_pages: usize,
    /// So many of the free pages, whichever they are, are kept for each device's firmware.
    reserved: [u32; MOST_DEVICES],
}

/// Whether a gift to a device's firmware may come out of what is kept for it.
#[derive(Clone, Copy)]
pub(crate) enum Reserve {
    Spend,
    Keep,
}

impl PageMap {
    /// A map with a free page for each of the zeroed `holders`. The `words` are zeroed too, and
    /// enough for every bitmap.
    pub(super) fn new(words: &'static mut [u64], holders: &'static mut [u8]) -> Self {
        let pages = holders.len();
        assert!(u32::try_from(pages).is_ok(), "a run's length has 32 bits");
        let (in_use, index) = words.split_at_mut(words.len() / BITMAPS);
        in_use.fill(u64::MAX);
        let mut map = Self {
            in_use: UsedPages(in_use),
            holders,
            runs: Runs::new(index),
            free_pages: 0,
            reserved: [0; _],
        };
        map.free(0..pages);
        map
    }

    fn all_reserved(&self) -> usize {
        self.reserved.iter().map(|&pages| pages as usize).sum()
    }

    /// Without those that are reserved.
    pub(super) fn free_pages(&self) -> usize {
        self.free_pages.saturating_sub(self.all_reserved())
    }

    /// Replaces a device's reserve. What it lacks now, it gets as pages are freed.
    pub(super) fn reserve(&mut self, device: DeviceIndex, pages: u32) {
        self.reserved[usize::from(device.0)] = pages;
    }

    /// Claims the lowest run of `count` free pages, or fails with the length of the longest.
    pub(super) fn claim(&mut self, count: usize) -> Result<usize, usize> {
        let longest = self.runs.longest().min(self.free_pages());
        let start = self.runs.lowest(&self.in_use, count);
        let start = start.filter(|_| count <= longest).ok_or(longest)?;
        self.in_use.fill(start..start + count, true);
        self.free_pages -= count;
        self.runs.refresh(&self.in_use, start..start + count);
        Ok(start)
    }

    /// They are in use, and no device holds them.
    pub(super) fn free(&mut self, pages: Range<usize>) {
        self.in_use.fill(pages.clone(), false);
        self.free_pages += pages.len();
        self.runs.refresh(&self.in_use, pages);
    }

    /// Keeps claimed pages out of use until `device` has been reset.
    pub(super) fn orphan(&mut self, device: DeviceIndex, pages: Range<usize>) {
        self.holders[pages].fill(Holder::Orphaned(device).byte());
    }

    /// Gives a device's firmware all of `count` pages, or none. They need not be adjacent, and come
    /// from the top so that the free runs stay long.
    pub(super) fn give(
        &mut self,
        device: DeviceIndex,
        count: usize,
        reserve: Reserve,
        mut each: impl FnMut(usize),
    ) -> bool {
        let own = match reserve {
            Reserve::Spend => self.reserved[usize::from(device.0)] as usize,
            Reserve::Keep => 0,
        };
        // Another device's reserve may be more than is free, and must not take away from this one's.
        if count > self.free_pages.min(own + self.free_pages()) {
            return false;
        }
        let to_leave = self.free_pages - count;
        while self.free_pages > to_leave
            && let Some(index) = self.runs.highest_word(&self.in_use)
        {
            while self.free_pages > to_leave
                && let Some(bit) = self.in_use.word(index).checked_ilog2()
            {
                let page = index * WORD + bit as usize;
                self.in_use.0[index] |= 1 << bit;
                self.holders[page] = Holder::Firmware(device).byte();
                self.free_pages -= 1;
                each(page);
            }
            self.runs
                .refresh(&self.in_use, index * WORD..(index + 1) * WORD);
        }
        true
    }

    /// Frees a page that a device's firmware hands back, provided that it really had it.
    pub(super) fn take_back(&mut self, device: DeviceIndex, page: usize) -> bool {
        let had_it = self.holders.get(page) == Some(&Holder::Firmware(device).byte());
        if had_it {
            self.holders[page] = Holder::None.byte();
            self.free(page..page + 1);
        }
        had_it
    }

    /// Frees all that only this device was still holding, and what was kept for it.
    pub(super) fn device_was_reset(&mut self, device: DeviceIndex) {
        self.reserve(device, 0);
        let its = [Holder::Firmware(device), Holder::Orphaned(device)].map(Holder::byte);
        for (page, holder) in self.holders.iter_mut().enumerate() {
            if its.contains(holder) {
                *holder = Holder::None.byte();
                self.in_use.0[page / WORD] &= !(1 << (page % WORD));
                self.free_pages += 1;
            }
        }
        self.runs.refresh(&self.in_use, 0..self.holders.len());
    }
}

#[cfg(test)]
mod tests;
