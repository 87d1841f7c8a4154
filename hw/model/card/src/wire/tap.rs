//! Copies of the frames on the wire, in memory or in a pcap file.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use pcap_file::pcap::{PcapPacket, PcapWriter};

use crate::error::ModelError;

type Writer = PcapWriter<BufWriter<File>>;

#[derive(Default)]
pub(crate) struct Tap {
    kept: Option<Vec<Vec<u8>>>,
    /// The first failure takes the writer's place until it is reported.
    file: Option<(PathBuf, io::Result<Writer>)>,
}

impl Tap {
    pub(crate) fn keep(&mut self) {
        self.kept.get_or_insert_default();
    }

    pub(crate) fn take(&mut self) -> Vec<Vec<u8>> {
        self.kept.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub(crate) fn capture(&mut self, path: &Path) -> Result<(), ModelError> {
        self.finish()?;
        let path = path.to_owned();
        let start = |file| PcapWriter::new(BufWriter::new(file)).map_err(io::Error::other);
        match File::create(&path).and_then(start) {
            Ok(writer) => self.file = Some((path, Ok(writer))),
            Err(cause) => return Err(ModelError::Capture { path, cause }),
        }
        Ok(())
    }

    pub(crate) fn finish(&mut self) -> Result<(), ModelError> {
        let Some((path, writer)) = self.file.take() else {
            return Ok(());
        };
        let flushed = writer.and_then(|writer| writer.into_inner().flush());
        flushed.map_err(|cause| ModelError::Capture { path, cause })
    }

    pub(super) fn record(&mut self, now: Duration, frame: &[u8]) {
        if let Some(kept) = &mut self.kept {
            kept.push(frame.to_vec());
        }
        if let Some((_, state)) = &mut self.file
            && let Ok(writer) = state
            && let Err(error) = write(writer, now, frame)
        {
            *state = Err(error);
        }
    }
}

fn write(writer: &mut Writer, now: Duration, frame: &[u8]) -> io::Result<usize> {
    let packet = PcapPacket::new(now, frame.len() as u32, frame).map_err(io::Error::other)?;
    writer.write_packet(&packet).map_err(io::Error::other)
}
