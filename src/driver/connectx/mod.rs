//! The driver that is either back end, as the card requires.

mod choice;
mod rings;

use choice::{Either, map, with};

use crate::dma::{Host, Pages, Resetter};
use crate::platform::{BusAddress, Platform};
use crate::sizing::CqGeometry;
use crate::verbs::backend::Attempt;
use crate::verbs::backend::{
    Backend, DomainNumber, DoorbellPage, EventRing, Facts, Flaming, KeySpec, LocalKey, PairSpec,
    Place, SrqSpec, Transition,
};
use crate::verbs::event::Inbox;
use crate::{
    Address, CqNumber, Driver, Error, Family, FlowControl, Mac, Memory, Mlx4, Mlx5, Nic,
    PairNumber, PairStatus, Refused, SrqNumber,
};

/// The [`Driver`] for a card of any family, which it tells by the PCI device id.
///
/// A program that uses it is compiled once, and not once for each family. In return each post and
/// poll branches on the family, so [`Mlx4`] and [`Mlx5`] are faster.
pub struct ConnectX<P: Platform>(Either<Mlx4<P>, Mlx5<P>>);

impl<P: Platform> ConnectX<P> {
    /// [`Nic::open`], for any card that [`Family::of`] knows.
    pub async fn open(platform: P, memory: Memory) -> Result<Nic<Self>, Refused<P>> {
        Nic::open(platform, memory).await
    }
}

impl<P: Platform> Driver for ConnectX<P> {
    type Platform = P;
}

/// Either back end's type of that name.
macro_rules! either {
    ($name:ident) => {
        Either<<Mlx4<P> as Backend>::$name, <Mlx5<P> as Backend>::$name>
    };
}

impl<P: Platform> Backend for ConnectX<P> {
    type Board = P;
    type Doorbells = P::Registers;
    type SendRing = either!(SendRing);
    type RecvRing = crate::driver::common::recv::RecvRing;
    type CqFormat = either!(CqFormat);
    type Collector = either!(Collector);
    type Card = either!(Card);

    const ONLY: Option<Family> = None;

    fn resetter(family: Family) -> Resetter<P> {
        match family {
            Family::Mlx4 => Mlx4::resetter(family),
            Family::Mlx5 => Mlx5::resetter(family),
        }
    }

    async fn bring_up(host: &Host<P>, family: Family) -> Result<Self::Card, Error> {
        match family {
            Family::Mlx4 => Mlx4::bring_up(host, family).await.map(Either::Mlx4),
            Family::Mlx5 => Mlx5::bring_up(host, family).await.map(Either::Mlx5),
        }
    }

    fn new(host: Host<P>, card: Self::Card) -> Self {
        Self(map!(card, card => Backend::new(host, card)))
    }

    fn host(&self) -> &Host<P> {
        with!(&self.0, card => card.host())
    }

    fn host_mut(&mut self) -> &mut Host<P> {
        with!(&mut self.0, card => card.host_mut())
    }

    fn into_host(self) -> Host<P> {
        with!(self.0, card => card.into_host())
    }

    fn facts(&self) -> &Facts {
        with!(&self.0, card => card.facts())
    }

    fn limits(&self) -> crate::sizing::Limits {
        with!(&self.0, card => card.limits())
    }

    fn inbox(&self) -> &Inbox<dyn EventRing> {
        with!(&self.0, card => card.inbox())
    }

    fn collector(&self) -> Self::Collector {
        map!(&self.0, card => card.collector())
    }

    fn cq_format(&self) -> Self::CqFormat {
        map!(&self.0, card => card.cq_format())
    }

    fn serve(&self) {
        with!(&self.0, card => card.serve())
    }

    fn health(&self) -> Result<(), Error> {
        with!(&self.0, card => card.health())
    }

    fn mac(&self, port: u8) -> Result<Mac, Error> {
        with!(&self.0, card => card.mac(port))
    }

    fn map_doorbells(&self, page: DoorbellPage) -> Result<P::Registers, Error> {
        with!(&self.0, card => card.map_doorbells(page))
    }

    fn map_flame(&self, page: DoorbellPage, bytes: usize) -> Result<Flaming<P::Registers>, Error> {
        with!(&self.0, card => card.map_flame(page, bytes))
    }

