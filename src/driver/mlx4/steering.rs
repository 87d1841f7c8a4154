//! Leading a port's frames to its raw pair, through the card's hash table of addresses.

use super::Mlx4;
use super::context_memory::LOG_STEERING_ENTRIES;
use super::hcr::Hcr;
use super::layout::mgm;
use super::opcodes::{MGID_HASH, SET_MCAST_FLTR, WRITE_MCG};
use crate::driver::common::require;
use crate::platform::{Platform, Registers};
use crate::verbs::backend::Fallible;
use crate::verbs::types::{Error, MOST_GROUPS, MOST_PORTS, Mac, PairNumber};

const ETHERNET: u32 = 1;
const UNICAST: u8 = 1 << 1;
/// The table's second half takes the entries whose hash is taken.
const FIRST_SPARE: u8 = 1 << (LOG_STEERING_ENTRIES - 1);
const RULES_OF_A_PORT: usize = 1 + MOST_GROUPS;
const RULES: usize = RULES_OF_A_PORT * MOST_PORTS;

#[derive(Clone, Copy)]
struct Rule {
    mac: Mac,
    hash: u8,
}

fn key(port: u8, mac: Mac) -> [u8; 16] {
    let mut key = [0; 16];
    (key[5], key[7]) = (port, if mac.is_group() { 0 } else { UNICAST });
    key[10..].copy_from_slice(&mac.0);
    key
}

/// Our copy of the table.
#[derive(Default)]
pub(super) struct Rules {
    /// For each port, its own address and then its groups.
    places: [Option<Rule>; RULES],
    /// The number of the pair that each port's rules lead to.
    pairs: [u32; MOST_PORTS],
    /// A chain's hash, and how many of its entries have yet to be sent to the card.
    unwritten: (u8, usize),
    /// The pair that is being detached, on its way to the reset state.
    pub(super) leaving: Option<PairNumber>,
}

impl Rules {
    /// The rules with one hash, each with its place.
    fn chain(&self, hash: u8) -> impl Iterator<Item = (usize, Rule)> {
        let rules = self.places.iter().enumerate();
        rules.filter_map(move |(place, rule)| Some((place, rule.filter(|rule| rule.hash == hash)?)))
    }

    /// Fills in one entry of a chain: its last, if it has become shorter than that meanwhile.
    fn write(&self, hash: u8, position: usize, input: &mut Hcr<impl Registers>) {
        let Some((position, (place, rule))) =
            self.chain(hash).enumerate().take(position + 1).last()
        else {
            return;
        };
        // Each place has a spare entry of its own.
        let spare = |place: usize| u32::from(FIRST_SPARE) + place as u32;
        if position > 0 {
            input.in_modifier = spare(place);
        }
        let (next, port_index) = (self.chain(hash).nth(position + 1), place / RULES_OF_A_PORT);
        input.set_bytes(mgm::gid, &key(port_index as u8 + 1, rule.mac));
        input.set(&[
            (mgm::next_gid_index, next.map_or(0, |(at, _)| spare(at))),
            (mgm::protocol, ETHERNET),
            (mgm::members_count, 1),
            (mgm::first_qpn, self.pairs[port_index]),
        ]);
    }

    fn take(&mut self, place: usize, pair: PairNumber) -> Option<Rule> {
        self.places[place].take_if(|_| self.pairs[place / RULES_OF_A_PORT] == pair.get())
    }
}

impl<P: Platform> Mlx4<P> {
    pub(super) async fn attach(
        &self,
        port: u8,
        pair: PairNumber,
        groups: &[Mac],
    ) -> Result<(), Error> {
        let (card, rules) = (&self.card.capabilities, &self.card.objects.rules);
        require(
            card.steers_by_address,
            "the card's firmware is too old to steer by address",
        )?;
        // The table lets only these groups in, so the port's own filter has nothing to add.
        self.commands().order(SET_MCAST_FLTR, port.into()).await?;
        let (own, port_index) = (card.port(port)?.mac, usize::from(port - 1));
        let places = RULES_OF_A_PORT * port_index..;
        for (place, &mac) in places.zip([&own].into_iter().chain(groups)) {
            let hashed = self.commands().run(MGID_HASH, 0, |input| {
                input.bytes_mut()[..16].copy_from_slice(&key(port, mac))
            });
            let hash = hashed.read(|output| output.immediate() as u16).await?;
            let hash = (u8::try_from(hash).ok().filter(|&hash| hash < FIRST_SPARE))
                .ok_or(Error::BadReply("a hash outside its steering table"))?;
            {
                let mut rules = rules.lock();
                if rules.places[place].is_some() {
                    return Err(Error::Busy("the port has an interface already"));
                }
                rules.places[place] = Some(Rule { mac, hash });
                rules.pairs[port_index] = pair.get();
            }
            self.write_chain(hash).await?;
        }
        Ok(())
    }

    /// It can be called again after a failure, and goes on from where a dropped call stopped.
    pub(super) async fn detach(&self, pair: PairNumber) -> Result<(), Error> {
        let rules = &self.card.objects.rules;
        rules.lock().leaving = Some(pair);
        let removed = self.remove_rules(pair).await;
        rules.lock().leaving = None;
        removed
    }

    async fn remove_rules(&self, pair: PairNumber) -> Result<(), Error> {
        let rules = &self.card.objects.rules;
        self.write_rest().await?;
        // The port's own address goes last, so the port is taken for as long as any rule is left.
        for place in (0..RULES).rev() {
            let Some(rule) = rules.lock().take(place, pair) else {
                continue;
            };
            let written = self.write_chain(rule.hash).await;
            written.inspect_err(|_| rules.lock().places[place] = Some(rule))?;
        }
        Ok(())
    }

    fn write_chain(&self, hash: u8) -> impl Fallible {
        let mut rules = self.card.objects.rules.lock();
        rules.unwritten = (hash, rules.chain(hash).count().max(1));
        self.write_rest()
    }

    /// From the chain's end, so that the card never follows a link to an entry that is not written.
    async fn write_rest(&self) -> Result<(), Error> {
        let rules = &self.card.objects.rules;
        let next = || {
            let (hash, left) = &mut rules.lock().unwritten;
            *left = left.checked_sub(1)?;
            Some((*hash, *left))
        };
        while let Some((hash, position)) = next() {
            let written = self.commands().run(WRITE_MCG, hash.into(), |input| {
                rules.lock().write(hash, position, input)
            });
            (written.await).inspect_err(|_| rules.lock().unwritten.1 = 0)?;
        }
        Ok(())
    }
}
