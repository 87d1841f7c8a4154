//! The messages of the control connection. Every number in them is big-endian.

use std::time::Duration;

use bluebell::{MIB, Mtu, Remote, RemoteKey};

use super::{LARGEST_PAGE, VERSION};
use crate::requester::NOWHERE;
use crate::{Amount, Failure, Measurement, Operation, Test};

/// The longest message that we send or take.
pub const MOST_BYTES: usize = 256;
const MAGIC: &[u8; 8] = b"bluebell";

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes.get(at + index).copied().unwrap_or(0))
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(field(bytes, at))
}

/// A peer's C string, with nothing left in it that a terminal would act on.
fn printable(bytes: &[u8]) -> String {
    let text = bytes.iter().take_while(|&&byte| byte != 0);
    String::from_iter(text.map(|&byte| match byte {
        b' '..=b'~' => char::from(byte),
        _ => '?',
    }))
}

/// The message that gives a version.
pub fn version(text: &str) -> [u8; 16] {
    field(text.as_bytes(), 0)
}

/// Refuses every version but ours, since the steps of the protocol change from one to the next.
pub fn check_version(message: &[u8; 16]) -> Result<(), Failure> {
    let text = printable(message);
    let is_number = text.starts_with(|first: char| first.is_ascii_digit());
    match text {
        _ if text == VERSION => Ok(()),
        _ if is_number => Err(Failure::Version(text)),
        _ => Err(Failure::Protocol(format!("its version is \"{text}\""))),
    }
}

/// The size of the peer's pages.
pub fn page_size(message: [u8; 4]) -> Result<usize, Failure> {
    match u32::from_be_bytes(message) as usize {
        bytes @ ..=LARGEST_PAGE => Ok(bytes),
        bytes => Err(Failure::Protocol(format!(
            "its pages have {bytes} bytes, and we take at most {LARGEST_PAGE}"
        ))),
    }
}

/// The message that gives an MTU: the digit of `ibv_mtu`, as a C string.
pub fn mtu(mtu: Mtu) -> [u8; 2] {
    [b'1' + (mtu.bytes() / 256).ilog2() as u8, 0]
}

/// One end of a queue pair. With `-R` a peer uses only `remote`, and prints the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    /// The READs that it answers at once.
    pub read_depth: u32,
    /// Its number.
    pub pair: u32,
    /// The sequence number of its first packet.
    pub psn: u32,
    /// The memory that the other end may WRITE or READ.
    pub remote: Remote,
    /// Its port's address.
    pub gid: [u8; 16],
}

impl Destination {
    /// The length of its message, which is the longest that perftest takes.
    pub const BYTES: usize = 56;

    /// For a handshake that only keeps the ends in step.
    pub const NONE: Self = Self {
        read_depth: 0,
        pair: 0,
        psn: 0,
        remote: NOWHERE,
        gid: [0; _],
    };

    /// Its message. The LID before it, the padding and the two words after it stay zero.
    pub fn emit(&self) -> [u8; Self::BYTES] {
        let words = [
            0,
            self.read_depth,
            self.pair,
            self.psn,
            self.remote.key.0,
            0,
        ];
        let (words, address) = (words.map(u32::to_be_bytes), self.remote.address);
        let parts = [words.as_flattened(), &address.to_be_bytes(), &self.gid];
        field(&parts.concat(), 0)
    }

    /// The reverse of [`Self::emit`].
    pub fn parse(message: &[u8; Self::BYTES]) -> Self {
        Self {
            read_depth: word(message, 4),
            pair: word(message, 8),
            psn: word(message, 12),
            remote: Remote {
                address: u64::from_be_bytes(field(message, 24)),
                key: RemoteKey(word(message, 16)),
            },
            gid: field(message, 32),
        }
    }
}

/// What a client measured, which a server of WRITEs or READs cannot see for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Report {
    /// The bytes in each message.
    pub size: u64,
    /// The messages of all pairs together.
    pub messages: u64,
    /// The time that they took.
    pub elapsed: Duration,
}

