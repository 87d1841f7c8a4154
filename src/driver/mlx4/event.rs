//! The event queue, which is polled and never armed.

use super::DOORBELL_BAR;
use super::capabilities::Capabilities;
use super::command::Commands;
use super::layout::{eqc, query_func};
use super::opcodes::{HW2SW_EQ, MAP_EQ, QUERY_FUNC, SW2HW_EQ};
use super::translation::Translations;
use crate::dma::Shared;
use crate::driver::common::event::{Report, Ring, WANTED};
use crate::driver::common::registers::RegisterPage;
use crate::platform::{Platform, Registers};
use crate::verbs::backend::{DeviceEvent, EventQueue, EventRing};
use crate::verbs::types::Error;

const ENTRY_WORDS: usize = 8;
const OWNER: u8 = 0x80;
/// The state of a queue that has had its interrupt, and gets no more until it is armed.
const FIRED: u32 = 0xa;
const UNMAP: u32 = 1 << 31;
/// Each doorbell page serves four queues from here, 8 bytes apart.
const DOORBELLS: usize = 0x800;

pub(crate) struct Events<R> {
    pub(super) number: u32,
    doorbells: RegisterPage<R>,
    ring: Ring<ENTRY_WORDS>,
}

impl<P: Platform> Commands<'_, P> {
    pub(super) async fn create_events(
        self,
        card: &Capabilities,
        translations: &Translations,
    ) -> Result<Shared<EventQueue<Events<P::Registers>>>, Error> {
        let number = match card.num_sys_eqs {
            0 => card.event_queues.start,
            _ => {
                let query = self.order(QUERY_FUNC, 0);
                query
                    .read(|output| output.get(query_func::rsvd_eqs))
                    .await?
            }
        };
        if number > u8::MAX.into() {
            return Err(Error::BadReply(
                "it leaves no event queue that a CQ can name",
            ));
        }
        let mapping = self.attachment.mapping;
        let doorbells = RegisterPage::map(
            self.attachment.platform(),
            DOORBELL_BAR,
            number as usize / 4,
        )?;
        let ring = Ring::new(mapping, if card.eqe_64 { 64 } else { 32 }, OWNER)?;
        self.run(SW2HW_EQ, number, |input| {
            input.set(&[
                (eqc::state, FIRED),
                (eqc::log_eq_size, ring.entries().ilog2()),
                (
                    eqc::mtt_base_addr_l,
                    translations.of_ring(mapping.bus(ring.pages.start())).0,
                ),
            ])
        })
        .await?;
        self.order_with(MAP_EQ, number, WANTED).await?;
        let events = Events {
            number,
            doorbells,
            ring,
        };
        Ok(EventQueue::new(events, mapping)?)
    }

    pub(super) async fn destroy_events(self, number: u32) -> Result<(), Error> {
        self.order_with(MAP_EQ, UNMAP | number, WANTED).await?;
        self.order(HW2SW_EQ, number).await
    }
}

impl<R: Registers> EventRing for Events<R> {
    fn is_pending(&self) -> bool {
        self.ring.is_pending()
    }

    fn next(&self) -> Option<DeviceEvent> {
        let (words, consumed) = self.ring.next(&self.doorbells)?;
        let doorbell = DOORBELLS + 8 * (self.number as usize % 4);
        self.doorbells.write(doorbell, consumed);
        let report = Report {
            header: words[0],
            cq: words[1],
            cq_syndrome: words[3] as u8,
            pair: words[1],
            port: (words[3] >> 28) as u8,
        };
        Some(report.event())
    }
}
