//! The guest's memory, as its emulator maps it in.
//!
//! Behind an IOMMU, QEMU sends each 4 KiB page by itself, with a new descriptor of the same file.
//! So a file is mapped once, and a table says which bus addresses lead where in it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, Weak};

use rangemap::RangeMap;
use vfio_user::DmaMapFlags;
use vm_memory::{Bytes, FileOffset, MmapRegion, VolatileMemory, VolatileSlice};

use super::lock;
use crate::machine::{HostMemory, Unmapped};

/// Where a range of bus addresses leads. Neighbours that are equal merge.
#[derive(Clone)]
struct Window {
    file: Arc<MmapRegion>,
    /// The offset in the file, less the bus address.
    displacement: u64,
    rights: u32,
}

impl PartialEq for Window {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file)
            && (self.displacement, self.rights) == (other.displacement, other.rights)
    }
}

#[derive(Default)]
struct Table {
    windows: RangeMap<u64, Window>,
    /// By device and inode. A file is closed with its last window.
    files: BTreeMap<(u64, u64), Weak<MmapRegion>>,
}

impl Table {
    fn mapping_of(&mut self, file: File) -> io::Result<Arc<MmapRegion>> {
        let metadata = file.metadata()?;
        let (identity, len) = ((metadata.dev(), metadata.ino()), metadata.len() as usize);
        let known = self.files.get(&identity).and_then(Weak::upgrade);
        if let Some(mapping) = known.filter(|mapping| mapping.size() == len) {
            return Ok(mapping);
        }
        let mapping = MmapRegion::from_file(FileOffset::new(file, 0), len);
        let mapping = Arc::new(mapping.map_err(io::Error::other)?);
        self.files.retain(|_, mapping| mapping.strong_count() > 0);
        self.files.insert(identity, Arc::downgrade(&mapping));
        Ok(mapping)
    }

    /// Calls `copy` with each piece of an access, and the part of the buffer that it stands for.
    fn access(
        &self,
        (address, len, right): (u64, usize, DmaMapFlags),
        mut copy: impl FnMut(VolatileSlice<'_>, Range<usize>) -> Option<()>,
    ) -> Option<()> {
        let mut done = 0;
        while done < len {
            let at = address.checked_add(done as u64)?;
            let (range, window) = self.windows.get_key_value(&at)?;
            (window.rights & right.bits() != 0).then_some(())?;
            let count = (len - done).min((range.end - at) as usize);
            let offset = at.wrapping_add(window.displacement) as usize;
            let piece = window.file.get_slice(offset, count).ok()?;
            copy(piece, done..done + count)?;
            done += count;
        }
        Some(())
    }
}

#[derive(Clone, Default)]
pub(super) struct GuestRam(Arc<Mutex<Table>>);

impl GuestRam {
    pub(super) fn map(
        &self,
        (address, size): (u64, u64),
        (file, offset): (File, u64),
        rights: DmaMapFlags,
    ) -> io::Result<()> {
        let mut table = lock(&self.0);
        let file = table.mapping_of(file)?;
        let is_in_file = (offset.checked_add(size)).is_some_and(|end| end <= file.size() as u64);
        let end = address.checked_add(size).filter(|_| size > 0 && is_in_file);
        let range = address..end.ok_or(io::ErrorKind::InvalidInput)?;
        let window = Window {
            file,
            displacement: offset.wrapping_sub(address),
            rights: rights.bits(),
        };
        table.windows.insert(range, window);
        Ok(())
    }

    /// Forgets whatever lies in the range, however it was mapped. That may be nothing.
    pub(super) fn unmap(&self, address: u64, size: u64) {
        let range = address..address.saturating_add(size);
        if !range.is_empty() {
            lock(&self.0).windows.remove(range);
        }
    }

