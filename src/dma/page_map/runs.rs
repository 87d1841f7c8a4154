//! An index that finds free pages in a number of steps that no amount of holes can raise.
//!
//! It is a binary tree over a bitmap. Each node knows the free runs at both ends of its pages, and
//! the longest among them.

use core::ops::Range;

pub(super) const WORD: usize = u64::BITS as usize;
/// So many words of the bitmap are a leaf. The tree then takes no more room than the bitmap does.
const LEAF: usize = 4;

/// A bitmap, whose set bits are free pages.
pub(super) trait Free {
    /// Zero beyond the end.
    fn word(&self, index: usize) -> u64;
}

/// The free runs of some adjacent pages.
#[derive(Clone, Copy, Default)]
struct Span {
    first: usize,
    last: usize,
    longest: usize,
}

impl Span {
    fn of_word(word: u64) -> Self {
        let (first, last) = (word.trailing_ones(), word.leading_ones());
        let (mut rest, mut inner) = (word.unbounded_shr(first).unbounded_shl(first + last), 0);
        while rest != 0 {
            (rest, inner) = (rest & rest << 1, inner + 1);
        }
        Self {
            first: first as usize,
            last: last as usize,
            longest: first.max(last).max(inner) as usize,
        }
    }

    /// With `next` after it, given the pages in each.
    fn join(self, next: Self, [own_pages, next_pages]: [usize; 2]) -> Self {
        let run_on = |run, pages, beyond| if run == pages { run + beyond } else { run };
        Self {
            first: run_on(self.first, own_pages, next.first),
            last: run_on(next.last, next_pages, self.last),
            longest: self.longest.max(next.longest).max(self.last + next.first),
        }
    }

    fn pack(self) -> [u64; 2] {
        [
            (self.first as u64) << 32 | self.last as u64,
            self.longest as u64,
        ]
    }

    fn unpack([ends, longest]: [u64; 2]) -> Self {
        Self {
            first: (ends >> 32) as usize,
            last: ends as u32 as usize,
            longest: longest as usize,
        }
    }
}

pub(super) struct Runs {
    root: Span,
    /// Each node parts its leaves at another boundary, and keeps its two halves under that one.
    halves: &'static mut [[[u64; 2]; 2]],
}

/// The leaf that the upper half of these starts with, unless there is only one.
fn middle(leaves: &Range<usize>) -> Option<usize> {
    (leaves.len() > 1).then(|| leaves.start + leaves.len() / 2)
}

impl Runs {
    /// For a bitmap with as many words as `room`, none of them free yet. `room` is zeroed.
    pub(super) fn new(room: &'static mut [u64]) -> Self {
        let boundaries = room.len().saturating_sub(1) / LEAF;
        Self {
            root: Span::default(),
            halves: &mut room.as_chunks_mut().0.as_chunks_mut().0[..boundaries],
        }
    }

    fn leaves(&self) -> Range<usize> {
        0..self.halves.len() + 1
    }

    fn halves(&self, middle: usize) -> [Span; 2] {
        #[cfg(test)]
        super::tests::count_step();
        self.halves[middle - 1].map(Span::unpack)
    }

    pub(super) fn longest(&self) -> usize {
        self.root.longest
    }

    /// Takes in a change to these pages.
    pub(super) fn refresh(&mut self, free: &impl Free, pages: Range<usize>) {
        let changed = pages.start / (LEAF * WORD)..pages.end.div_ceil(LEAF * WORD);
        self.root = self.refresh_node(free, self.leaves(), &changed);
    }

    fn refresh_node(
        &mut self,
        free: &impl Free,
        leaves: Range<usize>,
        changed: &Range<usize>,
    ) -> Span {
        let Some(middle) = middle(&leaves) else {
            return (0..LEAF).fold(Span::default(), |span, at| {
                let word = free.word(leaves.start * LEAF + at);
                span.join(Span::of_word(word), [at * WORD, WORD])
            });
        };
        let ([mut lower, mut upper], parts) = (
            self.halves(middle),
            [leaves.start..middle, middle..leaves.end],
        );
        if changed.start < middle {
            lower = self.refresh_node(free, parts[0].clone(), changed);
        }
        if changed.end > middle {
            upper = self.refresh_node(free, parts[1].clone(), changed);
        }
        self.halves[middle - 1] = [lower.pack(), upper.pack()];
        lower.join(upper, parts.map(|leaves| leaves.len() * LEAF * WORD))
    }

    /// Where the lowest run of `count` free pages starts.
    pub(super) fn lowest(&self, free: &impl Free, count: usize) -> Option<usize> {
        if count > self.longest() {
            return None;
        }
        let mut leaves = self.leaves();
        while let Some(middle) = middle(&leaves) {
            match self.halves(middle) {
                [lower, _] if lower.longest >= count => leaves.end = middle,
                [lower, upper] if lower.last + upper.first >= count => {
                    return Some(middle * LEAF * WORD - lower.last);
                }
                _ => leaves.start = middle,
            }
        }
        let mut run = 0;
        for index in leaves.start * LEAF..leaves.end * LEAF {
            let word = free.word(index);
            let span = Span::of_word(word);
            if run + span.first >= count {
                return Some(index * WORD - run);
            }
            if span.longest >= count {
                let starts = (1..count).fold(word, |starts, _| starts & starts >> 1);
                return Some(index * WORD + starts.trailing_zeros() as usize);
            }
            run = span.last + if span.last == WORD { run } else { 0 };
        }
        None
    }

    /// The highest word of the bitmap that has a free page.
    pub(super) fn highest_word(&self, free: &impl Free) -> Option<usize> {
        let mut leaves = self.leaves();
        while let Some(middle) = middle(&leaves) {
            match self.halves(middle) {
                [_, upper] if upper.longest > 0 => leaves.start = middle,
                _ => leaves.end = middle,
            }
        }
        (leaves.start * LEAF..leaves.end * LEAF).rfind(|&index| free.word(index) != 0)
    }
}
