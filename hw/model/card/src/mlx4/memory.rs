//! The host memory that the firmware works in: its own area, context memory (ICM) and the pages
//! that translate it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::caps::MAX_ICM;
use super::command::Call;
use super::layout::mapping;
use super::{Mlx4, Stage};
use crate::common::buffer::{PAGE_SHIFT, PAGE_SIZE};
use crate::common::held::FirmwarePages;
use crate::common::refusal::Outcome;
use crate::machine::Machine;
use crate::profile::Figure;
use crate::violation::{Violation, require, violation};

/// The auxiliary area holds 8 bytes for each page of ICM, mapped or not, and these pages besides.
/// That gives the 9068 KiB which a ConnectX-3 asked for 4596096 KiB.
const AUX_OVERHEAD: u64 = 22;
const AUX_ENTRIES_PER_PAGE: u64 = PAGE_SIZE / 8;
/// Linux maps in chunks of this size, and its last may run past the size that it set.
const CHUNK: u64 = 256 << 10;
/// Bounds the work of one command: 1 GiB.
const MAX_LOG_PAGES: u32 = 18;

#[derive(Default)]
pub(super) struct Memory {
    pub(super) held: FirmwarePages,
    area: Vec<u64>,
    aux: Vec<u64>,
    pub(super) icm_size: u64,
    /// The bus address of each mapped page, by its number.
    icm: BTreeMap<u64, u64>,
}

fn page_numbers(range: &Range<u64>) -> Range<u64> {
    range.start >> PAGE_SHIFT..range.end.div_ceil(PAGE_SIZE)
}

impl Memory {
    fn aux_pages(&self) -> u64 {
        self.icm_size.div_ceil(PAGE_SIZE * AUX_ENTRIES_PER_PAGE) + AUX_OVERHEAD
    }

    pub(super) fn check_mapped(&self, what: &str, range: &Range<u64>) -> Result<(), Violation> {
        match page_numbers(range).find(|page| !self.icm.contains_key(page)) {
            Some(page) => Err(violation!(
                BadIcm,
                "{what} lies at ICM {:#x}, which is not mapped",
                range.start.max(page << PAGE_SHIFT)
            )),
            None => Ok(()),
        }
    }

    pub(super) fn read(
        &self,
        machine: &mut Machine,
        what: &str,
        range: Range<u64>,
    ) -> Result<Vec<u8>, Violation> {
        self.check_mapped(what, &range)?;
        let mut bytes = Vec::new();
        for (page, bus) in self.icm.range(page_numbers(&range)) {
            let first = page << PAGE_SHIFT;
            let (start, end) = (range.start.max(first), range.end.min(first + PAGE_SIZE));
            let done = bytes.len();
            bytes.resize(done + (end - start) as usize, 0);
            machine.read(bus + start - first, &mut bytes[done..])?;
        }
        Ok(bytes)
    }

    /// Writes an entry, which never crosses a page.
    pub(super) fn write(
        &self,
        machine: &mut Machine,
        what: &str,
        at: u64,
        entry: &[u8],
    ) -> Result<(), Violation> {
        self.check_mapped(what, &(at..at + entry.len() as u64))?;
        machine.write(self.icm[&(at >> PAGE_SHIFT)] + at % PAGE_SIZE, entry)
    }
}

/// Each page that a command lists: its number in ICM, and its bus address.
fn listed(input: &[u8]) -> Result<Vec<(u64, u64)>, Violation> {
    let mut pages = Vec::new();
    for entry in input.as_chunks::<16>().0 {
        let count = 1 << mapping::LOG2SIZE.at_most(entry, MAX_LOG_PAGES)?;
        let (virtual_page, page) = (mapping::VA.get64(entry), mapping::PA.get64(entry));
        require!(
            page.is_multiple_of(count),
            BadField,
            "{count} pages at {:#x} are not aligned to their size",
            page << PAGE_SHIFT
        );
        let fits = pages.len() as u64 + count <= 1 << MAX_LOG_PAGES;
        require!(fits, OverLimit, "it maps more than 1 GiB");
        pages.extend((0..count).map(|n| (virtual_page + n, (page + n) << PAGE_SHIFT)));
    }
    Ok(pages)
}

fn give(card: &mut Mlx4, call: &Call) -> Result<Vec<u64>, Violation> {
    let pages = Vec::from_iter(listed(&call.input)?.into_iter().map(|(_, bus)| bus));
    (card.resources.memory.held).give(&mut card.machine, pages.iter().copied(), true)?;
    Ok(pages)
}

