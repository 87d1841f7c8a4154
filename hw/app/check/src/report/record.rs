//! The lines of a report.

use std::fmt;

use bluebell::sizing::Limits;
use bluebell::{Driver, Nic};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Dump, Options, number};

/// A report's first line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// The [format](super::FORMAT).
    pub bluebell_report: u32,
    /// The release that wrote it.
    pub version: String,
    /// The host's processor, such as `x86_64`.
    pub arch: String,
    /// The card's PCI device id.
    #[serde(with = "number")]
    pub device_id: u16,
    /// The bytes of static memory that were free at the start.
    pub usable_memory: u64,
    /// What was asked for.
    pub options: Options,
}

/// Each later line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Microseconds since the start.
    pub us: u64,
    /// What happened.
    #[serde(flatten)]
    pub entry: Entry,
}

/// One thing that happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// A line of the library's log.
    Log(String),
    /// The board reset the card.
    Reset {
        /// Why it could not.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    /// The board mapped memory for the card, at this bus address.
    Mapped(#[serde(with = "number")] u64),
    /// The board could not map memory, for this reason.
    NotMapped(String),
    /// The board could not map a page of registers.
    NoRegisters {
        /// The page's first register.
        #[serde(flatten)]
        page: Register,
        /// Why not.
        error: String,
    },
    /// The driver read a register for the first time, or found it changed.
    Read {
        /// Which.
        #[serde(flatten)]
        register: Register,
        /// What it held.
        #[serde(with = "number")]
        value: u32,
    },
    /// The driver sent a command.
    Command(Command),
    /// The card answered the last command in a slot.
    Reply(Reply),
    /// The query of the link just before was sent again, and got the same reply.
    Repeated {
        /// How often. The record's time is that of the last.
        times: u32,
    },
    /// mlx5: the driver took this entry from the card's event queue.
    Event(Dump),
    /// The health buffer of an mlx5 card, or the error buffer of an mlx4 card, just before a reset.
    Health(Dump),
    /// Bring-up is over.
    Opened(Opened),
    /// The requested queue pair was granted or refused, in the JSON of `size`.
    Sizing(Value),
    /// The self-test's queue pairs are connected, and about to send.
    Connected {
        /// Whether the link is up. If not, they use forced loopback.
        link: bool,
    },
    /// One of the self-test's checks passed.
    Passed {
        /// Its name.
        check: String,
        /// The operations that it verified.
        operations: u32,
    },
    /// The check is over.
    End(Ending),
}

/// Where a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Register {
    /// The BAR's index.
    pub bar: u8,
    /// The byte in it.
    #[serde(with = "number")]
    pub offset: usize,
}

impl Register {
    pub(crate) fn plus(self, bytes: usize) -> Self {
        let offset = self.offset + bytes;
        Self { offset, ..self }
    }
}

/// A command of either family. A field that is zero or empty is left out of the file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Command {
    /// The vendor's name for the opcode.
    pub name: String,
    /// The opcode.
    #[serde(with = "number")]
    pub opcode: u16,
    /// The opcode's modifier.
    #[serde(with = "number", skip_serializing_if = "is_default")]
    pub op_mod: u16,
    /// mlx5: its entry in the command ring.
    #[serde(skip_serializing_if = "is_default")]
    pub slot: u8,
    /// mlx4: the input modifier.
    #[serde(with = "number", skip_serializing_if = "is_default")]
    pub modifier: u32,
    /// mlx4: the input of a command that has no input mailbox.
    #[serde(with = "number", skip_serializing_if = "is_default")]
    pub immediate: u64,
    /// On mlx5 the whole input, with its mailboxes joined up. On mlx4 the input mailbox.
    #[serde(skip_serializing_if = "is_default")]
    pub input: Dump,
    /// The bytes that the driver left for the output.
    #[serde(skip_serializing_if = "is_default")]
    pub output_len: usize,
}

/// A reply of either family. A field that is zero or empty is left out of the file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// The slot of its command.
    #[serde(skip_serializing_if = "is_default")]
    pub slot: u8,
    /// Zero unless the card refused the command. On mlx5 it is the output's first byte too.
    #[serde(with = "number")]
    pub status: u8,
    /// mlx5: zero unless the card could not read the command's entry or mailboxes.
    #[serde(with = "number", skip_serializing_if = "is_default")]
    pub delivery: u8,
    /// mlx4: the output of a command that has no output mailbox.
    #[serde(with = "number", skip_serializing_if = "is_default")]
    pub immediate: u64,
    /// On mlx5 the whole output, with its mailboxes joined up. On mlx4 the output mailbox.
    #[serde(skip_serializing_if = "is_default")]
    pub output: Dump,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What an open card says of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Opened {
    /// The version of its firmware.
    pub firmware: String,
    /// An object with the fields of its [`Limits`].
    pub limits: Value,
}

impl Opened {
    pub(crate) fn of(nic: &Nic<impl Driver>) -> Self {
        Self {
            firmware: nic.firmware().to_string(),
            limits: Self::fields_of(nic.limits()),
        }
    }

    /// Limits, in the form that a report has them.
    pub fn fields_of(limits: Limits) -> Value {
        macro_rules! fields {
            ($card:ident: $($name:ident),*) => { json!({ $(stringify!($name): $card.$name),* }) };
        }
        match limits {
            Limits::Mlx4(card) => fields!(card: max_wqes, max_sq_desc_sz, max_sq_sg, max_rq_sg,
                log_max_cq_sz, log_max_msg, cqe_64, firmware_pages),
            Limits::Mlx5(card) => fields!(card: log_max_qp_sz, max_wqe_sz_sq, max_wqe_sz_rq,
                log_max_cq_sz, log_max_msg, cq_resize, firmware_pages, later_pages, host_pages),
            other => unreachable!("the library has a family that is not listed here: {other:?}"),
        }
    }
}

/// How a check ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// Every check passed.
    Passed {
        /// The operations whose outcome was checked.
        verified: u64,
        /// The bytes that only closing the card freed.
        held_until_closed: usize,
    },
    /// A step failed, for this reason.
    Failed(String),
    /// Bluebell panicked, with this message.
    Panicked(String),
    /// It was asked to stop.
    Interrupted,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Passed { verified, .. } => write!(f, "{verified} operations were verified"),
            Self::Failed(cause) => f.write_str(cause),
            Self::Panicked(message) => write!(f, "Bluebell panicked: {message}"),
            Self::Interrupted => f.write_str("it was interrupted"),
        }
    }
}
