//! What is known of each connection, which outlives its queues, and the judging of completions by it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use bluebell::{Completion, Kind, PairNumber, Ud};
use fastrand::Rng;

use crate::reference::{Envelope, Reference, Service, WINDOW};
use crate::stock::{Stock, Ticket};
use crate::{BUFFER, Tally};

/// The context of both pairs of a connection. Every one of its bits matters.
pub(crate) type Name = u64;

/// What is known of one end.
#[derive(Default)]
pub(crate) struct Book {
    pair: Option<PairNumber>,
    /// A later pair has its number, so nothing more may come for it.
    is_superseded: bool,
    pub(crate) receives_posted: u32,
    pub(crate) receives_back: u32,
    /// Once it is gone: its window, and whether its CQ reported every message.
    remains: Option<(Vec<u8>, bool)>,
}

pub(crate) struct Account {
    /// A request has failed, or an end is going. Nothing more is posted.
    pub(crate) is_over: bool,
    pub(crate) books: [Book; 2],
    pub(crate) references: [Reference; 2],
}

pub(crate) struct Ledger {
    pub(crate) accounts: BTreeMap<Name, Account>,
    /// The unreliable messages that came more often than they were sent.
    pub(crate) repeats: u64,
    pub(crate) rng: Rng,
    pub(crate) tally: Tally,
}

impl Ledger {
    pub(crate) fn open(&mut self, service: Service) -> Name {
        let (name, references) = (self.rng.u64(1..), [(); 2].map(|()| Reference::new(service)));
        let account = Account {
            is_over: false,
            books: Default::default(),
            references,
        };
        self.accounts.insert(name, account);
        name
    }

    pub(crate) fn account(&mut self, name: Name) -> &mut Account {
        (self.accounts.get_mut(&name)).expect("an account outlives its ends")
    }

    /// The connections that are not over.
    pub(crate) fn live(&self) -> Vec<Name> {
        let live = self.accounts.iter().filter(|(_, account)| !account.is_over);
        live.map(|(&name, _)| name).collect()
    }

    pub(crate) fn enter_pair(&mut self, name: Name, side: usize, number: PairNumber) {
        for account in self.accounts.values_mut() {
            let book = &mut account.books[side];
            book.is_superseded |= book.pair == Some(number);
        }
        self.account(name).books[side].pair = Some(number);
    }

    /// An end's CQ has been dropped.
    pub(crate) fn abandon(&mut self, name: Name, side: usize) -> Result<()> {
        let account = self.account(name);
        account.books[side].receives_back = account.books[side].receives_posted;
        account.references[side].abandon()
    }

    /// Nothing more can come for an end. The second closes the account.
    pub(crate) fn bury(
        &mut self,
        name: Name,
        side: usize,
        window: Option<Vec<u8>>,
        heard_all: bool,
    ) -> Result<()> {
        let account = self.account(name);
        let book = &mut account.books[side];
        account.is_over = true;
        book.remains = Some((window.unwrap_or_else(|| vec![0; WINDOW]), heard_all));
        ensure!(
            book.receives_back == book.receives_posted,
            "receive {} never came back",
            book.receives_back
        );
        if account.books[1 - side].remains.is_some()
            && let Some(Account {
                books, references, ..
            }) = self.accounts.remove(&name)
        {
            let peers = books.into_iter().rev().filter_map(|book| book.remains);
            for (reference, (window, heard_all)) in references.into_iter().zip(peers) {
                self.repeats += reference.conclude(&window, heard_all)?;
            }
        }
        Ok(())
    }

    /// `shared` has the receives that are in the shared queue of the completion's CQ.
    pub(crate) fn judge(
        &mut self,
        side: usize,
        (stock, shared): (&mut Stock, &mut BTreeSet<u32>),
        done: Completion<BUFFER>,
    ) -> Result<()> {
        let (ticket, kind, succeeded) = (Ticket::of(done.id()), done.kind(), done.is_ok());
        let (name, pair, sender) = (done.context(), done.pair(), done.sender());
        let (number, mut envelope) = (
            ticket.number,
            Envelope {
                is_write: kind == Kind::RecvWrite,
                immediate: done.immediate(),
                len: done.bytes(),
            },
        );
        let memory = stock.take_back(done, &mut self.rng, &mut self.tally)?;
        let tally = &mut self.tally;
        tally.returned += u64::from(!succeeded);
        if ticket.is_shared {
            ensure!(
                shared.remove(&number),
                "shared receive {number} came back twice"
            );
            // No pair ever took it.
            if (succeeded, name, pair.get()) == (false, 0, 0) {
                return Ok(());
            }
        }

        let account = self.accounts.get_mut(&name);
        let account = account.with_context(|| format!("a completion has context {name:#x}"))?;
        let book = &mut account.books[side];
        ensure!(
            book.pair == Some(pair) && !book.is_superseded && book.remains.is_none(),
            "a completion of {:?} could be taken for that of another {pair:?}",
            book.pair
        );
        account.is_over |= !succeeded;
        let service = account.references[side].service;
        if kind == Kind::Send {
            if succeeded {
                tally.operations += 1;
                if ticket.has_list() {
                    tally.cover("request with a list");
                }
            }
            return account.references[side].complete(number, succeeded, memory.as_deref());
        }
        if !ticket.is_shared {
            let expected = book.receives_back;
            ensure!(
                number == expected,
                "receive {number} came back in place of {expected}"
            );
            book.receives_back += 1;
        }
        if !succeeded {
            return Ok(());
        }

        let mut start = 0;
        if service == Service::Ud {
            let is_peers = account.books[1 - side].pair == Some(sender);
            ensure!(is_peers, "a datagram came from {sender:?}");
            start = Ud::HEADER_BYTES;
            envelope.len = envelope
                .len
                .checked_sub(start)
                .context("a datagram has no header")?;
        }
        let held = start..start + if envelope.is_write { 0 } else { envelope.len };
        let bytes = (memory.as_ref()).map(|memory| {
            memory
                .get(held)
                .context("a message is longer than its receive")
        });
        account.references[1 - side].deliver(envelope, bytes.transpose()?)?;
        tally.cover(match (service, ticket.is_shared) {
            (Service::Rc, false) => "RC message received",
            (Service::Uc, false) => "UC message received",
            (Service::Ud, false) => "UD message received",
            (Service::Rc, true) => "RC message received through a shared queue",
            (Service::Uc, true) => "UC message received through a shared queue",
            (Service::Ud, true) => "UD message received through a shared queue",
        });
        if ticket.has_list() && !envelope.is_write {
            tally.cover("message received into a list");
        }
        if envelope.is_write && service == Service::Uc {
            tally.cover("UC WRITE received");
        }
        Ok(())
    }
}
