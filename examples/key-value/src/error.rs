//! Why a call failed.

use core::fmt;

use bluebell::cm::Failure;

use crate::Entry;

/// Why a call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The key has this many bytes, which is none or too many.
    KeyLength(usize),
    /// The value has this many bytes, which is too many.
    ValueLength(usize),
    /// The table has no room for another key.
    Full,
    /// An entry's checksum was wrong each time that it was read.
    Torn,
    /// The server's answer is not in the protocol.
    BadAnswer,
    /// An earlier call failed or was dropped, and its requests may still complete.
    Abandoned,
    /// The card or the connection failed.
    Rdma(Failure),
}

impl<E: Into<Failure>> From<E> for Error {
    fn from(failure: E) -> Self {
        Self::Rdma(failure.into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, value) = (Entry::MOST_KEY, Entry::MOST_VALUE);
        match self {
            Self::KeyLength(len) => write!(f, "a key has 1 to {key} bytes, not {len}"),
            Self::ValueLength(len) => write!(f, "a value has at most {value} bytes, not {len}"),
            Self::Full => f.write_str("the table is full"),
            Self::Torn => f.write_str("the entry's checksum stays wrong"),
            Self::BadAnswer => f.write_str("the server's answer is not in the protocol"),
            Self::Abandoned => f.write_str("an earlier call never ended: connect again"),
            Self::Rdma(failure) => failure.fmt(f),
        }
    }
}

impl core::error::Error for Error {}
