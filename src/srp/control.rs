//! The control path: logins and teardowns, one at a time, beside the datapath.

use core::cell::{Cell, RefCell};
use core::fmt;
use core::net::IpAddr;
use core::time::Duration;

use defmt::Display2Format;

use super::channel::{Channel, SLOT_BYTES, Slot};
use super::target::Target;
use super::wire::{Login, LoginRefusal, Logout, OlderChannels};
use super::{BlockDevice, Settings};
use crate::log::log;
use crate::platform::Platform;
use crate::sizing::Tried;
use crate::{Access, Domain, Driver, Error, Nic, Rc, Region, cm, race, yield_now};

/// How long a logout may take to reach the initiator before its channel is disconnected.
const LOGOUT_PATIENCE: Duration = Duration::from_millis(20);
/// How long a login waits for closing channels, whose requests the device may still have.
const LOGIN_PATIENCE: Duration = Duration::from_secs(10);
/// A card that refuses this often to destroy something is taken to have failed.
const DESTROY_ATTEMPTS: u32 = 3;

/// Serves `device` to the initiators that log in, until the card or the manager fails.
///
/// It fails at once if there is no [allow-list](Settings::allow) and the device is not a RAM disk.
///
/// Poll it as often as you can: each poll gives every channel a turn, and polls the manager. The
/// device's memory belongs to `domain`. If the card fails or the future is dropped, the channels'
/// memory comes back when the card is closed.
pub async fn serve<D: Driver, B: BlockDevice>(
    manager: &cm::Manager<'_, D>,
    domain: &Domain,
    device: &mut B,
    settings: Settings<'_>,
) -> Error {
    let nic = manager.nic();
    let control = Control {
        nic,
        domain,
        settings,
        target: match Target::new(manager, device, &settings) {
            Ok(target) => RefCell::new(target),
            Err(error) => return error,
        },
    };
    let listener = match manager.listen(settings.port) {
        Ok(listener) => listener,
        Err(error) => return error,
    };
    let failure = Cell::new(None);

    let datapath = async {
        loop {
            if let Err(error) = nic.health().and_then(|()| manager.poll()) {
                failure.set(failure.get().or(Some(error)));
            }
            control.target.borrow_mut().poll();
            yield_now().await;
        }
    };
    let control_path = async {
        loop {
            let step = match failure.get() {
                Some(error) if control.close_all() => Err(error),
                Some(_) => control.sweep().await,
                None => control.step(&listener).await,
            };
            if let Err(error) = step {
                return failure.get().unwrap_or(error);
            }
            yield_now().await;
        }
    };
    race(datapath, control_path).await
}

/// It never holds the target across an `await`, so the datapath goes on whatever it waits for.
struct Control<'m, D: Driver, B> {
    nic: &'m Nic<D>,
    domain: &'m Domain,
    settings: Settings<'m>,
    target: RefCell<Target<'m, D, B>>,
}

/// Why a login went no further.
enum Stop {
    Refuse(LoginRefusal),
    CardFailed(Error),
}

impl From<LoginRefusal> for Stop {
    fn from(refusal: LoginRefusal) -> Self {
        Self::Refuse(refusal)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::CardFailed { .. } | Error::Timeout { .. } | Error::Stale | Error::OtherCard => {
                Self::CardFailed(error)
            }
            _ => {
                log!(warn, "srp: a channel could not be made: {}", error);
                Self::Refuse(LoginRefusal::InsufficientResources)
            }
        }
    }
}

