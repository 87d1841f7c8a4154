//! The card's event queue (EQ), and the events that have been read from it.
//!
//! Nothing interrupts, so whoever polls a CQ, waits for a command or asks for an event reads the
//! ring for everyone.

use heapless::Deque;

use crate::counters::{Incident, Tally};
use crate::dma::{Epoch, Lock, Mapping, MemoryError, Shared};
use crate::sizing::footprint::{EVENT_RING_PAGES, PAGE};
use crate::verbs::types::{CqError, CqNumber, Event, PairNumber};

const KEPT_EVENTS: usize = 64;
/// The entries in the longest ring, which is the one with entries of 32 bytes.
const LONGEST_RING: usize = EVENT_RING_PAGES * PAGE / 32;

/// What an entry of the event ring says.
pub(crate) enum DeviceEvent {
    Event(Event),
    CqFailed(CqNumber, CqError),
    /// A pair in the error state has completed the last receive that it took from its shared queue.
    LastWqeReached(PairNumber),
    /// The back end has dealt with it, or it is of no interest.
    Nothing,
}

/// A family's event ring.
pub(crate) trait EventRing: Send + Sync + 'static {
    /// Whether an entry waits. Any core may ask: it writes nothing and reads no register.
    fn is_pending(&self) -> bool;
    /// Consumes the next entry. The [`EventQueue`] calls it on one core at a time.
    fn next(&self) -> Option<DeviceEvent>;
}

/// Hears of the events that a queue must act on, whether or not the program polls for events.
pub(crate) trait EventListener: Send + Sync {
    fn cq_failed(&self, cq: CqNumber, error: CqError);
    fn last_wqe_reached(&self, pair: PairNumber);
}

/// The events that the program has yet to take.
struct Backlog {
    events: Deque<Event, KEPT_EVENTS>,
    lost: u32,
    /// Absent during bring-up.
    listener: Option<Shared<dyn EventListener>>,
    tally: &'static Tally,
}

impl Backlog {
    fn push(&mut self, event: Event) {
        match event {
            Event::Link { is_up: false, .. } => self.tally.count(Incident::LinkLoss),
            Event::PairFailed { .. } | Event::SrqFailed { .. } => {
                self.tally.count(Incident::PairFailure)
            }
            Event::PagesRefused { .. } => self.tally.count(Incident::PageRefusal),
            // A card or a CQ can fail with no event, so those are counted where they fail.
            _ => {}
        }
        while self.events.push_back(event).is_err() {
            self.events.pop_front();
            self.lost = self.lost.saturating_add(1);
            self.tally.count(Incident::LostEvent);
        }
    }

    fn deliver(&mut self, event: DeviceEvent) {
        match (event, &self.listener) {
            (DeviceEvent::Event(event), _) => self.push(event),
            (DeviceEvent::LastWqeReached(pair), Some(listener)) => listener.last_wqe_reached(pair),
            (DeviceEvent::CqFailed(cq, error), Some(listener)) => {
                listener.cq_failed(cq, error);
                self.push(Event::CqFailed { cq, error });
            }
            // No queue exists before there is a listener.
            _ => {}
        }
    }
}

pub(crate) struct EventQueue<R: ?Sized> {
    epoch: Epoch,
    backlog: Lock<Backlog>,
    pub(crate) ring: R,
}

/// A reference to the event queue of a card of either family.
pub(crate) type SharedEvents = Shared<EventQueue<dyn EventRing>>;

impl<R: EventRing> EventQueue<R> {
    pub(crate) fn new(ring: R, mapping: Mapping) -> Result<Shared<Self>, MemoryError> {
        let backlog = Backlog {
            events: Deque::new(),
            lost: 0,
            listener: None,
            tally: mapping.epoch.tally(),
        };
        let queue = Self {
            epoch: mapping.epoch,
            backlog: Lock::new(backlog),
            ring,
        };
        Shared::new(mapping.memory, queue)
    }

    pub(crate) fn share(this: &Shared<Self>) -> SharedEvents {
        this.clone().into_dyn(|pointer| pointer)
    }
}

impl<R: EventRing + ?Sized> EventQueue<R> {
    /// Whether an event waits in the ring. It writes nothing, so every core may keep asking.
    #[inline]
    pub(crate) fn is_pending(&self) -> bool {
        self.ring.is_pending()
    }

    /// Reads the ring, unless it is empty or another core is reading it. It never waits.
    pub(crate) fn collect(&self) {
        if self.is_pending()
            && let Some(mut backlog) = self.backlog.try_lock()
        {
            self.read_into(&mut backlog, KEPT_EVENTS);
        }
    }

    fn read_into(&self, backlog: &mut Backlog, most: usize) {
        if !self.epoch.is_over() {
            let events = core::iter::from_fn(|| self.ring.next());
            events.take(most).for_each(|event| backlog.deliver(event));
        }
    }

    /// Adds an event that did not come through the ring.
    pub(crate) fn report(&self, event: Event) {
        self.backlog.lock().push(event);
    }

    pub(in crate::verbs) fn next_event(&self) -> Option<Event> {
        let mut backlog = self.backlog.lock();
        match core::mem::take(&mut backlog.lost) {
            0 => backlog.events.pop_front(),
            count => Some(Event::Lost { count }),
        }
    }

    pub(in crate::verbs) fn listen(&self, listener: Shared<dyn EventListener>) {
        self.backlog.lock().listener = Some(listener);
    }

    /// Reads all of the ring, waiting for another core if need be, and then drops the events that
    /// `are_outdated`. It keeps an object's last events from being taken for those of the next
    /// object with its number.
    pub(in crate::verbs) fn catch_up(&self, are_outdated: impl Fn(&Event) -> bool) {
        let mut backlog = self.backlog.lock();
        self.read_into(&mut backlog, LONGEST_RING);
        backlog.events.retain(|event| !are_outdated(event));
    }
}
