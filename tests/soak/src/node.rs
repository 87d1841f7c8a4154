//! One side of every connection: its queues, from their making to their end.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use bluebell::{Access, Error, MIB, Region, Request, block_on};
use bluebell_sim::Profile;

use crate::host::{Card, Host, insist};
use crate::hub::{Hub, Judge, MOST_PAIRS};
use crate::ledger::{Ledger, Name};
use crate::pair::{self, AnyPair, Peer};
use crate::reference::{Service, WINDOW};
use crate::stock::{MOST_PARTS, Stock};
use crate::traffic::Traffic;

/// With so many dropped pairs and regions on a card, the next are destroyed, until it is reset.
const MOST_DROPPED: u32 = 6;

pub(crate) struct End<D: Card> {
    /// Absent once it has been destroyed or dropped.
    pub(crate) pair: Option<Box<dyn AnyPair<D>>>,
    pub(crate) window: Region,
    pub(crate) peer: Option<Peer>,
    hub: u64,
    most_parts: u8,
    shares_receives: bool,
    /// The card may still be working on it.
    is_dropped: bool,
}

pub(crate) struct Node<D: Card> {
    side: usize,
    pub(crate) host: Host<D>,
    pub(crate) stock: Stock,
    pub(crate) ends: BTreeMap<Name, End<D>>,
    pub(crate) hubs: BTreeMap<u64, Hub<D>>,
    hubs_made: u64,
    /// The pairs and regions that the card keeps until it is closed.
    dropped: u32,
    /// The card would not destroy something.
    pub(crate) needs_reset: bool,
    free_when_closed: usize,
}

/// A command may fail, or its card. Any other error is the library's.
pub(crate) fn expected<T>(outcome: Result<T, Error>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Command(_) | Error::Timeout { .. } | Error::CardFailed { .. }) => Ok(None),
        other => Ok(Some(other?)),
    }
}

impl<D: Card> Node<D> {
    pub(crate) fn new(profile: &Profile, side: usize, seed: u64) -> Result<Self> {
        let memory = bluebell_sim::memory(48 * MIB)?;
        Ok(Self {
            side,
            stock: Stock::new(memory)?,
            free_when_closed: memory.free_bytes(),
            host: Host::new(profile, side as u8 + 1, seed, memory)?,
            ends: BTreeMap::new(),
            hubs: BTreeMap::new(),
            hubs_made: 0,
            dropped: 0,
            needs_reset: false,
        })
    }

    fn add_hub(&mut self, hub: Hub<D>) -> u64 {
        self.hubs_made += 1;
        self.hubs.insert(self.hubs_made, hub);
        self.hubs_made
    }

    fn ends_on(&self, hub: u64) -> Vec<Name> {
        let found = self.ends.iter().filter(|(_, end)| end.hub == hub);
        found.map(|(&name, _)| name).collect()
    }

    /// A shared CQ with room for a pair, unless the card refuses to make one.
    fn shared_hub(&mut self, ledger: &mut Ledger) -> Result<Option<u64>> {
        let has_room = |(&id, hub): (&u64, &Hub<D>)| {
            (!hub.is_retiring && self.ends_on(id).len() < MOST_PAIRS).then_some(id)
        };
        if let Some(id) = self.hubs.iter().find_map(has_room) {
            return Ok(Some(id));
        }
        let Some(mut hub) = expected(Hub::shared(self.host.open()))? else {
            return Ok(None);
        };
        if ledger.rng.u8(..4) > 0 {
            expected(hub.share_receives(self.host.open(), &mut ledger.rng))?;
        }
        Ok(Some(self.add_hub(hub)))
    }

