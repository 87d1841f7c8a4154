//! The I/O port space.

use core::arch::asm;

/// An I/O port. Any access to one may have side effects, so each is `unsafe`: the caller knows
/// the device there, and that the access cannot make it write to memory.
#[derive(Clone, Copy)]
pub(super) struct Port(pub(super) u16);

macro_rules! accessors {
    ($read:ident, $write:ident, $int:ty, $register:tt, $input:literal, $output:literal) => {
        pub(super) unsafe fn $read(self) -> $int {
            let value;
            // SAFETY: the caller's.
            unsafe { asm!($input, in("dx") self.0, out($register) value, options(nostack)) };
            value
        }

        pub(super) unsafe fn $write(self, value: $int) {
            // SAFETY: the caller's.
            unsafe { asm!($output, in("dx") self.0, in($register) value, options(nostack)) };
        }
    };
}

impl Port {
    accessors!(read_u8, write_u8, u8, "al", "in al, dx", "out dx, al");
    accessors!(read_u16, write_u16, u16, "ax", "in ax, dx", "out dx, ax");
    accessors!(read_u32, write_u32, u32, "eax", "in eax, dx", "out dx, eax");
}
