//! The back end for ConnectX-4 and later.

mod abandoned;
mod backend;
mod bluefield;
mod bring_up;
mod capabilities;
mod command;
mod command_entry;
mod completion;
mod counters;
mod cq;
#[cfg(test)]
mod descriptor_vectors;
mod ethernet;
mod event;
mod heartbeat;
mod layout;
mod memory;
mod opcodes;
mod page_accounts;
mod pages;
mod pair;
mod port;
mod reserve;
mod segment;
mod send;
mod srq;
mod switch;
mod timeouts;

use capabilities::Capabilities;
use command::{Channel, Commands};
use event::Events;
use pair::OnPair;

use crate::dma::{Attachment, Lock, Memory, Shared};
use crate::platform::Platform;
use crate::verbs::Nic;
use crate::verbs::backend::{EventQueue, PairSpec};
use crate::verbs::types::{Mac, Refused};

/// What bring-up leaves.
pub(crate) struct Card<R> {
    channel: Channel<R>,
    events: Shared<EventQueue<Events<R>>>,
    capabilities: Capabilities,
    mac: Mac,
    to_undo: bring_up::ToUndo,
    /// Present while there is a raw pair.
    ethernet: Lock<Option<ethernet::Parts>>,
}

/// The [`Driver`](crate::Driver) for ConnectX-4 and later.
pub struct Mlx5<P: Platform> {
    attachment: Attachment<P>,
    card: Card<P::Registers>,
}

impl<P: Platform> Mlx5<P> {
    /// [`Nic::open`], for a card of this family.
    pub async fn open(platform: P, memory: Memory) -> Result<Nic<Self>, Refused<P>> {
        Nic::open(platform, memory).await
    }

    fn commands(&self) -> Commands<'_, P> {
        self.card.channel.on(&self.attachment)
    }

    fn pair<'a>(&'a self, spec: &'a PairSpec) -> OnPair<'a, P> {
        OnPair {
            commands: self.commands(),
            capabilities: &self.card.capabilities,
            spec,
        }
    }
}
