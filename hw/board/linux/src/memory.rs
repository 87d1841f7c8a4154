//! Static memory that lies near a card, on huge pages where there are any.

use std::ffi::c_void;
use std::{fs, io, ptr, slice};

use bluebell::{KIB, MIB, Memory};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use crate::error::Context;
use crate::machine::{names_in, read};
use crate::{Error, Machine};

/// Zeroed memory that lasts as long as the process, for so many `functions` to map.
pub(crate) fn allocate(
    machine: &Machine,
    bytes: usize,
    functions: usize,
    node: Option<u32>,
) -> Result<Memory, Error> {
    allow_locking(machine, (bytes as u64).saturating_mul(functions as u64))?;
    let sizes = machine.huge_page_sizes(bytes, node);
    // Another process may have taken or reserved the pages that were free.
    let huge = sizes.into_iter().find_map(|size| {
        let flags = MapFlags::hugetlb_with_size_log2(size.ilog2())?;
        let len = bytes.next_multiple_of(size);
        Some((map(len, flags).ok()?, len, size))
    });
    let (start, len) = match huge {
        Some((start, len, size)) => {
            log::info!("the memory is on huge pages of {} KiB", size / KIB);
            (start, len)
        }
        None => (ordinary_pages(machine, bytes)?, bytes),
    };
    // SAFETY: the mapping is ours. A child would otherwise be given a copy of each pinned page.
    unsafe { madvise(start, len, Advice::LinuxDontFork) }.to("keep the memory from children")?;
    if let Some(node) = node {
        match prefer_node(start, len, node) {
            Ok(()) => {
                log::info!("the memory is on the card's NUMA node, {node}, as far as it fits")
            }
            // A container may forbid the call, or that node.
            Err(error) => log::warn!("the memory may not be on the card's NUMA node: {error}"),
        }
    }
    // SAFETY: the mapping is new, zeroed and never removed.
    let memory = unsafe { slice::from_raw_parts_mut(start.cast(), bytes) };
    Ok(Memory::new(memory)?)
}

fn ordinary_pages(machine: &Machine, bytes: usize) -> Result<*mut c_void, Error> {
    // Every page will be pinned, and Linux would kill some process to find those that it lacks.
    let needed = bytes as u64;
    let available = machine.figure("proc/meminfo", "MemAvailable:");
    if let Some(available) = available.filter(|&available| available < needed) {
        return Err(Error::TooLittleMemory { needed, available });
    }
    let start = map(bytes, MapFlags::empty()).to(format!("allocate {} MiB", bytes / MIB))?;
    // SAFETY: the mapping is ours, and the advice changes none of its bytes.
    match unsafe { madvise(start, bytes, Advice::LinuxHugepage) } {
        Ok(()) => {
            log::info!("too few huge pages are free, so the memory asks for transparent ones")
        }
        Err(_) => log::info!("too few huge pages are free, so the memory is on ordinary ones"),
    }
    Ok(start)
}

fn map(len: usize, flags: MapFlags) -> rustix::io::Result<*mut c_void> {
    let rights = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: Linux chooses the address, so nothing is replaced.
    unsafe { mmap_anonymous(ptr::null_mut(), len, rights, MapFlags::PRIVATE | flags) }
}

/// Binding to the node instead would end the process by a signal once the node was full.
fn prefer_node(start: *mut c_void, len: usize, node: u32) -> io::Result<()> {
    let mut nodes = vec![0u64; (node / u64::BITS + 1) as usize];
    nodes[(node / u64::BITS) as usize] = 1 << (node % u64::BITS);
    // Linux reads one bit fewer than it is told.
    let bits = nodes.len() * u64::BITS as usize + 1;
    let (policy, nodes) = (libc::MPOL_PREFERRED as usize, nodes.as_ptr());
    // SAFETY: the call reads `nodes`, and changes only where the mapping's pages will come from.
    match unsafe { libc::syscall(libc::SYS_mbind, start, len, policy, nodes, bits, 0usize) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Raises the soft limit on locked memory to the hard one, and checks that `bytes` more fit.
fn allow_locking(machine: &Machine, bytes: u64) -> Result<(), Error> {
    let maximum = getrlimit(Resource::Memlock).maximum;
    let current = maximum;
    setrlimit(Resource::Memlock, Rlimit { current, maximum })
        .to("raise the limit on locked memory")?;
    let rights = capabilities(None).to("read this process's capabilities")?;
    let locked = machine.figure("proc/self/status", "VmLck:");
    let needed = bytes.saturating_add(locked.unwrap_or(0));
    match maximum {
        Some(limit) if limit < needed && !rights.effective.contains(CapabilitySet::IPC_LOCK) => {
            Err(Error::LockedMemory { needed, limit })
        }
        _ => Ok(()),
    }
}

impl Machine {
    /// The sizes of which the node has enough pages free for `bytes`, the best first: the largest
    /// that `bytes` fills, and last those that it does not.
    pub(crate) fn huge_page_sizes(&self, bytes: usize, node: Option<u32>) -> Vec<usize> {
        let pools = self.path(match node {
            Some(node) => format!("sys/devices/system/node/node{node}/hugepages"),
            None => "sys/kernel/mm/hugepages".into(),
        });
        let names = names_in(&pools).unwrap_or_default();
        let mut sizes = Vec::from_iter(names.iter().filter_map(|name| {
            let kib = name.strip_prefix("hugepages-")?.strip_suffix("kB")?;
            let size = kib.parse::<usize>().ok()? * KIB;
            let free: usize = read(pools.join(name).join("free_hugepages"))?;
            (free >= bytes.div_ceil(size)).then_some(size)
        }));
        sizes.sort_by_key(|&size| (size > bytes, size.abs_diff(bytes)));
        sizes
    }

    /// In bytes, from a line such as `VmLck: 64 kB`.
    fn figure(&self, file: &str, label: &str) -> Option<u64> {
        let text = fs::read_to_string(self.path(file)).ok()?;
        let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
        let kib: u64 = rest.split_whitespace().next()?.parse().ok()?;
        Some(kib * KIB as u64)
    }
}
