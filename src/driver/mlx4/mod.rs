//! The back end for ConnectX-3 and ConnectX-3 Pro.

mod abandoned;
mod backend;
mod bring_up;
mod capabilities;
mod command;
mod completion;
mod context_memory;
mod counters;
mod cq;
#[cfg(test)]
mod descriptor_vectors;
mod event;
mod hcr;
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
mod srq;
mod steering;
mod translation;

use capabilities::Capabilities;
use command::{Channel, Commands};
use context_memory::ContextMemory;
use event::Events;
use numbers::Numbers;
use pair::OnPair;
use port::Addresses;

use crate::dma::{Attachment, Lock, Memory, Shared};
use crate::platform::{Bar, Platform};
use crate::verbs::Nic;
use crate::verbs::backend::{EventQueue, PairSpec};
use crate::verbs::types::{FlowControl, MOST_PORTS, PairNumber, Refused};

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
    events: Shared<EventQueue<Events<R>>>,
    capabilities: Capabilities,
    contexts: ContextMemory,
    objects: Shared<Objects>,
}

/// The [`Driver`](crate::Driver) for ConnectX-3 and ConnectX-3 Pro.
pub struct Mlx4<P: Platform> {
    attachment: Attachment<P>,
    card: Card<P::Registers>,
}

const DOORBELL_BAR: Bar = Bar(2);

impl<P: Platform> Mlx4<P> {
    /// [`Nic::open`], for a card of this family.
    pub async fn open(platform: P, memory: Memory) -> Result<Nic<Self>, Refused<P>> {
        Nic::open(platform, memory).await
    }

    fn commands(&self) -> Commands<'_, P> {
        Commands {
            attachment: &self.attachment,
            channel: &self.card.channel,
        }
    }

    fn pair<'a>(&'a self, spec: &'a PairSpec, number: PairNumber) -> OnPair<'a, P> {
        OnPair {
            driver: self,
            spec,
            number,
        }
    }
}
