//! How much of a core's stack has been used.

use core::ops::Range;
use core::ptr;

use crate::cores::Area;
use crate::image;

/// What an unused stack is filled with.
const PAINT: u64 = 0xb1be_b1be_b1be_b1be;

fn words(stack: Range<usize>) -> impl Iterator<Item = *mut u64> {
    (stack.step_by(size_of::<u64>())).map(ptr::with_exposed_provenance_mut)
}

/// # Safety
///
/// `unused` is part of a stack, and is not in use.
pub(crate) unsafe fn paint(unused: Range<usize>) {
    // SAFETY: the caller's promise.
    words(unused).for_each(|word| unsafe { word.write_volatile(PAINT) });
}

/// The most bytes of this core's stack that have been in use so far, and the bytes that there are.
pub fn stack_use() -> (usize, usize) {
    let stack = Area::current().map_or(image::stack(), Area::stack);
    let size = stack.len();
    // SAFETY: the search ends at the first word that has ever been used.
    let unused = words(stack).take_while(|word| unsafe { word.read_volatile() } == PAINT);
    (size - unused.count() * size_of::<u64>(), size)
}
