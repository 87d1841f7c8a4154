//! Ports: their links, MTUs and flow control.

use core::time::Duration;

use super::Nic;
use crate::log::log;
use crate::platform::Platform;
use crate::task::until;
use crate::verbs::backend::Driver;
use crate::verbs::types::{Error, FlowControl, MOST_PORTS, Mtu, Port, PortCounters};

/// How often the card is asked about a link that is awaited. Its events are left for the program.
const LINK_LOOK: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Default)]
pub(super) struct PortUse {
    /// Absent until the port is given an MTU or an address.
    link_mtu: Option<u32>,
    /// An interface has sized its buffers and its connections by the MTU.
    is_mtu_held: bool,
}

impl<D: Driver> Nic<D> {
    /// The state of a port, counting from 1.
    #[doc(alias = "ibv_query_port")]
    pub async fn port(&self, port: u8) -> Result<Port, Error> {
        let link_mtu = self
            .with_port(port, |used| used.link_mtu)?
            .unwrap_or(self.first_link_mtu());
        let mac = self.driver.mac(port)?;
        let _turn = self.turn().await?;
        let is_up = self.driver.is_up(port).await?;
        Ok(Port {
            mac,
            is_up,
            link_mtu,
            mtu: Mtu::on_link(link_mtu),
        })
    }

    /// Waits for a port's link, and logs each second that it takes. It fails with [`Error::NoLink`]
    /// once `patience` has run out.
    ///
    /// A link trains for seconds after the card is opened. Until it is up, even packets to the port's
    /// own address may be lost.
    pub async fn wait_for_link(&self, port: u8, patience: Duration) -> Result<(), Error> {
        let (board, mut logged) = (self.platform(), 0);
        let start = board.now();
        loop {
            let after = board.now().saturating_sub(start);
            if self.port(port).await?.is_up {
                return Ok(());
            }
            if after >= patience {
                return Err(Error::NoLink { port, after });
            }
            if after.as_secs() > logged {
                logged = after.as_secs();
                log!(info, "waiting for the link: {} s", logged);
            }
            until(board, |paused| (paused >= LINK_LOOK).then_some(())).await;
        }
    }

    /// Whether the card has [`Connection::forced_loopback`](crate::Connection::forced_loopback).
    pub fn has_forced_loopback(&self) -> bool {
        self.driver.attributes().has_forced_loopback
    }

    /// Sets the most bytes in an IP packet on a port, from 1500 at first. Pairs that are created or
    /// reset afterwards use it. While the port has an [`Interface`](crate::net::Interface), the MTU
    /// is that of its settings, and this is refused.
    ///
    /// A function that may not set the port, such as a virtual one, may get less. That is no error:
    /// the log says so, and [`Self::port`] has the MTU that holds.
    pub async fn set_link_mtu(&self, port: u8, bytes: u32) -> Result<(), Error> {
        self.ask_for_link_mtu(port, bytes).await.map(drop)
    }

    /// Returns the MTU that holds.
    pub(crate) async fn ask_for_link_mtu(&self, port: u8, bytes: u32) -> Result<u32, Error> {
        if self.with_port(port, |used| used.is_mtu_held)? {
            return Err(Error::Busy("the port's interface has set its MTU"));
        }
        let _turn = self.turn().await?;
        let holds = self.driver.set_mtu(port, bytes).await?;
        self.with_port(port, |used| *used.link_mtu.insert(holds))
    }

    fn first_link_mtu(&self) -> u32 {
        self.driver.attributes().link_mtu
    }

    /// From now on the port's MTU limits new pairs.
    pub(super) fn use_port(&self, port: u8) -> Result<(), Error> {
        self.with_port(port, |used| {
            used.link_mtu.get_or_insert(self.first_link_mtu());
        })
    }

    pub(crate) fn hold_link_mtu(&self, port: u8, is_held: bool) -> Result<(), Error> {
        self.with_port(port, |used| used.is_mtu_held = is_held)
    }

    /// The largest payload that every port in use carries.
    pub(super) fn common_mtu(&self) -> Mtu {
        let least = self
            .ports
            .lock()
            .iter()
            .filter_map(|used| used.link_mtu)
            .min();
        Mtu::on_link(least.unwrap_or(self.first_link_mtu()))
    }

    /// A port's flow control. `None` if the card does not say, or if it is not the same both ways.
    pub async fn flow_control(&self, port: u8) -> Result<Option<FlowControl>, Error> {
        self.check_port(port)?;
        let _turn = self.turn().await?;
        self.driver.flow_control(port).await
    }

    /// Sets a port's flow control, the same both ways. The switch must be set to match. A change may
    /// take the link down for seconds, so a port that is set so already is left alone.
    ///
    /// A function that may not set the port, such as a virtual one, changes nothing. That is no
    /// error: the log says so, and [`Self::flow_control`] has what holds.
    pub async fn set_flow_control(&self, port: u8, flow: FlowControl) -> Result<(), Error> {
        self.check_port(port)?;
        let _turn = self.turn().await?;
        self.driver.set_flow_control(port, flow).await?;
        let holds = self.driver.flow_control(port).await?;
        if holds.map(FlowControl::fields) != Some(flow.fields()) {
            log!(
                warn,
                "this function may not set the port's flow control to {:?}: it is {:?}",
                flow,
                holds
            );
        }
        Ok(())
    }

    /// What the card has counted on a port: traffic, pauses, retransmissions and congestion. A
    /// figure that the card lacks, or will not give to this function, is absent.
    ///
    /// It takes several commands, so call it about once a second at most.
    #[doc(alias("hw_counters", "ethtool"))]
    pub async fn port_counters(&self, port: u8) -> Result<PortCounters, Error> {
        self.check_port(port)?;
        let _turn = self.turn().await?;
        let mut counters = PortCounters::default();
        self.driver.read_counters(port, &mut counters).await?;
        Ok(counters)
    }

    pub(super) fn check_port(&self, port: u8) -> Result<(), Error> {
        Error::check_range(
            "the port",
            port,
            1,
            self.driver.attributes().ports.min(MOST_PORTS as u8),
        )
    }

    fn with_port<T>(&self, port: u8, visit: impl FnOnce(&mut PortUse) -> T) -> Result<T, Error> {
        self.check_port(port)?;
        Ok(visit(&mut self.ports.lock()[usize::from(port - 1)]))
    }
}
