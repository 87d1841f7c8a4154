//! The back end for ConnectX-3 and ConnectX-3 Pro.

mod bring_up;
mod capabilities;
mod command;
mod completion;
mod context_memory;
mod cq;
#[cfg(test)]
mod descriptor_vectors;
mod event;
mod headers;
mod layout;
mod memory;
mod numbers;
mod opcodes;
mod pair;
mod port;
mod reset;
mod send;
mod send_special;
mod slot;
mod srq;
mod steering;
mod translation;

use capabilities::Capabilities;
use command::{Channel, Commands};
use context_memory::Loan;
use event::Events;
use numbers::Numbers;
use pair::{PairCommands, Rings};
use port::Addresses;
use send::SendRing;

use crate::dma::{Host, Lock, Pages, Resetter, Shared};
use crate::driver::common::recv::RecvRing;
use crate::driver::common::{map_combining, map_page};
use crate::platform::{Bar, BusAddress, Platform};
use crate::sizing::{CqGeometry, Family};
use crate::verbs::MOST_PORTS;
use crate::verbs::backend::Attempt;
use crate::verbs::backend::{
    Backend, DomainNumber, DoorbellPage, EventRing, Facts, Flaming, KeySpec, LocalKey, PairSpec,
    Place, SrqSpec, Transition,
};
use crate::verbs::event::Inbox;
use crate::verbs::flame::Flame;
use crate::{
    Address, CqNumber, Driver, Error, FlowControl, Mac, Memory, Nic, PairNumber, PairStatus,
    Refused, SrqNumber,
};

/// What is in use on the card.
struct Objects {
    special_pairs: Numbers,
    pairs: Numbers,
    cqs: Numbers,
    srqs: Numbers,
    keys: Numbers,
    domains: Numbers,
    doorbell_pages: Numbers,
    addresses: Lock<Addresses>,
    /// What each port was last given, since no command reads it. Absent while that is in doubt.
    flow_control: Lock<[Option<FlowControl>; MOST_PORTS]>,
    rules: Lock<steering::Rules>,
}

/// What bring-up leaves.
pub(crate) struct Card<R> {
    channel: Channel<R>,
    inbox: Shared<Inbox<Events<R>>>,
    capabilities: Capabilities,
    loan: Loan,
    objects: Shared<Objects>,
}

/// The [`Driver`] for ConnectX-3 and ConnectX-3 Pro.
pub struct Mlx4<P: Platform> {
    host: Host<P>,
    card: Card<P::Registers>,
}

fn map_doorbells<P: Platform>(platform: &P, page: DoorbellPage) -> Result<P::Registers, Error> {
    Ok(map_page(platform, Bar(2), page.0 as usize)?)
}

fn names(place: Place) -> impl Fn(u32) -> bool {
    move |pair| pair as u16 & place.mask == place.index
}

impl<P: Platform> Mlx4<P> {
    /// [`Nic::open`], for a card of this family.
    pub async fn open(platform: P, memory: Memory) -> Result<Nic<Self>, Refused<P>> {
        Nic::open(platform, memory).await
    }

    fn commands(&self) -> Commands<'_, P> {
        Commands {
            host: &self.host,
            channel: &self.card.channel,
        }
    }

    fn pair<'a>(&'a self, spec: &'a PairSpec, number: PairNumber) -> PairCommands<'a, P> {
        PairCommands {
            driver: self,
            spec,
            number,
        }
    }
}

impl<P: Platform> Driver for Mlx4<P> {
    type Platform = P;
}

// A method that seems to call itself calls its namesake, in the file of the same name as on mlx5.
impl<P: Platform> Backend for Mlx4<P> {
    type Board = P;
    type Doorbells = P::Registers;
    type SendRing = SendRing;
    type RecvRing = RecvRing;
    type CqFormat = completion::Format;
    type Collector = Shared<Inbox<Events<P::Registers>>>;
    type Card = Card<P::Registers>;

    const ONLY: Option<Family> = Some(Family::Mlx4);

    fn resetter(_: Family) -> Resetter<P> {
        reset::reset
    }

    fn bring_up(host: &Host<P>, _: Family) -> impl Attempt<Self::Card> {
        bring_up::bring_up(host)
    }

    fn new(host: Host<P>, card: Self::Card) -> Self {
        Self { host, card }
    }

    fn host(&self) -> &Host<P> {
        &self.host
    }

    fn host_mut(&mut self) -> &mut Host<P> {
        &mut self.host
    }

    fn into_host(self) -> Host<P> {
        self.host
    }

    fn facts(&self) -> &Facts {
        &self.card.capabilities.facts
    }

    fn inbox(&self) -> &Inbox<dyn EventRing> {
        &*self.card.inbox
    }

    fn collector(&self) -> Self::Collector {
        self.card.inbox.clone()
    }

    fn cq_format(&self) -> Self::CqFormat {
        completion::Format
    }

    fn serve(&self) {
        self.commands().serve();
    }

    fn health(&self) -> Result<(), Error> {
        self.card.channel.health.check()
    }

    fn shut_down(&self) -> impl Attempt {
        bring_up::shut_down(&self.host, &self.card)
    }

    fn mac(&self, port: u8) -> Result<Mac, Error> {
        Ok(self.card.capabilities.port(port)?.mac)
    }

    fn is_up(&self, port: u8) -> impl Attempt<bool> {
        self.commands().is_up(port)
    }

    async fn set_mtu(&self, port: u8, bytes: u32) -> Result<u32, Error> {
        let card = &self.card.capabilities;
        self.commands().set_link_mtu(card, port, bytes).await?;
        Ok(bytes)
    }

