//! The library's platform, with the software SSD in the drive's place.
//!
//! ```
//! use bluebell::block::ssd::Ssd;
//! use bluebell::{MIB, block_on};
//! use bluebell_sim::ssd::{Spec, SsdSim};
//!
//! let (sim, board) = SsdSim::new(Spec::new("SSD0", 1 << 30));
//! let drive = block_on(Ssd::open(board, bluebell_sim::memory(MIB)?))?;
//! assert_eq!(drive.identity().serial(), "SSD0");
//! block_on(drive.close())?;
//! assert!(sim.drive().is_shut_down() && sim.drive().violations().is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::ops::{DerefMut, Range};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bluebell::platform::{
    Bar, Barrier, BusAddress, Caching, PciAddress, Platform, PlatformError, Registers, Reset,
};
use bluebell_model::HostMemory;
pub use bluebell_ssd_model::{Counts, Drive, Fault, NamespaceSpec, Spec, Submission, Violation};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::bus::Bus;

/// How far the drive's clock moves each time that it is read.
const TICK: Duration = Duration::from_micros(50);

const FUNCTION_RESET: Duration = Duration::from_millis(100);
const CHIP_RESET: Duration = Duration::from_secs(1);

impl bluebell_ssd_model::HostMemory for Bus {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> bool {
        HostMemory::read(self, address, bytes).is_ok()
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> bool {
        HostMemory::write(self, address, bytes).is_ok()
    }
}

struct Slot {
    drive: Drive,
    /// Only the board of the latest boot reaches the drive.
    boots: u64,
}

/// The test's side of a modelled drive: faults go in, and violations and blocks come out.
#[derive(Clone)]
pub struct SsdSim(Arc<Mutex<Slot>>);

impl SsdSim {
    /// A drive that has just been powered on, and the board to open it with.
    pub fn new(spec: Spec) -> (Self, SsdBoard) {
        Self::on(Bus::default(), spec)
    }

    /// Like [`Self::new`], but `lie` may change the bytes of each write that the drive makes to
    /// memory, and of each register that is read. It must not call the drive.
    pub fn lying(spec: Spec, lie: impl Fn(&mut [u8]) + Send + Sync + 'static) -> (Self, SsdBoard) {
        let mut bus = Bus::default();
        bus.lie = Some(Arc::new(lie));
        Self::on(bus, spec)
    }

    fn on(bus: Bus, spec: Spec) -> (Self, SsdBoard) {
        let drive = Drive::new(spec, bus.clone());
        let sim = Self(Arc::new(Mutex::new(Slot { drive, boots: 0 })));
        (sim.clone(), sim.board(bus, 0))
    }

    /// Restarts the drive's machine, with the power on, and returns its new board. To the old board
    /// the drive has vanished. Call [`Drive::lose_power`] first for a power cut.
    pub fn restart(&self) -> SsdBoard {
        let (bus, mut slot) = (Bus::default(), self.0.lock());
        slot.drive.restart(bus.clone());
        slot.boots += 1;
        self.board(bus, slot.boots)
    }

    fn board(&self, bus: Bus, boot: u64) -> SsdBoard {
        let sim = self.clone();
        SsdBoard {
            link: Link { sim, bus, boot },
            pci_address: None,
        }
    }

    /// The drive. Let go of it before calling the library, which needs it too.
    pub fn drive(&self) -> impl DerefMut<Target = Drive> {
        MutexGuard::map(self.0.lock(), |slot| &mut slot.drive)
    }

    /// Moves the drive's clock. It also moves a little each time that the library reads it.
    pub fn advance(&self, by: Duration) {
        self.drive().advance(by);
    }
}

/// One boot's way to the drive.
#[derive(Clone)]
struct Link {
    sim: SsdSim,
    bus: Bus,
    boot: u64,
}

impl Link {
    fn drive(&self) -> Option<MappedMutexGuard<'_, Drive>> {
        MutexGuard::try_map(self.sim.0.lock(), |slot| {
            (slot.boots == self.boot).then_some(&mut slot.drive)
        })
        .ok()
    }
}

