//! One read or write, in whichever protocol. All that it has follows from its tag.

use bluebell::{Remote, RemoteKey};

use super::BLOCK_BYTES;
use super::cases::Workload;

const HOST_MEMORY: u64 = 0x7f00_0000_0000;

#[derive(Clone, Copy)]
pub(super) struct Command {
    pub(super) workload: Workload,
    pub(super) tag: u64,
    /// Which half of the disk it is in, since two threads must not check the same blocks.
    pub(super) half: usize,
}

impl Command {
    /// Another command of the same host.
    pub(super) fn with_tag(self, tag: u64) -> Self {
        Self { tag, ..self }
    }

    /// The one whose data has this address in the host's memory, and the offset in that data.
    pub(super) fn with_address(self, address: u64) -> (Self, usize) {
        let (offset, len) = (address - HOST_MEMORY, self.len() as u64);
        (self.with_tag(offset / len), (offset % len) as usize)
    }

    pub(super) fn len(self) -> usize {
        self.workload.data_bytes()
    }

    /// Where on the disk its data is. Consecutive commands are far apart.
    pub(super) fn disk_offset(self) -> usize {
        let half_bytes = self.workload.disk_bytes() / 2;
        self.half * half_bytes + self.tag as usize * 389 * self.len() % half_bytes
    }

    pub(super) fn first_block(self) -> u64 {
        (self.disk_offset() / BLOCK_BYTES) as u64
    }

    pub(super) fn blocks(self) -> u16 {
        (self.len() / BLOCK_BYTES) as u16
    }

    /// Where in the host's memory its data is.
    pub(super) fn remote(self) -> Remote {
        Remote {
            address: HOST_MEMORY + self.tag * self.len() as u64,
            key: RemoteKey(self.tag as u32 ^ 0x1234),
        }
    }

    /// Each byte of the data that it carries: never zero, and not what its blocks had before.
    pub(super) fn fill_byte(self) -> u8 {
        1 + (self.tag % 251) as u8
    }
}
