//! What Linux's SRP initiator sends, and the answers that it must get.

use bluebell::{Remote, RemoteKey};

use super::cases::Workload;
use super::command::Command;
use super::login::{Logins, put};

pub(super) const PORT: u16 = 5555;
/// The appliance's defaults.
pub(super) const QUEUE_DEPTH: u32 = 64;
pub(super) const CONNECTIONS: u32 = 16;

/// SRP_CMD with one direct descriptor.
const COMMAND_BYTES: usize = 64;
/// Where a command has its immediate data.
const IMMEDIATE_OFFSET: usize = 80;
const RESPONSE_BYTES: usize = 36;

const READ_10: u8 = 0x28;
const WRITE_10: u8 = 0x2a;
const REPORT_LUNS: u8 = 0xa0;
// The formats of a command's data.
const DIRECT_IN: u8 = 0x01;
const DIRECT_OUT: u8 = 0x10;
const IMMEDIATE_OUT: u8 = 0x30;

/// The disk, by its LUN.
#[derive(Clone, Copy)]
pub(super) struct Unit([u8; 8]);

impl Unit {
    /// Logs in as so many initiators, and finds the disk.
    pub(super) fn log_in(logins: &mut Logins<'_>, channels: u16) -> Self {
        let log_in = |id| logins.connect(PORT, id, &|data| login_request(data, id));
        let last = (0..channels).map(log_in).reduce(|_, later| later);

        let (mut iu, mut list) = ([0; COMMAND_BYTES], [[0; 8]; 2]);
        let (address, key) = (0, RemoteKey(0));
        Self([0; 8]).header(&mut iu, 0, Remote { address, key }, size_of_val(&list));
        (iu[5], iu[32], iu[41]) = (DIRECT_IN, REPORT_LUNS, size_of_val(&list) as u8);
        let last = last.expect("there is a channel");
        let response = logins.ask(last, &iu, list.as_flattened_mut());
        assert_eq!(response, good_response(0));
        Self(list[1])
    }

    /// Fills in SRP_CMD, but for its CDB and its data format.
    fn header(self, iu: &mut [u8], tag: u64, data: Remote, len: usize) {
        iu[0] = 0x02;
        put(iu, 8, &tag.to_be_bytes());
        put(iu, 20, &self.0);
        put(iu, 48, &data.to_be_bytes());
        put(iu, 60, &(len as u32).to_be_bytes());
    }

    pub(super) fn write(self, iu: &mut [u8], command: Command) {
        self.header(iu, command.tag, command.remote(), command.len());
        (iu[5], iu[32]) = match command.workload {
            Workload::Read | Workload::LargeRead | Workload::SsdRead => (DIRECT_IN, READ_10),
            Workload::Write => (DIRECT_OUT, WRITE_10),
            Workload::InlineWrite => (IMMEDIATE_OUT, WRITE_10),
        };
        put(iu, 34, &(command.first_block() as u32).to_be_bytes());
        put(iu, 39, &command.blocks().to_be_bytes());
        if command.workload == Workload::InlineWrite {
            put(iu, 48, &(command.len() as u32).to_be_bytes());
            iu[IMMEDIATE_OFFSET..].fill(command.fill_byte());
        }
    }
}

pub(super) fn message_bytes(workload: Workload) -> usize {
    match workload {
        Workload::InlineWrite => IMMEDIATE_OFFSET + workload.data_bytes(),
        _ => COMMAND_BYTES,
    }
}

/// Checks a response, and returns its command's tag.
pub(super) fn check_answer(iu: &[u8], invalidated: Option<RemoteKey>) -> u64 {
    let tag = u64::from_be_bytes(*iu[8..].first_chunk().expect("it has a tag"));
    assert_eq!((iu, invalidated), (&good_response(tag)[..], None));
    tag
}

/// SRP_RSP with one credit, good status and no residual.
fn good_response(tag: u64) -> [u8; RESPONSE_BYTES] {
    let mut iu = [0; RESPONSE_BYTES];
    (iu[0], iu[7]) = (0xc1, 1);
    put(&mut iu, 8, &tag.to_be_bytes());
    iu
}

/// SRP_LOGIN_REQ, as the connection manager carries it.
fn login_request(data: &mut [u8], initiator: u16) {
    let target = [0xff_fe00_0001u64.to_be_bytes(); 2];
    // Direct and indirect descriptors, and immediate data.
    put(data, 9, &[0b110, 0x80]);
    put(data, 12, &8260u32.to_be_bytes());
    put(data, 16, &initiator.to_be_bytes());
    put(data, 32, target.as_flattened());
    put(data, 49, &[IMMEDIATE_OFFSET as u8]);
}
