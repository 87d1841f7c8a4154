//! Static memory like that which a recorded card had.

use std::cell::Cell;

use bluebell::{MIB, Memory, sizing};

use super::Divergence;
use crate::report::{Entry, Report};

const PAGE: usize = 4096;
/// A report that claims more is not given it.
const MOST_BYTES: u64 = 64 << 30;
/// A key's list of pages is shorter the more low bits a bus address shares with the CPU's.
const ALIGNMENT: usize = 2 * MIB;

thread_local! {
    /// Static memory is never freed, so the next replay takes the same if it can. With it is the
    /// offset of its bus address in [`ALIGNMENT`].
    static LAST: Cell<Option<(Memory, usize)>> = const { Cell::new(None) };
}

pub(super) fn like_that_of(report: &Report) -> Result<Memory, Divergence> {
    let (usable, asked) = (
        report.header.usable_memory,
        report.header.options.static_memory(),
    );
    let bus = report.entries().find_map(|entry| match entry {
        Entry::Mapped(address) => Some(*address as usize),
        _ => None,
    });
    let offset = bus.unwrap_or(0) % ALIGNMENT;
    let suits = |&(last, at): &(Memory, usize)| (last.free_bytes() as u64, at) == (usable, offset);
    if let Some((memory, _)) = LAST.get().filter(suits) {
        return Ok(memory);
    }

    let wrong = || {
        Divergence(format!(
            "a replay cannot have {usable} bytes of static memory"
        ))
    };
    let mut totals = (usable..=asked.min(MOST_BYTES)).step_by(PAGE);
    let total = totals.find(|&total| sizing::usable_memory(total) == usable);
    let total = total.ok_or_else(wrong)? as usize;
    let bytes = vec![0; total + ALIGNMENT].leak();
    // The allocator keeps the first pages for itself, and the card is shown the rest.
    let shown = bytes.as_ptr().addr() + total - usable as usize;
    let start = offset.wrapping_sub(shown) % ALIGNMENT;
    let memory = Memory::new(&mut bytes[start..][..total]).map_err(|_| wrong())?;
    LAST.set(Some((memory, offset)));
    Ok(memory)
}
