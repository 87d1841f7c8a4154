//! The file that a report goes to.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

/// A file that is known to be writable, and that is left as it was until the first write.
///
/// Nothing is buffered, so a kill loses nothing. A flush reaches the disk, so a crash of the whole
/// machine loses little.
#[derive(Debug)]
pub struct ReportFile {
    file: File,
    path: PathBuf,
    /// A pipe or a terminal can be neither emptied nor synced.
    is_regular: bool,
    is_new: bool,
    is_written: bool,
}

impl ReportFile {
    /// Opens `path` for writing, and creates it if need be.
    pub fn open(path: impl Into<PathBuf>) -> io::Result<Self> {
        let path = path.into();
        let (file, is_new) = match File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                (File::options().write(true).open(&path)?, false)
            }
            created => (created?, true),
        };
        Ok(Self {
            is_regular: file.metadata()?.is_file(),
            file,
            path,
            is_new,
            is_written: false,
        })
    }
}

impl Write for ReportFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.is_regular && !self.is_written {
            self.file.set_len(0)?;
        }
        self.is_written = true;
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        match self.is_regular {
            true => self.file.sync_data(),
            false => Ok(()),
        }
    }
}

impl Drop for ReportFile {
    fn drop(&mut self) {
        if self.is_new && !self.is_written {
            // At worst an empty file stays.
            let _ = fs::remove_file(&self.path);
        }
    }
}
