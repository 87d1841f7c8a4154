//! Faults that a test injects.

use std::borrow::Cow;
use std::time::Duration;

/// Something that goes wrong in the card or on its wire.
///
/// A fault that speaks of "the next" strikes once. An `opcode` of `None` matches any command,
/// and an mlx5 opcode also matches the mlx4 command of the same name.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Fault {
    /// One byte of each payload is wrong on arrival, though the ICRC passes.
    CorruptPayload,
    /// Frames are lost at random.
    Loss {
        /// How many in a hundred.
        percent: f64,
        /// The same seed loses the same frames.
        seed: u64,
    },
    /// The next so many frames are lost.
    DropFrames(u32),
    /// The link goes down.
    LinkDown,
    /// The link comes back.
    LinkUp,
    /// The link takes so long to come up: now, and after each reset, each time that the port is
    /// enabled or its cable plugged in, and each change of flow control.
    LinkTraining(Duration),
    /// CREATE_QP, or RST2INIT_QP on mlx4, fails with status 0x08 for a send ring of more than so many entries.
    RefuseOver(u32),
    /// CREATE_QP fails with status 0x0f, or RST2INIT_QP on mlx4 with 0x08, while so many queue
    /// pairs exist.
    MaxQps(u32),
    /// Resizing a CQ fails, with status 0x0f, or 0x08 on mlx4.
    RefuseResize,
    /// The next matching command runs late.
    DelayCommand {
        /// The command.
        opcode: Option<u16>,
        /// How late.
        by: Duration,
    },
    /// The next matching command fails.
    FailCommand {
        /// The command.
        opcode: Option<u16>,
        /// The status of its reply.
        status: u8,
        /// The syndrome of its reply, on mlx5.
        syndrome: u32,
    },
    /// The next matching command is never run or answered.
    IgnoreCommand {
        /// The command.
        opcode: Option<u16>,
    },
    /// Writes to the doorbell pages are lost, as if the board had mapped them wrongly.
    IgnoreDoorbells,
    /// A CQ reports an overrun and stops, as soon as it exists.
    CqOverrun {
        /// The CQ, or `None` for the lowest-numbered one.
        cqn: Option<u32>,
    },
    /// A CQ reports an access error and stops, as soon as it exists.
    CqAccessError {
        /// The CQ, or `None` for the lowest-numbered one.
        cqn: Option<u32>,
    },
    /// mlx5: the firmware asks for pages, or offers them back if negative, as soon as an event queue
    /// listens.
    PageRequest(i32),
    /// mlx5: the same for a function of a BlueField's host, as soon as the host is enabled.
    HostPageRequest {
        /// 0 for the physical function, and then its virtual ones.
        function: u16,
        /// How many.
        pages: i32,
    },
    /// mlx5: the firmware never says that it has started, as a BlueField's does not to a host that
    /// the Arm side has not enabled.
    NeverReady,
    /// mlx5: the next CREATE_QP asks for so many pages, and waits until they have been given.
    PagesForCreateQp(u32),
    /// The lowest-numbered shared receive queue reports an error and gives out no more receives, as
    /// soon as it exists.
    SrqError,
    /// The firmware stops, with this syndrome in its health or error buffer, until a reset. On mlx5
    /// it asks for that reset.
    HealthSyndrome(u8),
    /// mlx5: the firmware logs this syndrome, and goes on.
    HealthWarning(u8),
    /// mlx5: another function resets the firmware, which the interface's state shows.
    FirmwareReset,
    /// The firmware stops with no syndrome, until a reset. On mlx5 its heartbeat shows it.
    Stall,
    /// The card stops and its registers read all ones, until a reset.
    Dead,
    /// The next send completion carries this `wqe_counter`.
    BogusWqeCounter(u16),
    /// The next completion carries this `user_index`, or on mlx4 this queue pair number.
    BogusUserIndex(u32),
    /// The next receive or READ completion carries this `byte_cnt`.
    BogusByteCount(u32),
}

/// The faults that are waiting to strike.
#[derive(Default)]
pub(crate) struct Faults(Vec<Fault>);

impl Faults {
    pub(crate) fn arm(&mut self, fault: Fault) {
        self.0.push(fault);
    }

    pub(crate) fn any(&self, matches: impl Fn(&Fault) -> bool) -> bool {
        self.0.iter().any(matches)
    }

    pub(crate) fn refuses_ring(&self, entries: u64) -> bool {
        self.any(|fault| matches!(*fault, Fault::RefuseOver(most) if entries > most.into()))
    }

    pub(crate) fn refuses_another(&self, qps: usize) -> bool {
        self.any(|fault| matches!(*fault, Fault::MaxQps(most) if qps >= most as usize))
    }

    pub(crate) fn take_srq_error(&mut self) -> bool {
        self.take(|fault| (*fault == Fault::SrqError).then_some(()))
            .is_some()
    }

    pub(crate) fn ignores_doorbells(&self) -> bool {
        self.0.contains(&Fault::IgnoreDoorbells)
    }

    /// A payload as it arrives.
    pub(crate) fn corrupt<'a>(&self, payload: &'a [u8]) -> Cow<'a, [u8]> {
        match payload.split_last() {
            Some((last, rest)) if self.0.contains(&Fault::CorruptPayload) => {
                [rest, &[!last]].concat().into()
            }
            _ => payload.into(),
        }
    }

    /// How late this command runs. `Duration::MAX` is never.
    pub(crate) fn take_delay(&mut self, command: u16) -> Option<Duration> {
        let matches = |opcode| opcode == command;
        self.take(|fault| match *fault {
            Fault::DelayCommand { opcode, by } if opcode.is_none_or(matches) => Some(by),
            Fault::IgnoreCommand { opcode } if opcode.is_none_or(matches) => Some(Duration::MAX),
            _ => None,
        })
    }

    /// Disarms the first fault that `select` accepts.
    pub(crate) fn take<T>(&mut self, select: impl Fn(&Fault) -> Option<T>) -> Option<T> {
        let mut armed = self.0.iter().enumerate();
        let (index, selected) = armed.find_map(|(index, fault)| Some((index, select(fault)?)))?;
        self.0.remove(index);
        Some(selected)
    }
}
