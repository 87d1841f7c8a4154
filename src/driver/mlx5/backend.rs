//! The traits that `verbs` asks of a family, each passed on to this family's commands.

use super::opcodes::{
    ALLOC_PD, ALLOC_UAR, DEALLOC_PD, DEALLOC_UAR, DESTROY_CQ, DESTROY_QP, DESTROY_RMP,
};
use super::pair::Rings;
use super::segment::BAR;
use super::send::{self, SendRing};
use super::{Mlx5, bring_up, completion};
use crate::dma::{Attachment, Lent, Resetter};
use crate::driver::common::recv::RecvRing;
use crate::driver::common::registers::map_page;
use crate::platform::{BusAddress, Caching, Platform, Reset};
use crate::sizing::{CqGeometry, Family, Limits, Transport};
use crate::verbs::backend::{
    BlueFlame, BlueFlamePage, CqCommands, DeviceAttributes, DoorbellCommands, DoorbellPage, Driver,
    EventQueue, Fallible, Formats, KeySpec, Lifecycle, MemoryCommands, Monitor, PairCommands,
    PairSpec, PortCommands, SharedEvents, SrqCommands, SrqSpec, TableIndex, Transition,
};
use crate::verbs::types::{
    Address, CqNumber, DomainNumber, Error, FlowControl, LocalKey, Mac, PairNumber, PairStatus,
    PortCounters, SrqNumber,
};

impl<P: Platform> Driver for Mlx5<P> {
    type Platform = P;
}

impl<P: Platform> Lifecycle for Mlx5<P> {
    type Board = P;

    const ONLY: Option<Family> = Some(Family::Mlx5);

    fn resetter(_: Family) -> Resetter<P> {
        |platform, _| platform.reset(Reset::FunctionLevel)
    }

    async fn bring_up(
        attachment: Attachment<P>,
        _: Family,
    ) -> Result<Self, (Error, Attachment<P>)> {
        match bring_up::bring_up(&attachment).await {
            Ok(card) => Ok(Self { attachment, card }),
            Err(error) => Err((error, attachment)),
        }
    }

    fn shut_down(&self) -> impl Fallible {
        bring_up::shut_down(&self.attachment, &self.card)
    }

    fn attachment(&self) -> &Attachment<P> {
        &self.attachment
    }

    fn attachment_mut(&mut self) -> &mut Attachment<P> {
        &mut self.attachment
    }
}

impl<P: Platform> Monitor for Mlx5<P> {
    fn attributes(&self) -> &DeviceAttributes {
        &self.card.capabilities.attributes
    }

    fn limits(&self) -> Limits {
        let mut limits = self.attributes().limits;
        if let Limits::Mlx5(card) = &mut limits {
            card.later_pages = self.card.channel.pager.lock().later_pages();
        }
        limits
    }

    fn events(&self) -> SharedEvents {
        EventQueue::share(&self.card.events)
    }

    fn serve(&self) {
        self.commands().serve();
    }

    fn health(&self) -> Result<(), Error> {
        self.card.channel.health.check()
    }
}

impl<P: Platform> PortCommands for Mlx5<P> {
    fn mac(&self, _: u8) -> Result<Mac, Error> {
        Ok(self.card.mac)
    }

    fn is_up(&self, _: u8) -> impl Fallible<bool> {
        self.commands().is_up()
    }

    fn set_mtu(&self, _: u8, bytes: u32) -> impl Fallible<u32> {
        self.commands().set_link_mtu(bytes)
    }

    fn flow_control(&self, _: u8) -> impl Fallible<Option<FlowControl>> {
        self.commands().flow_control()
    }

    fn set_flow_control(&self, _: u8, flow: FlowControl) -> impl Fallible {
        self.commands().set_flow_control(flow)
    }

    fn set_address(&self, index: u8, address: &Address, present: bool) -> impl Fallible {
        let entry = present.then_some((address, self.card.mac));
        self.commands()
            .set_address(&self.card.capabilities, index, entry)
    }

    fn read_counters(&self, _: u8, into: &mut PortCounters) -> impl Fallible {
        self.commands()
            .read_counters(self.card.capabilities.counting, into)
    }
}

impl<P: Platform> MemoryCommands for Mlx5<P> {
    fn create_domain(&self) -> impl Fallible<DomainNumber> {
        self.commands().order(ALLOC_PD, &[]).create(DomainNumber)
    }

    fn destroy_domain(&self, domain: DomainNumber) -> impl Fallible {
        self.commands().order_on(DEALLOC_PD, domain.0)
    }