    /// Returns whether the card made it.
    pub(crate) fn open_end(
        &mut self,
        name: Name,
        service: Service,
        ledger: &mut Ledger,
    ) -> Result<bool> {
        let shared = match ledger.rng.bool() {
            true => self.shared_hub(ledger)?,
            false => None,
        };
        let (open, rng) = (self.host.open(), &mut ledger.rng);
        let most_parts = rng.u8(1..=MOST_PARTS);
        let mut request = Request::new()
            .depth(rng.u32(1..=64))
            .recv_depth(rng.u32(1..=32))
            .inline(rng.u32(..200))
            .send_sge(most_parts.into())
            .recv_sge(most_parts.into())
            .context(name);
        if rng.bool() {
            request = request.signal_all();
        }
        let block = open.nic.memory().block(WINDOW)?;
        let registered = block_on(open.nic.register(&open.domain, block, Access::ALL));
        let Some(window) = expected(registered.map_err(Error::from))? else {
            return Ok(false);
        };
        let hub = shared.map(|id| &self.hubs[&id]);
        let shares_receives = hub.is_some_and(|hub| hub.srq.is_some());
        let Some((pair, cq)) = expected(pair::create(service, open, hub, request))? else {
            return self.revoke(window).map(|()| false);
        };

        ledger.enter_pair(name, self.side, pair.endpoint().pair);
        let has_unpolled = |(&name, end): (&Name, &End<D>)| {
            let in_flight = ledger.accounts[&name].references[self.side].in_flight();
            end.pair.is_none() && !end.is_dropped && in_flight > 0
        };
        if self.ends.iter().any(has_unpolled) {
            (ledger.tally).cover("pair made while a destroyed one's completions waited");
        }
        let hub = match cq {
            Some(cq) => self.add_hub(Hub::private(cq)),
            None => {
                ledger.tally.cover("pair made on a shared CQ");
                shared.expect("it has no CQ of its own")
            }
        };
        let end = End {
            pair: Some(pair),
            window,
            peer: None,
            hub,
            most_parts,
            shares_receives,
            is_dropped: false,
        };
        self.ends.insert(name, end);
        Ok(true)
    }

    fn revoke(&mut self, window: Region) -> Result<()> {
        let revoked = insist(window, |window| {
            block_on(self.host.open().nic.revoke(window))
        });
        self.needs_reset |= expected(revoked.map_err(Error::from))?.is_none();
        Ok(())
    }

    /// Whether to drop a handle, in place of destroying it.
    fn drops(&mut self, what: &'static str, ledger: &mut Ledger) -> bool {
        let drops = self.dropped < MOST_DROPPED && ledger.rng.u8(..16) == 0;
        if drops {
            self.dropped += 1;
            ledger.tally.cover(what);
        }
        drops
    }

    /// Posts on every queue whose connection goes on.
    pub(crate) fn post(&mut self, ledger: &mut Ledger) -> Result<()> {
        let (
            Ledger {
                accounts,
                rng,
                tally,
                ..
            },
            stock,
        ) = (ledger, &mut self.stock);
        for hub in self.hubs.values_mut() {
            hub.replenish(Traffic { stock, rng, tally })?;
        }
        for (name, end) in &mut self.ends {
            let account = accounts.get_mut(name).filter(|account| !account.is_over);
            let (Some(account), Some(pair), Some(peer)) = (account, &mut end.pair, end.peer) else {
                continue;
            };
            let (book, mut traffic) =
                (&mut account.books[self.side], Traffic { stock, rng, tally });
            if !end.shares_receives {
                let out = book.receives_posted - book.receives_back;
                let room = (
                    book.receives_posted,
                    (pair.grant().reserved.recv - out) as usize,
                );
                let added = traffic
                    .receives(room, (end.most_parts, false), |batch| pair.post_recv(batch))?;
                book.receives_posted += added;
                if out + added == 0 {
                    traffic.tally.note("receiver left with no buffer");
                }
            }
            let reference = &mut account.references[self.side];
            traffic.requests((&mut **pair, end.most_parts), peer, reference)?;
        }
        Ok(())
    }

    /// Polls each CQ a little, or until it is empty, and lets those go that have served.
    pub(crate) fn poll(&mut self, ledger: &mut Ledger) -> Result<()> {
        for id in Vec::from_iter(self.hubs.keys().copied()) {
            let (names, most) = (self.ends_on(id), ledger.rng.usize(..100));
            let (hub, stock) = (
                self.hubs.get_mut(&id).expect("it was listed"),
                &mut self.stock,
            );
            let judge = &mut Judge {
                side: self.side,
                stock,
                ledger,
            };
            let is_unused = names.iter().all(|name| self.ends[name].pair.is_none());
            if is_unused && hub.is_retiring && !hub.is_pinned {
                match expected(hub.destroy(self.host.open(), judge)?)? {
                    Some(()) => self.bury_hub(id, ledger)?,
                    None => self.needs_reset = true,
                }
                continue;
            }
            let mut is_empty = hub.poll(judge, most)?;
            if judge.ledger.rng.u8(..16) == 0 {
                is_empty = hub.poll(judge, usize::from(u16::MAX))? || hub.poll(judge, 1)?;
            }
            let (has_failed, is_drained) = (hub.has_failed, is_empty && !hub.may_fail);
            for name in names {
                ledger.account(name).is_over |= has_failed;
                if is_drained && self.ends[&name].pair.is_none() && !self.ends[&name].is_dropped {
                    self.bury_end(name, true, ledger)?;
                }
            }
        }
        Ok(())
    }