    async fn flow_control(&self, port: u8) -> Result<Option<FlowControl>, Error> {
        self.card.capabilities.port(port)?;
        Ok(self.card.objects.flow_control.lock()[usize::from(port - 1)])
    }

    fn set_flow_control(&self, port: u8, flow: FlowControl) -> impl Attempt {
        self.change_flow_control(port, flow)
    }

    fn set_address(&self, index: u8, address: &Address, present: bool) -> impl Attempt {
        self.set_address(index, address, present)
    }

    async fn create_domain(&self) -> Result<DomainNumber, Error> {
        self.card.objects.domains.take(&|_| true).map(DomainNumber)
    }

    async fn destroy_domain(&self, domain: DomainNumber) -> Result<(), Error> {
        self.card.objects.domains.free(domain.0);
        Ok(())
    }

    fn create_key(&self, spec: &KeySpec) -> impl Attempt<LocalKey> {
        self.create_key(spec)
    }

    fn destroy_key(&self, key: LocalKey) -> impl Attempt {
        self.destroy_key(key)
    }

    async fn create_doorbells(&self) -> Result<DoorbellPage, Error> {
        self.card
            .objects
            .doorbell_pages
            .take(&|_| true)
            .map(DoorbellPage)
    }

    async fn destroy_doorbells(&self, page: DoorbellPage) -> Result<(), Error> {
        self.card.objects.doorbell_pages.free(page.0);
        Ok(())
    }

    fn map_doorbells(&self, page: DoorbellPage) -> Result<P::Registers, Error> {
        map_doorbells(self.host.platform(), page)
    }

    /// After the doorbell pages comes a BlueFlame page for each.
    fn map_flame(&self, page: DoorbellPage, bytes: usize) -> Result<Flaming<P::Registers>, Error> {
        let twin = self.card.capabilities.doorbell_pages.end + page.0;
        let register = map_combining(self.host.platform(), Bar(2), twin as usize)?;
        Ok((
            self.map_doorbells(page)?,
            Flame::new(page, register, 0, bytes),
        ))
    }

    fn create_cq(
        &self,
        geometry: CqGeometry,
        ring: &Pages,
        record: &Pages,
        doorbells: DoorbellPage,
    ) -> impl Attempt<CqNumber> {
        let [ring, record] = [ring, record].map(|pages| self.host.mapping.bus(pages.start()));
        self.create_cq(geometry, ring, record, doorbells)
    }

    fn resize_cq(&self, cq: CqNumber, to: CqGeometry, ring: BusAddress) -> impl Attempt {
        self.resize_cq(cq, to, ring)
    }

    async fn destroy_cq(&self, cq: CqNumber) -> Result<(), Error> {
        self.commands().order(opcodes::HW2SW_CQ, cq.0).await?;
        self.card.objects.cqs.free(cq.0);
        Ok(())
    }

    fn create_srq<'a>(&'a self, spec: &'a SrqSpec, pages: &'a Pages) -> impl Attempt<SrqNumber> {
        self.create_srq(spec, pages)
    }

    async fn destroy_srq(&self, srq: SrqNumber) -> Result<(), Error> {
        self.commands().order(opcodes::HW2SW_SRQ, srq.0).await?;
        self.card.objects.srqs.free(srq.0);
        Ok(())
    }

    fn can_place(&self, place: Place, is_free: &dyn Fn(PairNumber) -> bool) -> bool {
        let suits = |pair| names(place)(pair) && is_free(PairNumber::new(pair));
        self.card.objects.pairs.has_free(&suits)
    }

    /// A pair in the reset state is only a number.
    async fn create_pair(&self, spec: &PairSpec, _: &Pages) -> Result<PairNumber, Error> {
        let objects = &self.card.objects;
        // Both ports' QP0 come before their QP1.
        let qp1 = self.card.capabilities.pairs.start + 1 + u32::from(spec.port);
        let number = match spec.is_qp1() {
            true => (objects.special_pairs.take(&|number| number == qp1))
                .map_err(|_| Error::Busy("the port has a connection manager already")),
            false => objects.pairs.take(&names(spec.place)),
        };
        number.map(PairNumber::new)
    }

    fn encoders(&self, spec: &PairSpec, pair: PairNumber, rings: &Pages) -> (SendRing, RecvRing) {
        let (rings, grant, key) = (Rings::of(rings, &spec.grant), &spec.grant, spec.static_key);
        (
            SendRing::new(
                rings.send,
                &grant.send,
                pair,
                (spec.domain, key),
                spec.signal_all,
            ),
            RecvRing::new(rings.recv, rings.record, &grant.recv, key),
        )
    }

    fn modify_pair<'a>(
        &'a self,
        spec: &'a PairSpec,
        pair: PairNumber,
        to: Transition<'a>,
    ) -> impl Attempt {
        self.pair(spec, pair).modify(to)
    }

    fn query_pair<'a>(&'a self, spec: &'a PairSpec, pair: PairNumber) -> impl Attempt<PairStatus> {
        self.pair(spec, pair).query()
    }

    async fn destroy_pair(&self, spec: &PairSpec, pair: PairNumber) -> Result<(), Error> {
        // A failed card may have acted on a command that it never answered.
        self.card.channel.health.check()?;
        match spec.is_qp1() {
            true => self.card.objects.special_pairs.free(pair.get()),
            false => self.card.objects.pairs.free(pair.get()),
        }
        Ok(())
    }
}
