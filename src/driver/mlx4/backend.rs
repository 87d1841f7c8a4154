//! The traits that `verbs` asks of a family, each passed on to this family's commands.
//!
//! A method that seems to call itself calls the inherent method of that name, in `counters.rs`,
//! `cq.rs`, `memory.rs`, `port.rs` or `srq.rs`.

use super::pair::Offsets;
use super::send::SendRing;
use super::{DOORBELL_BAR, Mlx4, bring_up, completion, opcodes, reset};
use crate::dma::{Attachment, Lent, Resetter};
use crate::driver::common::recv::RecvRing;
use crate::driver::common::registers::map_page;
use crate::platform::{BusAddress, Caching, Platform};
use crate::sizing::{CqGeometry, Family};
use crate::verbs::backend::{
    BlueFlame, BlueFlamePage, CqCommands, DeviceAttributes, DoorbellCommands, DoorbellPage, Driver,
    EventQueue, Fallible, Formats, KeySpec, Lifecycle, MemoryCommands, Monitor, PairCommands,
    PairSpec, PortCommands, SharedEvents, SrqCommands, SrqSpec, TableIndex, Transition,
};
use crate::verbs::types::{
    Address, CqNumber, DomainNumber, Error, FlowControl, LocalKey, Mac, PairNumber, PairStatus,
    PortCounters, SrqNumber,
};

impl<P: Platform> Driver for Mlx4<P> {
    type Platform = P;
}

impl<P: Platform> Lifecycle for Mlx4<P> {
    type Board = P;

    const ONLY: Option<Family> = Some(Family::Mlx4);

    fn resetter(_: Family) -> Resetter<P> {
        reset::reset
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

impl<P: Platform> Monitor for Mlx4<P> {
    fn attributes(&self) -> &DeviceAttributes {
        &self.card.capabilities.attributes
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

impl<P: Platform> PortCommands for Mlx4<P> {
    fn mac(&self, port: u8) -> Result<Mac, Error> {
        Ok(self.card.capabilities.port(port)?.mac)
    }

    fn is_up(&self, port: u8) -> impl Fallible<bool> {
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

    fn set_flow_control(&self, port: u8, flow: FlowControl) -> impl Fallible {
        self.change_flow_control(port, flow)
    }

    fn set_address(&self, index: u8, address: &Address, present: bool) -> impl Fallible {
        self.set_address(index, address, present)
    }

    fn read_counters(&self, port: u8, into: &mut PortCounters) -> impl Fallible {
        self.read_counters(port, into)
    }
}

impl<P: Platform> MemoryCommands for Mlx4<P> {
    async fn create_domain(&self) -> Result<DomainNumber, Error> {
        self.card.objects.domains.take(&|_| true).map(DomainNumber)
    }

    async fn destroy_domain(&self, domain: DomainNumber) -> Result<(), Error> {
        self.card.objects.domains.free(domain.0);
        Ok(())
    }

    fn create_key(&self, spec: &KeySpec) -> impl Fallible<LocalKey> {
        self.create_key(spec)
    }

    fn destroy_key(&self, key: LocalKey) -> impl Fallible {
        self.destroy_key(key)
    }
}

impl<P: Platform> DoorbellCommands for Mlx4<P> {
    type Doorbells = P::Registers;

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
        Ok(map_page(
            self.attachment.platform(),
            DOORBELL_BAR,
            page.0 as usize,
            Caching::Uncached,
        )?)
    }

    /// After the doorbell pages comes a BlueFlame page for each.
    fn map_blueflame(
        &self,
        page: DoorbellPage,
        bytes: usize,
    ) -> Result<BlueFlamePage<P::Registers>, Error> {
        let twin = self.card.capabilities.doorbell_pages.end + page.0;
        let register = map_page(
            self.attachment.platform(),
            DOORBELL_BAR,
            twin as usize,
            Caching::WriteCombining,
        )?;
        Ok((
            self.map_doorbells(page)?,
            BlueFlame::new(page, register, 0, bytes),
        ))
    }
}

impl<P: Platform> CqCommands for Mlx4<P> {
    fn create_cq(
        &self,
        geometry: CqGeometry,
        ring: BusAddress,
        record: BusAddress,
        doorbells: DoorbellPage,
    ) -> impl Fallible<CqNumber> {
        self.create_cq(geometry, ring, record, doorbells)
    }

    fn resize_cq(&self, cq: CqNumber, to: CqGeometry, ring: BusAddress) -> impl Fallible {
        self.resize_cq(cq, to, ring)
    }

    async fn destroy_cq(&self, cq: CqNumber) -> Result<(), Error> {
        self.commands().order(opcodes::HW2SW_CQ, cq.0).await?;
        self.card.objects.cqs.free(cq.0);
        Ok(())
    }
}

impl<P: Platform> SrqCommands for Mlx4<P> {
    fn create_srq(&self, spec: &SrqSpec, pages: &Lent) -> impl Fallible<SrqNumber> {
        self.create_srq(spec, pages)
    }

    async fn destroy_srq(&self, srq: SrqNumber) -> Result<(), Error> {
        self.commands().order(opcodes::HW2SW_SRQ, srq.0).await?;
        self.card.objects.srqs.free(srq.0);
        Ok(())
    }
}

impl<P: Platform> PairCommands for Mlx4<P> {
    fn can_use_index(&self, index: TableIndex, is_free: &dyn Fn(PairNumber) -> bool) -> bool {
        let suits = |pair| ends_in(index)(pair) && is_free(PairNumber::new(pair));
        self.card.objects.pairs.has_free(&suits)
    }

    /// A pair in the reset state is only a number.
    async fn create_pair(&self, spec: &PairSpec, _: &Lent) -> Result<PairNumber, Error> {
        let objects = &self.card.objects;
        // Both ports' QP0 come before their QP1.
        let qp1 = self.card.capabilities.pairs.start + 1 + u32::from(spec.port);
        let number = match spec.is_qp1() {
            true => (objects.special_pairs.take(&|number| number == qp1))
                .map_err(|_| Error::Busy("the port has a connection manager already")),
            false => objects.pairs.take(&ends_in(spec.table_index)),
        };
        number.map(PairNumber::new)
    }

    fn modify_pair<'a>(
        &'a self,
        spec: &'a PairSpec,
        pair: PairNumber,
        to: Transition<'a>,
    ) -> impl Fallible {
        self.pair(spec, pair).modify(to)
    }

    fn query_pair<'a>(&'a self, spec: &'a PairSpec, pair: PairNumber) -> impl Fallible<PairStatus> {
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

impl<P: Platform> Formats for Mlx4<P> {
    type SendRing = SendRing;
    type RecvRing = RecvRing;
    type CqFormat = completion::Format;

    fn cq_format(&self) -> Self::CqFormat {
        completion::Format
    }

    fn encoders(&self, spec: &PairSpec, pair: PairNumber, rings: &Lent) -> (SendRing, RecvRing) {
        let (at, grant, key) = (Offsets::of(rings, spec), &spec.grant, spec.static_key);
        let send = rings.at(at.send, grant.send.ring_bytes as usize);
        let recv = rings.at(at.recv, grant.recv.ring_bytes as usize);
        let record = rings.at(at.record, size_of::<u32>()).cast();
        (
            SendRing::new(send, &grant.send, pair, (spec.domain, key), spec.signal_all),
            RecvRing::new(recv, record, &grant.recv, key),
        )
    }
}

/// A CQ entry carries only its pair's number, so that has to end in the pair's index.
fn ends_in(index: TableIndex) -> impl Fn(u32) -> bool {
    move |pair| pair as u16 & index.mask == index.index
}
