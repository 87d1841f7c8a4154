//! The static memory that an appliance needs.

use bluebell::sizing::{self, Limits, Refusal, Transport};
use bluebell::{MIB, Request, cm, net, srp};

use crate::{Settings, rping};

/// A service whose queues a card can refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// The interface, or the connection manager.
    Network,
    /// The SRP target.
    Srp,
    /// rping, at either end.
    Rping,
}

/// Bytes of static memory, by what they are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// The pages that the card demands, and the driver's own.
    pub card: u64,
    /// The interface and the connection manager.
    pub network: u64,
    /// The RAM disk.
    pub disk: u64,
    /// Every SRP connection.
    pub srp: u64,
    /// Every rping connection.
    pub rping: u64,
}

impl Budget {
    /// With every connection at the send depth that the settings ask for, or that it halves to.
    pub fn full(limits: Limits, settings: &Settings) -> Result<Self, (Service, Refusal)> {
        Self::with(limits, settings, |channel| channel.requested)
    }

    /// With every SRP connection at the least send depth.
    pub fn least(limits: Limits, settings: &Settings) -> Result<Self, (Service, Refusal)> {
        Self::with(limits, settings, |channel| channel.least)
    }

    fn with(
        limits: Limits,
        settings: &Settings,
        depth: fn(srp::ChannelMemory) -> u64,
    ) -> Result<Self, (Service, Refusal)> {
        let subnets = settings.srp.subnets();
        let channel = srp::channel_memory(limits, &settings.srp.target(&subnets));
        let channel = depth(channel.map_err(|refusal| (Service::Srp, refusal))?);
        let pings = settings.rping;
        let pingers = u32::from(pings.serve) * rping::CLIENTS + u32::from(pings.connect.is_some());
        let pinger = link_memory(limits, rping::request(limits, pings.messages))
            .map_err(|refusal| (Service::Rping, refusal))?
            + rping::buffer_memory(limits, pings.messages);
        let network = |bytes: Result<u64, _>| bytes.map_err(|refusal| (Service::Network, refusal));
        Ok(Self {
            card: sizing::card_memory(limits) + bookkeeping(settings.disk.bytes),
            network: network(net::static_memory(limits))? + network(cm::static_memory(limits))?,
            disk: settings.disk.bytes,
            srp: u64::from(settings.srp.connections) * channel,
            rping: u64::from(pingers) * pinger,
        })
    }

    /// All of it, in whole MiB.
    pub fn total(&self) -> u64 {
        (self.card + self.network + self.disk + self.srp + self.rping).next_multiple_of(MIB as u64)
    }
}

fn link_memory(limits: Limits, request: Request) -> Result<u64, Refusal> {
    let grant = sizing::plan(limits, Transport::Rc, request, None).outcome?;
    Ok(sizing::static_memory(limits, &grant) - sizing::card_memory(limits))
}

/// The allocator's maps and a ConnectX-3's page tables grow with the memory. This covers both, and
/// the gaps that connections leave as they come and go.
fn bookkeeping(disk: u64) -> u64 {
    MIB as u64 + disk / 256
}