    fn create_key(&self, spec: &KeySpec) -> impl Fallible<LocalKey> {
        self.commands().create_key(spec)
    }

    fn destroy_key(&self, key: LocalKey) -> impl Fallible {
        self.commands().destroy_key(key)
    }
}

impl<P: Platform> DoorbellCommands for Mlx5<P> {
    type Doorbells = P::Registers;

    fn create_doorbells(&self) -> impl Fallible<DoorbellPage> {
        self.commands().order(ALLOC_UAR, &[]).create(DoorbellPage)
    }

    fn destroy_doorbells(&self, page: DoorbellPage) -> impl Fallible {
        self.commands().order_on(DEALLOC_UAR, page.0)
    }

    fn map_doorbells(&self, page: DoorbellPage) -> Result<P::Registers, Error> {
        Ok(map_page(
            self.attachment.platform(),
            BAR,
            page.0 as usize,
            Caching::Uncached,
        )?)
    }

    /// The register is also the pair's doorbell, so none of the page is uncached.
    fn map_blueflame(
        &self,
        page: DoorbellPage,
        bytes: usize,
    ) -> Result<BlueFlamePage<P::Registers>, Error> {
        let map = || {
            map_page(
                self.attachment.platform(),
                BAR,
                page.0 as usize,
                Caching::WriteCombining,
            )
        };
        Ok((map()?, BlueFlame::new(page, map()?, send::DOORBELL, bytes)))
    }
}

impl<P: Platform> CqCommands for Mlx5<P> {
    fn create_cq(
        &self,
        geometry: CqGeometry,
        ring: BusAddress,
        record: BusAddress,
        doorbells: DoorbellPage,
    ) -> impl Fallible<CqNumber> {
        self.commands().create_cq(
            geometry,
            ring,
            record,
            doorbells,
            self.card.events.ring.number,
        )
    }

    fn resize_cq(&self, cq: CqNumber, to: CqGeometry, ring: BusAddress) -> impl Fallible {
        self.commands().resize_cq(cq, to, ring)
    }

    fn destroy_cq(&self, cq: CqNumber) -> impl Fallible {
        self.commands().order_on(DESTROY_CQ, cq.0)
    }
}

impl<P: Platform> SrqCommands for Mlx5<P> {
    fn create_srq(&self, spec: &SrqSpec, pages: &Lent) -> impl Fallible<SrqNumber> {
        self.commands().create_srq(spec, pages)
    }

    fn destroy_srq(&self, srq: SrqNumber) -> impl Fallible {
        self.commands().order_on(DESTROY_RMP, srq.0)
    }
}

impl<P: Platform> PairCommands for Mlx5<P> {
    /// An entry carries whatever `user_index` its pair was given.
    fn can_use_index(&self, _: TableIndex, _: &dyn Fn(PairNumber) -> bool) -> bool {
        true
    }

    async fn create_pair(&self, spec: &PairSpec, rings: &Lent) -> Result<PairNumber, Error> {
        match spec.transport {
            Transport::Ethernet => self.create_ethernet(spec, rings).await,
            _ => self.pair(spec).create(rings).await,
        }
    }

    async fn modify_pair<'a>(
        &'a self,
        spec: &'a PairSpec,
        pair: PairNumber,
        to: Transition<'a>,
    ) -> Result<(), Error> {
        match (spec.transport, to) {
            (Transport::Ethernet, Transition::Activate { groups, .. }) => self.steer(groups).await,
            // A raw pair's queues run from its creation to its destruction.
            (Transport::Ethernet, _) => Ok(()),
            (_, to) => self.pair(spec).modify(pair, to).await,
        }
    }

    fn query_pair<'a>(&'a self, _: &'a PairSpec, pair: PairNumber) -> impl Fallible<PairStatus> {
        self.commands().query_pair(pair)
    }

    async fn destroy_pair(&self, spec: &PairSpec, pair: PairNumber) -> Result<(), Error> {
        match spec.transport {
            Transport::Ethernet => self.destroy_ethernet().await,
            _ => self.commands().order_on(DESTROY_QP, pair.get()).await,
        }
    }
}

impl<P: Platform> Formats for Mlx5<P> {
    type SendRing = SendRing;
    type RecvRing = RecvRing;
    type CqFormat = completion::Format;

    fn cq_format(&self) -> Self::CqFormat {
        completion::Format
    }

    fn encoders(&self, spec: &PairSpec, pair: PairNumber, rings: &Lent) -> (SendRing, RecvRing) {
        let (rings, grant, key) = (Rings::of(rings, spec), &spec.grant, spec.static_key);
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
}
