//! Decodes a machine's serial output: defmt frames that end in a zero, and plain text between them.

use anyhow::{Context, Result};
use bluebell_handoff::FIRMWARE_FAILED;
use defmt_decoder::{Frame, Table};

/// What stands for [`Line::Garbled`] in the log of a machine that we booted.
pub(crate) const CUT_SHORT: &str = "(a log frame was cut short)";
/// No frame or line is this long, so it is noise.
const MOST_PENDING: usize = 1 << 16;
/// A frame's own bytes may hold a line's end by chance, but seldom after this much text.
const LEAST_TEXT: usize = 8;

/// Something that the machine said.
#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    /// Plain text, from UEFI or the loader.
    Console(String),
    /// From the firmware.
    Log {
        /// With its time and its level.
        shown: String,
        /// Without them.
        message: String,
    },
    /// A frame that cannot be decoded.
    Garbled,
}

/// Takes a serial port's bytes in pieces of any size.
pub struct Decoder<'a> {
    table: &'a Table,
    /// Everything since the last zero. Its lines are kept too, since they may be part of a frame.
    pending: Vec<u8>,
    /// Where the last line of text in `pending` ended.
    line_start: usize,
    /// Whether `pending` started at a frame's start. The end of a frame might decode as another.
    is_aligned: bool,
}

/// The strings of a firmware's log.
pub(crate) fn table(elf: &[u8]) -> Result<Table> {
    Table::parse(elf)?.context("the firmware has no defmt table: was it stripped?")
}

/// The lines in a datagram, which holds whole frames, and owes nothing to those before it.
pub fn datagram(table: &Table, bytes: &[u8]) -> Vec<Line> {
    let mut decoder = Decoder::new(table);
    decoder.is_aligned = true;
    let mut lines = decoder.feed(bytes);
    lines.extend((!decoder.line().is_empty()).then_some(Line::Garbled));
    lines
}

fn is_text(byte: &u8) -> bool {
    byte.is_ascii_graphic() || b" \t\r\n\x1b".contains(byte)
}

impl<'a> Decoder<'a> {
    /// It may join the output anywhere.
    pub fn new(table: &'a Table) -> Self {
        Self {
            table,
            pending: Vec::new(),
            line_start: 0,
            is_aligned: false,
        }
    }

    /// Returns the lines that `bytes` complete.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Line> {
        let (mut lines, mut before_frame) = (Vec::new(), 0);
        for &byte in bytes {
            if byte == 0 {
                if let Some(line) = self.frame() {
                    // What looked like lines of text was part of it.
                    lines.truncate(before_frame);
                    lines.push(line);
                } else if !self.line().iter().all(is_text) {
                    // Text alone is a prompt, or the terminal's control codes.
                    lines.push(Line::Garbled);
                }
                before_frame = lines.len();
                self.pending.clear();
                (self.line_start, self.is_aligned) = (0, true);
            } else {
                self.push(byte);
                if let Some(line) = self.text() {
                    lines.push(line);
                    self.line_start = self.pending.len();
                }
            }
        }
        lines
    }

    fn line(&self) -> &[u8] {
        &self.pending[self.line_start..]
    }

    fn push(&mut self, byte: u8) {
        if self.pending.len() == MOST_PENDING {
            match self.line_start {
                0 => self.pending.clear(),
                shown => drop(self.pending.drain(..shown)),
            }
            (self.line_start, self.is_aligned) = (0, false);
        }
        self.pending.push(byte);
    }

    fn frame(&self) -> Option<Line> {
        let bytes = (rzcobs::decode(&self.pending).ok()).filter(|_| self.is_aligned)?;
        let (frame, len) = self.table.decode(&bytes).ok()?;
        // Text may start as a frame does, but only the encoding's padding follows a real one.
        (bytes[len..].iter().all(|&byte| byte == 0)).then(|| log_line(&frame))
    }

    fn text(&self) -> Option<Line> {
        let line = self.line().strip_suffix(b"\r\n")?;
        let whole = String::from_utf8_lossy(line);
        if let Some(start) = whole.find(FIRMWARE_FAILED) {
            let message = whole[start..].to_owned();
            return Some(Line::Log {
                shown: message.clone(),
                message,
            });
        }
        let text = line.rsplit(|byte| !is_text(byte)).next()?;
        let may_start_a_frame = self.is_aligned && self.line_start == 0;
        let is_short_line = text.len() == line.len() && !may_start_a_frame;
        (text.len() >= LEAST_TEXT || is_short_line).then(|| {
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