    fn can_place(&self, place: Place, is_free: &dyn Fn(PairNumber) -> bool) -> bool {
        with!(&self.0, card => card.can_place(place, is_free))
    }

    fn encoders(
        &self,
        spec: &PairSpec,
        pair: PairNumber,
        rings: &Pages,
    ) -> (Self::SendRing, Self::RecvRing) {
        match map!(&self.0, card => card.encoders(spec, pair, rings)) {
            Either::Mlx4((send, recv)) => (Either::Mlx4(send), recv),
            Either::Mlx5((send, recv)) => (Either::Mlx5(send), recv),
        }
    }

    fn shut_down(&self) -> impl Attempt {
        map!(&self.0, card => card.shut_down())
    }

    fn is_up(&self, port: u8) -> impl Attempt<bool> {
        map!(&self.0, card => card.is_up(port))
    }

    fn set_mtu(&self, port: u8, bytes: u32) -> impl Attempt<u32> {
        map!(&self.0, card => card.set_mtu(port, bytes))
    }

    fn flow_control(&self, port: u8) -> impl Attempt<Option<FlowControl>> {
        map!(&self.0, card => card.flow_control(port))
    }

    fn set_flow_control(&self, port: u8, flow: FlowControl) -> impl Attempt {
        map!(&self.0, card => card.set_flow_control(port, flow))
    }

    fn set_address(&self, index: u8, address: &Address, present: bool) -> impl Attempt {
        map!(&self.0, card => card.set_address(index, address, present))
    }

    fn create_domain(&self) -> impl Attempt<DomainNumber> {
        map!(&self.0, card => card.create_domain())
    }

    fn destroy_domain(&self, domain: DomainNumber) -> impl Attempt {
        map!(&self.0, card => card.destroy_domain(domain))
    }

    fn create_key(&self, spec: &KeySpec) -> impl Attempt<LocalKey> {
        map!(&self.0, card => card.create_key(spec))
    }

    fn destroy_key(&self, key: LocalKey) -> impl Attempt {
        map!(&self.0, card => card.destroy_key(key))
    }

    fn create_doorbells(&self) -> impl Attempt<DoorbellPage> {
        map!(&self.0, card => card.create_doorbells())
    }

    fn destroy_doorbells(&self, page: DoorbellPage) -> impl Attempt {
        map!(&self.0, card => card.destroy_doorbells(page))
    }

    fn create_cq(
        &self,
        geometry: CqGeometry,
        ring: &Pages,
        record: &Pages,
        doorbells: DoorbellPage,
    ) -> impl Attempt<CqNumber> {
        map!(&self.0, card => card.create_cq(geometry, ring, record, doorbells))
    }

    fn resize_cq(&self, cq: CqNumber, to: CqGeometry, ring: BusAddress) -> impl Attempt {
        map!(&self.0, card => card.resize_cq(cq, to, ring))
    }

    fn destroy_cq(&self, cq: CqNumber) -> impl Attempt {
        map!(&self.0, card => card.destroy_cq(cq))
    }

    fn create_srq<'a>(&'a self, spec: &'a SrqSpec, pages: &'a Pages) -> impl Attempt<SrqNumber> {
        map!(&self.0, card => card.create_srq(spec, pages))
    }

    fn destroy_srq(&self, srq: SrqNumber) -> impl Attempt {
        map!(&self.0, card => card.destroy_srq(srq))
    }

    fn create_pair(&self, spec: &PairSpec, rings: &Pages) -> impl Attempt<PairNumber> {
        map!(&self.0, card => card.create_pair(spec, rings))
    }

    fn modify_pair<'a>(
        &'a self,
        spec: &'a PairSpec,
        pair: PairNumber,
        to: Transition<'a>,
    ) -> impl Attempt {
        map!(&self.0, card => card.modify_pair(spec, pair, to))
    }

    fn query_pair<'a>(&'a self, spec: &'a PairSpec, pair: PairNumber) -> impl Attempt<PairStatus> {
        map!(&self.0, card => card.query_pair(spec, pair))
    }

    fn destroy_pair(&self, spec: &PairSpec, pair: PairNumber) -> impl Attempt {
        map!(&self.0, card => card.destroy_pair(spec, pair))
    }
}
