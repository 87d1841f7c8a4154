//! The driver that passes each call to the back end of the card's family.

mod either;
mod formats;

use core::time::Duration;

use either::{Either, map, with};

use super::common::recv::RecvRing;
use super::{Mlx4, Mlx5};
use crate::dma::{Attachment, Lent, Memory, Resetter};
use crate::platform::{BusAddress, Platform};
use crate::sizing::{CqGeometry, Family, Limits};
use crate::verbs::Nic;
use crate::verbs::backend::{
    BlueFlamePage, Cancellation, CqCommands, DeviceAttributes, DoorbellCommands, DoorbellPage,
    Driver, Formats, KeySpec, Lifecycle, MemoryCommands, Monitor, PairCommands, PairSpec,
    PortCommands, SharedEvents, SrqCommands, SrqSpec, TableIndex, Transition,
};
use crate::verbs::types::{
    Address, CqNumber, DomainNumber, Error, FlowControl, LocalKey, Mac, PairNumber, PairStatus,
    PortCounters, Refused, SrqNumber,
};

/// The [`Driver`] for a card of any family, which it tells by the PCI device id.
///
/// Each post and poll branches on the family, so [`Mlx4`] and [`Mlx5`] are a little faster. With
/// only one of the cargo features `mlx4` and `mlx5`, this is another name for that family's driver.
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

impl<P: Platform> Lifecycle for ConnectX<P> {
    type Board = P;

    const ONLY: Option<Family> = None;

    fn resetter(family: Family) -> Resetter<P> {
        match family {
            Family::Mlx4 => Mlx4::resetter(family),
            Family::Mlx5 => Mlx5::resetter(family),
        }
    }

    async fn bring_up(
        attachment: Attachment<P>,
        family: Family,
    ) -> Result<Self, (Error, Attachment<P>)> {
        Ok(Self(match family {
            Family::Mlx4 => Either::Mlx4(Mlx4::bring_up(attachment, family).await?),
            Family::Mlx5 => Either::Mlx5(Mlx5::bring_up(attachment, family).await?),
        }))
    }

    async fn shut_down(&self) -> Result<(), Error> {
        with!(&self.0, card => card.shut_down().await)
    }

    fn attachment(&self) -> &Attachment<P> {
        with!(&self.0, card => card.attachment())
    }

    fn attachment_mut(&mut self) -> &mut Attachment<P> {
        with!(&mut self.0, card => card.attachment_mut())
    }
}

/// Implements methods by calling the same method of the card's own back end.
macro_rules! pass_on {
    () => {};
    (fn $name:ident(&self $(, $argument:ident: $type:ty)*) $(-> $output:ty)?; $($rest:tt)*) => {
        fn $name(&self $(, $argument: $type)*) $(-> $output)? {
            with!(&self.0, card => card.$name($($argument),*))
        }
        pass_on!($($rest)*);
    };
    (async fn $name:ident$(<$life:lifetime>)?(&$($own:lifetime)? self $(, $argument:ident: $type:ty)*) -> $output:ty; $($rest:tt)*) => {
        async fn $name$(<$life>)?(&$($own)? self $(, $argument: $type)*) -> Result<$output, Error> {
            with!(&self.0, card => card.$name($($argument),*).await)
        }
        pass_on!($($rest)*);
    };
}

impl<P: Platform> Monitor for ConnectX<P> {
    pass_on! {
        fn attributes(&self) -> &DeviceAttributes;
        fn limits(&self) -> Limits;
        fn events(&self) -> SharedEvents;
        fn serve(&self);
        fn health(&self) -> Result<(), Error>;
    }
}

impl<P: Platform> Cancellation for ConnectX<P> {
    pass_on! {
        fn command_timeout(&self) -> Duration;
        async fn finish_abandoned(&self) -> Result<(), Error>;
    }
}

impl<P: Platform> PortCommands for ConnectX<P> {
    pass_on! {
        fn mac(&self, port: u8) -> Result<Mac, Error>;
        async fn is_up(&self, port: u8) -> bool;
        async fn set_mtu(&self, port: u8, bytes: u32) -> u32;
        async fn flow_control(&self, port: u8) -> Option<FlowControl>;
        async fn set_flow_control(&self, port: u8, flow: FlowControl) -> ();
        async fn set_address(&self, index: u8, address: &Address, present: bool) -> ();
        async fn read_counters(&self, port: u8, into: &mut PortCounters) -> ();
    }
}

impl<P: Platform> MemoryCommands for ConnectX<P> {
    pass_on! {
        async fn create_domain(&self) -> DomainNumber;
        async fn destroy_domain(&self, domain: DomainNumber) -> ();
        async fn create_key(&self, spec: &KeySpec) -> LocalKey;
        async fn destroy_key(&self, key: LocalKey) -> ();
    }
}

impl<P: Platform> DoorbellCommands for ConnectX<P> {
    type Doorbells = P::Registers;

    pass_on! {
        async fn create_doorbells(&self) -> DoorbellPage;
        async fn destroy_doorbells(&self, page: DoorbellPage) -> ();
        fn map_doorbells(&self, page: DoorbellPage) -> Result<P::Registers, Error>;
        fn map_blueflame(&self, page: DoorbellPage, bytes: usize)
            -> Result<BlueFlamePage<P::Registers>, Error>;
    }
}

impl<P: Platform> CqCommands for ConnectX<P> {
    pass_on! {
        async fn create_cq(
            &self, geometry: CqGeometry, ring: BusAddress, record: BusAddress, page: DoorbellPage
        ) -> CqNumber;
        async fn resize_cq(&self, cq: CqNumber, to: CqGeometry, ring: BusAddress) -> ();
        async fn destroy_cq(&self, cq: CqNumber) -> ();
    }
}

impl<P: Platform> SrqCommands for ConnectX<P> {
    pass_on! {
        async fn create_srq(&self, spec: &SrqSpec, pages: &Lent) -> SrqNumber;
        async fn destroy_srq(&self, srq: SrqNumber) -> ();
    }
}

impl<P: Platform> PairCommands for ConnectX<P> {
    pass_on! {
        fn can_use_index(&self, index: TableIndex, is_free: &dyn Fn(PairNumber) -> bool) -> bool;
        async fn create_pair(&self, spec: &PairSpec, rings: &Lent) -> PairNumber;
        async fn modify_pair<'a>(
            &'a self, spec: &'a PairSpec, pair: PairNumber, to: Transition<'a>
        ) -> ();
        async fn query_pair<'a>(&'a self, spec: &'a PairSpec, pair: PairNumber) -> PairStatus;
        async fn destroy_pair(&self, spec: &PairSpec, pair: PairNumber) -> ();
    }
}

impl<P: Platform> Formats for ConnectX<P> {
    type SendRing = Either<<Mlx4<P> as Formats>::SendRing, <Mlx5<P> as Formats>::SendRing>;
    type RecvRing = RecvRing;
    type CqFormat = Either<<Mlx4<P> as Formats>::CqFormat, <Mlx5<P> as Formats>::CqFormat>;

    fn cq_format(&self) -> Self::CqFormat {
        map!(&self.0, card => card.cq_format())
    }

    fn encoders(
        &self,
        spec: &PairSpec,
        pair: PairNumber,
        rings: &Lent,
    ) -> (Self::SendRing, RecvRing) {
        match map!(&self.0, card => card.encoders(spec, pair, rings)) {
            Either::Mlx4((send, recv)) => (Either::Mlx4(send), recv),
            Either::Mlx5((send, recv)) => (Either::Mlx5(send), recv),
        }
    }
}
