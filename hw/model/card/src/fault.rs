//! Faults that a test injects.

use std::borrow::Cow;
use std::str::FromStr;
use std::time::Duration;

use crate::{Family, mlx4, mlx5};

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

impl Fault {
    /// Every form that `str::parse` takes.
    pub const FORMS: &[&str] = &[
        "corrupt-payload",
        "loss=PERCENT%[:SEED]",
        "drop-frames=N",
        "link-down",
        "link-up",
        "link-training=DURATION",
        "refuse-over=N",
        "max-qps=N",
        "refuse-resize",
        "delay-command=COMMAND:DURATION",
        "fail-command=COMMAND:STATUS[:SYNDROME]",
        "ignore-command=COMMAND",
        "ignore-doorbells",
        "cq-overrun[=CQN]",
        "cq-access-error[=CQN]",
        "page-request=N",
        "host-page-request=N[:FUNCTION]",
        "never-ready",
        "pages-for-create-qp=N",
        "srq-error",
        "health-syndrome=N",
        "health-warning=N",
        "firmware-reset",
        "stall",
        "dead",
        "bogus-wqe-counter=N",
        "bogus-user-index=N",
        "bogus-byte-count=N",
    ];

    /// Whether it can ever strike a card of this family.
    pub fn applies_to(&self, family: Family) -> bool {
        match *self {
            Self::PageRequest(_)
            | Self::HostPageRequest { .. }
            | Self::NeverReady
            | Self::HealthWarning(_)
            | Self::FirmwareReset
            | Self::PagesForCreateQp(_) => family == Family::Mlx5,
            Self::DelayCommand { opcode, .. }
            | Self::FailCommand { opcode, .. }
            | Self::IgnoreCommand { opcode } => opcode.is_none_or(|wanted| match family {
                Family::Mlx4 => mlx4::opcodes().any(|command| names_command(wanted, command)),
                Family::Mlx5 => mlx5::opcodes().any(|(_, opcode)| opcode == wanted),
            }),
            _ => true,
        }
    }
}

/// Why a text names no fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseFaultError(String);

impl FromStr for Fault {
    type Err = ParseFaultError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let lower = text.to_ascii_lowercase();
        let (name, arguments) = match lower.split_once('=') {
            Some((name, rest)) => (name.trim(), rest.split(':').map(str::trim).collect()),
            None => (lower.trim(), Vec::new()),
        };
        let named = |form: &&&str| form.split(['=', '[']).next() == Some(name);
        let Some(form) = Self::FORMS.iter().find(named) else {
            let forms = Self::FORMS.join(", ");
            let message = format!("unknown fault `{text}`; the faults are {forms}");
            return Err(ParseFaultError(message));
        };
        parse(name, &arguments).map_err(|cause| {
            ParseFaultError(format!("bad fault `{text}`: {cause}; the form is {form}"))
        })
    }
}

