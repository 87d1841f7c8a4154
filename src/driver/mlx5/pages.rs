//! The pages that the card's firmware keeps its own state in.
//!
//! They travel through a command entry of their own, because the card may ask for some before it
//! will finish another command.

use core::time::Duration;

use super::command::Commands;
use super::command_entry::{CommandEntry, Side};
use super::event::PageRequest;
use super::layout::{function, header, pages};
use super::opcodes::{Command, MANAGE_PAGES, QUERY_PAGES};
use super::page_accounts::{Function, PageAccounts};
use super::reserve::PageReserve;
use crate::counters::Incident;
use crate::dma::Reserve;
use crate::log::log;
use crate::platform::{BusAddress, Platform};
use crate::sizing::Family;
use crate::sizing::footprint::{self, PAGE};
use crate::task::until;
use crate::verbs::backend::Fallible;
use crate::verbs::types::{Error, Event};

const CANNOT_GIVE: u32 = 0;
const GIVE: u32 = 1;
const TAKE: u32 = 2;
/// As many as a command entry's own mailboxes hold.
const MOST_TAKEN_AT_ONCE: u32 = 1024;

#[derive(Clone, Copy)]
pub(super) enum Stage {
    Boot = 1,
    Init = 2,
}

#[derive(Clone, Copy)]
enum Job {
    Give(u32),
    Take(u32),
}

pub(super) struct Pager {
    entry: CommandEntry,
    /// The command with the card, whom it is for, and when it was sent.
    job: Option<(Job, Function, Duration)>,
    pub(super) accounts: PageAccounts,
    /// Present once the card has its pages for bring-up.
    reserve: Option<PageReserve>,
    /// The pages that a BlueField's host has asked for in vain.
    denied_to_host: u32,
    /// Why the card refused the latest command, if it did.
    refusal: Option<Error>,
}

impl Pager {
    pub(super) fn new(entry: CommandEntry) -> Self {
        Self {
            entry,
            job: None,
            accounts: PageAccounts::default(),
            reserve: None,
            denied_to_host: 0,
            refusal: None,
        }
    }

    pub(super) fn later_pages(&self) -> u32 {
        (self.reserve).map_or(0, |reserve| reserve.later_pages(&self.accounts))
    }

    fn prepare_short(&mut self, command: Command) {
        let prepared = self.entry.prepare(command);
        assert!(
            prepared.is_ok(),
            "the command entry's own mailboxes hold it"
        );
    }
}

