//! A stack of places in a CQ's table, which spares the control path and the poll a search of it.

use core::ptr::NonNull;

pub(super) struct Places {
    indices: NonNull<[u16]>,
    len: usize,
}

// SAFETY: it stands for a `&mut [u16]`.
unsafe impl Send for Places {}
// SAFETY: as for `Send`.
unsafe impl Sync for Places {}

impl Places {
    /// # Safety
    ///
    /// `indices` are initialised, and the stack's own for as long as it is used.
    pub(super) unsafe fn new(indices: NonNull<[u16]>) -> Self {
        Self { indices, len: 0 }
    }

    fn all(&mut self) -> &mut [u16] {
        // SAFETY: `new`'s promise.
        unsafe { self.indices.as_mut() }
    }

    /// There is room for each place once.
    pub(super) fn push(&mut self, index: u16) {
        let at = self.len;
        self.all()[at] = index;
        self.len += 1;
    }

    pub(super) fn top(&mut self) -> Option<u16> {
        let at = self.len.checked_sub(1)?;
        Some(self.all()[at])
    }

    pub(super) fn pop(&mut self) -> Option<u16> {
        self.top().inspect(|_| self.len -= 1)
    }

    /// Takes the topmost that `suits`, or else the top.
    pub(super) fn pop_preferring(&mut self, suits: impl Fn(u16) -> bool) -> Option<u16> {
        let len = self.len;
        let stacked = &mut self.all()[..len];
        if let Some(at) = stacked.iter().rposition(|&index| suits(index)) {
            stacked.swap(at, len - 1);
        }
        self.pop()
    }
}