fn parse(name: &str, arguments: &[&str]) -> Result<Fault, String> {
    let optional = |rest: &[&str]| rest.first().map(|text| number::<u32>(text)).transpose();
    Ok(match (name, arguments) {
        ("corrupt-payload", []) => Fault::CorruptPayload,
        ("loss", [share, seed @ ..]) if seed.len() <= 1 => Fault::Loss {
            percent: percent(share)?,
            seed: optional(seed)?.unwrap_or(0).into(),
        },
        ("drop-frames", [n]) => Fault::DropFrames(number(n)?),
        ("link-down", []) => Fault::LinkDown,
        ("link-up", []) => Fault::LinkUp,
        ("link-training", [time]) => Fault::LinkTraining(duration(time)?),
        ("refuse-over", [n]) => Fault::RefuseOver(number(n)?),
        ("max-qps", [n]) => Fault::MaxQps(number(n)?),
        ("refuse-resize", []) => Fault::RefuseResize,
        ("delay-command", [name, by]) => Fault::DelayCommand {
            opcode: command(name)?,
            by: duration(by)?,
        },
        ("fail-command", [name, status, syndrome @ ..]) if syndrome.len() <= 1 => {
            Fault::FailCommand {
                opcode: command(name)?,
                status: nonzero(status)?,
                syndrome: optional(syndrome)?.unwrap_or(0),
            }
        }
        ("ignore-command", [name]) => Fault::IgnoreCommand {
            opcode: command(name)?,
        },
        ("ignore-doorbells", []) => Fault::IgnoreDoorbells,
        ("cq-overrun", [] | [_]) => Fault::CqOverrun {
            cqn: optional(arguments)?,
        },
        ("cq-access-error", [] | [_]) => Fault::CqAccessError {
            cqn: optional(arguments)?,
        },
        ("page-request", [n]) => Fault::PageRequest(number(n)?),
        ("host-page-request", [n, function @ ..]) if function.len() <= 1 => {
            Fault::HostPageRequest {
                function: function.first().map_or(Ok(0), |text| number(text))?,
                pages: number(n)?,
            }
        }
        ("never-ready", []) => Fault::NeverReady,
        ("pages-for-create-qp", [n]) => Fault::PagesForCreateQp(number(n)?),
        ("health-syndrome", [n]) => Fault::HealthSyndrome(nonzero(n)?),
        ("srq-error", []) => Fault::SrqError,
        ("health-warning", [n]) => Fault::HealthWarning(nonzero(n)?),
        ("firmware-reset", []) => Fault::FirmwareReset,
        ("stall", []) => Fault::Stall,
        ("dead", []) => Fault::Dead,
        ("bogus-wqe-counter", [n]) => Fault::BogusWqeCounter(number(n)?),
        ("bogus-user-index", [n]) => Fault::BogusUserIndex(number(n)?),
        ("bogus-byte-count", [n]) => Fault::BogusByteCount(number(n)?),
        _ => return Err("wrong number of values".to_owned()),
    })
}

fn number<T: TryFrom<i64>>(text: &str) -> Result<T, String> {
    let wide = match text.strip_prefix("0x") {
        Some(hex) => i64::from_str_radix(hex, 16),
        None => text.parse(),
    };
    let wide = wide.map_err(|_| format!("`{text}` is not a whole number"))?;
    T::try_from(wide).map_err(|_| format!("{text} is out of range"))
}

fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|error| error.to_string())
}

fn nonzero(text: &str) -> Result<u8, String> {
    match number(text)? {
        0 => Err("0 means that all is well".to_owned()),
        code => Ok(code),
    }
}

fn percent(text: &str) -> Result<f64, String> {
    text.strip_suffix('%')
        .and_then(|digits| digits.trim().parse().ok())
        .filter(|share| (0.0..=100.0).contains(share))
        .ok_or_else(|| format!("`{text}` is not a percentage from 0% to 100%"))
}

fn command(text: &str) -> Result<Option<u16>, String> {
    if text == "any" {
        return Ok(None);
    }
    let (name, mut known) = (
        text.replace('-', "_"),
        mlx5::opcodes().chain(mlx4::opcodes()),
    );
    let named = known.find(|known| known.0.eq_ignore_ascii_case(&name));
    let opcode = named.map(|known| known.1).or_else(|| number(text).ok());
    opcode
        .map(Some)
        .ok_or_else(|| format!("`{text}` is not `any`, an opcode or a command such as CREATE_QP"))
}

/// Whether a fault's opcode stands for an mlx4 command. The families' opcodes do not overlap.
pub(crate) fn names_command(wanted: u16, (name, opcode): (&str, u16)) -> bool {
    wanted == opcode || mlx5::opcodes().any(|namesake| namesake == (name, wanted))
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

    /// How late a command that `matches` runs. `Duration::MAX` is never.
    pub(crate) fn take_delay(&mut self, matches: impl Fn(u16) -> bool) -> Option<Duration> {
        self.take(|fault| match *fault {
            Fault::DelayCommand { opcode, by } if opcode.is_none_or(&matches) => Some(by),
            Fault::IgnoreCommand { opcode } if opcode.is_none_or(&matches) => Some(Duration::MAX),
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
