//! Memory ordering between a core and the card.

#![expect(unsafe_code, reason = "the instructions only order accesses")]

use core::arch::asm;

/// An ordering that the driver needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub enum Barrier {
    /// Earlier writes to memory come before later ones: a descriptor, then its doorbell record.
    Write,
    /// Earlier writes to memory come before a later write to an uncached register.
    Doorbell,
    /// Earlier reads of memory come before later reads and writes: an entry's ownership, then the
    /// rest of it, then the index that gives it back.
    Read,
    /// Earlier writes, to memory or to write-combining registers, leave the core before any later
    /// write. It stands on both sides of a write to such registers.
    WriteCombining,
}

impl Barrier {
    /// Issues this architecture's barrier for a cache-coherent bus.
    #[inline(always)]
    pub fn issue(self) {
        // SAFETY: these instructions only order accesses. Without `nomem`, each also keeps the
        // compiler from moving accesses across it.
        unsafe {
            core::cfg_select! {
                // x86 keeps the other orders by itself. An empty block is cheaper than
                // `compiler_fence`, around which LLVM optimises less.
                target_arch = "x86_64" => {
                    match self {
                        Self::WriteCombining => asm!("sfence", options(nostack, preserves_flags)),
                        _ => asm!("", options(nostack, preserves_flags)),
                    }
                }
                // The card is in the outer shareable domain.
                target_arch = "aarch64" => {
                    match self {
                        Self::Write | Self::Doorbell => {
                            asm!("dmb oshst", options(nostack, preserves_flags));
                        }
                        Self::Read => asm!("dmb oshld", options(nostack, preserves_flags)),
                        Self::WriteCombining => asm!("dsb st", options(nostack, preserves_flags)),
                    }
                }
                _ => {
                    compile_error!("Bluebell has barriers for x86_64 and aarch64 only");
                }
            }
        }
    }
}
