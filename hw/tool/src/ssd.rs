//! QEMU's NVMe SSD, backed by a file.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bluebell_plan::BadFlags;
use bluebell_plan::lab::ssd_serial;
use rustix::fs::FlockOperation;
use serde_json::{Value, json};

use crate::process::path_of;

/// The smallest block, in bytes.
pub const SECTOR: u64 = 512;
/// What QEMU prints when a drive gets the shutdown notification, if it is told to trace this.
pub const SHUTDOWN_EVENT: &str = "pci_nvme_mmio_shutdown_set";

/// How a drive differs from QEMU's usual one.
#[derive(Clone, Copy)]
pub struct Shape {
    /// In bytes.
    pub block_size: u64,
    /// Its largest transfer, as a power of two of 4 KiB pages.
    pub mdts: Option<u8>,
    /// The entries of its largest queue, less one.
    pub mqes: Option<u16>,
    /// Its namespace's identifier.
    pub eui64: Option<u64>,
    /// A sector that every read fails on.
    pub unreadable: Option<u64>,
    /// A sector that every write fails on.
    pub unwritable: Option<u64>,
}

impl Shape {
    /// QEMU's own.
    pub const USUAL: Self = Self {
        block_size: SECTOR,
        mdts: None,
        mqes: None,
        eui64: None,
        unreadable: None,
        unwritable: None,
    };
}

/// A clone is the same drive, which can be put in another machine once the first has ended.
#[derive(Clone)]
pub struct Ssd {
    /// QEMU opens it by its descriptor, so nothing in its name can be taken for an option.
    file: Arc<File>,
    serial: String,
    /// Whole blocks, so that QEMU never lengthens the file.
    bytes: u64,
    shape: Shape,
}

impl Ssd {
    /// A drive for each of the user's files, which keep their length and their content.
    pub fn open_all(paths: &[PathBuf]) -> Result<Vec<Self>, BadFlags> {
        let mut ssds = Vec::new();
        for path in paths {
            let refused = |error| BadFlags(format!("--ssd {}: {error:#}", path.display()));
            ssds.push(Self::open(path, &ssds).map_err(refused)?);
        }
        Ok(ssds)
    }

