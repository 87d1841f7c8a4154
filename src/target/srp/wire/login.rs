//! The login request, in the 56-byte form that RDMA CM has room for, and its two answers.

use super::{MOST_IU_BYTES, TAG, Tag, opcode};
use crate::target::buffers::ANSWER_BYTES;
use crate::target::policy::Denial;
use crate::target::srp::bytes::{get, set};

/// Direct and indirect descriptors.
const BUFFER_FORMATS: u64 = 0b110;
const MULTI_CHANNEL_ACTION: u8 = 0b11;
const IMMEDIATE_DATA: u8 = 0x80;
/// The least that SRP lets either side name as its longest IU.
const LEAST_IU_BYTES: usize = 64;

/// The name of an initiator's or a target's port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::target::srp) struct PortId {
    pub(in crate::target::srp) extension: u64,
    pub(in crate::target::srp) guid: u64,
}

impl PortId {
    pub(in crate::target::srp) fn to_bits(self) -> u128 {
        u128::from(self.extension) << u64::BITS | u128::from(self.guid)
    }

    fn parse(bytes: &[u8], at: usize) -> Self {
        Self {
            extension: get(bytes, at..at + 8),
            guid: get(bytes, at + 8..at + 16),
        }
    }
}

/// SRP_LOGIN_REQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::target::srp) struct Login {
    pub(in crate::target::srp) tag: Tag,
    pub(in crate::target::srp) initiator: PortId,
    pub(in crate::target::srp) target: PortId,
    /// Whether the initiator's older channels are to stay.
    pub(in crate::target::srp) is_multi_channel: bool,
    /// Where commands have their immediate data, if the initiator wants any.
    pub(in crate::target::srp) immediate_offset: Option<u16>,
}

/// What a login did to the initiator's other channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::target::srp) enum OlderChannels {
    None = 0,
    Terminated = 1,
    Maintained = 2,
}

/// The reason in SRP_LOGIN_REJ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::target::srp) enum LoginRefusal {
    Malformed,
    AnswersNoReads,
    IuTooLarge,
    OtherTarget,
    UnsupportedFormat,
    Denied(Denial),
}

impl Login {
    pub(in crate::target::srp) fn parse(bytes: &[u8; 56]) -> Result<Self, LoginRefusal> {
        let (formats, flags, iu_bytes) = (get(bytes, 8..10), bytes[10], get(bytes, 12..16));
        let action = flags & MULTI_CHANNEL_ACTION;
        if bytes[11] != opcode::LOGIN_REQ || action > 1 || iu_bytes < LEAST_IU_BYTES as u64 {
            return Err(LoginRefusal::Malformed);
        }
        if iu_bytes > MOST_IU_BYTES as u64 {
            return Err(LoginRefusal::IuTooLarge);
        }
        if formats & !BUFFER_FORMATS != 0 {
            return Err(LoginRefusal::UnsupportedFormat);
        }
        Ok(Self {
            tag: Tag(get(bytes, 0..8)),
            initiator: PortId::parse(bytes, 16),
            target: PortId::parse(bytes, 32),
            is_multi_channel: action == 1,
            immediate_offset: (flags & IMMEDIATE_DATA != 0).then(|| get(bytes, 48..50) as u16),
        })
    }

    /// SRP_LOGIN_RSP.
    pub(in crate::target::srp) fn acceptance(
        &self,
        credits: u32,
        older: OlderChannels,
    ) -> [u8; 52] {
        let mut iu = [0; 52];
        iu[0] = opcode::LOGIN_RSP;
        set(&mut iu, 4..8, credits.into());
        set(&mut iu, TAG, self.tag.0);
        set(&mut iu, 16..20, MOST_IU_BYTES as u64);
        set(&mut iu, 20..24, ANSWER_BYTES as u64);
        set(&mut iu, 24..26, BUFFER_FORMATS);
        iu[26] = older as u8 | self.immediate_offset.map_or(0, |_| IMMEDIATE_DATA);
        iu
    }
}

impl LoginRefusal {
    /// SRP_LOGIN_REJ, for a request that need not have parsed.
    pub(in crate::target::srp) fn answer_to(self, request: &[u8; 56]) -> [u8; 32] {
        let reason = match self {
            Self::Malformed
            | Self::AnswersNoReads
            | Self::Denied(Denial::NotAllowed | Denial::NotTheOwner) => 0x1_0000,
            Self::Denied(Denial::InsufficientResources) => 0x1_0001,
            Self::IuTooLarge => 0x1_0002,
            Self::OtherTarget => 0x1_0003,
            Self::UnsupportedFormat => 0x1_0004,
            Self::Denied(Denial::ConnectionLimit | Denial::HostLimit) => 0x1_0006,
        };
        let mut iu = [0; 32];
        iu[0] = opcode::LOGIN_REJ;
        set(&mut iu, 4..8, reason);
        set(&mut iu, TAG, get(request, 0..8));
        set(&mut iu, 24..26, BUFFER_FORMATS);
        iu
    }

    /// The cause in words, for the log.
    pub(in crate::target::srp) fn cause(self) -> &'static str {
        match self {
            Self::Malformed => "the request is malformed",
            Self::Denied(Denial::NotAllowed) => "the address is not on the allow-list (srp.allow)",
            Self::Denied(Denial::NotTheOwner) => {
                "the disk belongs to the first address that logged in. To share it, set an \
                 allow-list (srp.allow)"
            }
            Self::AnswersNoReads => "the initiator answers no RDMA READ",
            Self::Denied(Denial::InsufficientResources) => "no channel could be fitted",
            Self::IuTooLarge => "it asks for longer IUs than the target takes",
            Self::OtherTarget => "it names another id_ext or ioc_guid",
            Self::UnsupportedFormat => "it needs an unknown descriptor format",
            Self::Denied(Denial::ConnectionLimit) => {
                "the connection limit is reached (srp.connections)"
            }
            Self::Denied(Denial::HostLimit) => {
                "the host has its share of channels (srp.connections_per_host)"
            }
        }
    }
}
