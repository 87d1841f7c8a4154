//! The text form of a fault, and the commands that a fault names. Both need the families' tables of
//! commands.

use std::str::FromStr;
use std::time::Duration;

use crate::fault::Fault;
use crate::profile::Family;
use crate::{mlx4, mlx5};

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
        self.clone().for_family(family).is_some()
    }

    /// The fault with the family's own opcode in it, or `None` if the family cannot have it.
    pub(super) fn for_family(mut self, family: Family) -> Option<Self> {
        match &mut self {
            Self::PageRequest(_)
            | Self::HostPageRequest { .. }
            | Self::NeverReady
            | Self::HealthWarning(_)
            | Self::FirmwareReset
            | Self::PagesForCreateQp(_)
                if family != Family::Mlx5 =>
            {
                return None;
            }
            Self::DelayCommand {
                opcode: Some(opcode),
                ..
            }
            | Self::FailCommand {
                opcode: Some(opcode),
                ..
            }
            | Self::IgnoreCommand {
                opcode: Some(opcode),
            } => *opcode = own_opcode(family, *opcode)?,
            _ => {}
        }
        Some(self)
    }
}

/// On mlx4, an mlx5 opcode stands for the command of the same name. The families' opcodes do not
/// overlap.
fn own_opcode(family: Family, wanted: u16) -> Option<u16> {
    let mlx5_name = mlx5::opcodes().find_map(|(name, opcode)| (opcode == wanted).then_some(name));
    match family {
        Family::Mlx5 => mlx5_name.map(|_| wanted),
        Family::Mlx4 => mlx4::opcodes()
            .find(|&(name, opcode)| opcode == wanted || Some(name) == mlx5_name)
            .map(|(_, opcode)| opcode),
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