    fn open(path: &Path, earlier: &[Self]) -> Result<Self> {
        const ADVICE: &str = "`truncate -s 1G FILE` makes a blank drive";
        ensure!(path.try_exists()?, "there is no such file. {ADVICE}");
        let metadata = fs::metadata(path)?;
        ensure!(metadata.is_file(), "it is not a plain file");
        ensure!(metadata.len() > 0, "it is empty. {ADVICE}");
        ensure!(
            metadata.len() >= SECTOR,
            "it is smaller than one block of {SECTOR} bytes"
        );
        for Self { file, serial, .. } in earlier {
            let other = file.metadata()?;
            ensure!(
                (other.dev(), other.ino()) != (metadata.dev(), metadata.ino()),
                "it is given twice: the same file is {serial}"
            );
        }
        let file = (File::options().read(true).write(true).open(path))
            .context("it cannot be opened for writing")?;
        // QEMU's own lock lapses while the appliance restarts.
        let locked = rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive);
        ensure!(
            locked != Err(rustix::io::Errno::WOULDBLOCK),
            "another process is using it"
        );
        Self::new(file, earlier.len(), Shape::USUAL)
    }

    /// A drive of zeros, in a file that has no name.
    pub fn blank(index: usize, bytes: u64, shape: Shape) -> Result<Self> {
        let file = tempfile::tempfile()?;
        file.set_len(bytes)?;
        Self::new(file, index, shape)
    }

    fn new(file: File, index: usize, shape: Shape) -> Result<Self> {
        Ok(Self {
            bytes: file.metadata()?.len() / shape.block_size * shape.block_size,
            file: Arc::new(file),
            serial: ssd_serial(index),
            shape,
        })
    }

    /// Its serial number.
    pub fn serial(&self) -> &str {
        &self.serial
    }

    /// The file that backs it.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// All that it holds.
    pub fn content(&self) -> Result<Vec<u8>> {
        let mut content = vec![0; self.bytes.try_into()?];
        self.file.read_exact_at(&mut content, 0)?;
        Ok(content)
    }

    /// QEMU's options for these drives. Each is behind a root port of its own, as a real one is.
    pub fn options(ssds: &[Self]) -> Vec<(&'static str, String)> {
        let options = (ssds.iter().enumerate()).flat_map(|(index, ssd)| ssd.own_options(index));
        Vec::from_iter(options.map(|(option, value)| (option, value.to_string())))
    }

    fn own_options(&self, index: usize) -> Vec<(&'static str, Value)> {
        // Eight ports share a slot, so that the root bus has room. These come after the cards'.
        const FIRST_SLOT: usize = 0x10;
        let [node, port, controller] = ["flash", "ssdport", "ssd"].map(|id| format!("{id}{index}"));
        let root_port = json!({
            "driver": "pcie-root-port",
            "id": port,
            "chassis": FIRST_SLOT + index,
            "addr": format!("{:x}.{}", FIRST_SLOT + index / 8, index % 8),
            "multifunction": true,
            // A PC has I/O ports for only a dozen bridges, and a drive needs none.
            "io-reserve": 0,
        });
        let mut drive =
            json!({"driver": "nvme", "id": controller, "bus": port, "serial": self.serial});
        let mut namespace = json!({
            "driver": "nvme-ns",
            "bus": controller,
            "drive": node,
            "logical_block_size": self.shape.block_size,
            "physical_block_size": self.shape.block_size,
        });
        if let Some(mdts) = self.shape.mdts {
            drive["mdts"] = mdts.into();
        }
        if let Some(mqes) = self.shape.mqes {
            drive["mqes"] = mqes.into();
        }
        if let Some(eui64) = self.shape.eui64 {
            namespace["eui64"] = eui64.into();
        }
        let medium = json!({
            "driver": "raw",
            "node-name": node,
            "size": self.bytes,
            "discard": "unmap",
            "file": self.with_its_faults(),
        });
        vec![
            ("-blockdev", medium),
            ("-device", root_port),
            ("-device", drive),
            ("-device", namespace),
        ]
    }

    fn with_its_faults(&self) -> Value {
        let file = json!({"driver": "file", "filename": path_of(self.file()), "discard": "unmap"});
        let faults = [
            ("read", self.shape.unreadable),
            ("write", self.shape.unwritable),
        ];
        let rules = Vec::from_iter(faults.into_iter().filter_map(|(kind, sector)| {
            let event = format!("{kind}_aio");
            Some(json!({"event": event, "iotype": kind, "sector": sector?, "errno": libc::EIO}))
        }));
        match rules.is_empty() {
            true => file,
            false => json!({"driver": "blkdebug", "image": file, "inject-error": rules}),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_cannot_be_a_drive_is_refused_by_name_and_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        fs::write(path("empty"), "").unwrap();
        fs::write(path("short"), [7; 511]).unwrap();
        fs::write(path("good"), [7; 1024]).unwrap();
        fs::hard_link(path("good"), path("link")).unwrap();
        for (name, cause) in [
            ("missing", "no such file"),
            ("empty", "it is empty"),
            ("short", "smaller than one block"),
            (".", "not a plain file"),
            ("good", "given twice: the same file is SSD0"),
            ("link", "given twice: the same file is SSD0"),
        ] {
            let BadFlags(error) = Ssd::open_all(&[path("good"), path(name)]).err().unwrap();
            assert!(error.contains(name) && error.contains(cause), "{error}");
        }
        assert!(!path("missing").exists());
        assert_eq!(fs::read(path("good")).unwrap(), [7; 1024]);

        let _in_use = Ssd::open_all(&[path("good")]).unwrap();
        let BadFlags(error) = Ssd::open_all(&[path("link")]).err().unwrap();
        assert!(error.contains("another process"), "{error}");
    }

    #[test]
    fn a_drive_ends_at_the_last_whole_block() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, [7; 1500]).unwrap();
        let ssds = Ssd::open_all(&[file.path().into()]).unwrap();
        assert_eq!(ssds[0].content().unwrap(), [7; 1024]);
    }
}