impl<'m, D: Driver, B: BlockDevice> Control<'m, D, B> {
    async fn step(&self, listener: &cm::Listener<'m, D>) -> Result<(), Error> {
        self.sweep().await?;
        let Some(incoming) = listener.incoming() else {
            return Ok(());
        };
        let peer = incoming.peer().ip();
        let prepared = async {
            let login = self.examine(&incoming)?;
            let (place, older) = self.make_room(&login, peer).await?;
            let acceptance = login.acceptance(self.settings.credits(), older);
            Ok((place, acceptance, self.open(&login, peer).await?))
        };
        let (place, acceptance, mut channel) = match prepared.await {
            Ok(prepared) => prepared,
            Err(Stop::Refuse(refusal)) => {
                self.refuse(incoming, refusal);
                return Ok(());
            }
            Err(Stop::CardFailed(error)) => return Err(error),
        };

        if let Some(link) = channel.link() {
            let offer = cm::Offer::new(&acceptance).access(Access::LOCAL);
            match incoming.accept(&mut link.pair, offer).await {
                Ok(session) => {
                    channel.begin(session);
                    self.claim(peer);
                }
                Err(failure) => {
                    log!(warn, "srp: a login could not be accepted: {}", failure);
                    channel.close("its login failed");
                }
            }
        }
        self.target.borrow_mut().channels[place] = Some(channel);
        Ok(())
    }

    fn examine(&self, incoming: &cm::Incoming<'m, D>) -> Result<Login, LoginRefusal> {
        self.settings.admit(incoming.peer().ip(), self.owner())?;
        match Login::parse(incoming.private_data())? {
            login if login.target != self.settings.name => Err(LoginRefusal::OtherTarget),
            _ if incoming.read_depth() == 0 => Err(LoginRefusal::AnswersNoReads),
            login => Ok(login),
        }
    }

    fn owner(&self) -> Option<IpAddr> {
        self.target.borrow_mut().device.incarnation()?.owner
    }

    fn claim(&self, peer: IpAddr) {
        if let Some(incarnation) = self.target.borrow_mut().device.incarnation()
            && incarnation.owner.is_none()
        {
            incarnation.owner = Some(peer);
            if self.settings.allowed.is_none() {
                log!(
                    info,
                    "srp: the disk now belongs to {}, as there is no allow-list (srp.allow)",
                    peer
                );
            }
        }
    }

    fn refuse(&self, incoming: cm::Incoming<'m, D>, refusal: LoginRefusal) {
        let (peer, cause) = (incoming.peer().ip(), refusal.cause());
        log!(warn, "srp: login from {} rejected: {=str}", peer, cause);
        let answer = refusal.answer_to(incoming.private_data());
        if let Err(error) = incoming.reject(&answer) {
            log!(warn, "srp: the rejection was not sent: {}", error);
        }
        if let LoginRefusal::ConnectionLimit
        | LoginRefusal::HostLimit
        | LoginRefusal::InsufficientResources = refusal
        {
            // An initiator that vanished while idle would otherwise keep its place for good.
            self.target.borrow_mut().channels().for_each(Channel::probe);
        }
    }

    /// Finds a place for a login. The initiator's closing channels end first, so that a write from
    /// before a reconnect cannot land on one from after it.
    async fn make_room(&self, login: &Login, peer: IpAddr) -> Result<(usize, OlderChannels), Stop> {
        let is_older = |channel: &Channel<'m, D>| channel.initiator == login.initiator;
        let mut older = OlderChannels::None;
        for channel in self.target.borrow_mut().channels() {
            match is_older(channel) && channel.is_open() {
                true if login.is_multi_channel => older = OlderChannels::Maintained,
                true => {
                    channel.log_out(Logout::NewLogin);
                    older = OlderChannels::Terminated;
                }
                false => {}
            }
        }
        // What a reconnect replaces is closing by now, and so does not count against it.
        let is_held = |channel: &&mut Channel<'m, D>| channel.peer == peer && channel.is_open();
        let held = self.target.borrow_mut().channels().filter(is_held).count();
        let share = self.settings.host_share();
        if share < self.settings.connections && held >= share as usize {
            return Err(LoginRefusal::HostLimit.into());
        }
        let deadline = self.now() + LOGIN_PATIENCE;
        loop {
            let place = self
                .target
                .borrow()
                .channels
                .iter()
                .position(Option::is_none);
            let blocker = self.find(|it| !it.is_open() && (is_older(it) || place.is_none()));
            match blocker {
                None => return Ok((place.ok_or(LoginRefusal::ConnectionLimit)?, older)),
                Some(_) if self.now() > deadline => {
                    return Err(LoginRefusal::InsufficientResources.into());
                }
                Some(_) => self.sweep().await.map_err(Stop::CardFailed)?,
            }
            yield_now().await;
        }
    }