impl Report {
    /// Its five messages: the size, the count, the peak and the mean in MiB/s, and millions of
    /// messages a second. A peak of zero says that it was not measured.
    pub fn emit(measurement: &Measurement) -> [[u8; 8]; 5] {
        [
            u64::from(measurement.test.size).to_be_bytes(),
            measurement.messages.to_be_bytes(),
            0f64.to_be_bytes(),
            (measurement.bytes_per_second() / MIB as f64).to_be_bytes(),
            (measurement.messages_per_second() / 1e6).to_be_bytes(),
        ]
    }

    /// It goes by the message rate, since the peer's flags choose the unit of its bandwidth.
    pub fn parse([size, messages, _, _, rate]: [[u8; 8]; 5]) -> Result<Self, Failure> {
        let (messages, rate) = (u64::from_be_bytes(messages), f64::from_be_bytes(rate) * 1e6);
        match Duration::try_from_secs_f64(messages as f64 / rate) {
            Ok(elapsed) if !elapsed.is_zero() => Ok(Self {
                size: u64::from_be_bytes(size),
                messages,
                elapsed,
            }),
            _ => Err(Failure::Protocol(format!(
                "it reports {messages} messages, at {rate:e} a second"
            ))),
        }
    }
}

/// What two Bluebells must agree on. The depth and the batch are the client's own business.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    operation: Operation,
    size: u32,
    pairs: u32,
    amount: Amount,
}

impl Hello {
    /// Changes whenever two releases of Bluebell could not measure together.
    const REVISION: u32 = 1;

    /// That of an end which runs `test`.
    pub fn of(test: &Test) -> Self {
        Self {
            operation: test.operation,
            size: test.size,
            pairs: test.pairs,
            amount: test.amount,
        }
    }

    /// Its private data.
    pub fn emit(&self) -> Vec<u8> {
        let operation = match self.operation {
            Operation::Write => 0,
            Operation::Read => 1,
            Operation::Send => 2,
        };
        let (unit, count) = match self.amount {
            Amount::Iterations(each) => (0, each),
            Amount::Seconds(seconds) => (1, seconds),
        };
        let words = [
            Self::REVISION,
            operation,
            self.size,
            self.pairs,
            unit,
            count,
        ];
        [MAGIC, words.map(u32::to_be_bytes).as_flattened()].concat()
    }

    /// Gives `None` for private data that is not a Bluebell's.
    pub fn parse(private_data: &[u8]) -> Result<Option<Self>, Failure> {
        let Some(words) = private_data.strip_prefix(MAGIC) else {
            return Ok(None);
        };
        let [revision, operation, size, pairs, unit, count] =
            std::array::from_fn(|index| word(words, 4 * index));
        Failure::compare("Bluebell's protocol", Self::REVISION, revision)?;
        let operations = [Operation::Write, Operation::Read, Operation::Send];
        let amounts = [Amount::Iterations(count), Amount::Seconds(count)];
        match (
            operations.get(operation as usize),
            amounts.get(unit as usize),
        ) {
            (Some(&operation), Some(&amount)) => Ok(Some(Self {
                operation,
                size,
                pairs,
                amount,
            })),
            _ => Err(Failure::Protocol("it asks for no known test".into())),
        }
    }

    /// Names the first thing in which the peer's differs from ours.
    pub fn compare(self, theirs: Self) -> Result<(), Failure> {
        Failure::compare("operation", self.operation, theirs.operation)?;
        Failure::compare("size", self.size, theirs.size)?;
        Failure::compare("the number of pairs", self.pairs, theirs.pairs)?;
        let [ours, theirs] = [self, theirs].map(|hello| match hello.amount {
            Amount::Iterations(each) => format!("{each} iterations"),
            Amount::Seconds(seconds) => format!("{seconds} s"),
        });
        Failure::compare("length", ours, theirs)
    }
}

/// The message that says why we give up. It is longer than perftest's receive, which therefore
/// fails and ends the tool.
pub fn farewell(reason: &str) -> [u8; MOST_BYTES] {
    field(&[MAGIC, reason.as_bytes()].concat(), 0)
}

/// The reason, if the message is a [`farewell`].
pub fn parse_farewell(message: &[u8]) -> Option<String> {
    let reason = message.strip_prefix(MAGIC)?;
    (message.len() == MOST_BYTES).then(|| printable(reason))
}