    /// Takes no more pairs on a shared CQ. Its shared queue may be dropped under those that it has.
    pub(crate) fn retire_hub(&mut self, ledger: &mut Ledger) {
        if let Some(hub) = self.hubs.values_mut().find(|hub| !hub.is_retiring) {
            hub.is_retiring = true;
            if ledger.rng.bool() && hub.srq.take().is_some() {
                hub.is_pinned = true;
                ledger.tally.cover("shared queue dropped");
            }
        }
    }

    /// Destroys or drops the pair of each connection that is over.
    pub(crate) fn close_ends(&mut self, ledger: &mut Ledger) -> Result<()> {
        for name in Vec::from_iter(self.ends.keys().copied()) {
            let is_due = |end: &End<D>| end.pair.is_some() && ledger.accounts[&name].is_over;
            if self.ends.get(&name).is_some_and(is_due) {
                self.close_end(name, ledger)?;
            }
        }
        Ok(())
    }

    fn close_end(&mut self, name: Name, ledger: &mut Ledger) -> Result<()> {
        let drops = self.drops("pair dropped", ledger);
        let end = self.ends.get_mut(&name).expect("it was listed");
        let (pair, id) = (end.pair.take().expect("it is open"), end.hub);
        let (hub, nic) = (
            self.hubs.get_mut(&id).expect("it outlives its ends"),
            &self.host.open().nic,
        );
        let is_private = hub.is_private;
        let is_destroyed = if drops {
            drop(pair);
            if is_private && ledger.rng.bool() {
                ledger.tally.cover("CQ dropped");
                (hub.cq, hub.may_fail) = (None, true);
                ledger.abandon(name, self.side)?;
            }
            false
        } else if is_private {
            let judge = &mut Judge {
                side: self.side,
                stock: &mut self.stock,
                ledger,
            };
            expected(hub.judging(judge, |cq, each| pair.destroy_with(nic, cq, each))?)?.is_some()
        } else {
            expected(pair.destroy(nic))?.is_some()
        };
        (end.is_dropped, self.needs_reset) =
            (!is_destroyed, self.needs_reset || !(is_destroyed || drops));
        hub.is_pinned |= !is_destroyed;
        if is_destroyed && is_private {
            self.bury_hub(id, ledger)?;
        }
        Ok(())
    }

    /// Its CQ has given all that it had.
    fn bury_hub(&mut self, id: u64, ledger: &mut Ledger) -> Result<()> {
        let heard_all = self.hubs.remove(&id).is_some_and(|hub| !hub.may_fail);
        (self.ends_on(id).into_iter()).try_for_each(|name| self.bury_end(name, heard_all, ledger))
    }

    fn bury_end(&mut self, name: Name, heard_all: bool, ledger: &mut Ledger) -> Result<()> {
        let (window, mut bytes) = (
            self.ends.remove(&name).expect("it was listed").window,
            vec![0; WINDOW],
        );
        window.read(0, &mut bytes)?;
        if !self.drops("region dropped", ledger) {
            self.revoke(window)?;
        }
        ledger.bury(name, self.side, Some(bytes), heard_all)
    }

    /// Resets the card, and takes back all that it had. Returns the bytes that stayed taken while it
    /// was closed.
    pub(crate) fn reset(&mut self, ledger: &mut Ledger) -> Result<usize> {
        let free = self.host.reset()?;
        self.stock.forget_dropped_pools();
        (self.dropped, self.needs_reset) = (0, false);
        for pair in self.ends.values_mut().filter_map(|end| end.pair.take()) {
            if ledger.rng.bool() {
                pair.destroy(&self.host.open().nic)?;
            }
        }
        while let Some((&id, hub)) = self.hubs.iter_mut().next() {
            let judge = &mut Judge {
                side: self.side,
                stock: &mut self.stock,
                ledger,
            };
            hub.destroy(self.host.open(), judge)??;
            self.bury_hub(id, ledger)?;
        }
        Ok(self.free_when_closed.abs_diff(free))
    }

    /// Resets the card under load, and checks that everything comes back.
    pub(crate) fn take_stock(&mut self, ledger: &mut Ledger) -> Result<()> {
        self.reset(ledger)?;
        let (bytes, [buffers, lists]) = (self.reset(ledger)?, self.stock.out());
        ensure!(
            buffers + lists + bytes == 0,
            "{buffers} buffers, {lists} lists and {bytes} bytes of memory never came back"
        );
        Ok(())
    }
}
