//! The event queue, which is polled and never armed.

use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use super::command::Commands;
use super::layout::{create_eq, eqc};
use super::opcodes::{ALLOC_UAR, CREATE_EQ};
use super::segment::map_page;
use crate::dma::{Lent, Shared};
use crate::platform::{Barrier, Platform, Registers};
use crate::sizing::footprint::{EVENT_RING_PAGES, PAGE};
use crate::verbs::backend::{DoorbellPage, EventRing, Notice};
use crate::verbs::event::Inbox;
use crate::{CqError, CqNumber, Error, Event, PairNumber, Status};

const CQ_ERROR: u8 = 0x04;
const WQ_CATAS_ERROR: u8 = 0x05;
const PORT_CHANGE: u8 = 0x09;
const PAGE_REQUEST: u8 = 0x0b;
const WQ_INVAL_REQ_ERROR: u8 = 0x10;
const WQ_ACCESS_ERROR: u8 = 0x11;
const WANTED: [u8; 6] = [
    CQ_ERROR,
    WQ_CATAS_ERROR,
    PORT_CHANGE,
    PAGE_REQUEST,
    WQ_INVAL_REQ_ERROR,
    WQ_ACCESS_ERROR,
];

const PORT_DOWN: u8 = 1;
const PORT_ACTIVE: u8 = 4;
const CQ_OVERRUN: u32 = 1;

/// Updates the consumer index without asking for an interrupt.
const CONSUMER_DOORBELL: usize = 0x48;
const ENTRIES: u32 = (EVENT_RING_PAGES * PAGE / size_of::<Entry>()) as u32;

#[repr(C)]
struct Entry {
    reserved: u8,
    kind: u8,
    reserved_too: u8,
    sub_type: u8,
    unused: [u32; 7],
    data: [u32; 7],
    trailer: [u8; 3],
    owner: u8,
}

pub(crate) struct Events<R> {
    pub(super) number: u8,
    pub(super) page: DoorbellPage,
    doorbells: R,
    ring: Lent,
    consumed: AtomicU32,
    pages_wanted: AtomicU32,
    pages_spare: AtomicU32,
}

impl<P: Platform> Commands<'_, P> {
    pub(super) async fn create_events(self) -> Result<Shared<Inbox<Events<P::Registers>>>, Error> {
        let page = DoorbellPage(self.begin(ALLOC_UAR, &[]).await?.create().await?);
        let mut events = Events {
            number: 0,
            page,
            doorbells: map_page(self.host.platform(), page.0)?,
            ring: Lent::new(self.host.mapping.memory, EVENT_RING_PAGES * PAGE)?,
            consumed: AtomicU32::new(0),
            pages_wanted: AtomicU32::new(0),
            pages_spare: AtomicU32::new(0),
        };
        // SAFETY: the card does not know of the ring yet. It writes 0 on its first lap.
        (0..ENTRIES).for_each(|counter| unsafe { events.entry(counter).as_mut().owner = 1 });

        let fields = [(eqc::log_eq_size, ENTRIES.ilog2()), (eqc::uar_page, page.0)];
        let mut call = self
            .begin(CREATE_EQ.listing(EVENT_RING_PAGES), &fields)
            .await?;
        call.set_wide(
            create_eq::event_bitmask,
            0,
            WANTED.iter().map(|kind| 1 << kind).sum(),
        );
        call.set_pages(
            self.host.mapping.bus(events.ring.start()),
            PAGE,
            EVENT_RING_PAGES,
        );
        events.number = call.create().await? as u8;
        let inbox = Inbox::new(events, self.host.epoch);
        Ok(Shared::new(self.host.mapping.memory, inbox)?)
    }
}

impl<R: Registers> Events<R> {
    fn entry(&self, counter: u32) -> NonNull<Entry> {
        // SAFETY: the remainder keeps it inside the ring.
        unsafe { self.ring.start().cast().add((counter % ENTRIES) as usize) }
    }

    /// The pages that the card has asked for, and those that it can spare, since the last call.
    pub(super) fn take_page_requests(&self) -> (u32, u32) {
        (
            self.pages_wanted.swap(0, Relaxed),
            self.pages_spare.swap(0, Relaxed),
        )
    }

    fn decode(&self, entry: &Entry) -> Notice {
        let data = entry.data.map(u32::from_be);
        let pair_failed = |cause| {
            Notice::Event(Event::PairFailed {
                pair: PairNumber::new(data[6]),
                cause,
            })
        };
        match (entry.kind, entry.sub_type) {
            (CQ_ERROR, _) => Notice::CqFailed(
                CqNumber(data[0] & 0xff_ffff),
                if data[2] & 0xff == CQ_OVERRUN {
                    CqError::Overrun
                } else {
                    CqError::Access
                },
            ),
            (WQ_CATAS_ERROR, _) => pair_failed(Status::LocalOperation),
            (WQ_INVAL_REQ_ERROR, _) => pair_failed(Status::RemoteInvalidRequest),
            (WQ_ACCESS_ERROR, _) => pair_failed(Status::RemoteAccess),
            // A function has one port, whichever of the card's it is.
            (PORT_CHANGE, PORT_DOWN | PORT_ACTIVE) => Notice::Event(Event::Link {
                port: 1,
                is_up: entry.sub_type == PORT_ACTIVE,
            }),
            (PAGE_REQUEST, _) => {
                let count = data[1].cast_signed();
                let total = if count < 0 {
                    &self.pages_spare
                } else {
                    &self.pages_wanted
                };
                total.update(Relaxed, Relaxed, |total| {
                    total.saturating_add(count.unsigned_abs())
                });
                Notice::Nothing
            }
            _ => Notice::Nothing,
        }
    }
}

impl<R: Registers> EventRing for Events<R> {
    fn is_pending(&self) -> bool {
        let counter = self.consumed.load(Relaxed);
        // SAFETY: it is inside the ring.
        let owner = unsafe { (&raw const (*self.entry(counter).as_ptr()).owner).read_volatile() };
        u32::from(owner & 1) == counter / ENTRIES % 2
    }

    unsafe fn next(&self) -> Option<Notice> {
        if !self.is_pending() {
            return None;
        }
        let counter = self.consumed.load(Relaxed);
        self.doorbells.barrier(Barrier::Read);
        // SAFETY: the card has written it.
        let entry = unsafe { self.entry(counter).read_volatile() };
        self.doorbells.barrier(Barrier::Read);

        let consumed = counter.wrapping_add(1);
        self.consumed.store(consumed, Relaxed);
        let word = u32::from(self.number) << 24 | consumed & 0xff_ffff;
        // SAFETY: the offset is in the doorbell page, and the write only frees an entry.
        unsafe { self.doorbells.write32(CONSUMER_DOORBELL, word.to_be()) };
        Some(self.decode(&entry))
    }
}
