//! What Linux's NVMe over Fabrics host sends, and the answers that it must get.

use bluebell::{Remote, RemoteKey};

use super::cases::Workload;
use super::command::Command;
use super::login::{Connection, Logins, put};

pub(super) const PORT: u16 = 4420;
pub(super) const SUBSYSTEM: &str = "nqn.2025-01.com.example:benchmark";
/// The appliance's defaults.
pub(super) const QUEUE_DEPTH: u16 = 128;
pub(super) const CONNECTIONS: u32 = 32;

const HOST: &str = "nqn.2025-01.com.example:host";
const ADMIN_QUEUE_DEPTH: u16 = 32;
const KEEP_ALIVE_MS: u32 = 5000;
const ANY_CONTROLLER: u16 = 0xffff;
/// The register that enables a controller, and the value that does.
const CONFIGURATION: (u32, u32) = (0x14, 0x46_0001);

const ENTRY_BYTES: usize = 64;
const CONNECT_DATA_BYTES: usize = 1024;
const IDENTIFY_BYTES: usize = 4096;
/// The bits of a tag that are a command's id, which is never all ones.
const ID_BITS: u64 = 0x7fff;

const WRITE: u8 = 0x01;
const READ: u8 = 0x02;
const IDENTIFY: u8 = 0x06;
const ACTIVE_NAMESPACES: u8 = 0x02;
const FABRICS: u8 = 0x7f;
const PROPERTY_SET: u32 = 0x00;
const CONNECT: u32 = 0x01;

/// The disk, by its id.
#[derive(Clone, Copy)]
pub(super) struct Namespace(u32);

impl Namespace {
    /// Makes a controller with so many I/O queues, and finds the disk.
    pub(super) fn log_in(logins: &mut Logins<'_>, io_queues: u16) -> Self {
        let (admin, controller) = connect(logins, 0, ADMIN_QUEUE_DEPTH, ANY_CONTROLLER);
        let mut enable = [0; ENTRY_BYTES];
        header(&mut enable, FABRICS, PROPERTY_SET);
        keyed(&mut enable, NO_MEMORY, 0);
        put(&mut enable, 44, &CONFIGURATION.0.to_le_bytes());
        put(&mut enable, 48, &CONFIGURATION.1.to_le_bytes());
        ask(logins, admin, &enable, &mut []);

        for id in 1..=io_queues {
            connect(logins, id, QUEUE_DEPTH, controller);
        }
        let (mut identify, mut first) = ([0; ENTRY_BYTES], [0; 4]);
        header(&mut identify, IDENTIFY, 0);
        keyed(&mut identify, NO_MEMORY, IDENTIFY_BYTES);
        identify[40] = ACTIVE_NAMESPACES;
        ask(logins, admin, &identify, &mut first);
        Self(u32::from_le_bytes(first))
    }

    pub(super) fn write(self, capsule: &mut [u8], command: Command) {
        let opcode = match command.workload {
            Workload::Read | Workload::LargeRead | Workload::SsdRead => READ,
            Workload::Write | Workload::InlineWrite => WRITE,
        };
        header(capsule, opcode, self.0);
        put(capsule, 2, &((command.tag & ID_BITS) as u16).to_le_bytes());
        put(capsule, 40, &command.first_block().to_le_bytes());
        put(capsule, 48, &(command.blocks() - 1).to_le_bytes());
        match command.workload {
            Workload::InlineWrite => in_capsule(capsule).fill(command.fill_byte()),
            _ => keyed(capsule, command.remote(), command.len()),
        }
    }
}

pub(super) fn message_bytes(workload: Workload) -> usize {
    match workload {
        Workload::InlineWrite => ENTRY_BYTES + workload.data_bytes(),
        _ => ENTRY_BYTES,
    }
}

/// Checks a completion on an I/O queue, and returns the tag of its command: `oldest`, or a later one.
pub(super) fn check_answer(
    completion: &[u8],
    invalidated: Option<RemoteKey>,
    queue: u16,
    oldest: Command,
) -> u64 {
    let completion: [u8; 16] = completion.try_into().expect("it has 16 bytes");
    let [head, named_queue, id, status] =
        [8, 10, 12, 14].map(|at| u16::from_le_bytes([completion[at], completion[at + 1]]));
    assert_eq!(
        (&completion[..8], named_queue, status),
        (&[0; 8][..], queue, 0)
    );
    assert!(head < QUEUE_DEPTH && u64::from(id) <= ID_BITS);

    let tag = oldest.tag + (u64::from(id).wrapping_sub(oldest.tag) & ID_BITS);
    let key = oldest.with_tag(tag).remote().key;
    let is_keyed = oldest.workload != Workload::InlineWrite;
    assert_eq!(invalidated, is_keyed.then_some(key));
    tag
}

/// Where [`Logins::ask`] takes data.
const NO_MEMORY: Remote = Remote {
    address: 0,
    key: RemoteKey(0),
};

/// A fabrics command has its type in place of the namespace.
fn header(entry: &mut [u8], opcode: u8, namespace: u32) {
    const USES_SGL: u8 = 0x40;
    put(entry, 0, &[opcode, USES_SGL]);
    put(entry, 4, &namespace.to_le_bytes());
}

/// An SGL that names the host's memory, and asks that the answer invalidate its key.
fn keyed(entry: &mut [u8], data: Remote, len: usize) {
    put(entry, 24, &data.address.to_le_bytes());
    put(entry, 32, &len.to_le_bytes()[..3]);
    put(entry, 35, &data.key.0.to_le_bytes());
    entry[39] = 0x4f;
}

/// An SGL that names the rest of the capsule, which it returns.
fn in_capsule(capsule: &mut [u8]) -> &mut [u8] {
    let (entry, data) = capsule.split_at_mut(ENTRY_BYTES);
    put(entry, 32, &(data.len() as u32).to_le_bytes());
    entry[39] = 0x01;
    data
}

/// Returns the low bits of the result of a command that must succeed.
fn ask(logins: &mut Logins<'_>, queue: Connection, capsule: &[u8], data: &mut [u8]) -> u16 {
    let completion: [u8; 16] = logins.ask(queue, capsule, data);
    assert_eq!(completion[14..], [0, 0], "opcode {:#x} fails", capsule[0]);
    u16::from_le_bytes([completion[0], completion[1]])
}

/// Makes a queue. Returns it, and its controller.
fn connect(logins: &mut Logins<'_>, id: u16, depth: u16, controller: u16) -> (Connection, u16) {
    let request = [0, id, depth, depth - 1].map(u16::to_le_bytes);
    let queue = logins.connect(PORT, id, &|data| put(data, 0, request.as_flattened()));

    let mut capsule = [0; ENTRY_BYTES + CONNECT_DATA_BYTES];
    header(&mut capsule, FABRICS, CONNECT);
    put(&mut capsule, 42, &id.to_le_bytes());
    put(&mut capsule, 44, &(depth - 1).to_le_bytes());
    if id == 0 {
        put(&mut capsule, 48, &KEEP_ALIVE_MS.to_le_bytes());
    }
    let data = in_capsule(&mut capsule);
    put(data, 0, &[1; 16]);
    put(data, 16, &controller.to_le_bytes());
    put(data, 256, SUBSYSTEM.as_bytes());
    put(data, 512, HOST.as_bytes());
    (queue, ask(logins, queue, &capsule, &mut []))
}
