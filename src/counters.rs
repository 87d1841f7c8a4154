//! How often things have gone wrong.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

/// What has befallen a card, from [`Nic::counters`](crate::Nic::counters).
///
/// The static memory keeps each card's counts, so they go on when the card is closed and opened
/// again on that memory. Each wraps at 2³².
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub struct Counters {
    /// The times that the card failed: by a health syndrome, a stalled heartbeat, a lost command, a
    /// senseless answer or reading as all ones.
    pub card_failures: u32,
    /// The times that the card was closed, and so reset.
    pub card_resets: u32,
    /// The CQs that failed.
    pub cq_failures: u32,
    /// The requests that failed for a cause of their own, and the pairs and shared receive queues
    /// that failed with none.
    pub pair_failures: u32,
    /// Those of them whose peer did not answer.
    pub lost_peers: u32,
    /// The times that a link went down, as it also does on mlx5 when its flow control is changed.
    pub link_losses: u32,
    /// The times that another host was found to have an [`Interface`](crate::net::Interface)'s
    /// address. While that lasts, it is counted once a minute at most.
    pub address_conflicts: u32,
    /// The times that the running card asked for pages, or offered some back.
    pub page_requests: u32,
    /// Those of them that could not be met.
    pub page_refusals: u32,
    /// The events that were dropped because nobody polled for them.
    pub lost_events: u32,
}

#[derive(Clone, Copy)]
pub(crate) enum Incident {
    CardFailure,
    CardReset,
    CqFailure,
    PairFailure,
    LostPeer,
    LinkLoss,
    AddressConflict,
    PageRequest,
    PageRefusal,
    LostEvent,
}

/// [`Counters`], as any core adds to them.
#[derive(Debug, Default)]
pub(crate) struct Tally([AtomicU32; Incident::LostEvent as usize + 1]);

impl Tally {
    pub(crate) fn count(&self, incident: Incident) {
        self.0[incident as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn clear(&self) {
        self.0.iter().for_each(|count| count.store(0, Relaxed));
    }

    pub(crate) fn read(&self) -> Counters {
        let of = |incident: Incident| self.0[incident as usize].load(Relaxed);
        Counters {
            card_failures: of(Incident::CardFailure),
            card_resets: of(Incident::CardReset),
            cq_failures: of(Incident::CqFailure),
            pair_failures: of(Incident::PairFailure),
            lost_peers: of(Incident::LostPeer),
            link_losses: of(Incident::LinkLoss),
            address_conflicts: of(Incident::AddressConflict),
            page_requests: of(Incident::PageRequest),
            page_refusals: of(Incident::PageRefusal),
            lost_events: of(Incident::LostEvent),
        }
    }
}
