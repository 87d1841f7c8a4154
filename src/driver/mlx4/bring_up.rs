//! From reset to ports that speak RoCE, and back.

use super::capabilities::{Capabilities, SPECIAL_PAIRS};
use super::command::{Channel, Commands};
use super::context_memory::ContextMemory;
use super::event::Events;
use super::layout::{mod_stat_cfg, query_fw};
use super::numbers::Numbers;
use super::opcodes::{
    CLOSE_HCA, CLOSE_PORT, CONF_SPECIAL_QP, MOD_STAT_CFG, QUERY_FW, RUN_FW, UNMAP_FA,
};
use super::port::Addresses;
use super::{Card, Objects};
use crate::dma::{Attachment, Lock, Memory, Shared};
use crate::driver::common::{require, unless_refused};
use crate::platform::{Bar, Platform};
use crate::sizing::{FirmwareVersion, Limits};
use crate::verbs::backend::EventQueue;
use crate::verbs::types::Error;

/// The first with today's port commands. No later one exists.
const COMMAND_INTERFACE_REVISION: u32 = 3;

struct Firmware {
    version: FirmwareVersion,
    pages: u32,
    error_buffer: (Bar, usize),
}

pub(super) async fn bring_up<P: Platform>(
    attachment: &Attachment<P>,
) -> Result<Card<P::Registers>, Error> {
    attachment.step("wait for the firmware");
    let mut channel = Channel::new(attachment).await?;
    let firmware = Commands {
        attachment,
        channel: &channel,
    }
    .query_firmware()
    .await?;
    channel.watch_errors(
        attachment.platform(),
        firmware.error_buffer.0,
        firmware.error_buffer.1,
    )?;
    let commands = Commands {
        attachment,
        channel: &channel,
    };

    attachment.step("start the firmware");
    commands.map_firmware_area(firmware.pages).await?;
    commands.order(RUN_FW, 0).await?;
    commands.select_small_pages().await?;

    attachment.step("read the capabilities");
    let mut capabilities = commands.read_capabilities(firmware.version).await?;

    attachment.step("map the context memory");
    let contexts = commands.map_contexts(&capabilities, firmware.pages).await?;
    if let Limits::Mlx4(limits) = &mut capabilities.attributes.limits {
        limits.firmware_pages = contexts.pages;
    }

    attachment.step("initialise the card");
    commands.initialise(&capabilities, &contexts.tables).await?;
    contexts.translations.map_static_memory();

    attachment.step("create the event queue");
    let events = commands
        .create_events(&capabilities, &contexts.translations)
        .await?;
    channel.health.events = Some(events.clone());
    let commands = Commands {
        attachment,
        channel: &channel,
    };
    commands
        .order(CONF_SPECIAL_QP, capabilities.pairs.start)
        .await?;

    attachment.step("start the ports");
    commands.start_ports(&capabilities).await?;
    Card::new(
        attachment.mapping.memory,
        channel,
        events,
        capabilities,
        contexts,
    )
}

pub(super) async fn shut_down<P: Platform>(
    attachment: &Attachment<P>,
    card: &Card<P::Registers>,
) -> Result<(), Error> {
    let Objects {
        pairs, cqs, keys, ..
    } = &*card.objects;
    if ![pairs, cqs, keys].iter().all(|numbers| numbers.is_unused()) {
        return Err(Error::Busy("the card still has queues, keys or domains"));
    }
    let commands = Commands {
        attachment,
        channel: &card.channel,
    };
    for port in card.capabilities.ethernet_ports() {
        commands.order(CLOSE_PORT, port.into()).await?;
    }
    commands.order(CONF_SPECIAL_QP, 0).await?;
    commands.destroy_events(card.events.ring.number).await?;
    commands.order(CLOSE_HCA, 0).await?;
    commands.unmap_contexts(&card.contexts.tables).await?;
    commands.order(UNMAP_FA, 0).await
}

impl<P: Platform> Commands<'_, P> {
    async fn query_firmware(self) -> Result<Firmware, Error> {
        let answer = self.order(QUERY_FW, 0).reply().await?;
        require(
            answer.get(query_fw::cmd_interface_rev) == COMMAND_INTERFACE_REVISION,
            "the card's command interface is not revision 3",
        )?;
        let [major, minor, subminor] = [
            query_fw::fw_rev_major,
            query_fw::fw_rev_minor,
            query_fw::fw_rev_subminor,
        ]
        .map(|field| answer.get(field) as u16);
        let [high, low] = [query_fw::error_buf_start_h, query_fw::error_buf_start_l]
            .map(|field| answer.get(field) as usize);
        // Each BAR has 64 bits, and so two indices.
        let bar = Bar(2 * answer.get(query_fw::error_buf_bar) as u8);
        Ok(Firmware {
            version: FirmwareVersion::new(major, minor, subminor),
            pages: answer.get(query_fw::fw_pages),
            error_buffer: (bar, high << 32 | low),
        })
    }

    /// Asks for 4 KiB pages, whatever the flash says. The capabilities show whether that took.
    async fn select_small_pages(self) -> Result<(), Error> {
        let selected = self.run(MOD_STAT_CFG, 0, |input| {
            input.set(&[(mod_stat_cfg::log_pg_sz_m, 1)])
        });
        unless_refused(selected.await, "the card keeps its own page size").map(drop)
    }
}

impl<R> Card<R> {
    fn new(
        memory: Memory,
        channel: Channel<R>,
        events: Shared<EventQueue<Events<R>>>,
        capabilities: Capabilities,
        contexts: ContextMemory,
    ) -> Result<Self, Error> {
        Ok(Self {
            objects: Shared::new(memory, Objects::none(&capabilities))?,
            channel,
            events,
            capabilities,
            contexts,
        })
    }
}

impl Objects {
    fn none(card: &Capabilities) -> Self {
        let special = card.pairs.start..card.pairs.start + SPECIAL_PAIRS;
        let ordinary = special.end..card.pairs.end;
        Self {
            special_pairs: Numbers::new("the number of management pairs", special),
            pairs: Numbers::new("the number of queue pairs", ordinary),
            cqs: Numbers::new("the number of CQs", card.cqs.clone()),
            srqs: Numbers::new(
                "the number of SRQs",
                card.reserved_srqs..2 * card.reserved_srqs,
            ),
            keys: Numbers::new("the number of regions and domains", card.keys.clone()),
            domains: Numbers::new("the number of domains", card.domains.clone()),
            doorbell_pages: Numbers::new("the number of CQs", card.doorbell_pages.clone()),
            addresses: Lock::new(Addresses::EMPTY),
            flow_control: Lock::new([Some(super::port::FIRST_FLOW_CONTROL); _]),
            rules: Lock::new(Default::default()),
        }
    }
}