fn release(card: &mut Mlx4, pages: Vec<u64>) {
    for page in pages {
        (card.resources.memory.held).release(&mut card.machine, page, true);
    }
}

pub(super) fn map_fa(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let pages = give(card, call)?;
    card.resources.memory.area.extend(pages);
    Ok(())
}

pub(super) fn run_fw(card: &mut Mlx4, _: &Call, _: &mut [u8]) -> Outcome {
    let needed = card.resources.figure(Figure::FwPages) as usize;
    let owed = needed.saturating_sub(card.resources.memory.area.len());
    require!(
        owed == 0,
        OutOfOrder,
        "{owed} pages of the firmware area are owed"
    );
    card.stage = Stage::Running;
    Ok(())
}

pub(super) fn unmap_fa(card: &mut Mlx4, _: &Call, _: &mut [u8]) -> Outcome {
    let memory = &mut card.resources.memory;
    require!(
        memory.aux.is_empty(),
        OutOfOrder,
        "the auxiliary area is still mapped"
    );
    let pages = std::mem::take(&mut memory.area);
    (memory.icm_size, card.stage) = (0, Stage::Booted);
    release(card, pages);
    Ok(())
}

pub(super) fn set_icm_size(card: &mut Mlx4, call: &Call, output: &mut [u8]) -> Outcome {
    let (memory, size) = (&mut card.resources.memory, call.param);
    require!(
        memory.aux.is_empty(),
        OutOfOrder,
        "the auxiliary area is mapped"
    );
    require!(
        size <= MAX_ICM,
        OverLimit,
        "{size} bytes are over max_icm_size"
    );
    require!(
        size > 0 && size.is_multiple_of(PAGE_SIZE),
        BadField,
        "{size} bytes are not one or more whole pages"
    );
    memory.icm_size = size;
    output.copy_from_slice(&memory.aux_pages().to_be_bytes());
    Ok(())
}

pub(super) fn map_aux(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let sized = card.resources.memory.icm_size > 0;
    require!(sized, OutOfOrder, "SET_ICM_SIZE comes first");
    let pages = give(card, call)?;
    card.resources.memory.aux.extend(pages);
    Ok(())
}

pub(super) fn unmap_aux(card: &mut Mlx4, _: &Call, _: &mut [u8]) -> Outcome {
    let memory = &mut card.resources.memory;
    let left = memory.icm.len();
    require!(
        left == 0,
        OutOfOrder,
        "{left} pages of ICM are still mapped"
    );
    let pages = std::mem::take(&mut memory.aux);
    release(card, pages);
    Ok(())
}

pub(super) fn map_icm(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let memory = &mut card.resources.memory;
    let owed = memory.aux_pages().saturating_sub(memory.aux.len() as u64);
    require!(
        owed == 0,
        OutOfOrder,
        "{owed} pages of the auxiliary area are owed"
    );
    let (size, mut added) = (memory.icm_size, BTreeMap::new());
    for (page, bus) in listed(&call.input)? {
        let inside = page < size.next_multiple_of(CHUNK) >> PAGE_SHIFT;
        require!(
            inside,
            BadIcm,
            "ICM page {page:#x} is past the size {size:#x}"
        );
        let fresh = added.insert(page, bus).is_none() && !memory.icm.contains_key(&page);
        require!(
            fresh,
            BadIcm,
            "ICM {:#x} is mapped twice",
            page << PAGE_SHIFT
        );
    }
    (memory.held).give(&mut card.machine, added.values().copied(), false)?;
    memory.icm.extend(added);
    Ok(())
}

/// Pages after the first need not be mapped: Linux always gives back a whole chunk.
pub(super) fn unmap_icm(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let (start, count) = (call.param, u64::from(call.modifier));
    require!(
        start.is_multiple_of(PAGE_SIZE) && start < MAX_ICM && count > 0,
        BadField,
        "{count} pages at {start:#x} are no range of ICM"
    );
    let range = start..start + count * PAGE_SIZE;
    (card.resources.memory).check_mapped("the first page", &(start..start + 1))?;
    if card.stage == Stage::Initialized {
        card.check_unused(&range)?;
    }
    let memory = &mut card.resources.memory;
    for (_, bus) in memory.icm.extract_if(page_numbers(&range), |_, _| true) {
        memory.held.release(&mut card.machine, bus, false);
    }
    Ok(())
}
