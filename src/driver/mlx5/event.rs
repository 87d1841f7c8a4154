//! The event queue, which is polled and never armed.

use heapless::Deque;

use super::command::Commands;
use super::layout::{create_eq, eqc};
use super::opcodes::{ALLOC_UAR, CREATE_EQ};
use super::page_accounts::Function;
use super::segment::BAR;
use crate::dma::{Lock, Shared};
use crate::driver::common::event::{Report, Ring, WANTED};
use crate::driver::common::registers::RegisterPage;
use crate::platform::{Platform, Registers};
use crate::sizing::footprint::{EVENT_RING_PAGES, PAGE};
use crate::verbs::backend::{DeviceEvent, DoorbellPage, EventQueue, EventRing};
use crate::verbs::types::Error;

const PAGE_REQUEST: u8 = 0x0b;
const ENTRY_WORDS: usize = 16;
const OWNER: u8 = 1;
/// Updates the consumer index without asking for an interrupt.
const CONSUMER_DOORBELL: usize = 0x48;
const KEPT_REQUESTS: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct PageRequest {
    pub(super) function: Function,
    /// Negative for pages that the function can spare.
    pub(super) count: i32,
}

pub(crate) struct Events<R> {
    pub(super) number: u8,
    pub(super) page: DoorbellPage,
    doorbells: RegisterPage<R>,
    ring: Ring<ENTRY_WORDS>,
    page_requests: Lock<Deque<PageRequest, KEPT_REQUESTS>>,
}

impl<P: Platform> Commands<'_, P> {
    pub(super) async fn create_events(
        self,
    ) -> Result<Shared<EventQueue<Events<P::Registers>>>, Error> {
        let mapping = self.attachment.mapping;
        let page = self.order(ALLOC_UAR, &[]).create(DoorbellPage).await?;
        let doorbells = RegisterPage::map(self.attachment.platform(), BAR, page.0 as usize)?;
        let ring = Ring::new(mapping, 4 * ENTRY_WORDS, OWNER)?;

        let created = self.run(CREATE_EQ.listing(EVENT_RING_PAGES), |input| {
            input.set(&[
                (eqc::log_eq_size, ring.entries().ilog2()),
                (eqc::uar_page, page.0),
            ]);
            input.set_wide(create_eq::event_bitmask, 0, WANTED | 1 << PAGE_REQUEST);
            input.set_pages(mapping.bus(ring.pages.start()), PAGE, EVENT_RING_PAGES);
        });
        let events = Events {
            number: created.create(|number| number as u8).await?,
            page,
            doorbells,
            ring,
            page_requests: Lock::new(Deque::new()),
        };
        Ok(EventQueue::new(events, mapping)?)
    }
}

impl<R> Events<R> {
    pub(super) fn next_page_request(&self) -> Option<PageRequest> {
        self.page_requests.lock().pop_front()
    }
}

impl<R: Registers> EventRing for Events<R> {
    fn is_pending(&self) -> bool {
        self.ring.is_pending()
    }

    fn next(&self) -> Option<DeviceEvent> {
        // With no room for a request, the next event stays in the ring until one has been served.
        let mut requests = self
            .page_requests
            .try_lock()
            .filter(|kept| !kept.is_full())?;
        let (words, consumed) = self.ring.next(&self.doorbells)?;
        let doorbell = u32::from(self.number) << 24 | consumed;
        self.doorbells.write(CONSUMER_DOORBELL, doorbell);

        let data = &words[8..];
        let report = Report {
            header: words[0],
            cq: data[0],
            cq_syndrome: data[2] as u8,
            pair: data[6],
            // A function has one port, whichever of the card's it is.
            port: 1,
        };
        if report.kind() == PAGE_REQUEST {
            let request = PageRequest {
                function: Function {
                    is_embedded: data[0] >> 31 == 1,
                    id: data[0] as u16,
                },
                count: data[1].cast_signed(),
            };
            let kept = requests.push_back(request);
            debug_assert!(kept.is_ok(), "there was room");
        }
        Some(report.event())
    }
}
