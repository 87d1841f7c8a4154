//! Keeping the fast path's values in the CPU's registers.

#![expect(unsafe_code, reason = "an empty `asm!` block, which does nothing")]

use core::arch::asm;
use core::mem::ManuallyDrop;
use core::ops::{Deref, DerefMut};

/// The same value, worked out here and held in one register. The compiler would otherwise carry its
/// parts to each use, and run out of registers for the caller's code.
#[inline(always)]
pub(crate) fn in_register(mut value: usize) -> usize {
    // SAFETY: it has no instruction.
    unsafe { asm!("/* {} */", inout(reg) value, options(pure, nomem, nostack, preserves_flags)) };
    value
}

/// A copy of a value, which is written back when it is dropped, even by a panic.
///
/// The compiler reloads a field after each barrier or atomic access, but not a local variable.
pub(crate) struct Cached<'a, T: Copy> {
    value: T,
    home: &'a mut T,
}

impl<'a, T: Copy> Cached<'a, T> {
    #[inline(always)]
    pub(crate) fn new(home: &'a mut T) -> Self {
        Self { value: *home, home }
    }

    /// Leaves `stand_in` in the value's place, which is all that is there if this is forgotten.
    #[inline(always)]
    pub(crate) fn take(home: &'a mut T, stand_in: T) -> Self {
        let value = core::mem::replace(home, stand_in);
        Self { value, home }
    }
}

impl<T: Copy> Deref for Cached<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Copy> DerefMut for Cached<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: Copy> Drop for Cached<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.home = self.value;
    }
}

/// Some state, and a last step that is taken on it even if the caller's code panics first.
pub(crate) struct Finally<S, F: FnMut(&mut S)> {
    state: S,
    finish: F,
}

impl<S, F: FnMut(&mut S)> Finally<S, F> {
    #[inline(always)]
    pub(crate) fn new(state: S, finish: F) -> Self {
        Self { state, finish }
    }

    /// As dropping it, but sure to be inlined, so that the state can stay in registers.
    #[inline(always)]
    pub(crate) fn run(self) {
        let Self { state, finish } = &mut *ManuallyDrop::new(self);
        finish(state);
    }
}

impl<S, F: FnMut(&mut S)> Deref for Finally<S, F> {
    type Target = S;

    #[inline(always)]
    fn deref(&self) -> &S {
        &self.state
    }
}

impl<S, F: FnMut(&mut S)> DerefMut for Finally<S, F> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut S {
        &mut self.state
    }
}

impl<S, F: FnMut(&mut S)> Drop for Finally<S, F> {
    #[inline(always)]
    fn drop(&mut self) {
        (self.finish)(&mut self.state);
    }
}
