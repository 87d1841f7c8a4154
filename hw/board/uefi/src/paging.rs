//! Page tables that map the image and the registers in use, each at its physical address, and
//! nothing else. A stray pointer is then a fault.

use core::ops::Range;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use bluebell::platform::PlatformError;

use crate::arch::paging::{LINK, address_bits, flush, flush_everywhere, leaf, levels, switch_to};
use crate::cores::Lock;
use crate::image;

const PAGE_BITS: u32 = 12;
const INDEX_BITS: u32 = 9;
const ENTRIES: usize = 1 << INDEX_BITS;
const PAGE: usize = 1 << PAGE_BITS;
const LARGE_PAGE: usize = PAGE << INDEX_BITS;
const ADDRESS: u64 = 0x000f_ffff_ffff_f000;

const TABLES_FULL: PlatformError = PlatformError("the page tables are full");

/// What a range is for.
#[derive(Clone, Copy)]
pub(crate) enum Mapping {
    Code,
    ReadOnly,
    Data,
    ConfigSpace,
    Uncached,
    WriteCombining,
}

#[repr(C, align(4096))]
struct Table([AtomicU64; ENTRIES]);

/// The first is the root. Every core walks them, and only the owner of [`CHANGING`] writes.
static TABLES: [Table; 192] = [const { Table([const { AtomicU64::new(0) }; _]) }; _];
static TABLES_USED: AtomicUsize = AtomicUsize::new(1);
static CHANGING: Lock = Lock::new();

/// Leaves UEFI's page tables for our own.
///
/// # Safety
///
/// Nothing outside the image may be in use.
pub(crate) unsafe fn init() {
    for (range, mapping) in [
        (image::text(), Mapping::Code),
        (image::rodata(), Mapping::ReadOnly),
        (image::data(), Mapping::Data),
        (image::stack(), Mapping::Data),
        (image::spare(), Mapping::Data),
    ] {
        let filled = fill(range, mapping).is_ok();
        assert!(
            filled,
            "the image takes a table for each GiB, and a few more"
        );
    }
    // SAFETY: the new tables map the whole image where it is.
    unsafe { switch_to(TABLES.as_ptr().addr()) };
}

/// Maps whole pages for every core, or changes how they are mapped.
///
/// # Safety
///
/// `range` is what `mapping` is for, and no core still uses it as anything else.
pub(crate) unsafe fn map(range: Range<usize>, mapping: Mapping) -> Result<(), PlatformError> {
    if range.end > 1 << address_bits() {
        return Err(PlatformError("the registers lie too high to map"));
    }
    let result = CHANGING.with(|| fill(range, mapping));
    // No core has cached an entry that was empty.
    flush();
    result
}

fn fill(range: Range<usize>, mapping: Mapping) -> Result<(), PlatformError> {
    let mut address = range.start & !(PAGE - 1);
    while address < range.end {
        // A device's registers take small pages, so that any of them can be mapped anew.
        let is_large = matches!(mapping, Mapping::Data | Mapping::ConfigSpace)
            && address.is_multiple_of(LARGE_PAGE)
            && range.end - address >= LARGE_PAGE;
        let (entry, value) = (
            entry(address, is_large.into())?,
            address as u64 | leaf(mapping, is_large),
        );
        // A live entry changes by way of an invalid one, so that no two cores disagree on its type.
        if ![0, value].contains(&entry.load(Relaxed)) {
            entry.store(0, Relaxed);
            flush_everywhere();
        }
        entry.store(value, Relaxed);
        address += if is_large { LARGE_PAGE } else { PAGE };
    }
    Ok(())
}

/// Finds the entry for `address` at `level`, 0 being the last, and makes the tables above it.
fn entry(address: usize, level: u32) -> Result<&'static AtomicU64, PlatformError> {
    let index = |level| (address >> (PAGE_BITS + INDEX_BITS * level)) % ENTRIES;
    let mut table = &TABLES[0];
    for upper in (level + 1..levels()).rev() {
        let link = &table.0[index(upper)];
        if link.load(Relaxed) == 0 {
            let fresh = TABLES.get(TABLES_USED.fetch_add(1, Relaxed));
            let fresh: *const Table = fresh.ok_or(TABLES_FULL)?;
            link.store(fresh as u64 | LINK, Relaxed);
        }
        let offset = (link.load(Relaxed) & ADDRESS).wrapping_sub(TABLES.as_ptr() as u64);
        table = (TABLES.get(offset as usize / PAGE)).ok_or(TABLES_FULL)?;
    }
    Ok(&table.0[index(level)])
}
