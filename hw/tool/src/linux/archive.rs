//! Writes an initramfs. Linux unpacks several that follow each other into one file system.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use cpio::NewcBuilder;
use walkdir::WalkDir;

pub(crate) struct Archive(BufWriter<File>);

impl Archive {
    pub(crate) fn new(file: File) -> Self {
        Self(BufWriter::new(file))
    }

    pub(crate) fn program(&mut self, name: &str, text: &str) -> Result<()> {
        self.add(name, libc::S_IFREG | 0o755, text.as_bytes())
    }

    pub(crate) fn folder(&mut self, name: &str) -> Result<()> {
        self.add(name, libc::S_IFDIR | 0o755, &[])
    }

    pub(crate) fn link(&mut self, name: &str, target: &str) -> Result<()> {
        self.add(name, libc::S_IFLNK | 0o777, target.as_bytes())
    }

    /// Adds the file or folder `source` as `name`, but for the paths in it that are `left_out`.
    pub(crate) fn tree(&mut self, source: &Path, name: &Path, left_out: &[&str]) -> Result<()> {
        let left_out: Vec<_> = left_out.iter().map(|path| source.join(path)).collect();
        let entries = WalkDir::new(source).into_iter();
        for entry in entries.filter_entry(|entry| !left_out.iter().any(|out| out == entry.path())) {
            let entry = entry?;
            let (path, kind) = (entry.path(), entry.file_type());
            let content = if kind.is_file() {
                fs::read(path).with_context(|| format!("cannot read {}", path.display()))?
            } else if kind.is_symlink() {
                fs::read_link(path)?.as_os_str().as_bytes().to_vec()
            } else {
                Vec::new()
            };
            let inside = Path::new(".").join(name).join(path.strip_prefix(source)?);
            let inside = inside.components().as_path().to_str();
            let inside = inside.with_context(|| format!("{} is not UTF-8", path.display()))?;
            self.add(inside, entry.metadata()?.mode(), &content)?;
        }
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<()> {
        Ok(cpio::newc::trailer(self.0)?.flush()?)
    }

    fn add(&mut self, name: &str, mode: u32, content: &[u8]) -> Result<()> {
        let size = u32::try_from(content.len()).with_context(|| format!("{name} is over 4 GiB"))?;
        let mut entry = NewcBuilder::new(name).mode(mode).write(&mut self.0, size);
        entry.write_all(content)?;
        entry.finish()?;
        Ok(())
    }
}
