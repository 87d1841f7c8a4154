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
use super::segment::{START_TIMEOUT, Segment, map_page};
use crate::dma::{Host, Lock};
use crate::driver::common::require;
use crate::log::log;
use crate::platform::Platform;
use crate::sizing::{Family, Limits};
use crate::verbs::DEFAULT_LINK_MTU;
use crate::verbs::backend::Attempt;
use crate::{Error, Mac};

/// The interface step that added everything after the first Connect-IB.
const ISSI: u32 = 1;
/// The event queue and its doorbell page.
const OWN_OBJECTS: u32 = 2;

/// What there is to undo. Each is tried once, since a close can be repeated.
pub(super) struct Duties {
    has_l2_entry: AtomicBool,
    has_host: AtomicBool,
}

pub(super) async fn bring_up<P: Platform>(host: &Host<P>) -> Result<Card<P::Registers>, Error> {
    host.step("wait for the firmware");
    let segment = Segment(map_page(host.platform(), 0)?);
    wait_until_ready(&segment, host.platform(), START_TIMEOUT).await?;

    host.step("set up the command ring");
    let mut channel = Channel::new(host, segment)?;
    let ring_timeout = channel.segment.ring_timeout();
    if let Some(stated) = channel.segment.command_timeout() {
        channel.health.timeouts.command = stated;
    }
    let most = ring_timeout.unwrap_or(START_TIMEOUT);
    wait_until_ready(&channel.segment, host.platform(), most).await?;
    let commands = channel.on(host);

    host.step("enable the function");
    let own = commands.own_function();
    commands.order(ENABLE_HCA, &own.fields()).await?;
    commands.select_interface().await?;

    host.step("give the boot pages");
    commands.give_startup_pages(Stage::Boot).await?;

    if ring_timeout.is_some() {
        channel.health.timeouts = commands.read_timeouts(commands.timeouts()).await?;
    }
    let commands = channel.on(host);

    host.step("set the capabilities");
    // It holds for the whole card, so it is for the physical function to say.
    if Family::of_virtual(host.platform().device_id()).is_none() {
        commands.set_host_endianness().await?;
    }
    let takes_owner_id = commands.set_capabilities().await?;

    host.step("give the initialisation pages");
    commands.give_startup_pages(Stage::Init).await?;

    host.step("initialise the card");
    commands.initialise(takes_owner_id).await?;
    let mut capabilities = commands.read_capabilities().await?;

    host.step("create the event queue");
    let inbox = commands.create_events().await?;
    channel.health.inbox = Some(inbox.clone());
    let commands = channel.on(host);

    host.step("start the port");
    let mac = or_invented(commands.read_mac().await?, host);
    commands.set_roce(true).await?;
    capabilities.facts.link_mtu = commands.set_link_mtu(DEFAULT_LINK_MTU).await?;
    commands.enable_port().await?;

    host.step("join the embedded switch");
    let has_l2_entry = commands.join_switch(capabilities.switch, mac).await?;

    let mut host_pages = None;
    if own.is_embedded
        && let Limits::Mlx5(limits) = &mut capabilities.facts.limits
    {
        host.step("enable the host's function");
        host_pages = commands.start_host(capabilities.switch).await?;
        limits.host_pages = host_pages.unwrap_or(0);
    }
    let duties = Duties {
        has_l2_entry: has_l2_entry.into(),
        has_host: host_pages.is_some().into(),
    };
    Ok(Card {
        channel,
        inbox,
        capabilities,
        mac,
        duties,
        ethernet: Lock::new(None),
    })
}

/// A virtual function has no address until its host assigns one. Linux then makes one up too.
fn or_invented(assigned: Mac, host: &Host<impl Platform>) -> Mac {
    if assigned.0 != [0; 6] {
        return assigned;
    }
    let [first, b, c, d, e, f, ..] = host.lasting_entropy().to_le_bytes();
    // Unicast, and locally administered.
    let mac = Mac([first & !1 | 2, b, c, d, e, f]);
    log!(
        warn,
        "the function was assigned no MAC address, so it takes {} until the next restart",
        mac
    );
    mac
}

pub(super) async fn shut_down<P: Platform>(
    host: &Host<P>,
    card: &Card<P::Registers>,
) -> Result<(), Error> {
    let (commands, events) = (card.channel.on(host), &card.inbox.ring);
    // A BlueField's host lives in our memory, so it is stopped even where the reset must do the rest.
    if card.duties.has_host.swap(false, Relaxed) {
        commands.stop_host().await?;
    }
    if card.duties.has_l2_entry.swap(false, Relaxed) {
        commands.order(DELETE_L2_TABLE_ENTRY, &[]).await?;
    }
    if card.channel.objects() != OWN_OBJECTS {
        return Err(Error::Busy("the card still has queues, keys or domains"));
    }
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

    fn initialise(self, takes_owner_id: bool) -> impl Attempt {
        let mut command = INIT_HCA;
        if !takes_owner_id {
            // Firmware from before the id was seen to take the command without room for it.
            command.input_bytes = init_hca::sw_owner_id.byte();
        }
        self.run(command, move |input| {
            for half in (0..2).filter(|_| takes_owner_id) {
                input.set_wide(init_hca::sw_owner_id, half, self.host.platform().entropy());
            }
        })
    }
}
