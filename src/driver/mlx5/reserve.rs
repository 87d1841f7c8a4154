//! The pages that are kept free for what the firmware asks for once it runs.
//!
//! It asks when objects are first made, and nothing says beforehand for how many. By then a program
//! may have taken all the memory that it could get.

use super::ledger::{Function, Ledger};
use crate::Error;
use crate::dma::{Mapping, Reserve};
use crate::sizing::footprint::{PAGE, card_and_domain, giving_mailboxes};
use crate::sizing::{Family, reserved_pages};

#[derive(Clone, Copy)]
pub(super) struct Provision {
    /// Whether we are a BlueField's Arm side, whose host has no share in the reserve.
    is_embedded: bool,
    startup_pages: u32,
}

impl Provision {
    /// Starts the reserve of a function that has just been given the last of its `startup_pages`.
    pub(super) fn new(mapping: Mapping, own: Function, startup_pages: u32) -> Result<Self, Error> {
        let (startup, free) = (u64::from(startup_pages), mapping.memory.free_bytes() as u64);
        let later = reserved_pages(startup);
        let pages = later + giving_mailboxes(later);
        if pages * PAGE as u64 > free {
            return Err(Error::CardNeedsMemory {
                pages: startup + later,
                needed: card_and_domain(Family::Mlx5, startup),
                free: free + startup * PAGE as u64,
            });
        }
        mapping.reserve(pages as usize);
        Ok(Self {
            is_embedded: own.is_embedded,
            startup_pages,
        })
    }

    pub(super) fn share_of(self, function: Function) -> Reserve {
        match function.is_embedded == self.is_embedded {
            true => Reserve::Spend,
            false => Reserve::Keep,
        }
    }

    /// The pages that were reserved, or those given since bring-up if they are more.
    pub(super) fn later_pages(self, ledger: &Ledger) -> u32 {
        self.given(ledger).max(self.expected()) as u32
    }

    /// Reserves what is still expected, and its mailboxes but for those of `listed` pages.
    pub(super) fn update(self, mapping: Mapping, ledger: &Ledger, listed: u32) {
        let mailboxes = giving_mailboxes(self.expected());
        let pages = self.expected().saturating_sub(self.given(ledger))
            + mailboxes.saturating_sub(giving_mailboxes(listed.into()));
        mapping.reserve(pages as usize);
    }

    fn expected(self) -> u64 {
        reserved_pages(self.startup_pages.into())
    }

    fn given(self, ledger: &Ledger) -> u64 {
        let held = ledger.held_on_side(self.is_embedded);
        held.saturating_sub(self.startup_pages).into()
    }
}
