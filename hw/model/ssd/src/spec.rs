//! What a drive is like.

use std::time::Duration;

/// A drive's names, limits and namespaces.
#[derive(Clone, Debug)]
pub struct Spec {
    /// Its PCI vendor id.
    pub vendor_id: u16,
    /// Up to 20 bytes, of any value.
    pub serial: Vec<u8>,
    /// Up to 40 bytes.
    pub model: Vec<u8>,
    /// Up to 8 bytes.
    pub firmware: Vec<u8>,
    /// The major and minor version of the specification that it follows.
    pub version: (u16, u8),
    /// The entries in an I/O queue that it advertises: CAP.MQES and one.
    pub most_entries: u32,
    /// It refuses a larger submission queue all the same.
    pub accepted_entries: u32,
    /// The pairs of I/O queues that it has.
    pub io_queues: u16,
    /// CAP.DSTRD.
    pub doorbell_stride: u8,
    /// CAP.TO, in units of 500 ms.
    pub timeout: u8,
    /// CAP.MPSMIN.
    pub least_page: u8,
    /// CAP.CSS.
    pub command_sets: u8,
    /// MDTS: its largest transfer has 2 to this power pages. Zero means no limit.
    pub largest_transfer: u8,
    /// WZSL, in the same form.
    pub largest_zeroing: u8,
    /// DMRSL: the most blocks in a range to deallocate. Zero means no limit.
    pub largest_deallocation: u32,
    /// Whether it has Dataset Management.
    pub can_deallocate: bool,
    /// Whether it has Write Zeroes.
    pub can_write_zeroes: bool,
    /// Without one, each write is durable when it ends.
    pub has_volatile_cache: bool,
    /// Whether its PCI function has a function-level reset.
    pub has_function_reset: bool,
    /// How long it takes to become ready, to reset, and to shut down.
    pub settling_time: Duration,
    /// Each I/O command takes a random time up to this, and moves its data only at the end. With
    /// zero it is carried out at its doorbell.
    pub latency: Duration,
    /// For those times, and for what a loss of power spares.
    pub seed: u64,
    /// The first has id 1. One with no blocks is inactive.
    pub namespaces: Vec<NamespaceSpec>,
}

impl Spec {
    /// An ordinary NVMe 1.4 drive, with one namespace of `bytes` in blocks of 512.
    pub fn new(serial: &str, bytes: u64) -> Self {
        Self {
            vendor_id: 0x1b36,
            serial: serial.into(),
            model: "Software SSD".into(),
            firmware: "1.0".into(),
            version: (1, 4),
            most_entries: 1024,
            accepted_entries: u32::MAX,
            io_queues: 16,
            doorbell_stride: 0,
            timeout: 20,
            least_page: 0,
            command_sets: 1,
            largest_transfer: 5,
            largest_zeroing: 0,
            largest_deallocation: 0,
            can_deallocate: true,
            can_write_zeroes: true,
            has_volatile_cache: true,
            has_function_reset: true,
            settling_time: Duration::from_millis(1),
            latency: Duration::ZERO,
            seed: 0,
            namespaces: vec![NamespaceSpec::new(512, bytes / 512)],
        }
    }

    pub(crate) fn namespace(&self, id: u32) -> Option<&NamespaceSpec> {
        let namespace = self.namespaces.get(id.checked_sub(1)? as usize);
        namespace.filter(|namespace| namespace.blocks != 0)
    }

    pub(crate) fn has_command_sets(&self) -> bool {
        self.command_sets & 0x40 != 0
    }
}

/// One namespace. An identifier of zero is absent.
#[derive(Clone, Debug)]
pub struct NamespaceSpec {
    /// A power of two.
    pub block_size: u32,
    /// How many it has.
    pub blocks: u64,
    /// The bytes of metadata in each.
    pub metadata: u16,
    /// 0 for NVM, 1 for key-value, and 2 for zoned.
    pub command_set: u8,
    /// Whether it refuses writes.
    pub is_write_protected: bool,
    /// Its NGUID.
    pub nguid: u128,
    /// Its EUI-64.
    pub eui64: u64,
    /// Its UUID.
    pub uuid: u128,
}

impl NamespaceSpec {
    /// A plain one, with no identifiers.
    pub fn new(block_size: u32, blocks: u64) -> Self {
        Self {
            block_size,
            blocks,
            metadata: 0,
            command_set: 0,
            is_write_protected: false,
            nguid: 0,
            eui64: 0,
            uuid: 0,
        }
    }
}
