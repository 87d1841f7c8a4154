//! A stand-in for `core`, whose atomics and cells loom watches.
//!
//! Loom's own types have another size and no `const` constructor, so they cannot lie in a static or
//! in a ring. These have the real layout. While [`model::on_two_cores`] runs, each finds a loom
//! *twin* by its address, and at any other time it is plain memory.

pub use core::*;

mod atomic;
pub mod model;
mod twins;

/// `core::cell`, with an `UnsafeCell` that is checked for races.
pub mod cell {
    pub use core::cell::*;

    /// A pointer does not say what it is for, so taking one counts as a write.
    #[derive(Debug, Default)]
    #[repr(transparent)]
    pub struct UnsafeCell<T: ?Sized>(core::cell::UnsafeCell<T>);

    #[expect(missing_docs, reason = "as in `core`")]
    impl<T> UnsafeCell<T> {
        pub const fn new(value: T) -> Self {
            Self(core::cell::UnsafeCell::new(value))
        }

        #[track_caller]
        pub fn get(&self) -> *mut T {
            crate::model::touch(self);
            self.0.get()
        }

        pub fn get_mut(&mut self) -> &mut T {
            self.0.get_mut()
        }

        pub fn into_inner(self) -> T {
            self.0.into_inner()
        }
    }
}

/// `core::hint`, where a core that spins gives way to the other.
pub mod hint {
    pub use core::hint::*;

    pub use crate::model::spin_loop;
}

/// `core::sync`.
pub mod sync {
    /// `core::sync::atomic`. It names each item, so that none can slip past loom.
    pub mod atomic {
        pub use core::sync::atomic::Ordering;

        pub use crate::atomic::*;
    }
}
