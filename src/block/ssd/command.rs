//! Submission and completion entries, as the NVMe base and NVM command set specifications lay them out.

use super::SsdError;
use crate::block::DiskError;
use crate::platform::BusAddress;

pub(super) const FLUSH: u8 = 0x00;
pub(super) const WRITE: u8 = 0x01;
pub(super) const READ: u8 = 0x02;
pub(super) const WRITE_ZEROES: u8 = 0x08;
pub(super) const DATASET_MANAGEMENT: u8 = 0x09;

/// In dword 12 of a read or a write.
pub(super) const FORCE_UNIT_ACCESS: u32 = 1 << 30;
/// In dword 12 of Write Zeroes.
pub(super) const MAY_DEALLOCATE: u32 = 1 << 25;
/// In dword 11 of Dataset Management.
pub(super) const DEALLOCATE: u32 = 1 << 2;

pub(super) const HEALTH_LOG_BYTES: usize = 512;
const ALL_NAMESPACES: u32 = u32::MAX;
/// The ring is in one piece. The bit beside it, which asks for interrupts, stays clear.
const CONTIGUOUS: u32 = 1;

/// A submission entry, but for its id.
#[derive(Clone, Copy, Default)]
pub(super) struct Command {
    pub(super) opcode: u8,
    pub(super) namespace: u32,
    /// PRP entries 1 and 2.
    pub(super) data: [u64; 2],
    /// Dwords 10 to 12.
    pub(super) arguments: [u32; 3],
}

impl Command {
    #[inline]
    pub(super) fn words(&self, id: u16) -> [u64; 8] {
        let [tenth, eleventh, twelfth] = self.arguments.map(u64::from);
        let first = u64::from(self.opcode) | u64::from(id) << 16 | u64::from(self.namespace) << 32;
        let [prp1, prp2] = self.data;
        [first, 0, 0, prp1, prp2, tenth | eleventh << 32, twelfth, 0]
    }
}

/// The admin commands that the driver sends. None of them stores anything on the drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AdminCommand {
    IdentifyController,
    /// The limits of the NVM command set.
    IdentifyCommandSet,
    IdentifyNamespace(u32),
    IdentifyDescriptors(u32),
    SetQueueCount(u16),
    GetHealthLog,
    CreateCompletionQueue(RingPlace),
    CreateSubmissionQueue(RingPlace),
    DeleteSubmissionQueue(u16),
    DeleteCompletionQueue(u16),
}

/// What the drive is told of a pair of rings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RingPlace {
    pub(super) id: u16,
    pub(super) entries: u16,
    pub(super) submissions: BusAddress,
    pub(super) completions: BusAddress,
}

impl AdminCommand {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::IdentifyController | Self::IdentifyCommandSet => "Identify Controller",
            Self::IdentifyNamespace(_) => "Identify Namespace",
            Self::IdentifyDescriptors(_) => "Identify Namespace Descriptors",
            Self::SetQueueCount(_) => "Set Features (Number of Queues)",
            Self::GetHealthLog => "Get Log Page (Health)",
            Self::CreateCompletionQueue(_) => "Create I/O Completion Queue",
            Self::CreateSubmissionQueue(_) => "Create I/O Submission Queue",
            Self::DeleteSubmissionQueue(_) => "Delete I/O Submission Queue",
            Self::DeleteCompletionQueue(_) => "Delete I/O Completion Queue",
        }
    }

    /// Any data that it returns goes to `page`.
    pub(super) fn encode(self, BusAddress(page): BusAddress) -> Command {
        let sized = |ring: RingPlace| u32::from(ring.id) | u32::from(ring.entries - 1) << 16;
        let (opcode, namespace, data, tenth, eleventh) = match self {
            Self::IdentifyNamespace(id) => (0x06, id, page, 0x00, 0),
            Self::IdentifyController => (0x06, 0, page, 0x01, 0),
            Self::IdentifyDescriptors(id) => (0x06, id, page, 0x03, 0),
            Self::IdentifyCommandSet => (0x06, 0, page, 0x06, 0),
            Self::SetQueueCount(count) => (0x09, 0, 0, 0x07, u32::from(count - 1) * 0x1_0001),
            Self::GetHealthLog => {
                let last_dword = HEALTH_LOG_BYTES as u32 / 4 - 1;
                (0x02, ALL_NAMESPACES, page, 0x02 | last_dword << 16, 0)
            }
            Self::CreateCompletionQueue(ring) => {
                (0x05, 0, ring.completions.0, sized(ring), CONTIGUOUS)
            }
            Self::CreateSubmissionQueue(ring) => {
                // Some drives treat the default priority, urgent, specially even in round robin.
                let medium_priority = 2 << 1;
                let flags = CONTIGUOUS | medium_priority | u32::from(ring.id) << 16;
                (0x01, 0, ring.submissions.0, sized(ring), flags)
            }
            Self::DeleteSubmissionQueue(id) => (0x00, 0, 0, id.into(), 0),
            Self::DeleteCompletionQueue(id) => (0x04, 0, 0, id.into(), 0),
        };
        Command {
            opcode,
            namespace,
            data: [data, 0],
            arguments: [tenth, eleventh, 0],
        }
    }
}

/// The second half of a completion entry. The submission ring's head is in it, and is never used:
/// the driver counts its own commands.
#[derive(Clone, Copy, Default)]
pub(super) struct Completion(pub(super) u64);

impl Completion {
    #[inline]
    pub(super) fn queue(self) -> u16 {
        (self.0 >> 16) as u16
    }

    #[inline]
    pub(super) fn id(self) -> u16 {
        (self.0 >> 32) as u16
    }

    #[inline]
    pub(super) fn phase(self) -> bool {
        self.0 >> 48 & 1 != 0
    }

    #[inline]
    pub(super) fn status(self) -> Status {
        Status((self.0 >> 49) as u16 & 0x7ff)
    }
}

/// A status code, under its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Status(pub(super) u16);

impl Status {
    pub(super) const INVALID_OPCODE: Self = Self(0x001);
    pub(super) const INVALID_FIELD: Self = Self(0x002);
    pub(super) const INVALID_NAMESPACE: Self = Self(0x00b);
    pub(super) const INVALID_COMMAND_SET: Self = Self(0x12c);

    #[inline]
    pub(super) fn is_success(self) -> bool {
        self.0 == 0
    }

    pub(super) fn check(self, command: AdminCommand) -> Result<(), SsdError> {
        match self.0 {
            0 => Ok(()),
            status => Err(SsdError::Command {
                command: command.name(),
                status,
            }),
        }
    }

    /// What a host is to be told of an I/O command that failed so.
    pub(super) fn disk_error(self) -> DiskError {
        match self.0 {
            0x001 => DiskError::Unsupported,
            // The namespace is write-protected, or the range is read-only.
            0x020 | 0x182 => DiskError::WriteProtected,
            // Aborted or interrupted; sanitizing, not ready or formatting; the path's errors.
            0x007 | 0x008 | 0x021 | 0x01d | 0x024 | 0x082 | 0x084 | 0x300..=0x3ff => {
                DiskError::NotReady
            }
            // Access denied, as by a locked drive, says nothing of the blocks.
            0x286 => DiskError::Hardware,
            // A thin namespace that is full, and the errors of the media.
            0x081 | 0x200..=0x2ff => DiskError::Medium,
            _ => DiskError::Hardware,
        }
    }
}
