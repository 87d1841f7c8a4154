//! The host pages that the firmware keeps its state in.

use std::collections::BTreeSet;

use super::Mlx5;
use super::command::{CREATE_QP, INLINE_LEN, Outcome, check_output, unknown_mode};
use super::eq::Event;
use super::function::Function;
use super::layout::{function, header, page_count, pages_taken};
use crate::common::buffer::{Buffer, PAGE_SHIFT, addresses};
use crate::common::field::Field;
use crate::common::held::FirmwarePages;
use crate::fault::Fault;
use crate::machine::Machine;
use crate::profile::{Figure, Profile};
use crate::violation::{Violation, require, violation};

const BOOT_PAGES: u32 = 1;
const INIT_PAGES: u32 = 2;
const REGULAR_PAGES: u32 = 3;
const CANNOT_GIVE: u32 = 0;
const GIVE: u32 = 1;
const TAKE: u32 = 2;
const CREATE_MKEY: u16 = 0x200;
const CREATE_CQ: u16 = 0x400;

/// How far the firmware has come with the pages for its first objects.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Later {
    Unasked,
    Asked,
    Given,
}

pub(super) struct Pages {
    boot: i64,
    init: i64,
    later: i64,
    later_stage: Later,
    /// What the running firmware cannot spare.
    needed: i64,
    own: BTreeSet<u64>,
    /// With those of the host's functions.
    pub(super) held: FirmwarePages,
    pub(super) init_was_queried: bool,
    /// The driver said that it cannot meet the last request.
    pub(super) refused: bool,
}

impl Pages {
    pub(super) fn new(profile: &Profile) -> Self {
        let figure = |figure| profile.get(figure).unwrap_or(0).into();
        Self {
            boot: figure(Figure::BootPages),
            init: figure(Figure::InitPages),
            later: figure(Figure::LaterPages),
            later_stage: Later::Unasked,
            needed: 0,
            own: BTreeSet::new(),
            held: FirmwarePages::default(),
            init_was_queried: false,
            refused: false,
        }
    }

    pub(super) fn held(&self) -> usize {
        self.own.len()
    }

    fn lacking(&self, total: i64) -> i64 {
        total - self.held() as i64
    }

    /// Negative when pages are to spare.
    pub(super) fn shortfall(&self) -> i64 {
        self.lacking(self.needed)
    }

    pub(super) fn check_booted(&self) -> Result<(), Violation> {
        let lacking = self.lacking(self.boot);
        require!(lacking <= 0, OutOfOrder, "{lacking} boot pages are owed");
        Ok(())
    }

    pub(super) fn start_running(&mut self) -> Result<(), Violation> {
        let lacking = self.lacking(self.boot + self.init);
        require!(lacking <= 0, OutOfOrder, "{lacking} pages are owed");
        self.needed = self.held() as i64;
        Ok(())
    }

    pub(super) fn stop_running(&mut self) {
        (self.needed, self.init_was_queried) = (0, false);
        self.later_stage = Later::Unasked;
    }

    /// A ring of `len` bytes, all of it mapped and none of it the firmware's.
    pub(super) fn ring(
        &self,
        machine: &mut Machine,
        (context, log_page_size, page_offset): (&[u8], Field, Field),
        list: &[u8],
        len: u64,
    ) -> Result<Buffer, Violation> {
        let shift = PAGE_SHIFT + log_page_size.get(context);
        // The offset counts sixty-fourths of a page.
        let start = page_offset.get64(context) << (shift - 6);
        let ring = Buffer::new(addresses(list), shift, start, len)?;
        ring.check_ring(machine, &self.held, len)?;
        Ok(ring)
    }
}

pub(super) fn query(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    require!(
        card.mode.named(input)? == Function::Own,
        BadField,
        "without embedded_cpu_function it is for the host, which asks by events"
    );
    let pages = &mut card.pages;
    let count = match header::OP_MOD.get(input) {
        BOOT_PAGES => pages.lacking(pages.boot).max(0),
        INIT_PAGES => {
            pages.check_booted()?;
            pages.init_was_queried = true;
            pages.lacking(pages.boot + pages.init).max(0)
        }
        REGULAR_PAGES => pages.shortfall(),
        _ => return Err(unknown_mode(input)),
    };
    function::EMBEDDED_CPU_FUNCTION.set(output, card.mode.is_ecpf());
    page_count::NUM_PAGES.set(output, count as u32);
    Ok(())
}

