//! The target's public face, and its logins.

use core::fmt;

use super::channel::SrpChannel;
use super::identity::{UnitIdentity, seed};
use super::scsi::{LogicalUnit, LogicalUnits};
use super::wire::{Login, LoginRefusal, Logout, OlderChannels};
use super::{GroupPlan, Settings};
use crate::block::{Disk, Disks};
use crate::dma::Shared;
use crate::log::log;
use crate::target::connection::HostIdentity;
use crate::target::control::{AdmissionError, Applicant, Control, Service};
use crate::target::disks::DiskList;
use crate::target::group::IoGroup;
use crate::target::identity::SerialNumber;
use crate::target::protocol::Disconnect;
use crate::target::turn::Turn;
use crate::{Domain, Driver, Error, Nic, cm};

/// Serves `disks`, one LUN each, on this core to the initiators that log in, until the card or the
/// manager fails.
///
/// It fails at once if there is no [allow-list](Settings::allow) and a disk is not volatile.
///
/// Poll it as often as you can: each poll serves the I/O that has arrived, and polls the manager. The
/// disks' memory belongs to `domain`. If the card fails or the future is dropped, the target's
/// memory comes back when the card is closed.
pub async fn serve<D: Driver, B: Disks + ?Sized>(
    manager: &cm::Manager<'_, D>,
    domain: &Domain,
    disks: &B,
    settings: Settings<'_>,
) -> Error {
    match Target::new(manager, domain, disks, settings) {
        Ok(mut it) => {
            (it.control)
                .run_on_this_core(&it.disks, &mut it.logins)
                .await
        }
        Err(error) => error,
    }
}

/// A target whose I/O runs on other cores. It admits the initiators, and hands each one's channels to
/// the [`PollGroup`]s in turn, starting with the group that has the fewest.
///
/// ```
/// use bluebell::{Domain, Driver, Error, block_on, cm, srp};
///
/// fn serve<D: Driver>(cm: &cm::Manager<'_, D>, domain: &Domain, disk: &srp::RamDisk) -> Result<(), Error> {
///     let mut target = srp::Target::new(cm, domain, disk, srp::Settings::new().connections(16))?;
///     std::thread::scope(|cores| {
///         for _ in 0..2 {
///             let mut group = block_on(target.add_poll_group(8))?;
///             cores.spawn(move || while group.poll() != srp::Turn::Stopped {});
///         }
///         Err(block_on(target.run()))
///     })
/// }
/// ```
pub struct Target<'a, 'd, D: Driver, B> {
    control: Control<'a, D, SrpChannel>,
    disks: DiskList<'d, B>,
    logins: Logins<'a>,
}

impl<'a, 'd: 'a, D: Driver, B: Disk> Target<'a, 'd, D, B> {
    /// Starts to listen. The disks' memory belongs to `domain`. Other targets may serve the same disks.
    ///
    /// It fails if there is no [allow-list](Settings::allow) and a disk is not volatile.
    pub fn new(
        manager: &'a cm::Manager<'a, D>,
        domain: &'a Domain,
        disks: &'d (impl Disks<Disk = B> + ?Sized),
        settings: Settings<'a>,
    ) -> Result<Self, Error> {
        settings.check()?;
        let disks = DiskList::new(disks)?;
        if settings.policy.allowed.is_none() && !disks.are_all_volatile() {
            return Err(Error::Invalid(
                "only a RAM disk is served with no allow-list: name the hosts with \
                 `srp::Settings::allow`, where `Subnet::ANY` (0.0.0.0/0) admits all",
            ));
        }
        let units = describe(manager, &disks, &settings)?;
        Ok(Self {
            control: Control::new(manager, domain, settings.port, settings.policy, &disks)?,
            disks,
            logins: Logins { settings, units },
        })
    }

    /// The poll groups that each of the [`Settings::cores`] needs on this card.
    pub fn group_plan(&self) -> GroupPlan {
        self.control.group_plan()
    }

    /// Makes a poll group for up to that many channels, with a CQ and a queue on each disk.
    ///
    /// A login is refused when every group is full, so give the groups
    /// [`Settings::connections`] between them.
    pub async fn add_poll_group(&mut self, connections: u32) -> Result<PollGroup<'d, D, B>, Error> {
        let group = self.control.add_group(&self.disks, connections).await?;
        Ok(PollGroup(group))
    }

    /// Admits initiators and tears their channels down, until the card, the manager or a poll group
    /// fails. It polls the manager. Every group must be polled for as long as this runs.
    pub async fn run(mut self) -> Error {
        self.control.run(&mut self.logins).await
    }
}

