//! The back end for ConnectX-4 and later.

mod bluefield;
mod bring_up;
mod capabilities;
mod command;
mod completion;
mod cq;
#[cfg(test)]
mod descriptor_vectors;
mod ethernet;
mod event;
mod heartbeat;
mod layout;
mod ledger;
mod memory;
mod opcodes;
mod pages;
mod pair;
mod port;
mod reserve;

mod segment;
mod send;
mod slot;
mod srq;
mod switch;
mod timeouts;

use capabilities::Capabilities;
use command::{Channel, Commands};
use event::Events;
use opcodes::{ALLOC_PD, ALLOC_UAR, DEALLOC_PD, DEALLOC_UAR, DESTROY_CQ, DESTROY_QP};
use pair::{PairCommands, Rings};

use send::SendRing;

use crate::dma::{Host, Lock, Pages, Resetter, Shared};
use crate::driver::common::map_combining;
use crate::driver::common::recv::RecvRing;
use crate::platform::{Bar, BusAddress, Platform, Reset};
use crate::sizing::{CqGeometry, Family, Limits, Transport};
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

/// What bring-up leaves.
pub(crate) struct Card<R> {
    channel: Channel<R>,
    inbox: Shared<Inbox<Events<R>>>,
    capabilities: Capabilities,
    mac: Mac,
    duties: bring_up::Duties,
    /// Present while there is a raw pair.
    ethernet: Lock<Option<ethernet::Parts>>,
}

/// The [`Driver`] for ConnectX-4 and later.
pub struct Mlx5<P: Platform> {
    host: Host<P>,
    card: Card<P::Registers>,
}

impl<P: Platform> Mlx5<P> {
    /// [`Nic::open`], for a card of this family.
    pub async fn open(platform: P, memory: Memory) -> Result<Nic<Self>, Refused<P>> {
        Nic::open(platform, memory).await
    }

    fn commands(&self) -> Commands<'_, P> {
        self.card.channel.on(&self.host)
    }

    fn pair<'a>(&'a self, spec: &'a PairSpec) -> PairCommands<'a, P> {
        PairCommands {
            commands: self.commands(),
            capabilities: &self.card.capabilities,
            spec,
        }
    }
}

impl<P: Platform> Driver for Mlx5<P> {
    type Platform = P;
}

impl<P: Platform> Backend for Mlx5<P> {
    type Board = P;
    type Doorbells = P::Registers;
    type SendRing = SendRing;
    type RecvRing = RecvRing;
    type CqFormat = completion::Format;
    type Collector = Shared<Inbox<Events<P::Registers>>>;
    type Card = Card<P::Registers>;

    const ONLY: Option<Family> = Some(Family::Mlx5);