pub(super) fn manage(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let function = card.mode.named(input)?;
    let count = page_count::NUM_PAGES.get(input) as usize;
    match header::OP_MOD.get(input) {
        CANNOT_GIVE => card.go_without(function),
        GIVE => {
            let list = input[INLINE_LEN..].get(..8 * count);
            let list = list.ok_or_else(|| violation!(BadCommand, "the page list is cut short"))?;
            card.accept_pages(function, list)
        }
        TAKE => {
            check_output(output, INLINE_LEN + 8 * count)?;
            let taken = card.release_pages(function, count)?;
            let list = output[INLINE_LEN..].as_chunks_mut().0;
            for (entry, page) in list.iter_mut().zip(&taken) {
                *entry = page.to_be_bytes();
            }
            pages_taken::OUTPUT_NUM_ENTRIES.set(output, taken.len() as u32);
            Ok(())
        }
        _ => Err(unknown_mode(input)),
    }
}

impl Mlx5 {
    fn go_without(&mut self, function: Function) -> Outcome {
        match function {
            Function::Host(id) => self.host.account(id)?.owed = 0,
            Function::Own => {
                self.pages.needed = self.pages.needed.min(self.pages.held() as i64);
                self.pages.refused = true;
                if self.pages.later_stage == Later::Asked {
                    self.pages.later_stage = Later::Unasked;
                }
            }
        }
        Ok(())
    }

    fn accept_pages(&mut self, function: Function, list: &[u8]) -> Outcome {
        let count = list.len() / 8;
        match function {
            Function::Host(id) => self.host.check_wanted(id, count)?,
            Function::Own => {
                require!(
                    count as i64 <= self.pages.shortfall().max(0) || !self.host.is_owed(count),
                    BadField,
                    "embedded_cpu_function is set, and it was the host that asked for {count} pages"
                );
            }
        }
        (self.pages.held).give(&mut self.machine, addresses(list), true)?;
        match function {
            Function::Own => {
                self.pages.own.extend(addresses(list));
                if self.pages.later_stage == Later::Asked && self.pages.shortfall() <= 0 {
                    self.pages.later_stage = Later::Given;
                }
            }
            Function::Host(id) => {
                let account = self.host.account(id)?;
                account.pages.extend(addresses(list));
                account.owed -= count;
            }
        }
        Ok(())
    }

    fn release_pages(&mut self, function: Function, most: usize) -> Result<Vec<u64>, Violation> {
        let (count, pages) = match function {
            Function::Own => {
                let spare = (-self.pages.shortfall()).max(0) as usize;
                (most.min(spare), &mut self.pages.own)
            }
            Function::Host(id) => {
                let account = self.host.account(id)?;
                let count = most.min(account.spare);
                account.spare -= count;
                (count, &mut account.pages)
            }
        };
        let taken = Vec::from_iter((0..count).map_while(|_| pages.pop_last()));
        for &page in &taken {
            self.pages.held.release(&mut self.machine, page, true);
        }
        Ok(taken)
    }

    fn page_request(&self, count: i32) -> Event {
        Event::PageRequest {
            function: 0,
            embedded: self.mode.is_ecpf(),
            count,
        }
    }

    pub(super) fn request_pages(&mut self, count: i32) {
        self.pages.needed = (self.pages.needed + i64::from(count)).max(0);
        self.pages.refused = false;
        let event = self.page_request(count);
        self.resources.raise(&mut self.machine, event);
    }

    /// Asks for the `later_pages`, if this command needs them and the driver can be told. Returns
    /// whether the command must wait for them.
    pub(super) fn awaits_later_pages(&mut self, command: u16) -> bool {
        if self.pages.later == 0 || ![CREATE_MKEY, CREATE_CQ, CREATE_QP].contains(&command) {
            return false;
        }
        if self.pages.later_stage == Later::Unasked && self.resources.listens(self.page_request(0))
        {
            self.pages.later_stage = Later::Asked;
            self.request_pages(self.pages.later as i32);
        }
        self.pages.later_stage == Later::Asked
    }

    pub(super) fn strike_page_requests(&mut self) {
        let is_heard = self.resources.listens(self.page_request(0));
        while let Some(count) = self.machine.faults.take(|fault| match *fault {
            Fault::PageRequest(count) if is_heard => Some(count),
            _ => None,
        }) {
            self.request_pages(count);
        }
        self.strike_host_page_requests();
    }
}
