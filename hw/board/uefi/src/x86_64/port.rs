//! The I/O port space.

use core::arch::asm;

/// An I/O port. Any access to one may have side effects, so each is `unsafe`: the caller knows
/// the device there, and that the access cannot make it write to memory.
#[derive(Clone, Copy)]
pub(crate) struct Port(pub(crate) u16);

impl Port {
    pub(crate) unsafe fn read(self) -> u8 {
        let value;
        // SAFETY: the caller's.
        unsafe { asm!("in al, dx", in("dx") self.0, out("al") value, options(nostack)) };
        value
    }

    pub(crate) unsafe fn write(self, value: u8) {
        // SAFETY: the caller's.
        unsafe { asm!("out dx, al", in("dx") self.0, in("al") value, options(nostack)) };
    }

    /// Reads 1, 2 or 4 bytes in one access.
    pub(crate) unsafe fn read_wide(self, bytes: u8) -> u32 {
        let mut value = 0;
        // SAFETY: the caller's.
        unsafe {
            match bytes {
                1 => value = self.read().into(),
                2 => asm!("in ax, dx", in("dx") self.0, inout("eax") value, options(nostack)),
                _ => asm!("in eax, dx", in("dx") self.0, out("eax") value, options(nostack)),
            }
        }
        value
    }

    /// Writes 1, 2 or 4 bytes in one access.
    pub(crate) unsafe fn write_wide(self, bytes: u8, value: u32) {
        // SAFETY: the caller's.
        unsafe {
            match bytes {
                1 => self.write(value as u8),
                2 => asm!("out dx, ax", in("dx") self.0, in("eax") value, options(nostack)),
                _ => asm!("out dx, eax", in("dx") self.0, in("eax") value, options(nostack)),
            }
        }
    }
}
