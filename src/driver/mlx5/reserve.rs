//! The pages that are kept free for what the firmware asks for once it runs.
//!
//! It asks when objects are first made, and nothing says beforehand for how many. By then a program
//! may have taken all the memory that it could get.

use super::page_accounts::{Function, PageAccounts};
use crate::dma::{Mapping, Reserve};
use crate::sizing::Family;
use crate::sizing::footprint::{PAGE, card_and_domain, giving_mailboxes};
use crate::sizing::reserved_pages;
use crate::verbs::types::Error;

#[derive(Clone, Copy)]
pub(super) struct PageReserve {
    /// Whether we are a BlueField's Arm side, whose host has no share in the reserve.
    is_embedded: bool,
    startup_pages: u32,
}

impl PageReserve {
    /// Starts the reserve of a function that has just been given the last of its `startup_pages`.
    pub(super) fn new(mapping: Mapping, own: Function, startup_pages: u32) -> Result<Self, Error> {
        let (startup, free) = (u64::from(startup_pages), mapping.memory.free_bytes() as u64);
        let later = reserved_pages(startup);
        let pages = later + giving_mailboxes(later);
        if !mapping.reserve_if_free(pages as u32) {
            return Err(Error::CardNeedsMemory {
                pages: startup + later,
                needed: card_and_domain(Family::Mlx5, startup),
                free: free + startup * PAGE as u64,
            });
        }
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
    pub(super) fn later_pages(self, accounts: &PageAccounts) -> u32 {
        self.given(accounts).max(self.expected()) as u32
    }

    /// Reserves what is still expected, and its mailboxes but for those of `listed` pages.
    pub(super) fn update(self, mapping: Mapping, accounts: &PageAccounts, listed: u32) {
        let mailboxes = giving_mailboxes(self.expected());
        let pages = self.expected().saturating_sub(self.given(accounts))
            + mailboxes.saturating_sub(giving_mailboxes(listed.into()));
        mapping.reserve(pages as u32);
    }

    fn expected(self) -> u64 {
        reserved_pages(self.startup_pages.into())
    }

    fn given(self, accounts: &PageAccounts) -> u64 {
        let held = accounts.held_on_side(self.is_embedded);
        held.saturating_sub(self.startup_pages).into()
    }
}