    pub(super) fn unmap_all(&self) {
        *lock(&self.0) = Table::default();
    }
}

impl HostMemory for GuestRam {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Unmapped> {
        let access = (address, bytes.len(), DmaMapFlags::READ);
        let read = lock(&self.0).access(access, |piece, part| {
            piece.read_slice(&mut bytes[part], 0).ok()
        });
        read.ok_or(Unmapped)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Unmapped> {
        let access = (address, bytes.len(), DmaMapFlags::WRITE);
        let written = lock(&self.0).access(access, |piece, part| {
            piece.write_slice(&bytes[part], 0).ok()
        });
        written.ok_or(Unmapped)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    const PAGE: u64 = 4096;
    const BASE: u64 = 1 << 40;

    /// A file whose pages start with their own numbers.
    fn numbered(pages: u64) -> File {
        let file = tempfile::tempfile().unwrap();
        file.set_len(pages * PAGE).unwrap();
        for page in 0..pages {
            file.write_all_at(&[page as u8], page * PAGE).unwrap();
        }
        file
    }

    fn map(ram: &GuestRam, file: &File, (at, pages): (u64, u64), from: u64) -> io::Result<()> {
        let (range, file) = ((BASE + at * PAGE, pages * PAGE), file.try_clone()?);
        ram.map(range, (file, from * PAGE), DmaMapFlags::READ_WRITE)
    }

    fn pages<const N: usize>(ram: &mut GuestRam) -> [Option<u8>; N] {
        std::array::from_fn(|page| {
            let mut byte = [0];
            let read = ram.read(BASE + page as u64 * PAGE, &mut byte);
            read.ok().map(|()| byte[0])
        })
    }

    #[test]
    fn a_file_is_held_once_for_all_its_pages_and_let_go_with_the_last() {
        let (mut ram, file) = (GuestRam::default(), numbered(200));
        let identity = file.metadata().unwrap();
        let descriptors = || {
            let all = std::fs::read_dir("/proc/self/fd").unwrap();
            all.filter_map(|entry| std::fs::metadata(entry.ok()?.path()).ok())
                .filter(|found| (found.dev(), found.ino()) == (identity.dev(), identity.ino()))
                .count()
        };
        for page in 0..200 {
            map(&ram, &file, (page, 1), 199 - page).unwrap();
        }
        assert_eq!(pages(&mut ram), [Some(199), Some(198)]);
        assert_eq!(descriptors(), 2);
        ram.unmap(BASE, 200 * PAGE);
        assert_eq!(descriptors(), 1);
    }

    #[test]
    fn an_unmap_takes_parts_of_mappings_and_several_at_once() {
        let (mut ram, file) = (GuestRam::default(), numbered(8));
        for (range, from) in [((0, 2), 6), ((2, 1), 0), ((3, 2), 3)] {
            map(&ram, &file, range, from).unwrap();
        }
        ram.unmap(BASE + PAGE, 3 * PAGE);
        assert_eq!(pages(&mut ram), [Some(6), None, None, None, Some(4)]);
        map(&ram, &file, (2, 1), 5).unwrap();
        assert_eq!(pages(&mut ram), [Some(6), None, Some(5), None, Some(4)]);
        ram.unmap(BASE, 0);
        ram.unmap(BASE + PAGE, u64::MAX);
        assert_eq!(pages(&mut ram), [Some(6), None, None, None, None]);
    }

    #[test]
    fn an_access_crosses_scattered_pages_but_no_hole() {
        let (mut ram, file) = (GuestRam::default(), numbered(4));
        map(&ram, &file, (0, 1), 3).unwrap();
        map(&ram, &file, (1, 1), 1).unwrap();
        ram.write(BASE + PAGE - 1, &[7, 8]).unwrap();
        for (offset, expected) in [(4 * PAGE - 1, 7), (PAGE, 8)] {
            let mut byte = [0];
            file.read_exact_at(&mut byte, offset).unwrap();
            assert_eq!(byte, [expected]);
        }
        assert_eq!(ram.read(BASE + 2 * PAGE - 1, &mut [0; 2]), Err(Unmapped));
    }

    #[test]
    fn a_mapping_keeps_its_rights_and_stays_inside_its_file() {
        let (mut ram, file) = (GuestRam::default(), numbered(2));
        assert!(map(&ram, &file, (0, 2), 1).is_err());
        assert!(map(&ram, &file, (0, 0), 0).is_err());
        (ram.map((BASE, PAGE), (file, PAGE), DmaMapFlags::READ)).unwrap();
        assert_eq!(ram.write(BASE, &[9]), Err(Unmapped));
        assert_eq!(pages(&mut ram), [Some(1)]);
    }
}
