//! A script on its way into a guest, and its output on the way out.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::builder::{OsStringValueParser, TypedValueParser};

/// The guest's `init` writes this to stdout and to stderr after each script.
const END: &[u8] = b"\xff\0end of output\0";

/// What a guest is to run.
#[derive(Clone)]
pub struct Script(pub Vec<u8>);

impl Script {
    /// Reads a flag's value.
    pub fn parser() -> impl TypedValueParser<Value = Self> {
        OsStringValueParser::new().try_map(|argument| Self::from_argument(&argument))
    }

    /// The content of the file `argument`, or if there is none, `argument` itself.
    fn from_argument(argument: &OsStr) -> io::Result<Self> {
        let path = Path::new(argument);
        Ok(Self::new(match path.exists() && !path.is_dir() {
            true => fs::read(path)?,
            false => argument.as_bytes().to_vec(),
        }))
    }

    /// Text loses a byte-order mark and CRLF, at which a shell would stumble. A program stays whole.
    pub(super) fn new(bytes: Vec<u8>) -> Self {
        Self(match str::from_utf8(&bytes) {
            Ok(text) => (text.trim_start_matches('\u{feff}').replace("\r\n", "\n")).into(),
            Err(_) => bytes,
        })
    }
}

/// Takes the end marks out of one of a guest's output streams.
#[derive(Default)]
pub(super) struct Stream {
    /// What may be the start of a mark.
    held: Vec<u8>,
    /// The scripts whose output is complete.
    pub(super) ends: usize,
}

impl Stream {
    /// Returns the output that `bytes` add.
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut output = Vec::new();
        for &byte in bytes {
            self.held.push(byte);
            while !END.starts_with(&self.held) {
                output.push(self.held.remove(0));
            }
            if self.held == END {
                self.held.clear();
                self.ends += 1;
            }
        }
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_is_whole_wherever_it_is_cut() {
        let sent = [b"a\xff\0end\xff", END, b"b"].concat();
        for cut in 0..sent.len() {
            let mut stream = Stream::default();
            let output = [stream.feed(&sent[..cut]), stream.feed(&sent[cut..])].concat();
            assert_eq!((&output[..], stream.ends), (&b"a\xff\0end\xffb"[..], 1));
        }
    }

    #[test]
    fn a_script_is_a_file_or_else_text() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |argument: &OsStr| Script::from_argument(argument).unwrap().0;
        fs::write(&file, "\u{feff}#!/bin/sh\r\nexit 3\r\n").unwrap();
        assert_eq!(read(file.path().as_ref()), b"#!/bin/sh\nexit 3\n");
        fs::write(&file, b"\x7fELF\xff\r\n").unwrap();
        assert_eq!(read(file.path().as_ref()), b"\x7fELF\xff\r\n");
        assert_eq!(read("echo 'a, \"b\"'".as_ref()), b"echo 'a, \"b\"'");
    }
}