impl<P: Platform> Commands<'_, P> {
    /// Asks what the card needs for a stage of bring-up, and gives it in one command, as Linux does.
    pub(super) async fn give_startup_pages(self, stage: Stage) -> Result<(), Error> {
        let mut owner = self.own_function();
        let query = self.run(QUERY_PAGES, |input| {
            input.set(&owner.fields());
            input.set(&[(header::op_mod, stage as u32)]);
        });
        let reply = query.reply().await?;
        let count = reply.get(pages::num_pages);
        owner.id = reply.get(function::function_id) as u16;
        drop(reply);
        log!(debug, "the card demands {} pages", count);
        if count.cast_signed() < 0 {
            return Err(Error::BadReply("a negative number of pages at bring-up"));
        }
        let free = self.attachment.mapping.memory.free_bytes() as u64;
        if count > 0 && !self.give(&mut self.channel.pager.lock(), owner, count) {
            let pages = u64::from(self.channel.pager.lock().accounts.held()) + u64::from(count);
            return Err(Error::CardNeedsMemory {
                pages,
                needed: footprint::card_and_domain(Family::Mlx5, pages),
                free,
            });
        }
        self.finish_paging().await?.map_or(Ok(()), Err)?;
        if let Stage::Init = stage {
            let mut pager = self.channel.pager.lock();
            let held = pager.accounts.held();
            pager.reserve = Some(PageReserve::new(self.attachment.mapping, owner, held)?);
        }
        Ok(())
    }

    /// Meets what a BlueField's host has asked for by now, out of `free` bytes, and returns that.
    pub(super) async fn give_host_pages(self, free: usize) -> Result<u32, Error> {
        self.finish_paging().await?;
        let pager = self.channel.pager.lock();
        let given = pager.accounts.held_by_host();
        log!(debug, "the host's function has {} pages", given);
        if pager.denied_to_host == 0 {
            return Ok(given);
        }
        let own = u64::from(pager.accounts.held() - given);
        let host = u64::from(given) + u64::from(pager.denied_to_host);
        Err(Error::CardNeedsMemory {
            pages: own + host,
            needed: footprint::card_host_and_domain(own, host),
            free: free as u64,
        })
    }

    /// Once the host is disabled, the firmware offers its pages back when it is done with them.
    /// Those that are late are asked for after teardown.
    pub(super) fn await_host_pages(self) -> impl Fallible {
        until(self.attachment.platform(), move |after| {
            self.serve();
            let is_back = self.channel.pager.lock().accounts.held_by_host() == 0;
            let health = self.channel.health.check();
            (is_back || health.is_err() || after >= self.timeouts().reclaim).then_some(health)
        })
    }

    pub(super) async fn take_all_pages(self) -> Result<(), Error> {
        self.finish_paging().await?;
        for account in self.channel.pager.lock().accounts.iter_mut() {
            account.to_take = account.held;
        }
        self.finish_paging().await?.map_or(Ok(()), Err)
    }

    /// Returns why the card refused the last command, if it did.
    fn finish_paging(self) -> impl Fallible<Option<Error>> {
        until(self.attachment.platform(), move |after| {
            self.serve();
            let mut pager = self.channel.pager.lock();
            match self.channel.health.check() {
                Err(error) => Some(Err(error)),
                Ok(()) if pager.job.is_none() => Some(Ok(pager.refusal.take())),
                // Each command has a deadline of its own, but the card could go on asking.
                Ok(()) => (after > 2 * self.timeouts().command).then_some(Err(Error::Timeout {
                    waiting_for: "the card's page requests to end",
                    after,
                })),
            }
        })
    }

    /// Watches the card's health, reads events, and moves the paging on by a step. It never waits.
    pub(super) fn serve(self) {
        let check = || self.channel.check_health();
        self.channel
            .health
            .watch(self.attachment.platform().now(), check);
        if let (Some(mut pager), Ok(())) =
            (self.channel.pager.try_lock(), self.channel.health.check())
            && let Err(error) = self.step(&mut pager)
        {
            // The two sides no longer agree on who has which page.
            self.channel.health.fail(error);
        }
    }

    fn step(self, pager: &mut Pager) -> Result<(), Error> {
        self.reap(pager)?;
        while pager.job.is_none()
            && let Some(events) = &self.channel.health.events
            && let Some(request) = events.ring.next_page_request()
        {
            self.attachment.epoch().tally().count(Incident::PageRequest);
            if let Some(refusal) = self.answer(pager, request) {
                events.report(refusal);
            }
            // This may be the last look for a long time, and the command has borrowed mailboxes.
            self.reap(pager)?;
        }
        let due = pager
            .accounts
            .iter_mut()
            .find(|account| account.to_take > 0);
        if pager.job.is_none()
            && let Some(account) = due
        {
            let (function, count) = (account.function, account.to_take.min(MOST_TAKEN_AT_ONCE));
            let command = MANAGE_PAGES.returning(count as usize);
            pager.prepare_short(command);
            self.send(pager, Job::Take(count), function, TAKE);
        }
        Ok(())
    }

    /// Settles the command that is with the card, if it has been answered.
    fn reap(self, pager: &mut Pager) -> Result<(), Error> {
        let Some((job, function, sent)) = pager.job else {
            return Ok(());
        };
        let Some(outcome) = self.channel.segment.reap(&pager.entry) else {
            let after = self.attachment.platform().now().saturating_sub(sent);
            if after < self.timeouts().command {
                return Ok(());
            }
            self.channel.segment.check_syndrome()?;
            return Err(Error::Timeout {
                waiting_for: MANAGE_PAGES.name,
                after,
            });
        };
        pager.refusal = outcome.err();
        let (side, freed) = match (job, outcome) {
            (Job::Give(_), Ok(())) => (Side::Input, 0),
            (Job::Take(asked), Ok(())) => match pager.entry.get(pages::output_num_entries) {
                returned if returned <= asked => (Side::Output, returned),
                _ => {
                    return Err(Error::BadReply(
                        "it returned more pages than it was asked for",
                    ));
                }
            },
            // A running card may change its mind, and Linux carries on too.
            (Job::Give(count), Err(Error::Command(_))) => (Side::Input, count),
            (Job::Take(_), Err(Error::Command(_))) => (Side::Output, 0),
            (_, Err(error)) => return Err(error),
        };
        self.free(&pager.entry, side, freed)?;
        if let Some(account) = pager.accounts.find(function) {
            account.held -= freed;
            if let Job::Take(_) = job {
                // A function that returns nothing will not be asked again.
                account.to_take = if freed == 0 {
                    0
                } else {
                    account.to_take - freed
                };
            }
        }
        pager.job = None;
        pager.entry.release();
        self.update_reserve(pager, 0);
        Ok(())
    }

    /// `listed` is the number of pages whose mailboxes may come out of the reserve.
    fn update_reserve(self, pager: &Pager, listed: u32) {
        if let Some(reserve) = pager.reserve {
            reserve.update(self.attachment.mapping, &pager.accounts, listed);
        }
    }

    /// Returns what to tell the user, if the request cannot be met.
    fn answer(self, pager: &mut Pager, request: PageRequest) -> Option<Event> {
        let (function, count) = (request.function, request.count.unsigned_abs());
        if request.count <= 0 {
            let account = pager.accounts.find(function)?;
            account.to_take = account.to_take.saturating_add(count).min(account.held);
            return None;
        }
        if self.give(pager, function, count) {
            return None;
        }
        if !function.is_embedded {
            pager.denied_to_host = pager.denied_to_host.saturating_add(count);
        }
        pager.prepare_short(MANAGE_PAGES);
        self.send(pager, Job::Give(0), function, CANNOT_GIVE);
        Some(Event::PagesRefused {
            bytes: u64::from(count) * PAGE as u64,
        })
    }

    /// Sends `count` pages, unless memory is short or no more functions can have an account.
    fn give(self, pager: &mut Pager, function: Function, count: u32) -> bool {
        let share = (pager.reserve).map_or(Reserve::Keep, |kept| kept.share_of(function));
        let from_reserve = match share {
            Reserve::Spend => count,
            Reserve::Keep => 0,
        };
        self.update_reserve(pager, from_reserve);
        let Some(account) = pager.accounts.open(function) else {
            return false;
        };
        let (entry, mut listed) = (&mut pager.entry, 0);
        let given = entry.prepare(MANAGE_PAGES.listing(count as usize)).is_ok()
            && self.attachment.mapping.give(count as usize, share, |page| {
                entry.set_wide(pages::pas, listed, page.0);
                listed += 1;
            });
        if given {
            account.held += count;
            self.update_reserve(pager, from_reserve);
            self.send(pager, Job::Give(count), function, GIVE);
        }
        given
    }

    fn send(self, pager: &mut Pager, job: Job, function: Function, op_mod: u32) {
        let (Job::Give(count) | Job::Take(count), entry) = (job, &mut pager.entry);
        entry.set(&function.fields());
        entry.set(&[(header::op_mod, op_mod), (pages::input_num_entries, count)]);
        pager.job = Some((job, function, self.attachment.platform().now()));
        self.channel.segment.submit(entry);
    }

    /// Frees the pages that the command entry lists.
    fn free(self, entry: &CommandEntry, side: Side, count: u32) -> Result<(), Error> {
        let page = |index| BusAddress(u64::from_be_bytes(entry.bytes(side, pages::pas, index)));
        if !(0..count as usize).all(|index| self.attachment.mapping.take_back(page(index))) {
            return Err(Error::BadReply("it returned a page that it never had"));
        }
        Ok(())
    }
}