/// A board with one modelled drive.
pub struct SsdBoard {
    link: Link,
    pci_address: Option<PciAddress>,
}

impl SsdBoard {
    /// Gives the drive an address, by which a memory that serves several devices tells them apart.
    #[must_use]
    pub fn with_pci_address(mut self, address: PciAddress) -> Self {
        self.pci_address = Some(address);
        self
    }
}

impl fmt::Debug for SsdBoard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SsdBoard").field(&self.pci_address).finish()
    }
}

// SAFETY: one board at a time reaches the drive, whose only way to memory is that board's bus. The
// model does all its work inside calls, so none is under way once a reset has returned.
unsafe impl Platform for SsdBoard {
    type Registers = SsdWindow;

    fn device_id(&self) -> u16 {
        0x0010
    }

    fn pci_address(&self) -> Option<PciAddress> {
        self.pci_address
    }

    unsafe fn registers(
        &self,
        bar: Bar,
        range: Range<usize>,
        caching: Caching,
    ) -> Result<SsdWindow, PlatformError> {
        let size = self.link.sim.drive().bar_size();
        if bar != Bar(0) || range.end as u64 > size || caching != Caching::Uncached {
            return Err(PlatformError("the drive has no such registers"));
        }
        Ok(SsdWindow {
            link: self.link.clone(),
            range,
            is_ordered: AtomicBool::new(false),
        })
    }

    fn reset(&self, how: Reset<'_>) -> Result<(), PlatformError> {
        let present = || {
            (self.link.drive().filter(|drive| drive.is_present()))
                .ok_or(PlatformError("the function does not answer on PCI"))
        };
        present()?.set_bus_master(false);
        let time = match how {
            Reset::FunctionLevel if present()?.reset_function() => FUNCTION_RESET,
            Reset::FunctionLevel => {
                return Err(PlatformError("the function has no function-level reset"));
            }
            Reset::Chip(start) => {
                start();
                CHIP_RESET
            }
        };
        let mut drive = present()?;
        drive.advance(time);
        drive.set_bus_master(true);
        Ok(())
    }

    unsafe fn map(&self, memory: NonNull<[u8]>) -> Result<BusAddress, PlatformError> {
        Ok(self.link.bus.map(memory))
    }

    unsafe fn unmap(&self, _: NonNull<[u8]>, address: BusAddress) {
        self.link.bus.unmap(address);
    }

    fn now(&self) -> Duration {
        let mut drive = self.link.sim.drive();
        drive.advance(TICK);
        drive.now()
    }

    fn entropy(&self) -> u64 {
        RandomState::new().hash_one(())
    }
}

/// Some of the modelled drive's registers.
pub struct SsdWindow {
    link: Link,
    range: Range<usize>,
    /// It is kept for each window, so that one core's barrier does not count for another's.
    is_ordered: AtomicBool,
}

impl SsdWindow {
    fn place(&self, offset: usize) -> u64 {
        assert!(offset.is_multiple_of(4) && offset + 4 <= self.range.len());
        (self.range.start + offset) as u64
    }
}

// SAFETY: each access is one call into the model, under its lock.
unsafe impl Registers for SsdWindow {
    unsafe fn read32(&self, offset: usize) -> u32 {
        let value =
            (self.link.drive()).map_or(u32::MAX, |mut it| it.read_register(self.place(offset)));
        let mut bytes = value.to_le_bytes();
        if let Some(lie) = &self.link.bus.lie {
            lie(&mut bytes);
        }
        u32::from_ne_bytes(bytes)
    }

    unsafe fn write32(&self, offset: usize, value: u32) {
        if let Some(mut drive) = self.link.drive() {
            if self.is_ordered.swap(false, Relaxed) {
                drive.barrier();
            }
            drive.write_register(self.place(offset), u32::from_le(value));
        }
    }

    unsafe fn write64(&self, _: usize, _: u64) {
        panic!("not every drive takes an access of 8 bytes");
    }

    fn barrier(&self, barrier: Barrier) {
        barrier.issue();
        if matches!(barrier, Barrier::Doorbell | Barrier::WriteCombining) {
            self.is_ordered.store(true, Relaxed);
        }
    }
}
