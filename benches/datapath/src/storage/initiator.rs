//! The busy connection's commands, and the checks of what the target posts for them.

use bluebell::{Remote, RemoteKey};

use super::login::IMMEDIATE_OFFSET;
use super::null_queues::{Local, NullQueues, Posted};
use super::{BLOCK_BYTES, DISK_BYTES, Workload};
use crate::null_card::Firmware;

const DATA_BYTES: usize = 4096;
/// SRP_CMD with one direct descriptor.
const COMMAND_BYTES: usize = 64;
const READ_10: u8 = 0x28;
const WRITE_10: u8 = 0x2a;
/// More than any lap takes.
const MOST_TURNS: usize = 8;

pub(super) struct Initiator<'a, F> {
    queues: NullQueues<'a, F>,
    disk_start: usize,
    lun: [u8; 8],
    next_tag: u64,
}

/// Where on the disk a command's data is. Consecutive commands are far apart.
fn disk_offset(tag: u64) -> usize {
    (tag as usize * 389 * DATA_BYTES) % DISK_BYTES
}

/// Where in the initiator's memory it is.
fn remote(tag: u64) -> Remote {
    Remote {
        address: 0x7f00_0000_0000 + tag * DATA_BYTES as u64,
        key: RemoteKey(tag as u32 ^ 0x1234),
    }
}

/// Fills in SRP_CMD, but for its CDB and its data format.
fn command(iu: &mut [u8], tag: u64, lun: [u8; 8], len: usize) {
    iu[0] = 0x02;
    iu[8..16].copy_from_slice(&tag.to_be_bytes());
    iu[20..28].copy_from_slice(&lun);
    iu[48..60].copy_from_slice(&remote(tag).to_be_bytes());
    iu[60..64].copy_from_slice(&(len as u32).to_be_bytes());
}

/// SRP_RSP with one credit, good status and no residual.
fn good_response(tag: u64) -> [u8; 36] {
    let mut iu = [0; 36];
    (iu[0], iu[7]) = (0xc1, 1);
    iu[8..16].copy_from_slice(&tag.to_be_bytes());
    iu
}

impl<'a, F: Firmware> Initiator<'a, F> {
    /// Finds the disk's LUN, with REPORT LUNS.
    pub(super) fn new(
        mut queues: NullQueues<'a, F>,
        disk_start: usize,
        turn: &mut impl FnMut(),
    ) -> Self {
        queues.deliver(COMMAND_BYTES, |iu| {
            command(iu, 0, [0; 8], 16);
            (iu[5], iu[32], iu[41]) = (0x01, 0xa0, 16);
        });
        let mut lun = [0; 8];
        for _ in 0..MOST_TURNS {
            turn();
            queues.run_sends(|posted| {
                if let Posted::Write(list, _) = posted {
                    list.with(|list| lun.copy_from_slice(&list[8..]));
                }
            });
        }
        Self {
            queues,
            disk_start,
            lun,
            next_tag: 1,
        }
    }

    /// Sends `depth` commands, and gives the target turns until it has answered them all.
    pub(super) fn lap(&mut self, workload: Workload, depth: u64, turn: &mut dyn FnMut()) {
        let tags = self.next_tag..self.next_tag + depth;
        self.next_tag = tags.end;
        tags.clone().for_each(|tag| self.send(workload, tag));

        let disk_start = self.disk_start;
        let blocks = |tag| Local {
            start: disk_start + disk_offset(tag),
            len: DATA_BYTES,
        };
        let (mut to_move, mut to_answer) = (tags.start, tags.start);
        for _ in 0..MOST_TURNS {
            turn();
            let moved_before = to_move;
            self.queues.run_sends(|posted| {
                let Posted::Send(response) = posted else {
                    let (local, remote) = (blocks(to_move), remote(to_move));
                    match workload {
                        Workload::Read => assert_eq!(posted, Posted::Write(local, remote)),
                        Workload::Write => assert_eq!(posted, Posted::Read(local, remote)),
                        Workload::ImmediateWrite => panic!("immediate data needs no RDMA"),
                    }
                    to_move += 1;
                    return;
                };
                response.with(|iu| assert_eq!(*iu, good_response(to_answer)));
                assert!(match workload {
                    Workload::Read => to_answer < to_move,
                    // The READ must have completed, and not only been posted.
                    Workload::Write => to_answer < moved_before,
                    Workload::ImmediateWrite => blocks(to_answer)
                        .with(|data| data.iter().all(|&byte| byte == fill_byte(to_answer))),
                });
                to_answer += 1;
            });
            if to_answer == tags.end {
                return;
            }
        }
        panic!("the target has not answered command {to_answer}");
    }

    fn send(&mut self, workload: Workload, tag: u64) {
        let (format, opcode, len) = match workload {
            Workload::Read => (0x01, READ_10, COMMAND_BYTES),
            Workload::Write => (0x10, WRITE_10, COMMAND_BYTES),
            Workload::ImmediateWrite => (0x30, WRITE_10, IMMEDIATE_OFFSET + DATA_BYTES),
        };
        self.queues.deliver(len, |iu| {
            command(iu, tag, self.lun, DATA_BYTES);
            (iu[5], iu[32]) = (format, opcode);
            iu[34..38].copy_from_slice(&(disk_offset(tag) as u32 / BLOCK_BYTES).to_be_bytes());
            iu[40] = (DATA_BYTES as u32 / BLOCK_BYTES) as u8;
            if workload == Workload::ImmediateWrite {
                iu[48..52].copy_from_slice(&(DATA_BYTES as u32).to_be_bytes());
                iu[IMMEDIATE_OFFSET..].fill(fill_byte(tag));
            }
        });
    }
}

/// Never zero, and not what the last write of the same blocks had.
fn fill_byte(tag: u64) -> u8 {
    1 + (tag % 251) as u8
}