    /// The slots come first, since only the send queue can make do with less memory.
    async fn open(&self, login: &Login, peer: IpAddr) -> Result<Channel<'m, D>, Stop> {
        let (memory, count) = (self.nic.memory(), self.settings.credits() as usize);
        let slots = memory
            .array(count, |_| Slot::default())
            .map_err(Error::from)?;
        let block = memory.block(count * SLOT_BYTES).map_err(Error::from)?;
        let region = self.nic.register(self.domain, block, Access::LOCAL).await;
        let region = region.map_err(Error::from)?;

        let request = self.settings.pair();
        let created = self.nic.create_link(Rc, self.domain, request).await;
        match created {
            Ok((link, grant)) => {
                log!(
                    info,
                    "srp: login from {}: depths tried {}; granted {=u32}",
                    peer,
                    Display2Format(&Depths(grant.tried)),
                    grant.reserved.send,
                );
                Ok(Channel::new(login, peer, link, region, slots))
            }
            Err(failure) => {
                log!(
                    info,
                    "srp: login from {}: depths tried {}; granted none",
                    peer,
                    Display2Format(&Depths(failure.tried)),
                );
                self.free(region).await.map_err(Stop::CardFailed)?;
                Err(failure.error.into())
            }
        }
    }

    /// Destroys the pairs of the channels that are closing, and frees those that have ended.
    async fn sweep(&self) -> Result<(), Error> {
        while let Some(place) = self.find(Channel::needs_disconnecting) {
            self.disconnect(place).await?;
        }
        while let Some(place) = self.find(Channel::has_ended) {
            let ended = self.target.borrow_mut().channels[place].take();
            if let Some(region) = ended.map(Channel::into_memory) {
                self.free(region).await?;
            }
        }
        Ok(())
    }

    async fn disconnect(&self, place: usize) -> Result<(), Error> {
        let deadline = self.now() + LOGOUT_PATIENCE;
        while self.with(place, |it, _| it.is_logging_out()) == Some(true) && self.now() < deadline {
            yield_now().await;
        }
        let mut link = self.with(place, |it, _| it.disconnect()).flatten();
        for attempt in 1.. {
            let Some(doomed) = link.take() else { break };
            match self.nic.destroy_link(doomed, drop).await {
                Ok(()) => {}
                Err(refused) if attempt == DESTROY_ATTEMPTS => return Err(refused.error),
                Err(refused) => link = Some(refused.value),
            }
        }
        self.with(place, |it, device| it.link_is_gone(device));
        Ok(())
    }

    async fn free(&self, mut region: Region) -> Result<(), Error> {
        let mut attempt = 1;
        while let Err(refused) = self.nic.revoke(region).await {
            if attempt == DESTROY_ATTEMPTS {
                return Err(refused.error);
            }
            (region, attempt) = (refused.value, attempt + 1);
        }
        Ok(())
    }

    /// Returns whether no channel is left.
    fn close_all(&self) -> bool {
        for channel in self.target.borrow_mut().channels() {
            channel.close("the target is stopping");
        }
        self.find(|_| true).is_none()
    }

    fn find(&self, wanted: impl Fn(&Channel<'m, D>) -> bool) -> Option<usize> {
        let channels = &self.target.borrow().channels;
        channels
            .iter()
            .position(|place| place.as_ref().is_some_and(&wanted))
    }

    fn with<T>(
        &self,
        place: usize,
        action: impl FnOnce(&mut Channel<'m, D>, &mut B) -> T,
    ) -> Option<T> {
        let target = &mut *self.target.borrow_mut();
        Some(action(target.channels[place].as_mut()?, target.device))
    }

    fn now(&self) -> Duration {
        self.nic.platform().now()
    }
}

/// The depths tried, as a list.
struct Depths(Tried);

impl fmt::Display for Depths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        for depth in self.0.depths() {
            write!(f, "{separator}{depth}")?;
            separator = ", ";
        }
        Ok(())
    }
}
