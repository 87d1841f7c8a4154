//! Reading a report that someone has sent.

use std::fs;
use std::io;
use std::path::Path;

use serde::Deserialize;
use serde_json::Deserializer;

use super::{Entry, FORMAT, Header, Record, Report};

/// The most that all of a report's inputs and outputs may come to.
const MOST_BYTES: usize = 512 << 20;

/// Why a report could not be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The file could not be read at all.
    #[error("cannot read the report: {0}")]
    Unreadable(#[from] io::Error),
    /// It does not start as a report does.
    #[error("this is not a report of `bluebell check`, in UTF-8 and from its first line: {0}")]
    NotAReport(serde_json::Error),
    /// Another release wrote it.
    #[error("the report has format {0}, and this release reads format {FORMAT}")]
    Format(u32),
    /// A line is wrong.
    #[error("the report is damaged: {0}")]
    Damaged(serde_json::Error),
    /// It describes more data than any check sends.
    #[error("the report is damaged: its commands come to more than {} MiB", MOST_BYTES >> 20)]
    TooLarge,
}

#[derive(Deserialize)]
struct Version {
    bluebell_report: u32,
}

impl Report {
    /// Reads a file, as [`Self::parse`] does.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ReadError> {
        Self::parse(&fs::read(path)?)
    }

    /// Reads a report. If its last record was cut short, as by a kill, that one is left out.
    pub fn parse(bytes: &[u8]) -> Result<Self, ReadError> {
        let mut bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        // A file that was growing when its machine crashed may end in zeros.
        while let [rest @ .., 0] = bytes {
            bytes = rest;
        }
        let version = Version::deserialize(&mut Deserializer::from_slice(bytes));
        match version.map_err(ReadError::NotAReport)?.bluebell_report {
            FORMAT => {}
            other => return Err(ReadError::Format(other)),
        }

        let mut lines = Deserializer::from_slice(bytes);
        let header = Header::deserialize(&mut lines).map_err(ReadError::Damaged)?;
        let (mut records, mut total) = (Vec::new(), 0);
        for record in lines.into_iter::<Record>() {
            let record = match record {
                Err(error) if error.is_eof() => break,
                other => other.map_err(ReadError::Damaged)?,
            };
            total += match &record.entry {
                Entry::Command(command) => command.input.len(),
                Entry::Reply(reply) => reply.output.len(),
                Entry::Event(bytes) | Entry::Health(bytes) => bytes.len(),
                _ => 0,
            };
            if total > MOST_BYTES {
                return Err(ReadError::TooLarge);
            }
            records.push(record);
        }
        Ok(Self { header, records })
    }
}
