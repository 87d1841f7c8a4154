//! Decodes a machine's serial output: defmt frames that end in a zero, and plain text between them.

use anyhow::{Context, Result};
use bluebell_handoff::FIRMWARE_FAILED;
use defmt_decoder::{Frame, Table};

/// No frame or line is this long, so it is noise.
const MOST_PENDING: usize = 1 << 16;
/// A frame's own bytes may hold a line's end by chance, but not after this much text.
const LEAST_TEXT: usize = 8;

/// Something that the machine said.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Line {
    /// Plain text, from UEFI or the loader.
    Console(String),
    /// From the firmware: as it is shown, and its message alone.
    Log { shown: String, message: String },
    /// A frame that cannot be decoded.
    Garbled,
}

pub(crate) struct Decoder<'a> {
    table: &'a Table,
    pending: Vec<u8>,
    /// Whether `pending` started at a frame's start. The end of a frame might decode as another.
    is_aligned: bool,
}

/// The strings of a firmware's log.
pub(crate) fn table(elf: &[u8]) -> Result<Table> {
    Table::parse(elf)?.context("the firmware has no defmt table: was it stripped?")
}

/// The lines in a datagram, which holds whole frames, and owes nothing to those before it.
pub(crate) fn datagram(table: &Table, bytes: &[u8]) -> Vec<Line> {
    let mut decoder = Decoder::new(table);
    decoder.is_aligned = true;
    let mut lines = decoder.feed(bytes);
    lines.extend((!decoder.pending.is_empty()).then_some(Line::Garbled));
    lines
}

fn is_text(byte: &u8) -> bool {
    byte.is_ascii_graphic() || b" \t\r\n\x1b".contains(byte)
}

impl<'a> Decoder<'a> {
    pub(crate) fn new(table: &'a Table) -> Self {
        Self {
            table,
            pending: Vec::new(),
            is_aligned: false,
        }
    }

    /// Returns the lines that `bytes` complete.
    pub(crate) fn feed(&mut self, bytes: &[u8]) -> Vec<Line> {
        let mut lines = Vec::new();
        for &byte in bytes {
            self.pending.push(byte);
            if byte == 0 {
                lines.extend(self.frame());
                self.is_aligned = true;
            } else if let Some(line) = self.text() {
                lines.push(line);
            } else if self.pending.len() < MOST_PENDING {
                continue;
            } else {
                self.is_aligned = false;
            }
            self.pending.clear();
        }
        lines
    }

    fn frame(&self) -> Option<Line> {
        let body = &self.pending[..self.pending.len() - 1];
        let mut frames = self.table.new_stream_decoder();
        frames.received(&self.pending);
        match frames.decode() {
            Ok(frame) if self.is_aligned => Some(log_line(&frame)),
            // A prompt, or the terminal's control codes.
            _ if body.iter().all(is_text) => None,
            _ => Some(Line::Garbled),
        }
    }

    fn text(&self) -> Option<Line> {
        let line = self.pending.strip_suffix(b"\r\n")?;
        let whole = String::from_utf8_lossy(line);
        if let Some(start) = whole.find(FIRMWARE_FAILED) {
            let message = whole[start..].to_owned();
            return Some(Line::Log {
                shown: message.clone(),
                message,
            });
        }
        let text = line.rsplit(|byte| !is_text(byte)).next()?;
        (text.len() >= LEAST_TEXT.min(line.len())).then(|| {
            Line::Console(
                strip_ansi_escapes::strip_str(String::from_utf8_lossy(text))
                    .trim()
                    .to_owned(),
            )
        })
    }
}

fn log_line(frame: &Frame) -> Line {
    let time = frame.display_timestamp().map(|time| time.to_string());
    let level = frame.level().map_or("", |level| level.as_str());
    let message = frame.display_message().to_string();
    Line::Log {
        shown: format!("{:>10} {level:<5} {message}", time.unwrap_or_default()),
        message,
    }
}
