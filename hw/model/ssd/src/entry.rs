//! Submission entries, and how commands end.

/// A submission entry, as the drive fetched it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Submission {
    /// The queue that it came on. The admin queue is 0.
    pub queue: u16,
    /// Its sixteen dwords.
    pub dwords: [u32; 16],
}

impl Submission {
    /// Its opcode.
    pub fn opcode(&self) -> u8 {
        self.dwords[0] as u8
    }

    pub(crate) fn id(&self) -> u16 {
        (self.dwords[0] >> 16) as u16
    }

    /// The id of its namespace.
    pub fn namespace(&self) -> u32 {
        self.dwords[1]
    }

    fn pair(&self, first: usize) -> u64 {
        u64::from(self.dwords[first]) | u64::from(self.dwords[first + 1]) << 32
    }

    /// Its two PRP entries.
    pub fn pointers(&self) -> [u64; 2] {
        [self.pair(6), self.pair(8)]
    }

    /// The first block of a read, a write or Write Zeroes.
    pub fn first_block(&self) -> u64 {
        self.pair(10)
    }

    /// How many blocks that has.
    pub fn blocks(&self) -> u64 {
        u64::from(self.dwords[12] & 0xffff) + 1
    }

    /// Whether that has force unit access.
    pub fn is_fua(&self) -> bool {
        self.dwords[12] & 1 << 30 != 0
    }
}

/// A command's result, which is dword 0 of its completion, or why it failed.
pub(crate) type Outcome<T = u32> = Result<T, Refusal>;

pub(crate) struct Refusal {
    pub(crate) status: u16,
    /// What the host did wrong, if it could have known better.
    pub(crate) mistake: Option<String>,
}

pub(crate) fn fail<T>(status: u16) -> Outcome<T> {
    Err(Refusal {
        status,
        mistake: None,
    })
}

pub(crate) fn blame<T>(status: u16, mistake: impl Into<String>) -> Outcome<T> {
    Err(Refusal {
        status,
        mistake: Some(mistake.into()),
    })
}

pub(crate) fn require(holds: bool, status: u16, mistake: &str) -> Outcome<()> {
    if holds {
        Ok(())
    } else {
        blame(status, mistake)
    }
}

/// Status codes, under their types.
pub(crate) mod status {
    pub(crate) const INVALID_OPCODE: u16 = 0x001;
    pub(crate) const INVALID_FIELD: u16 = 0x002;
    pub(crate) const TRANSFER_ERROR: u16 = 0x004;
    pub(crate) const INVALID_NAMESPACE: u16 = 0x00b;
    pub(crate) const SEQUENCE_ERROR: u16 = 0x00c;
    pub(crate) const INVALID_PRP_OFFSET: u16 = 0x013;
    pub(crate) const WRITE_PROTECTED: u16 = 0x020;
    pub(crate) const OUT_OF_RANGE: u16 = 0x080;
    pub(crate) const INVALID_COMPLETION_QUEUE: u16 = 0x100;
    pub(crate) const INVALID_QUEUE_ID: u16 = 0x101;
    pub(crate) const INVALID_QUEUE_SIZE: u16 = 0x102;
    pub(crate) const INVALID_LOG_PAGE: u16 = 0x109;
    pub(crate) const INVALID_QUEUE_DELETION: u16 = 0x10c;
    pub(crate) const WRITE_FAULT: u16 = 0x280;
    pub(crate) const UNRECOVERED_READ: u16 = 0x281;
}
