//! The private data with which a host asks the connection manager for a queue, and its answers.

use super::get;
use crate::target::policy::Denial;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::target::nvmf) struct QueueRequest {
    /// The admin queue's is 0.
    pub(in crate::target::nvmf) id: u16,
    /// The commands that the host may have outstanding.
    pub(in crate::target::nvmf) depth: u32,
}

impl QueueRequest {
    pub(in crate::target::nvmf) fn parse(data: &[u8; 56]) -> Result<Self, LoginRefusal> {
        let (receives, depth) = (get(data, 4..6), get(data, 6..8) as u32 + 1);
        match get(data, 0..2) {
            1.. => Err(LoginRefusal::Format),
            _ if depth < 2 => Err(LoginRefusal::QueueDepth),
            _ if receives == 0 => Err(LoginRefusal::NoReceives),
            _ => Ok(Self {
                id: get(data, 2..4) as u16,
                depth,
            }),
        }
    }

    /// It says that the target has a receive for each command.
    pub(in crate::target::nvmf) fn acceptance(self) -> [u8; 32] {
        let mut data = [0; 32];
        data[2..4].copy_from_slice(&(self.depth as u16).to_le_bytes());
        data
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::target::nvmf) enum LoginRefusal {
    Format,
    QueueId,
    QueueDepth,
    NoReceives,
    AnswersNoReads,
    Denied(Denial),
}

impl LoginRefusal {
    pub(in crate::target::nvmf) fn emit(self) -> [u8; 4] {
        let status = match self {
            // The transport has no code for it, and any other would mislead.
            Self::Denied(Denial::NotAllowed | Denial::NotTheOwner) => 0,
            Self::Format => 2,
            Self::QueueId => 3,
            Self::QueueDepth => 4,
            Self::NoReceives => 5,
            Self::Denied(_) => 6,
            Self::AnswersNoReads => 7,
        };
        [0, 0, status, 0]
    }

    /// The cause in words, for the log.
    pub(in crate::target::nvmf) fn cause(self) -> &'static str {
        match self {
            Self::Format => "the request has an unknown format",
            Self::QueueId => "it asks for more I/O queues than a controller has (nvme.io_queues)",
            Self::QueueDepth => "its queue is too deep (nvme.queue_depth), or has only one entry",
            Self::NoReceives => "the host has no room for a completion",
            Self::AnswersNoReads => "the host answers no RDMA READ",
            Self::Denied(Denial::NotAllowed) => "the address is not on the allow-list (nvme.allow)",
            Self::Denied(Denial::NotTheOwner) => {
                "the disk belongs to the first address that logged in. To share it, set an \
                 allow-list (nvme.allow)"
            }
            Self::Denied(Denial::InsufficientResources) => "no queue could be fitted",
            Self::Denied(Denial::ConnectionLimit) => {
                "the connection limit is reached (nvme.connections)"
            }
            Self::Denied(Denial::HostLimit) => {
                "the host has its share of queues (nvme.connections_per_host)"
            }
        }
    }
}