    fn resetter(_: Family) -> Resetter<P> {
        |platform, _| platform.reset(Reset::FunctionLevel)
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

    fn limits(&self) -> Limits {
        let mut limits = self.facts().limits;
        if let Limits::Mlx5(card) = &mut limits {
            card.later_pages = self.card.channel.pager.lock().later_pages();
        }
        limits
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

    fn mac(&self, _: u8) -> Result<Mac, Error> {
        Ok(self.card.mac)
    }

    fn is_up(&self, _: u8) -> impl Attempt<bool> {
        self.commands().is_up()
    }

    fn set_mtu(&self, _: u8, bytes: u32) -> impl Attempt<u32> {
        self.commands().set_link_mtu(bytes)
    }

    fn flow_control(&self, _: u8) -> impl Attempt<Option<FlowControl>> {
        self.commands().flow_control()
    }

    fn set_flow_control(&self, _: u8, flow: FlowControl) -> impl Attempt {
        self.commands().set_flow_control(flow)
    }

    fn set_address(&self, index: u8, address: &Address, present: bool) -> impl Attempt {
        let entry = present.then_some((address, self.card.mac));
        self.commands()
            .set_address(&self.card.capabilities, index, entry)
    }

    fn create_domain(&self) -> impl Attempt<DomainNumber> {
        self.commands().order(ALLOC_PD, &[]).create(DomainNumber)
    }

    fn destroy_domain(&self, domain: DomainNumber) -> impl Attempt {
        self.commands().order_on(DEALLOC_PD, domain.0)
    }

    fn create_key(&self, spec: &KeySpec) -> impl Attempt<LocalKey> {
        self.commands().create_key(spec)
    }

    fn destroy_key(&self, key: LocalKey) -> impl Attempt {
        self.commands().destroy_key(key)
    }

    fn create_doorbells(&self) -> impl Attempt<DoorbellPage> {
        self.commands().order(ALLOC_UAR, &[]).create(DoorbellPage)
    }

    fn destroy_doorbells(&self, page: DoorbellPage) -> impl Attempt {
        self.commands().order_on(DEALLOC_UAR, page.0)
    }

    fn map_doorbells(&self, page: DoorbellPage) -> Result<P::Registers, Error> {
        segment::map_page(self.host.platform(), page.0)
    }

    /// The register is also the pair's doorbell, so none of the page is uncached.
    fn map_flame(&self, page: DoorbellPage, bytes: usize) -> Result<Flaming<P::Registers>, Error> {
        let map = || map_combining(self.host.platform(), Bar(0), page.0 as usize);
        Ok((map()?, Flame::new(page, map()?, send::DOORBELL, bytes)))
    }

    fn create_cq(
        &self,
        geometry: CqGeometry,
        ring: &Pages,
        record: &Pages,
        doorbells: DoorbellPage,
    ) -> impl Attempt<CqNumber> {
        let [ring, record] = [ring, record].map(|pages| self.host.mapping.bus(pages.start()));
        self.commands().create_cq(
            geometry,
            ring,
            record,
            doorbells,
            self.card.inbox.ring.number,
        )
    }

    fn resize_cq(&self, cq: CqNumber, to: CqGeometry, ring: BusAddress) -> impl Attempt {
        self.commands().resize_cq(cq, to, ring)
    }

    fn destroy_cq(&self, cq: CqNumber) -> impl Attempt {
        self.commands().order_on(DESTROY_CQ, cq.0)
    }

    fn create_srq<'a>(&'a self, spec: &'a SrqSpec, pages: &'a Pages) -> impl Attempt<SrqNumber> {
        self.commands().create_srq(spec, pages)
    }

    fn destroy_srq(&self, srq: SrqNumber) -> impl Attempt {
        self.commands().order_on(opcodes::DESTROY_RMP, srq.0)
    }

    /// An entry carries whatever `user_index` its pair was given.
    fn can_place(&self, _: Place, _: &dyn Fn(PairNumber) -> bool) -> bool {
        true
    }

    async fn create_pair(&self, spec: &PairSpec, rings: &Pages) -> Result<PairNumber, Error> {
        match spec.transport {
            Transport::Ethernet => self.create_ethernet(spec, rings).await,
            _ => self.pair(spec).create(rings).await,
        }
    }

    fn encoders(&self, spec: &PairSpec, pair: PairNumber, rings: &Pages) -> (SendRing, RecvRing) {
        let (rings, grant, key) = (Rings::of(rings, &spec.grant), &spec.grant, spec.static_key);
        (
            SendRing::new(
                rings.send,
                rings.send_record,
                &grant.send,
                pair,
                key,
                spec.signal_all,
            ),
            RecvRing::new(rings.recv, rings.recv_record, &grant.recv, key),
        )
    }

    fn modify_pair<'a>(
        &'a self,
        spec: &'a PairSpec,
        pair: PairNumber,
        to: Transition<'a>,
    ) -> impl Attempt {
        self.pair(spec).modify(pair, to)
    }

    fn query_pair<'a>(&'a self, _: &'a PairSpec, pair: PairNumber) -> impl Attempt<PairStatus> {
        self.commands().query_pair(pair)
    }

    async fn destroy_pair(&self, spec: &PairSpec, pair: PairNumber) -> Result<(), Error> {
        match spec.transport {
            Transport::Ethernet => self.destroy_ethernet().await,
            _ => self.commands().order_on(DESTROY_QP, pair.get()).await,
        }
    }
}
