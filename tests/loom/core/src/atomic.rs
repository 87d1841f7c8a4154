//! The atomics' methods, each as a load, a store or an update of a twin.

#![expect(missing_docs, reason = "as in `core`")]

use core::sync::atomic::{self as real, Ordering};
use std::ptr;

use crate::model::in_force;
use crate::twins::{self, Twin};

macro_rules! atomic {
    ($name:ident $(<$t:ident>)?, $value:ty, $to_word:expr, $from_word:expr) => {
        #[derive(Debug, Default)]
        #[repr(transparent)]
        pub struct $name$(<$t>)?(real::$name$(<$t>)?);

        impl$(<$t>)? From<$value> for $name$(<$t>)? {
            fn from(value: $value) -> Self {
                Self::new(value)
            }
        }

        impl$(<$t>)? $name$(<$t>)? {
            pub const fn new(value: $value) -> Self {
                Self(real::$name::new(value))
            }

            /// The memory itself always has the newest value.
            fn newest(&self) -> $value {
                self.0.load(Ordering::Relaxed)
            }

            /// Waits for loom to give this core its turn.
            fn twin(&self) -> Option<Twin> {
                twins::of_atomic(ptr::from_ref(self).addr(), || $to_word(self.newest()))
            }

            #[track_caller]
            pub fn load(&self, order: Ordering) -> $value {
                match self.twin() {
                    Some(twin) => $from_word(twin.load(in_force(order))),
                    None => self.newest(),
                }
            }

            #[track_caller]
            pub fn store(&self, value: $value, order: Ordering) {
                if let Some(twin) = self.twin() {
                    twin.store($to_word(value), in_force(order));
                }
                self.0.store(value, Ordering::Relaxed);
            }

            #[track_caller]
            fn update(&self, order: Ordering, change: impl FnOnce($value) -> $value) -> $value {
                let twin = self.twin();
                let value = change(self.newest());
                if let Some(twin) = twin {
                    twin.swap($to_word(value), in_force(order));
                }
                self.0.swap(value, Ordering::Relaxed)
            }

            #[track_caller]
            pub fn swap(&self, value: $value, order: Ordering) -> $value {
                self.update(order, |_| value)
            }

            #[track_caller]
            pub fn compare_exchange(
                &self,
                expected: $value,
                value: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                match self.twin() {
                    Some(twin) if self.newest() == expected => {
                        twin.swap($to_word(value), in_force(success));
                    }
                    Some(twin) => twin.load_newest(in_force(failure)),
                    None => {}
                }
                self.0.compare_exchange(expected, value, success, failure)
            }
        }
    };
}

macro_rules! integers {
    ($($name:ident $value:ty),*) => {$(
        atomic!($name, $value, |value| value as u64, |word| word as $value);

        impl $name {
            #[track_caller]
            pub fn fetch_add(&self, value: $value, order: Ordering) -> $value {
                self.update(order, |old| old.wrapping_add(value))
            }

            #[track_caller]
            pub fn fetch_sub(&self, value: $value, order: Ordering) -> $value {
                self.update(order, |old| old.wrapping_sub(value))
            }

            #[track_caller]
            pub fn fetch_max(&self, value: $value, order: Ordering) -> $value {
                self.update(order, |old| old.max(value))
            }
        }
    )*};
}

integers!(AtomicU8 u8, AtomicU16 u16, AtomicU32 u32, AtomicU64 u64, AtomicUsize usize);
atomic!(AtomicBool, bool, u64::from, |word| word != 0);
atomic!(
    AtomicPtr<T>,
    *mut T,
    |pointer: *mut T| pointer.expose_provenance() as u64,
    |word| ptr::with_exposed_provenance_mut(word as usize)
);

#[track_caller]
pub fn fence(order: Ordering) {
    if twins::exist() && in_force(order) != Ordering::Relaxed {
        loom::sync::atomic::fence(order);
    }
}

/// The library has these only where the other core waits for long enough to see what came before.
/// Loom has no time, so a check puts a [`fence`] in place of that wait, and this is its other half.
#[track_caller]
pub fn compiler_fence(order: Ordering) {
    fence(order);
}