/// The channels of a [`Target`] that one core serves. It can be sent to that core.
pub struct PollGroup<'d, D: Driver, B: Disk + 'd>(IoGroup<D, SrpChannel, B::Queue<'d>>);

impl<D: Driver, B: Disk> PollGroup<'_, D, B> {
    /// Serves the I/O that has arrived, and never waits.
    #[inline]
    pub fn poll(&mut self) -> Turn {
        self.0.poll()
    }

    /// The commands that it has taken so far, of every kind.
    pub fn commands(&self) -> u64 {
        self.0.commands()
    }

    /// Frees the group's CQ, once its target has stopped. If this fails, or the group is dropped
    /// instead, its memory comes back when the card is closed.
    pub async fn destroy(self, nic: &Nic<D>) -> Result<(), Error> {
        self.0.destroy(nic).await
    }
}

/// What a login is checked against, and what its channel is given.
struct Logins<'a> {
    settings: Settings<'a>,
    units: Shared<LogicalUnits>,
}

impl<'a, D: Driver> Service<'a, D> for Logins<'a> {
    type Protocol = SrpChannel;

    async fn log_in(
        &mut self,
        control: &mut Control<'a, D, SrpChannel>,
        incoming: cm::Incoming<'a, D>,
    ) -> Result<(), Error> {
        let login = match self.examine(control, &incoming) {
            Ok(login) => login,
            Err(refusal) => {
                reject(incoming, refusal);
                return Ok(());
            }
        };
        let applicant = Applicant {
            host: HostIdentity {
                address: incoming.peer().ip(),
                initiator: login.initiator.to_bits(),
            },
            credits: self.settings.policy.credits,
            carries_io: true,
            has_fence: false,
            replaces_older: (!login.is_multi_channel).then(|| Disconnect {
                why: "a new login replaces it",
                notice: Some(Logout::NewLogin.emit()),
            }),
        };
        let admitted = match control.admit(applicant).await {
            Ok(admitted) => admitted,
            Err(AdmissionError::Denied(why)) => {
                reject(incoming, LoginRefusal::Denied(why));
                return Ok(());
            }
            Err(AdmissionError::Fatal(error)) => return Err(error),
        };
        let older = match admitted.had_older {
            false => OlderChannels::None,
            true if login.is_multi_channel => OlderChannels::Maintained,
            true => OlderChannels::Terminated,
        };
        let acceptance = login.acceptance(self.settings.policy.credits, older);
        let channel = SrpChannel::new(self.units.clone(), login.immediate_offset);
        (control.accept(incoming, admitted, channel, &acceptance)).await
    }
}

impl<'a> Logins<'a> {
    fn examine<D: Driver>(
        &self,
        control: &Control<'a, D, SrpChannel>,
        incoming: &cm::Incoming<'a, D>,
    ) -> Result<Login, LoginRefusal> {
        (control.allows(incoming.peer().ip())).map_err(LoginRefusal::Denied)?;
        match Login::parse(incoming.private_data())? {
            login if login.target != self.settings.name => Err(LoginRefusal::OtherTarget),
            _ if incoming.read_depth() == 0 => Err(LoginRefusal::AnswersNoReads),
            login => Ok(login),
        }
    }
}

fn reject<D: Driver>(incoming: cm::Incoming<'_, D>, refusal: LoginRefusal) {
    let (peer, cause) = (incoming.peer().ip(), refusal.cause());
    log!(warn, "srp: login from {} rejected: {}", peer, cause);
    let answer = refusal.answer_to(incoming.private_data());
    if let Err(error) = incoming.reject(&answer) {
        log!(warn, "srp: the rejection was not sent: {}", error);
    }
}

/// The disks as SCSI initiators see them.
fn describe<D: Driver>(
    manager: &cm::Manager<'_, D>,
    disks: &DiskList<'_, impl Disk>,
    settings: &Settings<'_>,
) -> Result<Shared<LogicalUnits>, Error> {
    let mut units = LogicalUnits::new();
    for (index, disk) in disks.iter() {
        let seed = seed(settings.name, index);
        let identity = match SerialNumber::of(disk, manager, settings.port, seed) {
            SerialNumber::Volatile(number) => UnitIdentity::volatile(number),
            SerialNumber::Persistent(number) => UnitIdentity::numbered(index, number),
        };
        units.add(index, LogicalUnit::new(&disk.info(), identity))?;
        log!(
            info,
            "srp: disk {} has LUN {:016x} and WWN {:016x}",
            index.0,
            identity.lun.0,
            identity.wwn(),
        );
    }
    Ok(Shared::new(manager.nic().memory(), units)?)
}

impl<D: Driver, B> fmt::Debug for Target<'_, '_, D, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Target")
            .field(&self.logins.settings)
            .finish()
    }
}

impl<D: Driver, B: Disk> fmt::Debug for PollGroup<'_, D, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PollGroup").finish_non_exhaustive()
    }
}
