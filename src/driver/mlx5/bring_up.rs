//! From reset to a port that speaks RoCE, and back.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::Card;
use super::bluefield::wait_until_ready;
use super::command::{Channel, Commands};
use super::layout::{init_hca, issi};
use super::opcodes::{
    DEALLOC_UAR, DELETE_L2_TABLE_ENTRY, DESTROY_EQ, DISABLE_HCA, ENABLE_HCA, INIT_HCA, QUERY_ISSI,
    SET_ISSI, TEARDOWN_HCA,
};
use super::pages::Stage;
use super::segment::{InitSegment, START_TIMEOUT};
use crate::dma::{Attachment, Lock};
use crate::driver::common::require;
use crate::log::log;
use crate::platform::Platform;
use crate::sizing::{Family, Limits};
use crate::verbs::backend::Fallible;
use crate::verbs::types::{DEFAULT_LINK_MTU, Error, Mac};

/// The interface step that added everything after the first Connect-IB.
const ISSI: u32 = 1;
/// The event queue and its doorbell page.
const OWN_OBJECTS: u32 = 2;

/// What there is to undo. Each is tried once, since a close can be repeated.
pub(super) struct ToUndo {
    has_l2_entry: AtomicBool,
    has_host: AtomicBool,
}

pub(super) async fn bring_up<P: Platform>(
    attachment: &Attachment<P>,
) -> Result<Card<P::Registers>, Error> {
    attachment.step("wait for the firmware");
    let segment = InitSegment::map(attachment.platform())?;
    wait_until_ready(&segment, attachment.platform(), START_TIMEOUT).await?;

    attachment.step("set up the command ring");
    let mut channel = Channel::new(attachment, segment)?;
    let ring_timeout = channel.segment.ring_timeout();
    if let Some(stated) = channel.segment.command_timeout() {
        channel.health.timeouts.command = stated;
    }
    let most = ring_timeout.unwrap_or(START_TIMEOUT);
    wait_until_ready(&channel.segment, attachment.platform(), most).await?;
    let commands = channel.on(attachment);

    attachment.step("enable the function");
    let own = commands.own_function();
    commands.order(ENABLE_HCA, &own.fields()).await?;
    commands.select_interface().await?;

    attachment.step("give the boot pages");
    commands.give_startup_pages(Stage::Boot).await?;

    if ring_timeout.is_some() {
        channel.health.timeouts = commands.read_timeouts(commands.timeouts()).await?;
    }
    let commands = channel.on(attachment);

    attachment.step("set the capabilities");
    // It holds for the whole card, so it is for the physical function to say.
    if Family::of_virtual(attachment.platform().device_id()).is_none() {
        commands.set_host_endianness().await?;
    }
    let takes_owner_id = commands.set_capabilities().await?;

    attachment.step("give the initialisation pages");
    commands.give_startup_pages(Stage::Init).await?;

    attachment.step("initialise the card");
    commands.initialise(takes_owner_id).await?;
    let mut capabilities = commands.read_capabilities().await?;

    attachment.step("create the event queue");
    let events = commands.create_events().await?;
    channel.health.events = Some(events.clone());
    let commands = channel.on(attachment);

    attachment.step("start the port");
    let mac = or_invented(commands.read_mac().await?, attachment);
    commands.set_roce(true).await?;
    capabilities.attributes.link_mtu = commands.set_link_mtu(DEFAULT_LINK_MTU).await?;
    commands.enable_port().await?;
    commands.start_counting(&mut capabilities.counting).await?;

    attachment.step("join the embedded switch");
    let has_l2_entry = commands.join_switch(capabilities.switch, mac).await?;

    let mut host_pages = None;
    if own.is_embedded
        && let Limits::Mlx5(limits) = &mut capabilities.attributes.limits
    {
        attachment.step("enable the host's function");
        host_pages = commands.start_host(capabilities.switch).await?;
        limits.host_pages = host_pages.unwrap_or(0);
    }
    let to_undo = ToUndo {
        has_l2_entry: has_l2_entry.into(),
        has_host: host_pages.is_some().into(),
    };
    Ok(Card {
        channel,
        events,
        capabilities,
        mac,
        to_undo,
        ethernet: Lock::new(None),
    })
}

/// A virtual function has no address until its host assigns one. Linux then makes one up too.
fn or_invented(assigned: Mac, attachment: &Attachment<impl Platform>) -> Mac {
    if assigned.0 != [0; 6] {
        return assigned;
    }
    let [first, b, c, d, e, f, ..] = attachment.lasting_entropy().to_le_bytes();
    // Unicast, and locally administered.
    let mac = Mac([first & !1 | 2, b, c, d, e, f]);
    log!(
        warn,
        "the function was assigned no MAC address, so it takes {} until this program starts again",
        mac
    );
    mac
}

pub(super) async fn shut_down<P: Platform>(
    attachment: &Attachment<P>,
    card: &Card<P::Registers>,
) -> Result<(), Error> {
    let (commands, events) = (card.channel.on(attachment), &card.events.ring);
    // A BlueField's host lives in our memory, so it is stopped even where the reset must do the rest.
    if card.to_undo.has_host.swap(false, Relaxed) {
        commands.stop_host().await?;
    }
    if card.to_undo.has_l2_entry.swap(false, Relaxed) {
        commands.order(DELETE_L2_TABLE_ENTRY, &[]).await?;
    }
    if card.channel.objects() != OWN_OBJECTS {
        return Err(Error::Busy("the card still has queues, keys or domains"));
    }
    commands.stop_counting(card.capabilities.counting).await?;
    commands.set_roce(false).await?;
    commands.order_on(DESTROY_EQ, events.number.into()).await?;
    commands.order_on(DEALLOC_UAR, events.page.0).await?;
    commands.order(TEARDOWN_HCA, &[]).await?;
    commands.take_all_pages().await?;
    let own = commands.own_function();
    commands.order(DISABLE_HCA, &own.fields()).await
}

impl<P: Platform> Commands<'_, P> {
    async fn select_interface(self) -> Result<(), Error> {
        let supported = self
            .order(QUERY_ISSI, &[])
            .get(issi::supported_issi_dw0)
            .await?;
        require(
            supported & 1 << ISSI != 0,
            "the card's firmware is too old: it lacks ISSI 1",
        )?;
        self.order(SET_ISSI, &[(issi::current_issi, ISSI)]).await
    }

    fn initialise(self, takes_owner_id: bool) -> impl Fallible {
        let mut command = INIT_HCA;
        if !takes_owner_id {
            // Firmware from before the id was seen to take the command without room for it.
            command.input_bytes = init_hca::sw_owner_id.byte();
        }
        self.run(command, move |input| {
            for half in (0..2).filter(|_| takes_owner_id) {
                input.set_wide(
                    init_hca::sw_owner_id,
                    half,
                    self.attachment.platform().entropy(),
                );
            }
        })
    }
}
